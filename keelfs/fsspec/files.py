"""keelfs's file objects, with what fsspec's callers expect of one."""

import io
from collections.abc import Callable
from typing import Any

from fsspec.spec import AbstractBufferedFile

from keelfs.buffers import Buffer, byte_view
from keelfs.client import BinaryReadFile, WriteFile, callers
from keelfs.client.drafts import Draft
from keelfs.client.write_files import SelfClosingWriteFile


class FsspecWriteFile(WriteFile):
    """A writer with the attributes and methods of fsspec's own."""

    def __init__(self, draft: Draft, fs: Any, path: str) -> None:
        self.fs, self.path = fs, path
        super().__init__(draft)

    def commit(self) -> None:
        """Publish the file now."""
        self.draft.commit()

    def discard(self) -> None:
        """Close the file and discard what was written."""
        self.abort()


class AutocommitWriteFile(SelfClosingWriteFile, FsspecWriteFile):
    """A writer outside a transaction."""

    def __init__(self, draft: Draft, fs: Any, path: str) -> None:
        super().__init__(draft, fs, path)
        if callers.opener_will_close():  # their blocks never call our `__enter__`
            self.expect_close()


class DeferredWriteFile(FsspecWriteFile):
    """A writer in a transaction: closing ends the writing, and only `commit` publishes."""

    _waiting = False

    def __init__(self, draft: Draft, fs: Any, path: str) -> None:
        draft.kept = False
        draft.remedy = "Call commit(), or write it in a transaction"
        super().__init__(draft, fs, path)

    @property
    def closed(self) -> bool:
        """Whether the file takes no more bytes."""
        return self._waiting or self.draft.closed

    def write(self, data: Buffer) -> int:
        if self._waiting:
            raise ValueError("I/O operation on closed file")
        return super().write(data)

    def finish(self) -> None:
        if not self.closed:
            self.draft.drain()
            self._waiting = True
            vars(self).pop("write", None)  # the one for wrappers would pass over our check


class _Outlet(io.RawIOBase):
    """Collects what a compressing file writes."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        self._position = 0

    def writable(self) -> bool:
        return True

    def write(self, data: Buffer) -> int:
        self._pieces.append(piece := bytes(byte_view(data)))
        self._position += len(piece)
        return len(piece)

    def tell(self) -> int:
        return self._position

    def take(self) -> bytes:
        pieces, self._pieces = self._pieces, []
        return b"".join(pieces)


class FileCompressor:
    """A compressor made from one of fsspec's codecs, which wrap files."""

    def __init__(self, wrap: Callable[..., Any]) -> None:
        self._outlet = _Outlet()
        self._file = wrap(self._outlet, mode="w")

    def compress(self, data: Buffer) -> bytes:
        self._file.write(data)
        return self._outlet.take()

    def flush(self) -> bytes:
        self._file.close()
        return self._outlet.take()

    def __del__(self) -> None:
        # A zip file's own finaliser complains if its member is still open.
        if file := vars(self).get("_file"):
            file.close()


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
