"""NumPy's `.npz`: a ZIP archive of `.npy` files, stored or deflated."""

import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from keelfs.tensors.arrays.dtypes import Array, raw_bytes
from keelfs.tensors.arrays.entries import Catalog, Checksum, Encoded, Entry, Plain
from keelfs.tensors.files import Cursor, File
from keelfs.tensors.formats import npy, zips

# Limits the sum of the headers above `_HEAD_BYTES`, since a small file can inflate to many.
MAX_LONG_HEADER_BYTES = 8 * 2**20
# No deflate stream grows more than this many times.
MAX_RATIO = 1032

# Enough for a member's ZIP header and its array's header, nearly always.
_HEAD_BYTES = 1024
_INFLATED_AT_ONCE = 4 * 2**20


class Arrays(Catalog):
    """Reads the archive's directory at once, and a member's header when it is first needed."""

    def __init__(self, file: File) -> None:
        super().__init__(file, {})
        self._archive = archive = zips.Archive(Cursor(file, 0, file.size))
        self._members = {
            member.filename.removesuffix(".npy"): member
            for member in archive.members
            if member.filename.endswith(".npy")
        }
        if archive.members and not self._members:
            raise file.error("it is a ZIP archive without any .npy member")
        others = list(set(archive.members) - set(self._members.values()))
        for member, head in zip(others, archive.heads(others, _HEAD_BYTES), strict=True):
            archive.data_start(member, head)  # it might be an array whose name is damaged
        self._names = self._members.keys()
        self._long_header_bytes = 0

    def _find(self, names: list[str]) -> dict[str, Entry]:
        members = [self._members[name] for name in names]
        entries = map(self._entry, members, self._archive.heads(members, _HEAD_BYTES))
        return dict(zip(names, entries, strict=True))

    def _entry(self, member: zipfile.ZipInfo, head: bytes) -> Entry:
        file, size, error = self.file, member.file_size, partial(self._archive.error, member)
        start = self._archive.data_start(member, head)
        cursor = Cursor(file, start, start + member.compress_size, [(member.header_offset, head)])
        if member.compress_type == zipfile.ZIP_STORED:
            header = npy.read_header(lambda n: cursor.bytes_at(start, start + n), size, error)
            seed = zips.crc32(cursor.bytes_at(start, start + header.size), 0)
            checksum = Checksum(file, member.filename, zips.crc32, member.CRC, seed)
            entry: Entry = Plain(header.dtype, header.shape, file, start + header.size, checksum)
        elif member.compress_type == zipfile.ZIP_DEFLATED:
            if size > member.compress_size * MAX_RATIO:
                raise error(f"corrupt: {member.compress_size} bytes cannot hold {size}")
            header = npy.read_header(partial(_first_inflated, cursor, error), size, error)
            checksum = Checksum(file, member.filename, zips.crc32, member.CRC)
            decode = partial(_decode, header.size, checksum, error)
            entry = Encoded(header.dtype, header.shape, file, range(start, cursor.end), decode)
        else:
            raise error("it is neither stored nor deflated, as NumPy's members are")
        if header.size > _HEAD_BYTES:
            self._long_header_bytes += header.size
            if self._long_header_bytes > MAX_LONG_HEADER_BYTES:
                raise file.error(f"its headers are past the limit of {MAX_LONG_HEADER_BYTES} bytes")
        if header.file_size != size and not header.dtype.hasobject:
            raise error(f"corrupt: it has {size} bytes, its array {header.file_size}")
        return header.entry(entry, size, error)


def _first_inflated(cursor: Cursor, error: npy.Error, size: int) -> bytes:
    cursor.seek(0)
    data = bytearray()
    for piece in _inflate(iter(partial(cursor.read, 256), b""), size, error):
        data += piece
        if len(data) >= size:
            return bytes(data[:size])
    raise error("truncated: it ends inside its header")


def _inflate(chunks: Iterable[bytes], limit: int, error: npy.Error) -> Iterator[bytes]:
    """The content of a deflate stream, in pieces of at most `limit` bytes."""
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    try:
        for data in chunks:
            while not inflater.eof and (piece := inflater.decompress(data, limit)):
                yield piece
                data = inflater.unconsumed_tail
    except zlib.error as problem:
        raise error(f"corrupt: it cannot be decompressed ({problem})") from None


def _decode(
    header_size: int, checksum: Checksum, error: npy.Error, chunks: Iterable[bytes], out: Array
) -> None:
    target = raw_bytes(out).data
    position, crc = -header_size, 0
    for piece in _inflate(chunks, _INFLATED_AT_ONCE, error):
        crc = zips.crc32(piece, crc)
        start, position = position, position + len(piece)
        if position > len(target):
            break
        if position > 0:
            target[max(start, 0) : position] = memoryview(piece)[max(-start, 0) :]
    if position != len(target):
        raise error("corrupt: it does not hold the bytes that its header describes")
    checksum.compare(crc)


def write(stream: Any, arrays: Mapping[str, Iterable[bytes | memoryview]]) -> None:
    """Write the `.npy` files stored, as `numpy.savez` does."""
    with zipfile.ZipFile(stream, "w") as archive:
        for name, chunks in arrays.items():
            if zipfile.ZipInfo(filename := f"{name}.npy").filename != filename:
                raise ValueError(f"a member of an .npz file cannot be named {filename!r}")
            with archive.open(filename, "w", force_zip64=True) as member:
                member.writelines(chunks)
