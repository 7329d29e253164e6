"""The frame around each record: a length, its checksum, the payload, and the payload's checksum."""

import struct
from collections.abc import Iterator

import numpy as np

from keelfs.crc import crc32c, mask
from keelfs.data.shards import Shard
from keelfs.errors import FormatError

HEADER_BYTES = 12
FRAME_BYTES = 16

_HEADER = struct.Struct("<QI")
_RUN_BYTES = 256 * 1024
_REMEMBERED_HEADERS = 16384


def header_for(length: int) -> bytes:
    """What comes before a payload of this length."""
    return _HEADER.pack(length, mask(crc32c(length.to_bytes(8, "little"))))


def trailer_for(payload: bytes | memoryview) -> bytes:
    """What comes after this payload."""
    return struct.pack("<I", mask(crc32c(payload)))


def length_in(header: bytes) -> int | None:
    """The payload's length, if the header is whole and sound."""
    length = int.from_bytes(header[:8], "little")
    return length if header == header_for(length) else None


def parse(shard: Shard, number: int) -> Iterator[tuple[list[bytes], int]]:
    """The payloads, verified. Those before a fault come out before it is raised."""
    read, offset = shard.stream.read, shard.offset
    lengths: dict[bytes, int] = {}  # headers that have been verified
    while True:
        payloads: list[bytes] = []
        trailers: list[bytes] = []
        fault: FormatError | None = None
        size = 0
        try:
            while size < _RUN_BYTES:
                header = read(HEADER_BYTES)
                length = lengths.get(header)
                if length is None:
                    if not header:
                        break
                    length = _checked_length(header, shard, number + len(payloads), offset + size)
                    if len(lengths) < _REMEMBERED_HEADERS:
                        lengths[header] = length
                payloads.append(read(length))
                trailers.append(read(4))
                size += length + FRAME_BYTES
        except FormatError as error:
            fault = error
        reason = None
        if trailers and len(trailers[-1]) < 4:
            trailers.pop()
            reason = "truncated: it ends inside record {}"
        del payloads[len(trailers) :]

        computed = mask(np.fromiter(map(crc32c, payloads), np.uint32, len(payloads)))
        stored = b"".join(trailers)
        if computed.astype("<u4").tobytes() != stored:
            del payloads[int(np.argmax(computed != np.frombuffer(stored, "<u4"))) :]
            reason = "corrupt: the checksum of record {} does not match"
        number += len(payloads)
        offset += sum(map(len, payloads)) + FRAME_BYTES * len(payloads) if reason else size
        if payloads:
            yield payloads, offset
        if reason:
            raise shard.error(reason.format(number), offset)
        if fault:
            raise fault
        if size < _RUN_BYTES:
            return


def _checked_length(header: bytes, shard: Shard, number: int, offset: int) -> int:
    length = length_in(header)
    if len(header) < HEADER_BYTES:
        reason = f"truncated: it ends inside record {number}"
    elif length is None:
        fault = "corrupt" if number else "not TFRecord, or corrupt"
        reason = f"{fault}: the checksum of the length of record {number} does not match"
    elif length > shard.longest:
        reason = f"truncated or corrupt: record {number} has {length} bytes, more than can be"
    else:
        return length
    raise shard.error(reason, offset)
