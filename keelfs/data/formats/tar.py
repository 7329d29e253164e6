"""WebDataset's tars: neighbouring members with one name up to its first dot are one sample.

`tarfile` takes three times as long for each member, and ends without a word at a damaged header.
"""

import re
from collections.abc import Iterator
from typing import Any

from keelfs.data.shards import Shard
from keelfs.errors import FormatError, shown

_BLOCK = 512
_END = bytes(_BLOCK)
_MAX_EXTENSION_BYTES = 16 * 2**20
_FILES = b"0\x007"
_WITHOUT_DATA = b"123456"  # links, devices, directories and pipes
_NAME = re.compile(r"(?!__[^/]*__(?:$|/))((?:.*/)?[^./]+)\.([^/]*)", re.DOTALL)


def parse(shard: Shard, number: int) -> Iterator[tuple[list[dict[str, Any]], int]]:
    """One sample at a time. Members that have no suffix, or are hidden, are passed over."""
    members = _Members(shard)
    sample: dict[str, Any] = {}
    previous: set[str] | None = None
    while True:
        try:
            name = members.next_file()
        except FormatError:
            # The damaged member may be one of this sample's, so it must look complete.
            key = sample.get("__key__", "").encode(errors="surrogateescape") + b"."
            if previous and previous <= sample.keys() and not members.header.startswith(key):
                yield [sample], members.start
            raise
        if name is None:
            break
        if not (match := _NAME.fullmatch(name)):
            members.read_data()
            continue
        key, suffix = match[1], match[2].lower()
        if key != sample.get("__key__"):
            if sample:
                previous = set(sample)
                yield [sample], members.start
            sample = {"__key__": key}
        if suffix in sample:
            raise shard.error(f"one sample has {shown(name)} twice", members.start)
        sample[suffix] = members.read_data()
    if sample:
        yield [sample], members.start


class _Members:
    """Reads the headers of ustar, GNU and pax archives."""

    def __init__(self, shard: Shard) -> None:
        self.start = shard.offset  # of the current member, with the headers that extend it
        self.header = b""
        self._shard = shard
        self._read = shard.stream.read
        self._offset = shard.offset
        self._size = 0

    def next_file(self) -> str | None:
        """The name of the next regular file, whose data must be read next. None at the end."""
        self.start = self._offset
        extended: dict[bytes, bytes] = {}
        while True:
            self.header = b""
            self.header = header = self._read(_BLOCK)
            if header == _END:
                self._check_end()
                return None
            if len(header) < _BLOCK:
                raise self._shard.error("truncated: the tar has no end", self._offset)
            kind = header[156]
            try:
                _verify(header)
                self._size = 0 if kind in _WITHOUT_DATA else _size(header, extended)
                self._offset += _BLOCK
                if kind in b"xXL":
                    if self._size > _MAX_EXTENSION_BYTES:
                        raise ValueError(f"it has {self._size} bytes of attributes")
                    data = self.read_data()
                    extended |= {b"path": _text(data)} if kind in b"L" else _pax_records(data)
                    continue
            except FormatError:
                raise
            except ValueError as error:
                fault = "corrupt" if self.start else "not a tar, or corrupt"
                raise self._shard.error(
                    f"{fault}: a header is wrong ({error})", self.start
                ) from None
            if kind in b"S" or any(key.startswith(b"GNU.sparse") for key in extended):
                raise self._shard.error("sparse members are not supported", self.start)
            if kind in _FILES:
                return (extended.get(b"path") or _name(header)).decode(errors="surrogateescape")
            self.read_data()
            self.start, extended = self._offset, {}

    def _check_end(self) -> None:
        # Reading to the end also verifies a compressed file's checksum.
        while rest := self._read(64 * 1024):
            if rest.strip(b"\0"):
                reason = "corrupt, or several tars in one: more data follows the mark of its end"
                raise self._shard.error(reason, self.start)

    def read_data(self) -> bytes:
        size, padding = self._size, -self._size % _BLOCK
        data = self._read(size) if size <= self._shard.longest else b""
        if len(data) < size:
            reason = f"truncated or corrupt: it does not hold this member's {size} bytes"
            raise self._shard.error(reason, self.start)
        self._read(padding)
        self._offset += size + padding
        return data


def _text(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


def _name(header: bytes) -> bytes:
    name = _text(header[:100])
    # GNU's format has other fields in the place of the prefix.
    if header[345] and header[257:263] == b"ustar\0":
        return _text(header[345:500]) + b"/" + name
    return name


def _verify(header: bytes) -> None:
    stored = header[148:156]
    # The sum counts its own field as spaces.
    if stored.strip(b" \0").lstrip(b"0") != b"%o" % (sum(header) - sum(stored) + 8 * ord(" ")):
        raise ValueError("its checksum does not match")


def _size(header: bytes, extended: dict[bytes, bytes]) -> int:
    if b"size" in extended:
        size = int(extended[b"size"])
    elif header[124] == 0x80:
        size = int.from_bytes(header[125:136])
    else:
        size = int(_text(header[124:136]).strip() or b"0", 8)
    if size < 0:
        raise ValueError("its size is negative")
    return size


def _pax_records(data: bytes) -> dict[bytes, bytes]:
    """Each is `<its length> <key>=<value>` and a newline."""
    records, start = {}, 0
    while start < len(data) and data[start]:
        space = data.index(b" ", start)
        end = start + int(data[start:space])
        if not space < end <= len(data):
            raise ValueError("a pax record has the wrong length")
        key, _, records[key] = data[space + 1 : end - 1].partition(b"=")
        start = end
    return records
