"""NumPy's `.npz`: a ZIP archive of `.npy` files, stored or deflated."""

import zipfile
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from keelfs.tasks import parallel_map
from keelfs.tensors.arrays.batch import Batch
from keelfs.tensors.arrays.dtypes import Array, raw_bytes
from keelfs.tensors.arrays.entries import Catalog, Checksum, Encoded, Entry, Plain
from keelfs.tensors.files import Cursor, File
from keelfs.tensors.formats import npy, zips
from keelfs.tensors.formats.inflate import MAX_RATIO, RAW, inflate

# For all headers longer than `_HEAD_BYTES` together: deflated, they take next to no room.
MAX_LONG_HEADER_BYTES = 8 * 2**20

# Enough for a member's ZIP header and its array's header, nearly always.
_HEAD_BYTES = 1024
# A deflated member up to this size is fetched along with the others; a larger one is streamed.
_SMALL_BYTES = 128 * 1024
_STEP = 4 * 2**20
_STEPS_AHEAD = 3


def read(file: File) -> Catalog:
    """Read the archive's directory."""
    return _Arrays(zips.Archive(Cursor(file, 0, file.size)))


class _Arrays(Catalog):
    """Reads a member's header when the member is first needed."""

    def __init__(self, archive: zips.Archive) -> None:
        super().__init__([archive.file], {})
        self._archive = archive
        self._members = {
            member.filename.removesuffix(".npy"): member
            for member in archive.members
            if member.filename.endswith(".npy")
        }
        if archive.members and not self._members:
            raise archive.file.error("it is a ZIP archive without any .npy member")
        others = list(set(archive.members) - set(self._members.values()))
        for member, head in zip(others, archive.heads(others, _HEAD_BYTES), strict=True):
            archive.data_start(member, head)  # it might be an array whose name is damaged
        self._names = self._members.keys()
        self._found: dict[str, Entry] = {}
        self._long_header_bytes = 0

    def locate(self, names: Collection[str]) -> list[Entry]:
        new = {name: self._members[name] for name in names if name not in self._found}
        heads = self._archive.heads(new.values(), _HEAD_BYTES)
        for (name, member), head in zip(new.items(), heads, strict=True):
            self._found[name] = self._entry(member, head)
        return [self._found[name] for name in names]

    def _entry(self, member: zipfile.ZipInfo, head: bytes) -> Entry:
        file, error = self._archive.file, partial(self._archive.error, member)
        start = self._archive.data_start(member, head)
        cursor = Cursor(file, start, start + member.compress_size, [(member.header_offset, head)])
        if member.compress_type == zipfile.ZIP_STORED:
            header = npy.read_header(partial(_first_stored, cursor), member.file_size, error)
            seed = zips.crc32(_first_stored(cursor, header.size), 0)
            checksum = Checksum(file, member.filename, zips.crc32, member.CRC, seed)
            entry: Entry = Plain(file, start + header.size, header.dtype, header.shape, checksum)
        elif member.compress_type == zipfile.ZIP_DEFLATED:
            if member.file_size > member.compress_size * MAX_RATIO:
                raise error(f"corrupt: {member.compress_size} bytes cannot hold {member.file_size}")
            first = partial(_first_inflated, cursor, error)
            header = npy.read_header(first, member.file_size, error)
            checksum = Checksum(file, member.filename, zips.crc32, member.CRC)
            entry = _Deflated(range(cursor.start, cursor.end), header, checksum, error)
        else:
            raise error("it is neither stored nor deflated, as NumPy's members are")
        if header.size > _HEAD_BYTES:
            self._long_header_bytes += header.size
            if self._long_header_bytes > MAX_LONG_HEADER_BYTES:
                raise file.error(f"its headers are past the limit of {MAX_LONG_HEADER_BYTES} bytes")
        if header.dtype.hasobject:
            return npy.Pickled(header, member.file_size, error)
        if header.file_size != member.file_size:
            raise error(f"corrupt: it has {member.file_size} bytes, its array {header.file_size}")
        return header.oriented(entry)


def _first_stored(cursor: Cursor, size: int) -> bytes:
    return cursor.bytes_at(cursor.start, cursor.start + size)


def _first_inflated(cursor: Cursor, error: Callable[[str], Exception], size: int) -> bytes:
    cursor.seek(0)
    data = bytearray()
    for piece in inflate(iter(partial(cursor.read, 256), b""), RAW, size, error):
        data += piece
        if len(data) >= size:
            return bytes(data[:size])
    raise error("truncated: it ends inside its header")


class _Deflated(Encoded):
    def __init__(
        self, span: range, header: npy.Header, checksum: Checksum, error: Callable[[str], Exception]
    ) -> None:
        self.dtype = header.dtype
        self.shape = header.shape
        self._span = span
        self._skipped = header.size
        self._checksum = checksum
        self._error = error

    def plan_whole(self, out: Array, batch: Batch) -> None:
        if len(self._span) > _SMALL_BYTES:
            batch.run_beside(lambda: self._inflate(self._stream(), out), out.nbytes)
        else:
            data = np.empty(len(self._span), np.uint8)
            batch.read(self._checksum.file, self._span.start, data)
            batch.then(lambda: self._inflate(iter([data.tobytes()]), out))

    def _stream(self) -> Iterator[bytes]:
        file = self._checksum.file

        def step(start: int) -> bytes:
            return file.read(start, min(start + _STEP, self._span.stop), keep=file.fits_cache)

        return parallel_map(step, self._span[::_STEP], _STEPS_AHEAD)

    def _inflate(self, chunks: Iterator[bytes], out: Array) -> None:
        target = raw_bytes(out).data
        position, crc = -self._skipped, 0
        for piece in inflate(chunks, RAW, _STEP, self._error):
            crc = zips.crc32(piece, crc)
            start, position = position, position + len(piece)
            if position > len(target):
                break
            if position > 0:
                target[max(start, 0) : position] = memoryview(piece)[max(-start, 0) :]
        if position != len(target):
            raise self._error("corrupt: it does not hold the bytes that its header describes")
        self._checksum.compare(crc)


def write(stream: Any, members: Sequence[npy.Member]) -> None:
    """Write the arrays stored, as `numpy.savez` does."""
    with zipfile.ZipFile(stream, "w") as archive:
        for member in members:
            name = member.tensor.name + ".npy"
            if zipfile.ZipInfo(name).filename != name:
                raise ValueError(f"a member of an .npz file cannot be named {name!r}")
            with archive.open(name, "w", force_zip64=True) as member_stream:
                member.write(member_stream)
