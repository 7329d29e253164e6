"""Appending, for backends that can only replace a file on condition."""

import errno
import random
import tempfile
from collections.abc import Iterator
from typing import IO, Protocol

from keelfs.errors import FileChangedError, os_error
from keelfs.filesystems.rules import check_condition, write_all
from keelfs.filesystems.types import FileInfo, WriteOptions, Writer
from keelfs.tasks.futures import pause

_STEP = 8 << 20
_MAX_RACES = 200
_jitter = random.SystemRandom()  # leaves the program's generator alone, and differs after a fork


class Appendable(Protocol):
    """The methods of `FileSystem` that an append is made of."""

    def file_to_extend(self, url: str, options: WriteOptions) -> FileInfo | None: ...
    def create(self, url: str, options: WriteOptions) -> Writer: ...
    def extend(self, old: FileInfo, options: WriteOptions) -> Writer: ...


class AppendWriter(Writer):
    """Keeps the new bytes until they have landed, so that a lost race can be run again."""

    def __init__(self, backend: Appendable, url: str, options: WriteOptions) -> None:
        self._backend = backend
        self._url = url
        self._options = options
        self._head = bytearray()
        self._overflow: IO[bytes] | None = None
        self._size = 0

    def write(self, data: memoryview) -> None:
        self._size += len(data)
        room = _STEP - len(self._head)
        self._head += data[:room]
        data = data[room:]
        try:
            while data:
                # Unbuffered, so that a forked child has nothing to flush into its parent's file.
                self._overflow = self._overflow or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                data = data[self._overflow.write(data) :]
        except OSError as error:
            reason = f"Cannot keep the appended bytes in a temporary file: {error.strerror}"
            raise os_error(error.errno or errno.EIO, self._url, reason) from None

    def _chunks(self) -> Iterator[memoryview]:
        yield memoryview(self._head)
        if self._overflow is not None:
            self._overflow.seek(0)
            while chunk := self._overflow.read(_STEP):
                yield memoryview(chunk)

    def commit(self) -> FileInfo:
        try:
            for race in range(_MAX_RACES):
                try:
                    return self._attempt(first=not race)
                except (FileChangedError, FileExistsError, BlockingIOError):
                    if self._options.if_version is not None:
                        raise
                    pause(_jitter.uniform(0, min(0.002 * 2**race, 0.25)))
        finally:
            self.abort()
        raise os_error(errno.EBUSY, self._url, "Nothing was appended: the file keeps changing")

    def _attempt(self, *, first: bool) -> FileInfo:
        try:
            old = self._backend.file_to_extend(self._url, self._options)
        except PermissionError:
            # A bucket that cannot be listed says this of a missing file too. Creating it tells.
            if not first or self._options.if_version is not None:
                raise
            old = None
        check_condition(self._url, old, self._options)
        options = self._options._replace(size_hint=self._size, once=True)
        if old is None:
            writer = self._backend.create(self._url, options._replace(overwrite=False))
        elif not self._size:
            return old
        else:
            writer = self._backend.extend(old, options._replace(if_version=old.version))
        return write_all(writer, self._chunks())

    def abort(self) -> None:
        self._head = bytearray()
        if self._overflow is not None:
            self._overflow.close()
