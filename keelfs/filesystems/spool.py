"""A writer that keeps its bytes until the commit: the first in memory, the rest on disk."""

import errno
import tempfile
from collections.abc import Callable, Iterator
from typing import IO

from keelfs.errors import os_error
from keelfs.filesystems.types import FileInfo, Writer

_STEP = 8 << 20


class SpooledWriter(Writer):
    """Its commit is a call of `publish`, which may read `chunks` as often as it needs."""

    def __init__(self, url: str, publish: Callable[["SpooledWriter"], FileInfo]) -> None:
        self.size = 0
        self._url = url
        self._publish = publish
        # Not a `SpooledTemporaryFile`, which overlooks a short write when it moves to disk.
        self._head = bytearray()
        self._overflow: IO[bytes] | None = None

    def write(self, data: memoryview) -> None:
        self.size += len(data)
        room = _STEP - len(self._head)
        self._head += data[:room]
        data = data[room:]
        try:
            while data:
                # Unbuffered, so that a forked child has nothing to flush into its parent's file.
                self._overflow = self._overflow or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                data = data[self._overflow.write(data) :]
        except OSError as error:
            reason = f"Cannot keep the written bytes in a temporary file: {error.strerror}"
            raise os_error(error.errno or errno.EIO, self._url, reason) from None

    def chunks(self) -> Iterator[memoryview]:
        """All that was written."""
        yield memoryview(self._head)
        if self._overflow is not None:
            self._overflow.seek(0)
            while chunk := self._overflow.read(_STEP):
                yield memoryview(chunk)

    def commit(self) -> FileInfo:
        try:
            return self._publish(self)
        finally:
            self.abort()

    def abort(self) -> None:
        self._head = bytearray()
        if self._overflow is not None:
            self._overflow.close()
