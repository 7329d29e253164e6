"""keelfs's file objects, with what fsspec's callers expect of one."""

import contextlib
import io
import os
import sys
import warnings
from collections.abc import Callable
from typing import Any

from fsspec.spec import AbstractBufferedFile

from keelfs.buffers import Buffer, byte_view
from keelfs.client import BinaryReadFile, WriteFile
from keelfs.errors import redact
from keelfs.filesystems import FileInfo, Writer


class Watch:
    """Tells a `close()` in a `finally` or an `__exit__` that runs because something failed."""

    def __init__(self) -> None:
        self._earlier: list[BaseException] = []
        error = sys.exception()
        while error is not None and not self._has_seen(error):
            self._earlier.append(error)
            error = error.__context__

    def _has_seen(self, error: BaseException) -> bool:
        return any(error is earlier for earlier in self._earlier)

    def new_failure(self) -> BaseException | None:
        error = sys.exception()
        return None if error is None or self._has_seen(error) else error


def warn_discarded(name: str, error: BaseException) -> None:
    warnings.warn(
        f"{redact(name)!r} was not written: it was closed while a {type(error).__name__} "
        "raised since it was opened was being handled",
        RuntimeWarning,
        stacklevel=3,
    )


class GuardedWriteFile(WriteFile):
    """A writer whose `close()` discards if an exception raised since opening is being handled.

    `fsspec.open` and pandas close their files that way when a write fails halfway.
    """

    watch: Watch

    @classmethod
    def adopt(cls, file: Any) -> "GuardedWriteFile":
        """Change the class of the client's file, which a wrapper would leave free to publish."""
        file.__class__ = cls
        file.watch = Watch()
        adopted: GuardedWriteFile = file
        return adopted

    def close(self) -> None:
        """Publish the file, unless something has failed."""
        if not self.closed and (error := self.watch.new_failure()):
            self.abort()
            warn_discarded(self.name, error)
        else:
            self._finish()

    def _finish(self) -> None:
        super().close()

    def commit(self) -> None:
        """Publish the file now."""
        super().close()

    def discard(self) -> None:
        """Close the file and discard what was written."""
        self.abort()


class DeferredWriteFile(GuardedWriteFile):
    """A writer in a transaction: closing ends the writing, and only `commit` publishes."""

    _waiting = False

    @property
    def closed(self) -> bool:
        """Whether the file takes no more bytes."""
        return self._waiting or super().closed

    def write(self, data: Buffer) -> int:
        if self._waiting:
            raise ValueError("I/O operation on closed file")
        return super().write(data)

    def _finish(self) -> None:
        if not self.closed:
            self.flush()
            self._waiting = True

    def commit(self) -> None:
        """Publish the file now."""
        self._waiting = False
        super().commit()

    def abort(self) -> None:
        """Close the file and discard what was written."""
        self._waiting = False
        super().abort()


class _Outlet(io.RawIOBase):
    """Where a compressor writes. It leads nowhere after an abort, or in a forked child."""

    def __init__(self, writer: Writer) -> None:
        self.writer: Writer | None = writer
        self._process = os.getpid()
        self._position = 0

    def writable(self) -> bool:
        return True

    def write(self, data: Buffer) -> int:
        view = byte_view(data)
        if view and self.writer is not None and self._process == os.getpid():
            self.writer.write(view)
        self._position += len(view)
        return len(view)

    def tell(self) -> int:
        return self._position


class CompressingWriter(Writer):
    """It lies below the file object, so that nothing can publish an unfinished stream."""

    def __init__(self, compress: Callable[..., Any], writer: Writer) -> None:
        self._writer = writer
        self._outlet = _Outlet(writer)
        self._compressor = compress(self._outlet, mode="w")

    def write(self, data: memoryview) -> None:
        self._compressor.write(data)

    def commit(self) -> FileInfo:
        self._compressor.close()
        return self._writer.commit()

    def abort(self) -> None:
        self._outlet.writer = None
        self._writer.abort()
        with contextlib.suppress(Exception):  # it may be what failed
            self._compressor.close()


class RangeFile(AbstractBufferedFile):  # type: ignore[misc]
    """A reader of fsspec's own kind, for `blockcache::`, which replaces its cache."""

    def __init__(self, fs: Any, path: str, file: BinaryReadFile, block_size: int | None) -> None:
        self._file = file
        super().__init__(fs, path, "rb", block_size, cache_type="none", size=file.info.size)

    def _fetch_range(self, start: int, end: int) -> bytes:
        return self._file.read_ranges([(start, end)])[0]

    def close(self) -> None:
        self._file.close()
        super().close()
