"""The file of a manifest: columns in a safetensors container, as docs/caching.md states."""

import bisect
import contextlib
import itertools
import json
import mmap
import os
import re
import shutil
import struct
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from typing import IO

from keelfs import urls
from keelfs.errors import FormatError, shown
from keelfs.filesystems import FileInfo

_FORMAT, _VERSION = "keelfs-manifest", "1"
_NUMBERS = ("name_offsets", "version_offsets", "sizes", "mtimes_ns")
_COLUMNS = (*_NUMBERS, "names", "versions")
MAX_HEADER = 64 << 10
_CHUNK = 4 << 20
_pack = struct.Struct("<q").pack
# A web server decodes `%2e` before it follows `..`.
_CLIMBS_OVER_HTTP = r"(?i)(?:^|/)(?:\.|%2e){2}(?:[/?#]|%2f|$)"


def encode(text: str) -> bytes:
    """The bytes sort as the text does, even that of a local name which is not UTF-8."""
    return text.encode("utf-8", "surrogatepass")


def _is_odd(path: str) -> bool:
    """A quick test that holds for every name that `_leaves`, also when it is joined to others."""
    return "/." in (path := f"/{path}/") or "//" in path or "%" in path


def _leaves(url: str, name: str) -> bool:
    if url.startswith(("s3://", "gs://")):  # there, `..` is a name like any other
        return False
    if url.startswith("http"):
        return bool(re.search(_CLIMBS_OVER_HTTP, name))
    # In a path, `.` and the empty name stand for their own directory, so a walk would never end.
    is_path = urls.scheme_of(url) in ("file", "memory", "ram")
    return not {"..", *((".", "") if is_path else ())}.isdisjoint(name.split("/"))


def write(output: IO[bytes], url: str, entries: Iterable[tuple[str, FileInfo]]) -> None:
    """Write the manifest of files with these sorted names. Columns wait in temporary files."""
    with contextlib.ExitStack() as stack:
        files = [stack.enter_context(tempfile.TemporaryFile()) for _ in _COLUMNS]
        name_offsets, version_offsets, sizes, times, names, versions = (f.write for f in files)
        name_offsets(_pack(name_end := 0))
        version_offsets(_pack(version_end := 0))
        previous = ""
        for name, info in entries:
            if name <= previous or (_is_odd(name) and _leaves(url, name)):
                raise ValueError(f"The listing gave {shown(name)} out of order, or from outside")
            previous = name
            name_offsets(_pack(name_end := name_end + names(encode(name))))
            version_offsets(
                _pack(version_end := version_end + versions(encode(info.version or "")))
            )
            sizes(_pack(info.size))
            times(_pack(info.mtime_ns))

        header: dict[str, object] = {}
        start, checksum = 0, zlib.crc32(encode(url))
        for column, file in zip(_COLUMNS, files, strict=True):
            size, (dtype, width) = file.tell(), ("I64", 8) if column in _NUMBERS else ("U8", 1)
            span = [start, start := start + size]
            header[column] = {"dtype": dtype, "shape": [size // width], "data_offsets": span}
            file.seek(0)
            while chunk := file.read(_CHUNK):
                checksum = zlib.crc32(chunk, checksum)
        about = {"format": _FORMAT, "version": _VERSION, "url": url, "crc32": f"{checksum:08x}"}
        text = json.dumps({"__metadata__": about, **header}).encode()
        text += b" " * (-len(text) % 8)
        output.write(_pack(len(text)) + text)
        for file in files:
            file.seek(0)
            shutil.copyfileobj(file, output)


def parse_header(head: bytes, size: int, source: str) -> tuple[dict[str, str], list[range]]:
    """Return the metadata and the place of each column, given a file's first bytes and its size."""
    try:
        start = 8 + int.from_bytes(head[:8], "little")
        header = json.loads(head[8:start])
        about = {key: header["__metadata__"][key] + "" for key in ("format", "version")}
        if about["format"] != _FORMAT:
            raise ValueError
    except (ValueError, LookupError, TypeError, RecursionError):
        raise FormatError(source, "not a keelfs manifest, or only the start of one") from None
    if about["version"] != _VERSION:
        raise FormatError(source, f"a manifest of version {shown(about['version'])}: update keelfs")
    try:
        about |= {key: header["__metadata__"][key] + "" for key in ("url", "crc32")}
        spans = [range(*(start + at for at in header[name]["data_offsets"])) for name in _COLUMNS]
        width = len(spans[2])
        lengths = [len(span) for span in spans[:4]]
        if width % 8 or lengths != [width + 8, width + 8, width, width]:
            raise ValueError
        if [span.start for span in spans] != [start, *(span.stop for span in spans[:-1])]:
            raise ValueError
    except (ValueError, LookupError, TypeError, OverflowError):
        raise FormatError(source, "the manifest's header is damaged") from None
    if size != spans[-1].stop:
        problem = "is truncated" if size < spans[-1].stop else "has something appended"
        raise FormatError(source, f"the manifest {problem}: {size} bytes, not {spans[-1].stop}")
    return about, spans


class Table:
    """A manifest's file, mapped. Names are relative to `url`, and sorted."""

    def __init__(self, path: str, source: str) -> None:
        """`source` is what errors call the file."""
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            about, spans = parse_header(file.read(MAX_HEADER), size, source)
            self._map = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ)
        self.url, self.digest = about["url"], f"{about['crc32']}-{size:x}"
        self._source, self._data_start = source, spans[0].start
        self._names, self._versions = spans[4].start, spans[5].start
        self._name_offsets, self._version_offsets, self._sizes, self._times = (
            memoryview(self._map)[span.start : span.stop].cast("q") for span in spans[:4]
        )

    def __len__(self) -> int:
        return len(self._sizes)

    def chunks(self, start: int = 0) -> Iterator[memoryview]:
        """The file's bytes. Each chunk is unmapped after use, so that the process stays small."""
        for offset in range(0, len(self._map), _CHUNK):
            yield memoryview(self._map)[max(offset, start) : offset + _CHUNK]
            self._map.madvise(mmap.MADV_DONTNEED, offset, _CHUNK)

    def verify(self) -> None:
        checksum = zlib.crc32(encode(self.url))
        for chunk in self.chunks(self._data_start):
            checksum = zlib.crc32(chunk, checksum)
        if not self.digest.startswith(f"{checksum:08x}-"):
            raise FormatError(self._source, "the manifest is damaged: its checksum is wrong")

    def _raw_name(self, index: int) -> bytes:
        offsets, start = self._name_offsets, self._names
        return self._map[start + offsets[index] : start + offsets[index + 1]]

    def _text(self, raw: bytes) -> str:
        try:
            return raw.decode("utf-8", "surrogatepass")
        except ValueError:
            raise FormatError(self._source, f"{shown(raw)} is not UTF-8") from None

    def names(self, first: int, end: int, directory: str = "") -> list[str]:
        """The names from `first` up to `end`, which a search has placed in `directory`."""
        data, start, text = self._map, self._names, self._text
        spans = itertools.pairwise(self._name_offsets[first : end + 1])
        names = [text(data[start + low : start + high]) for low, high in spans]
        if directory and not (
            min(names).startswith(directory) and max(names).startswith(directory)
        ):
            raise FormatError(self._source, "the manifest's names are not sorted")
        if _is_odd("/".join(names)):
            for name in names:
                if _leaves(self.url, name):
                    reason = f"the name {shown(name)} leads outside the prefix"
                    raise FormatError(self._source, reason)
        return names

    def name(self, index: int) -> str:
        return self.names(index, index + 1)[0]

    def describe(self, index: int, url: str) -> FileInfo:
        offsets, start = self._version_offsets, self._versions
        version = self._text(self._map[start + offsets[index] : start + offsets[index + 1]])
        return FileInfo(url, self._sizes[index], self._times[index], False, version or None)

    def entry(self, index: int) -> FileInfo:
        return self.describe(index, urls.as_directory(self.url) + self.name(index))

    def find(self, name: str) -> int | None:
        index = self._rank(raw := encode(name))
        return index if index < len(self) and self._raw_name(index) == raw else None

    def _rank(self, raw: bytes, low: int = 0) -> int:
        return bisect.bisect_left(range(len(self)), raw, low, key=self._raw_name)

    def starting_with(self, start: str) -> range:
        low = self._rank(raw := encode(start))
        return range(low, self._rank(raw + b"\xff", low))  # UTF-8 never has that byte

    def after(self, start: str, low: int) -> int:
        """Return the first index above `low` whose name does not have this start."""
        return self._rank(encode(start) + b"\xff", low + 1)

    def next_holding(self, part: bytes, index: int, end: int) -> int:
        """Skip the names that lack `part`, at the speed of a search through memory."""
        offsets, start = self._name_offsets, self._names
        found = self._map.find(part, start + offsets[index], start + offsets[end])
        return end if found < 0 else bisect.bisect_right(offsets, found - start, index + 1, end) - 1
