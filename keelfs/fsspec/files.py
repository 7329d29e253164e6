"""keelfs's file objects, with what fsspec's callers expect of one."""

import io
import sys
import warnings
from collections.abc import Callable
from typing import Any

from fsspec.spec import AbstractBufferedFile

from keelfs.buffers import Buffer
from keelfs.client import BinaryReadFile, WriteFile
from keelfs.errors import redact
from keelfs.filesystems import FileInfo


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
    """Where a compressor writes. It cannot close the file, and goes nowhere once that is closed."""

    def __init__(self, file: WriteFile) -> None:
        self._file = file
        self._position = 0

    def writable(self) -> bool:
        return True

    def write(self, data: Buffer) -> int:
        count = memoryview(data).nbytes if self._file.closed else self._file.write(data)
        self._position += count
        return count

    def tell(self) -> int:
        return self._position


class CompressedWriteFile(io.BufferedIOBase):
    """A compressor and the file below it. The compressors would leave that open, unpublished."""

    def __init__(self, file: GuardedWriteFile, compress: Callable[..., Any]) -> None:
        self._file = file
        self._compressor = compress(_Outlet(file), mode="w")
        self.name, self.mode, self.fail = file.name, file.mode, file.fail

    @property
    def info(self) -> FileInfo | None:
        """The published file, once closed."""
        return self._file.info

    def writable(self) -> bool:
        return True

    def write(self, data: Buffer) -> int:
        try:
            self._compressor.write(data)
        except BaseException as error:
            self.fail(error)
            raise
        return memoryview(data).nbytes

    def tell(self) -> int:
        return int(self._compressor.tell())

    def close(self) -> None:
        """Finish the compressed stream, and close the file."""
        if not self.closed:
            try:
                self._compressor.close()
            except BaseException:
                self._file.abort()
                raise
            finally:
                super().close()
            self._file.close()

    def abort(self) -> None:
        """Close the file and discard what was written."""
        self._file.abort()
        try:
            self._compressor.close()
        finally:
            super().close()

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        self.close() if kind is None else self.abort()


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
