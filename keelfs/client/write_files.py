"""File objects for writing: closing publishes, and anything that goes wrong discards."""

import atexit
import errno
import gc
import io
import logging
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterable
from types import TracebackType
from typing import Any, NoReturn, Self

from keelfs import buffers, tasks
from keelfs.buffers import Buffer
from keelfs.cache import CachedFileSystem
from keelfs.errors import os_error, redact
from keelfs.filesystems import FileInfo, Writer
from keelfs.tasks import locks
from keelfs.tasks.futures import this_thread

log = logging.getLogger("keelfs")

_BUFFER = 256 << 10
_NOT_PICKLED = "A file that is open for writing cannot be pickled"
# Where the standard library's text, buffered and compressed files keep the file below them.
_BELOW = ("buffer", "raw", "fileobj", "_fp")

_open_files: "weakref.WeakSet[WriteFile]" = weakref.WeakSet()
_closing_late: "set[WriteFile]" = set()
# By their files' ids. In a dropped cycle, the collector would close a writer before its file.
_writers: dict[int, Writer] = {}


class WriteFile(io.BufferedIOBase):
    """A binary file for writing. Nobody sees it until it is closed."""

    # For the finaliser of one whose construction was interrupted.
    _writer: Writer | None = None
    _generation = -1

    def __init__(self, mount: CachedFileSystem, url: str, writer: Writer, mode: str) -> None:
        self.name = url
        self.mode = mode
        self.info: FileInfo | None = None
        """The published file, once closed."""
        self._mount = mount
        self._pending = bytearray()
        self._position = 0  # of `_pending`
        self._size = 0
        self._failure = (errno.EIO, "")
        self._poses_as_seekable = False
        self._inside_with = False
        self._lock = threading.RLock()
        self._generation = locks.generation
        self._appended_to: int | None = None if "a" in mode else 0
        with tasks.mutex:
            _open_files.add(self)
        self._writer = _writers[id(self)] = writer

    @property
    def _inherited(self) -> bool:
        return self._generation != locks.generation

    def _live_writer(self) -> Writer:
        if self.closed:
            raise ValueError("I/O operation on closed file")
        if self._inherited:
            raise os_error(errno.EBADF, self.name, "This writer belongs to the parent process")
        if self._writer is None:
            code, cause = self._failure
            reason = f"The file was discarded because a write failed ({cause})"
            raise os_error(code, self.name, reason)
        return self._writer

    def interpose(self, wrap: Callable[[Writer], Writer]) -> None:
        """Pass all bytes through another writer, which then ends however this file does."""
        self._writer = _writers[id(self)] = wrap(self._live_writer())
        self._appended_to = 0

    def writable(self) -> bool:
        if self.closed:
            raise ValueError("I/O operation on closed file")
        return True

    def seekable(self) -> bool:
        return self._poses_as_seekable or (self._writer is not None and self._writer.seekable)

    def write(self, data: Buffer) -> int:
        if self._generation != locks.generation:
            self._live_writer()  # raises, and the lock's holder may have stayed in the parent
        with self._lock:
            writer = self._writer or self._live_writer()
            try:
                if type(data) is not bytes:
                    data = buffers.byte_view(data)
                if len(self._pending) + len(data) < _BUFFER:
                    self._pending += data
                else:
                    self._drain(writer)
                    self._send(writer, memoryview(data))
            except BaseException as error:
                self.fail(error)
                raise
        return len(data)

    def writelines(self, lines: Iterable[Buffer]) -> None:
        try:
            super().writelines(lines)
        except BaseException as error:
            self.fail(error)
            raise

    def _send(self, writer: Writer, data: memoryview) -> None:
        tasks.check_cancelled()
        writer.write(data)
        self._position += len(data)
        self._size = max(self._size, self._position)
        self._mount.count_bytes(written=len(data))
        if "a" in self.mode:
            self._mount.changed(self.name)

    def _drain(self, writer: Writer) -> None:
        if self._pending:
            data, self._pending = self._pending, bytearray()
            self._send(writer, memoryview(data))

    def flush(self) -> None:
        """Hand buffered bytes to the backend. Only a local append shows them before closing."""
        if self._inherited or (self._writer is None and not self.closed):
            return
        self._guarded(self._drain)

    def _guarded(self, action: Callable[[Writer], object]) -> None:
        with self._lock:
            writer = self._live_writer()
            try:
                action(writer)
            except BaseException as error:
                self.fail(error)
                raise

    def tell(self) -> int:
        self._live_writer()
        if self._appended_to is None:
            # Asked for late, since it costs a request. A local file has our bytes already.
            self.flush()
            old = self._mount.backend.find_entry(self.name)
            in_place = self._live_writer().in_place
            self._appended_to = (old.size if old else 0) - (self._position if in_place else 0)
        return self._appended_to + self._position + len(self._pending)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """Move within a local file. Elsewhere, files are written from start to end."""
        if not self._live_writer().seekable:
            raise io.UnsupportedOperation("this file is written from start to end")
        if whence not in (os.SEEK_SET, os.SEEK_CUR, os.SEEK_END):
            raise ValueError(f"whence value {whence} unsupported")
        self.flush()
        position = offset + (0, self._position, self._size)[whence]
        self._live_writer().seek(position)
        self._position = position
        return position

    def fail(self, error: BaseException) -> None:
        """Discard the file because of an error. Writing or closing afterwards says so."""
        if not self._inherited and self._writer is not None:
            with self._lock:
                self._discard(error)

    def _discard(self, error: BaseException) -> None:
        writer, self._writer = self._writer, None
        if writer is not None:
            if isinstance(error, OSError) and error.errno:
                self._failure = (error.errno, str(error.strerror))
            else:
                self._failure = (errno.EIO, type(error).__name__)
            self._pending = bytearray()
            _writers.pop(id(self), None)
            writer.abort()

    def abort(self) -> None:
        """Close the file and discard what was written."""
        try:
            self.fail(tasks.Cancelled())
        finally:
            _writers.pop(id(self), None)
            super().close()

    def _commit(self, writer: Writer) -> None:
        self._drain(writer)
        tasks.check_cancelled()
        self.info = self._mount.write(self.name, writer.commit)
        self._writer = None
        _writers.pop(id(self), None)

    def close(self) -> None:
        """Publish the file."""
        if self._inherited:
            return self.abort()
        with self._lock:
            try:
                if not self.closed:
                    self._guarded(self._commit)
            finally:
                super().close()

    def __enter__(self) -> Self:
        self._inside_with = True
        return super().__enter__()

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self.close() if kind is None else self.abort()

    def __del__(self) -> None:
        _close_dropped(self)

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise TypeError(_NOT_PICKLED)

    def __repr__(self) -> str:
        return f"<keelfs.WriteFile {redact(self.name)!r}>"


class TextWriteFile(io.TextIOWrapper):
    """A text file for writing. Nobody sees it until it is closed."""

    def __init__(self, file: WriteFile, **text: Any) -> None:
        self._file = file
        buffer: Any = file
        # Only a seekable file is asked for its position, which decides on a byte order mark.
        # For an append the answer costs a request.
        file._poses_as_seekable = "a" not in file.mode or bool("".encode(text["encoding"]))
        try:
            # Written through, so that the binary file holds everything, whichever is closed first.
            super().__init__(buffer, write_through=True, **text)
        except BaseException:
            file.abort()
            raise
        finally:
            file._poses_as_seekable = False

    @property
    def mode(self) -> str:
        """The mode that the file was opened in."""
        return self._file.mode.replace("b", "")

    @property
    def info(self) -> FileInfo | None:
        """The published file, once closed."""
        return self._file.info

    def write(self, text: str) -> int:
        try:
            return super().write(text)
        except BaseException as error:
            self._file.fail(error)
            raise

    def writelines(self, lines: Iterable[str]) -> None:  # type: ignore[override]
        try:
            super().writelines(lines)
        except BaseException as error:
            self._file.fail(error)
            raise

    def abort(self) -> None:
        """Close the file and discard what was written."""
        self._file.abort()

    def close(self) -> None:
        """Publish the file."""
        if not self.closed:
            with self._file:
                self.flush()

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise TypeError(_NOT_PICKLED)

    def __enter__(self) -> Self:
        self._file.__enter__()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self.close() if kind is None else self.abort()

    def __del__(self) -> None:
        """The binary file closes itself once it is dropped too."""


def _close_dropped(file: WriteFile) -> None:
    if file.closed or file._writer is None or file._inherited:
        file.abort()
    elif this_thread.drives_io or tasks.mutex._is_owned():  # type: ignore[attr-defined]
        # The collector ran in a place that must not wait for a request.
        with tasks.mutex:
            _closing_late.add(file)
        tasks.in_thread(_close_late, file)
    else:
        _close_unattended(file)


def _close_unattended(file: WriteFile) -> None:
    if file._inside_with and not file.closed:  # the block may not have written all it meant to
        log.warning("%r was discarded: its `with` block never ended", file)
        file.abort()
    else:
        file.close()


def _close_late(file: WriteFile) -> None:
    try:
        _close_unattended(file)
    except OSError:
        log.exception("A writer that was never closed could not be published")
    finally:
        with tasks.mutex:
            _closing_late.discard(file)


def _close_layers(below: io.IOBase, streams: list[io.IOBase]) -> None:
    """Close, outermost first, the file objects that may hold the last bytes of another."""
    for stream in streams:
        try:
            above = any(getattr(stream, name, None) is below for name in _BELOW)
        except Exception:  # as from one that is detached
            continue
        if above:
            _close_layers(stream, streams)
            stream.close()


@atexit.register
def _close_at_exit() -> None:
    """Close what is still open while threads and modules are still there."""
    died = hasattr(sys, "last_value") and not hasattr(sys, "ps1")
    with tasks.mutex:
        dropped, still_open = list(_closing_late), list(_open_files)
    kept = [file for file in still_open if not file.closed and not file._inherited]
    everything = gc.get_objects() if kept and not died else []
    streams = [each for each in everything if issubclass(type(each), io.IOBase)]
    for file in dropped:
        _close_late(file)
    for file in kept:
        if not file._lock.acquire(blocking=False):  # a daemon thread is in the middle of a write
            file._discard(tasks.Cancelled())
            continue
        try:
            if died or file._writer is None:
                file.abort()
            else:
                if not file._inside_with:
                    _close_layers(file, streams)
                _close_late(file)
        except Exception:
            file.abort()
            log.exception("A writer that was never closed could not be published")
        finally:
            file._lock.release()
