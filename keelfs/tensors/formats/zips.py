"""Finds the members of a ZIP archive with few requests."""

import struct
import zipfile
from collections.abc import Callable, Iterable
from typing import IO, Any, cast

from fastcrc.crc32 import iso_hdlc

from keelfs.errors import FormatError, shown
from keelfs.tensors.files import Cursor

MAX_MEMBERS = 500_000
MAX_DIRECTORY_BYTES = 100_000_000

MAGIC = b"PK\x03\x04"
LOCAL_HEADER = struct.Struct("<4s22xHH")

crc32: Callable[[Any, int], int] = iso_hdlc

_UTF8_NAME = 0x800
_MEMBER_MAGIC = b"PK\x01\x02"
_END_MAGIC = b"PK\x05\x06"
_END_RECORD = struct.Struct("<10xH10x")  # the number of members
# The end records and the longest comment that can follow them.
_TAIL_BYTES = 2**16 + 128


class _Limited:
    """Checks the directory, which `zipfile` reads in one call and makes ten times as large."""

    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self.seek, self.tell = cursor.seek, cursor.tell

    def read(self, size: int = -1) -> bytes:
        if size <= MAX_DIRECTORY_BYTES:
            data = self._cursor.read(size)
            if data.count(_MEMBER_MAGIC) <= MAX_MEMBERS:
                return data
        raise self._cursor.file.error(
            f"its ZIP directory is past the limit of {MAX_MEMBERS:,} members "
            f"or {MAX_DIRECTORY_BYTES:,} bytes"
        )


class Archive:
    """The ZIP archive that a cursor spans. Offsets are those of the cursor's file.

    Its end record must lie in the last `tail_bytes`, which are fetched in one request.
    """

    def __init__(self, cursor: Cursor, tail_bytes: int = _TAIL_BYTES) -> None:
        self.cursor = cursor
        self.file = cursor.file
        tail = cursor.bytes_at(max(cursor.end - tail_bytes, cursor.start), cursor.end)
        end_record = tail.rfind(_END_MAGIC, 0, len(tail) - _END_RECORD.size + len(_END_MAGIC))
        if end_record < 0 or len(tail) < _END_RECORD.size:
            raise self.file.error("truncated, or no ZIP archive: it has no directory at its end")
        try:
            with zipfile.ZipFile(cast(IO[bytes], _Limited(cursor))) as archive:
                self.members = archive.infolist()
                self.directory_start = cursor.start + archive.start_dir
        except FormatError:
            raise
        except (zipfile.BadZipFile, ValueError, NotImplementedError, struct.error) as error:
            raise self.file.error(f"corrupt ZIP directory ({error})") from None
        if _END_RECORD.unpack_from(tail, end_record)[0] not in (len(self.members) % 2**16, 0xFFFF):
            raise self.file.error("corrupt: its ZIP directory lacks members")
        for member in self.members:
            member.header_offset += cursor.start
            end = member.header_offset + LOCAL_HEADER.size + member.compress_size
            if member.header_offset < cursor.start or end > self.directory_start:
                raise self.error(member, "corrupt: it lies outside the archive")
        self.members.sort(key=lambda member: member.header_offset)
        starts = [member.header_offset for member in self.members] + [self.directory_start]
        if starts[0] != cursor.start:
            raise self.file.error("corrupt: it starts with bytes that belong to no member")
        self.limits = dict(zip(self.members, starts[1:], strict=True))  # where what follows starts

    def error(self, member: zipfile.ZipInfo, reason: str) -> FormatError:
        return self.file.error(f"member {shown(member.filename)}: {reason}")

    def heads(self, members: Iterable[zipfile.ZipInfo], size: int) -> list[bytes]:
        """Up to `size` bytes from the `header_offset` of each member, fetched together."""
        starts = [(member.header_offset, self.limits[member]) for member in members]
        return self.file.read_ranges([(start, min(start + size, end)) for start, end in starts])

    def data_start(self, member: zipfile.ZipInfo, local_header: bytes) -> int:
        """Where the member's data starts, given the bytes at its `header_offset`."""
        if len(local_header) < LOCAL_HEADER.size:
            raise self.error(member, "corrupt: it overlaps the next member")
        magic, name_length, extra_length = LOCAL_HEADER.unpack_from(local_header)
        start: int = member.header_offset + LOCAL_HEADER.size + name_length + extra_length
        if magic != MAGIC:
            raise self.error(member, "corrupt: its header is missing")
        name = member.orig_filename.encode("utf-8" if member.flag_bits & _UTF8_NAME else "cp437")
        seen = local_header[LOCAL_HEADER.size :][:name_length]
        if len(name) != name_length or not name.startswith(seen):
            raise self.error(member, "corrupt: its header gives another name")
        if start + member.compress_size > self.limits[member]:
            raise self.error(member, "corrupt: it overlaps the next member")
        if member.flag_bits & 1:
            raise self.error(member, "it is encrypted")
        if member.compress_type == zipfile.ZIP_STORED and member.file_size != member.compress_size:
            raise self.error(member, "corrupt: its two sizes differ")
        return start
