"""`GFile`."""

import codecs
import errno
import io
import itertools
import os
import tempfile
from collections.abc import Iterator
from typing import Any, Self

import keelfs
from keelfs.client import default_client
from keelfs.client.files import unclosed
from keelfs.client.files.callers import Cause, Watch
from keelfs.client.files.drafts import Guard
from keelfs.client.files.write_files import warn_discarded
from keelfs.client.opening import open_and_read
from keelfs.gfile.errors import FailedPreconditionError, failure, translated, translating
from keelfs.gfile.names import Name, stat_now, text_of, url_of
from keelfs.gfile.output import Output

_MODES = ("r", "w", "a", "r+", "w+", "a+")
_WRITTEN_IN_MEMORY = 8 << 20
_LINE_BUFFER = 64 << 10


class GFile:
    """A file as `tf.io.gfile.GFile` has it: opened on first use, with positions in bytes.

    Modes are `r`, `w` and `a`, with an optional `+` and `b`. Text is UTF-8. Closing publishes
    what was written, and an exception inside `with` discards all but an append.
    """

    _watch: Watch | None = None  # of a file that can be written
    _reader: Any = None

    def __init__(self, name: Name, mode: str = "r") -> None:
        self._name, self._mode = name, mode
        self._kind, self._binary = mode.replace("b", ""), "b" in mode
        if self._kind not in _MODES:
            reason = f"Invalid mode {mode!r}: use r, w or a, with an optional + and b"
            raise self._refusal(errno.EINVAL, reason)
        self._resume_at = self._size_at_opening = 0
        # For `r+`: how much had been read from the start when the last seek came, and where it led.
        self._read_without_gap = self._last_seek = 0
        self._output: Output | None = None
        # In `w+` and `r+`, a copy of what was written: nobody can read the file itself yet.
        self._written: Any = None
        self._closed = self._in_block = self._used = False
        self._guard = Guard()
        if self._kind != "r":
            self._watch = Watch()

    @property
    def name(self) -> Name:
        """The name as it was given."""
        return self._name

    @property
    def mode(self) -> str:
        """The mode as it was given."""
        return self._mode

    @property
    def closed(self) -> bool:
        """Whether `close` has been called."""
        return self._closed

    def _refusal(self, code: int, reason: str) -> OSError:
        return failure(code, text_of(self._name), reason)

    def _open_reader(self) -> Any:
        if self._kind in ("w", "a"):
            raise self._refusal(errno.EACCES, "File isn't open for reading")
        if self._output is not None:
            self.flush()
        self._reader = keelfs.open(url_of(self._name), "rb")
        self._size_at_opening = self._reader.info.size
        if self._resume_at:
            self._reader.seek(self._resume_at)
        return self._reader

    def _close_reader(self) -> int:
        """Close the reader, and return where it stood."""
        if self._reader is None:
            return self._resume_at
        reader, self._reader = self._reader, None
        with reader:
            return int(reader.tell()) if reader.seekable() else 0

    def read(self, n: int = -1) -> Any:
        """Read `n` bytes, or all that are left. In text mode a character is never cut."""
        try:
            if n == -1 and self._reader is None and self._kind == "r":
                self._reader, data = open_and_read(default_client(), url_of(self._name))
                self._size_at_opening = self._reader.info.size
                return data if self._binary else data.decode()
            reader = self._reader or self._open_reader()
            if n < -1:
                raise self._refusal(errno.EINVAL, f"Can't read a negative number of bytes: {n}")
            data = reader.read(n)
            if self._binary:
                return data
            text, used = codecs.utf_8_decode(data)
            rest = data[used:]
            while rest:
                more = reader.read(1)
                last, used = codecs.utf_8_decode(rest + more, None, not more)
                text, rest = text + last, (rest + more)[used:]
            return text
        except OSError as error:
            raise translated(error) from None

    def readline(self) -> Any:
        """Read a line with its end. In text mode, `\\r\\n` comes as `\\n`."""
        try:
            line = (self._reader or self._open_reader()).readline()
        except OSError as error:
            raise translated(error) from None
        return line if self._binary else line.decode().replace("\r\n", "\n")

    def readlines(self) -> list[Any]:
        """Read all the lines that are left."""
        return list(self)

    def __iter__(self) -> Iterator[Any]:
        return self._lines() if self._kind == "r" else self

    def _lines(self) -> Iterator[Any]:
        try:
            reader = self._reader or self._open_reader()
            if not isinstance(reader, io.BufferedReader):  # it splits lines faster
                size = min(reader.window_size, _LINE_BUFFER)
                reader = self._reader = io.BufferedReader(reader, size)
            if self._binary:
                # Chained, or a `break` in the caller's loop would close the reader.
                yield from itertools.chain(reader)
            else:
                for text in map(bytes.decode, reader):
                    yield text.replace("\r\n", "\n") if "\r" in text else text
        except OSError as error:
            raise translated(error) from None

    def __next__(self) -> Any:
        if line := self.readline():
            return line
        raise StopIteration

    next = __next__

    @translating
    def seek(self, offset: int | None = None, whence: int = 0, position: int | None = None) -> None:
        """Move the position for reading. `position` is an old name for `offset`."""
        reader = self._reader or self._open_reader()
        if (offset is None) == (position is None):
            raise TypeError("seek() takes either an offset or a position")
        if whence not in (os.SEEK_SET, os.SEEK_CUR, os.SEEK_END):
            raise self._refusal(errno.EINVAL, f"Invalid whence {whence}: use 0, 1 or 2")
        here = reader.tell()
        target = (offset or position or 0) + (here if whence == os.SEEK_CUR else 0)
        end = self._size_at_opening
        if whence == os.SEEK_END or target > end:  # a local file may have grown
            end = reader.seek(0, os.SEEK_END)
            target += end if whence == os.SEEK_END else 0
        if self._last_seek <= self._read_without_gap:  # no gap lies before the reads since then
            self._read_without_gap = max(self._read_without_gap, here)
        self._last_seek = here if target < 0 else min(target, end)
        reader.seek(self._last_seek)
        if target < 0:
            raise self._refusal(errno.EINVAL, f"Seeking to a negative position: {target}")
        if target > end:
            raise self._refusal(errno.ERANGE, "Seeking past the end of the file")

    def seekable(self) -> bool:
        """Return True."""
        return True

    def fileno(self) -> int:
        """Raise `io.UnsupportedOperation`: there is no descriptor."""
        raise io.UnsupportedOperation("A GFile has no file descriptor")

    @translating
    def tell(self) -> int:
        """Return the position for reading, or in `w` and `a` the one for writing."""
        if self._kind in ("w", "a"):
            return self._guard.run(lambda: (self._output or self._open_output()).tell())
        return int((self._reader or self._open_reader()).tell())

    @translating
    def size(self) -> int:
        """Return the file's size, counting all that this object has written."""
        if self._output is not None:
            return self._output.tell()
        return keelfs.stat(url_of(self._name)).size

    def _open_output(self) -> Output:
        if self._kind == "r":
            raise self._refusal(errno.EACCES, "File isn't open for writing")
        if self._closed and "a" not in self._kind:
            raise self._refusal(errno.EBADF, "The file is closed: writing would empty it")
        self._used = True
        url = url_of(self._name)
        if self._kind == "r+":
            self._check_nothing_is_lost(url)
        self._output = Output(url, append="a" in self._kind, in_block=self._in_block)
        if self._kind in ("w+", "r+"):
            self._close_reader()
            self._size_at_opening = 0
            self._reader = self._written = tempfile.SpooledTemporaryFile(_WRITTEN_IN_MEMORY)  # noqa: SIM115
        return self._output

    def _check_nothing_is_lost(self, url: str) -> None:
        info = stat_now(url)
        if info and info.size and (self._read_without_gap < info.size or self._reader.tell()):
            reason = "Writing in mode r+ replaces the whole file: read it all and seek(0) first"
            raise failure(errno.ENOTSUP, url, reason, FailedPreconditionError)

    def write(self, file_content: Any) -> None:
        """Write bytes, or text as UTF-8, after what was written before."""
        self._guard.run(self._write, file_content)

    def _write(self, file_content: Any) -> None:
        try:
            data = (self._output or self._open_output()).write(file_content)
            if self._written is not None:
                position = self._written.tell()
                self._written.seek(0, os.SEEK_END)
                self._written.write(data)
                self._written.seek(position)
            elif self._reader is not None:  # it would stay at the version before this append
                self._resume_at = self._close_reader()
        except OSError as error:
            raise translated(error) from None

    @translating
    def flush(self) -> None:
        """Show what was written to others, unless it replaces a file: only closing does that."""
        self._guard.run(lambda: self._output.flush() if self._output else None)

    @translating
    def _finish(self, keep: bool) -> None:
        if keep and not self._closed and self._output is None and self._kind[0] != "r":
            self._open_output()  # to make an empty file
        self._close_reader()
        output, self._output, self._closed = self._output, None, True
        self._resume_at = self._read_without_gap = self._last_seek = 0
        self._written = None
        if output is not None:
            output.close() if keep else output.discard()

    def close(self) -> None:
        """Publish what was written. Reading afterwards starts from the beginning."""
        cause = self._watch and self._watch.cause()
        if cause is not Cause.FINALISER:
            replacing = self._output is not None and "a" not in self._kind
            self._guard.run(self._finish, cause is None)
            if cause and replacing:
                warn_discarded(text_of(self._name))

    def __enter__(self) -> Self:
        self._in_block = True
        if self._output is not None:
            self._output.enter_block()
        return self

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        self._in_block = False
        self._guard.run(self._finish, kind is None)

    def __del__(self) -> None:
        if self._reader is not None:  # `GFile(name).read()` is usual, and deserves no warning
            self._reader.close()
        # After a write, the finaliser of the client's writer decides whether to publish.
        if self._watch and self._kind[0] == "w" and not self._used and not self._closed:
            outcome = "was discarded: it was never written to or closed"
            unclosed.report(text_of(self._name), outcome, "Call close() to make an empty file")
