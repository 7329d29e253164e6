"""What has been written to a file and not yet published. It outlives a dropped file object."""

import contextlib
import errno
import io
import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from keelfs import buffers, tasks
from keelfs.buffers import Buffer
from keelfs.cache import Mount
from keelfs.client.files import callers, unclosed
from keelfs.client.files.compression import Compressor
from keelfs.errors import os_error
from keelfs.filesystems import FileInfo, Writer

T = TypeVar("T")

_BUFFER = 256 << 10
_COMPRESSED_AT_ONCE = 1 << 20


class ReentrantCallError(RuntimeError):
    """A signal handler or a finaliser called a writer that its thread was already inside."""

    def __str__(self) -> str:
        return "reentrant call: this thread is in the middle of another call on the same file"


class Guard:
    """Lets one call in at a time. Other threads wait; a signal handler cannot, and is refused."""

    def __init__(self) -> None:
        self.lock = tasks.RLock()
        self.busy = False
        self._process = tasks.this_process()

    def run(self, action: Callable[..., T], *args: Any) -> T:
        if self._process.forked:  # the lock's holder may have stayed in the parent
            self.lock, self.busy, self._process = tasks.RLock(), False, tasks.this_process()
        with self.lock:
            if self.busy:
                raise ReentrantCallError
            try:
                self.busy = True
                return action(*args)
            finally:
                self.busy = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Guard, ()


class Draft:
    """The buffer, compressor and backend writer of one open file."""

    def __init__(
        self,
        mount: Mount,
        url: str,
        mode: str,
        start: Callable[[], Writer],
        compressor: Callable[[], Compressor] | None,
    ) -> None:
        self.url = url
        self.mode = mode
        self.info: FileInfo | None = None
        self.closed = False
        self.capacity = _BUFFER
        self.pending = bytearray()
        self.guard = Guard()
        self.watch = callers.Watch()
        # What becomes of it if nobody closes it.
        self.kept_on_failure = "a" in mode
        self.self_closing = False
        """Whether a write makes it publish if dropped: other people's code counts on that."""
        self.publishes_if_dropped = False
        self.ends_in_background = False
        self.remedy = "Call close(), or write it in a `with` block"

        self._mount = mount
        self._start = start
        self._writer: Writer | None = None
        self._new_compressor = compressor
        # An append has none: each piece is a whole stream, so that the file is readable throughout.
        self._compressor = compressor() if compressor and "a" not in mode else None
        self._process = tasks.this_process()
        self._position = self._size = 0  # where `pending` begins; the size without it
        self._stored = 0
        self._appended_to: int | None = None if "a" in mode else 0
        self._failure = (errno.EIO, "The file was never opened")
        self._in_place = self._outlived_exit = False

    def open(self) -> None:
        self._writer = self._start()
        self._in_place = self._writer.in_place
        unclosed.track(self)

    @property
    def inherited(self) -> bool:
        return self._process.forked

    @property
    def failed(self) -> bool:
        return self._writer is None

    @property
    def _has_content(self) -> bool:
        return not self.failed and bool(self._size or self.pending)

    @property
    def seekable(self) -> bool:
        return self._writer is not None and self._writer.seekable and not self._new_compressor

    def _live_writer(self) -> Writer:
        if self.closed:
            raise ValueError("I/O operation on closed file")
        if self.inherited:
            raise os_error(errno.EBADF, self.url, "This writer belongs to the parent process")
        if self._writer is None:
            raise os_error(self._failure[0], self.url, self._failure[1])
        return self._writer

    # Writing.

    def write(self, data: Buffer) -> int:
        if self.self_closing and (not self.publishes_if_dropped or sys.exception() is not None):
            return self._write_and_decide(data)
        # `Guard.run` and `_write` in short, for the small writes that are most of all calls.
        if type(data) is bytes and not self._process.forked:
            guard = self.guard
            with guard.lock:
                if not guard.busy:
                    try:
                        guard.busy = True
                        if self._writer and len(self.pending) + len(data) < self.capacity:
                            self.pending += data
                            return len(data)
                    finally:
                        guard.busy = False
        return self.guard.run(self._write, data)

    def _write_and_decide(self, data: Buffer) -> int:
        """Write, and note whether the file may be published if it is dropped now."""
        count = self.guard.run(self._write, data)
        # Compressors and archives never close the file below them, so their writes must tell.
        # They write their end even in a failing block, but a tar file writes it only on success.
        if sys.exception() is not None and self.watch.cause() is callers.Cause.FAILURE:
            self.expect_close()
        else:
            self.publishes_if_dropped = not callers.is_adding_to_tar()
        return count

    def expect_close(self) -> None:
        """Say that a block will close the file, so that it is unfinished if it is ever dropped."""
        self.self_closing = self.publishes_if_dropped = False

    def write_together(self, *parts: Buffer) -> None:
        """Write parts that no other call may come between."""
        self.guard.run(self._write, *parts)

    def _write(self, *parts: Buffer) -> int:
        if self._outlived_exit and not self.closed and not self.inherited:
            return self._append_late(b"".join(parts))
        self._live_writer()
        try:
            for part in parts:
                data = buffers.byte_view(part)
                if len(self.pending) + len(data) < self.capacity:
                    self.pending += data
                else:
                    self._drain()
                    self._send(data)
        except BaseException as error:
            self._spoil(error)
            raise
        return len(data)

    def _send(self, data: memoryview) -> None:
        step = _COMPRESSED_AT_ONCE if self._new_compressor else len(data)
        for start in range(0, len(data), step):
            piece = data[start : start + step]
            self._store(self._encode(piece), len(piece))

    def _drain(self) -> None:
        self._live_writer()
        if data := self.pending:
            try:
                # Encoded first: Ctrl-C in that long step must leave an append its earlier writes.
                encoded = self._encode(data)
                self.pending = bytearray()
                self._store(encoded, len(data))
            except BaseException as error:
                self._spoil(error)
                raise

    def _encode(self, data: Buffer) -> Buffer:
        tasks.check_cancelled()
        if self._compressor:
            return self._compressor.compress(data)
        if self._new_compressor:
            whole = self._new_compressor()
            return whole.compress(data) + whole.flush()
        return data

    def _store(self, encoded: Buffer, size: int) -> None:
        writer = self._live_writer()
        self._position += size
        self._size = max(self._size, self._position)
        if not encoded:
            return
        try:
            writer.write(memoryview(encoded))
        except OSError as error:
            # Half a stream would spoil the file.
            if self.kept_on_failure and not self._new_compressor:
                with contextlib.suppress(OSError):
                    writer.commit()
            self._discard(error)
            raise
        self._stored += len(encoded)

    def flush(self) -> None:
        if self.closed:
            raise ValueError("I/O operation on closed file")
        # Short streams compress badly, so they are made only where someone can see them.
        if self._writer and not self.inherited and (self._in_place or not self._new_compressor):
            self.drain()

    def drain(self) -> None:
        """Empty the buffer."""
        self.guard.run(self._drain)

    def tell(self) -> int:
        return self.guard.run(self._tell)

    def _tell(self) -> int:
        self._live_writer()
        if self._appended_to is None:
            # Asked for late, since it costs a request. A local file has our bytes already.
            self._drain()
            old = self._mount.backend.find_entry(self.url)
            self._appended_to = (old.size if old else 0) - (self._stored if self._in_place else 0)
        return self._appended_to + self._position + len(self.pending)

    def seek(self, offset: int, whence: int) -> int:
        return self.guard.run(self._seek, offset, whence)

    def _seek(self, offset: int, whence: int) -> int:
        writer = self._live_writer()
        if not self.seekable:
            raise io.UnsupportedOperation("this file is written from start to end")
        if whence not in (os.SEEK_SET, os.SEEK_CUR, os.SEEK_END):
            raise ValueError(f"whence value {whence} unsupported")
        self._drain()
        position = offset + (0, self._position, self._size)[whence]
        writer.seek(position)
        self._position = position
        return position

    # Ending.

    def fail(self, error: BaseException) -> None:
        """Note that a write went wrong above this layer."""
        if not self.inherited:
            with contextlib.suppress(ReentrantCallError):  # the call that was interrupted goes on
                self.guard.run(self._spoil, error)

    def _spoil(self, error: BaseException) -> None:
        # An append replaces nothing, so what came before is still good.
        if not self.kept_on_failure:
            self._discard(error)

    def _discard(self, error: BaseException) -> None:
        writer, self._writer = self._writer, None
        if writer is not None:
            code, cause = errno.EIO, type(error).__name__
            if isinstance(error, OSError) and error.errno:
                code, cause = error.errno, str(error.strerror)
            what = "The rest of the append" if self.kept_on_failure else "The file"
            self._failure = (code, f"{what} was discarded because a write failed ({cause})")
            self.pending, self._compressor = bytearray(), None
            writer.abort()

    def _commit(self) -> None:
        writer = self._live_writer()
        try:
            self._drain()
            if self._compressor:
                self._store(self._compressor.flush(), 0)
            elif self._new_compressor and not self._stored:  # an empty file is no valid stream
                self._store(self._encode(b""), 0)
            tasks.check_cancelled()
            self.info = writer.commit()
            self._writer = self._compressor = None
        except BaseException as error:
            self._discard(error)
            raise

    def _end(self, publish: bool) -> None:
        self.expect_close()  # if Ctrl-C cuts this short, dropping the file must not publish it
        if self.closed or self.inherited or self._outlived_exit:
            self.closed = True
            return
        try:
            self._commit() if publish else self._discard(tasks.Cancelled())
        finally:
            if self._writer is None:  # or Ctrl-C came first, and the file is still open
                unclosed.forget(self)
                self.closed = True

    def commit(self) -> None:
        self.guard.run(self._end, True)

    def abort(self) -> None:
        self.guard.run(self._end, False)

    def give_up(self) -> None:
        """End because the program has failed: that discards anything but an append."""
        self.guard.run(lambda: self._end(self.kept_on_failure and self._has_content))

    def abandon(self) -> None:
        """Discard without waiting for the thread that is inside."""
        self._discard(tasks.Cancelled())

    def keep_at_exit(self) -> None:
        """Publish an append, and stay open: a wrapper may yet hand over what it has buffered."""
        try:
            self.give_up()
        finally:
            self._outlived_exit, self.closed = True, False

    def _append_late(self, data: bytes) -> int:
        if sys.is_finalizing() and not self._in_place:  # no other thread runs any more
            unclosed.report(self.url, f"lacks its last {len(data)} bytes", self.remedy)
        else:
            self._writer, self.pending = self._start(), bytearray(data)
            self._commit()
        return len(data)
