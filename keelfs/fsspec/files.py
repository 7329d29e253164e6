"""keelfs's file objects, with what fsspec's callers expect of one."""

import io
from collections.abc import Callable
from typing import Any

from fsspec.caching import ReadAheadCache
from fsspec.spec import AbstractBufferedFile

from keelfs.buffers import Buffer
from keelfs.client import BinaryReadFile, WriteFile
from keelfs.client.files import callers
from keelfs.client.files.drafts import Draft
from keelfs.client.files.shared_reader import SharedReadFile
from keelfs.filesystems import FileInfo
from keelfs.filesystems.types import version_id_of
from keelfs.urls import VERSION_QUERY


def _of_path(name: str) -> Callable[..., Any]:
    def method(self: Any, *args: Any, **options: Any) -> Any:
        names_version = self.version_id and getattr(self.fs, "version_aware", False)
        path = self.path + VERSION_QUERY + self.version_id if names_version else self.path
        return getattr(self.fs, name)(path, *args, **options)

    return method


class _Attributes:
    """Those of fsspec's files. The ones that s3fs adds raise `AttributeError` elsewhere."""

    blocksize = AbstractBufferedFile.DEFAULT_BLOCK_SIZE
    autocommit = True
    s3 = property(lambda self: self.fs)
    loc = property(lambda self: self.tell())
    full_name = property(lambda self: self.fs.unstrip_protocol(self.path))
    bucket = property(lambda self: self.fs.split_path(self.path)[0])
    key = property(lambda self: self.fs.split_path(self.path)[1])
    url, metadata, getxattr, setxattr = map(_of_path, ("url", "metadata", "getxattr", "setxattr"))
    readuntil = AbstractBufferedFile.readuntil


class _Info(FileInfo):
    """keelfs's files have the attribute `info`, and fsspec's have the method."""

    details: dict[str, Any]

    def __call__(self) -> dict[str, Any]:
        return self.details


class FsspecReadFile(_Attributes, SharedReadFile):
    """A binary reader. With a `size`, it ends there, and reads through a cache of fsspec's."""

    def __init__(self, file: BinaryReadFile, fs: Any, path: str, size: int | None = None) -> None:
        super().__init__(file)
        self._file, self.name, self.read_ranges = file, file.name, file.read_ranges
        self.fs, self.path, self.size, self.info = fs, path, file.info.size, _Info(*file.info)
        self.details = self.info.details = fs._describe(file.info)
        self.version_id = version_id_of(file.info)
        if size is not None:
            self.size = size = min(size, self.size)
            self._fetch_range = lambda start, end: file.read_ranges([(start, min(end, size))])[0]
            raw = AbstractBufferedFile(fs, path, size=size, cache_type="none")
            raw.cache = ReadAheadCache(1 << 20, self._fetch_range, size)
            self.stream = io.BufferedReader(raw)

    # `blockcache::` puts in a cache of its own, which calls `_fetch_range`, and sets `closed`.
    closed = property(lambda self: self.stream.closed, lambda self, closed: None)
    cache = property(
        lambda self: self.stream.raw.cache, lambda self, new: setattr(self.stream.raw, "cache", new)
    )

    def close(self) -> None:
        self._file.close()
        super().close()

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        size = None if self.stream is self._file else self.size
        return type(self), (self._file, self.fs, self.path, size), self.tell()

    def __setstate__(self, position: int) -> None:
        self.stream.seek(position)


class FsspecWriteFile(_Attributes, WriteFile):
    """A writer with the attributes and methods of fsspec's own."""

    def __init__(self, draft: Draft, fs: Any, path: str) -> None:
        self.fs, self.path = fs, path
        # The blocks of `fsspec.open` and of pandas never call our `__enter__`.
        draft.self_closing = self.autocommit and not callers.opener_will_close()
        super().__init__(draft)

    @property
    def version_id(self) -> str | None:
        """The id of the version that was written, if the filesystem is `version_aware`."""
        if (info := self.draft.info) is None or not getattr(self.fs, "version_aware", False):
            return None
        alike = [each for each in self.fs.client.versions(info.url) if each.version == info.version]
        nearest = min(alike, key=lambda each: abs(each.mtime_ns - info.mtime_ns), default=None)
        return nearest.version_id if nearest and nearest.version_id != "null" else None

    def flush(self, force: bool = False) -> None:
        """Only closing publishes, whatever `force` says."""
        super().flush()

    def commit(self) -> None:
        """Publish the file now."""
        self.draft.commit()

    discard = WriteFile.abort


class DeferredWriteFile(FsspecWriteFile):
    """A writer in a transaction: closing ends the writing, and only `commit` publishes."""

    autocommit = _waiting = False

    def __init__(self, draft: Draft, fs: Any, path: str) -> None:
        draft.kept_on_failure = False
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
