"""The methods that read and write content."""

import errno
import functools
import io
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from fsspec.compression import compr
from fsspec.core import get_compression

from keelfs.buffers import Buffer
from keelfs.client import TextWriteFile, patterns_among, selecting
from keelfs.client.files.compression import NAMES, Compressor, FileCompressor, codec_for, inferred
from keelfs.client.opening import new_draft, parse_mode
from keelfs.errors import os_error
from keelfs.filesystems import FileInfo, WriteOptions
from keelfs.fsspec.base import is_several
from keelfs.fsspec.files import DeferredWriteFile, FsspecReadFile, FsspecWriteFile
from keelfs.fsspec.listing import Listing
from keelfs.fsspec.options import refuse_unknown

_Bounds = Iterable[int | None] | int | None


def overwrites(mode: str) -> bool:
    if mode not in ("overwrite", "create"):
        raise ValueError(f"Invalid mode {mode!r}: use 'overwrite' or 'create'")
    return mode == "overwrite"


def _encoded(data: Any) -> Any:
    return data.encode() if isinstance(data, str) else data


def _compressor(url: str, kind: str, name: str | None) -> Callable[[], Compressor] | None:
    if name is None or name in NAMES:
        codec = codec_for(url, name)
        return codec.compressor if codec else None
    if (kind, name) == ("a", "zip"):
        raise ValueError("A zip file cannot be appended to: the new archive would hide the old")
    return functools.partial(FileCompressor, compr[name])


class Contents(Listing):
    """The part of `KeelFileSystem` that reads and writes."""

    def cat_file(
        self, path: Any, start: int | None = None, end: int | None = None, **options: Any
    ) -> bytes:
        """Return a file's content, or the part between bounds that work as in a slice."""
        if options:
            refuse_unknown(options)
        return self._read(self._to_url(path), start or 0, end)

    def _read(self, url: str, start: int, end: int | None) -> bytes:
        return self.client.read_bytes(url, start, end)

    def head(self, path: Any, size: int = 1024) -> bytes:
        return self.cat_file(path, 0, size)

    def tail(self, path: Any, size: int = 1024) -> bytes:
        return self.cat_file(path, -size, None if size else 0)

    def cat(
        self,
        path: Any,
        recursive: bool = False,
        on_error: str = "raise",
        start: int | None = None,
        end: int | None = None,
        maxdepth: int | None = None,
        **options: Any,
    ) -> Any:
        """Return one file's content, or `{path: content}` of several, read in parallel."""
        refuse_unknown(options)
        given = list(map(self._to_url, path if is_several(path) else [path]))
        patterns = patterns_among(self.client, given)
        names = set() if recursive else set(given) - patterns
        empty_ok = bool(names) or is_several(path)
        found = selecting.expand(self.client, given, patterns, recursive, maxdepth, empty_ok)
        if is_several(path) and not recursive and not found:
            names |= patterns  # as missing files, each with its place in the result
        wanted = sorted(names.union(info.url for info in found if not info.is_dir))
        contents = self.client.read_many(
            wanted,
            ranges=None if start is None and end is None else [(start, end)] * len(wanted),
            return_exceptions=on_error != "raise",
        )
        if not is_several(path) and wanted == given:
            return contents[0]
        skip = len(self._url_start)
        return {
            url[skip:]: content
            for url, content in zip(wanted, contents, strict=True)
            if on_error != "omit" or not isinstance(content, OSError)
        }

    def cat_ranges(
        self,
        paths: list[Any],
        starts: _Bounds,
        ends: _Bounds,
        max_gap: int | None = None,
        on_error: str = "return",
        **options: Any,
    ) -> list[bytes | OSError]:
        """Read a range of each path. Those of one file are merged, and come from one version."""
        refuse_unknown(options)
        if not is_several(paths):
            raise TypeError("Expected a list of paths")
        bounds = (
            each if isinstance(each, Iterable) else [each] * len(paths) for each in (starts, ends)
        )
        known = {path: self._to_url(path) for path in set(paths)}
        return self.client.read_many(
            [known[path] for path in paths],
            ranges=list(zip(*bounds, strict=True)),
            return_exceptions=on_error == "return",
        )

    def pipe_file(
        self, path: Any, value: Buffer = None, mode: str = "overwrite", **options: Any
    ) -> Any:
        """Write a whole file. With `mode="create"`, it must not exist."""
        data = _encoded(options.pop("data", value))  # s3fs's name for it
        if self._intrans:
            with self.open(path, "wb" if overwrites(mode) else "xb", **options) as file:
                file.write(data)
            return None
        url, extra = self._to_url(path), self._write_args(options) if options else None
        info = self.client.write_bytes(url, data, overwrite=overwrites(mode), write_args=extra)
        return self._written(info)

    def _written(self, info: FileInfo) -> Any:
        """What `pipe_file` and `touch` return."""

    def pipe(
        self, path: Any, value: Buffer = None, mode: str = "overwrite", **options: Any
    ) -> None:
        """Write one file, or those of `{path: content}` in parallel."""
        if not isinstance(path, Mapping):
            self.pipe_file(path, value, mode, **options)
        elif self._intrans:
            for name, data in path.items():
                self.pipe_file(name, data, mode, **options)
        else:
            self.client.write_many(
                {self._to_url(name): _encoded(data) for name, data in path.items()},
                overwrite=overwrites(mode),
                write_args=self._write_args(options),
            )

    def touch(self, path: Any, truncate: bool = True, **options: Any) -> Any:
        """Create an empty file. Unless `truncate`, one that is there keeps its content."""
        try:
            return self.pipe_file(path, b"", "overwrite" if truncate else "create", **options)
        except FileExistsError:
            if truncate:
                raise
            self._update_time(self._to_url(path))

    def _update_time(self, url: str) -> None:
        reason = "The time of an existing file cannot be changed here"
        raise os_error(errno.ENOTSUP, url, reason, io.UnsupportedOperation)

    def open(
        self,
        path: Any,
        mode: str = "rb",
        block_size: int | None = None,
        cache_options: Any = None,
        compression: str | None = None,
        **options: Any,
    ) -> Any:
        """Open a file in mode `r`, `w`, `x` or `a`."""
        url = self._to_url(path)
        path, autocommit = url[len(self._url_start) :], options.pop("autocommit", not self._intrans)
        given = [options.pop(name, None) for name in ("encoding", "errors", "newline")]
        kind, text = parse_mode(mode, *((None, None, None) if "b" in mode else given))
        size, version_id = options.get("size"), options.pop("version_id", None) or None
        if kind != "r" and version_id:
            raise ValueError("A version cannot be changed; version_id is for reading")
        # Dask and others give readers options that are meant for any filesystem.
        extra = self._write_args(options) if options and kind != "r" else None
        if compression == "infer":
            compression = inferred(url) or compression
        if compression not in NAMES:  # then it is one that only fsspec has, or none
            compression = get_compression(url, compression or None)
        if kind != "r":
            if kind == "a" and not autocommit and os.path.isabs(url):
                reason = "A local append shows at once, so it cannot wait for a transaction"
                raise os_error(errno.ENOTSUP, url, reason)
            compressor = _compressor(url, kind, compression)
            draft = new_draft(self.client, url, kind, compressor, WriteOptions(write_args=extra))
            writer = FsspecWriteFile if autocommit else DeferredWriteFile
            file: Any = writer(draft, self, path)
            if not autocommit and self._intrans:
                self.transaction.files.append(file)
            return file if text is None else TextWriteFile(file, **text)
        if compression in NAMES or (text and not compression and size is None):
            file = self.client.open(
                url, mode, compression=compression, version_id=version_id, **(text or {})
            )
            if not compression:
                vars(file.buffer).update(fs=self, path=path, size=file.info.size)
            return file
        file = self.client.open(url, "rb", version_id=version_id)
        file = FsspecReadFile(file, self, path, None if size == file.info.size else size)
        file.blocksize = block_size if type(block_size) is int and block_size else file.blocksize
        file = compr[compression](file, mode="r")
        return file if text is None else io.TextIOWrapper(file, **text)

    def _open(self, path: str, mode: str = "rb", block_size: Any = None, **options: Any) -> Any:
        """fsspec's caching filesystems call this, and may replace a reader's `cache`."""
        options["size"] = sys.maxsize  # any size makes it read through `cache`
        return self.open(path, mode, block_size, **options)
