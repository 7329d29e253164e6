"""The frame around each record: a length, its checksum, the payload, and the payload's checksum."""

import struct
from collections.abc import Callable, Iterator

import numpy as np

from keelfs.crc import crc32c, mask
from keelfs.errors import FormatError
from keelfs.tensors.files import File
from keelfs.tensors.formats.inflate import GZIP, ZLIB

HEADER_BYTES = 12
FRAME_BYTES = 16

_HEADER = struct.Struct("<QI")
_BATCH_BYTES = 256 * 1024
_REMEMBERED_HEADERS = 16384


def window_bits(compression: str | None) -> int | None:
    """zlib's name for a `compression=` argument; None for none."""
    if not compression:
        return None
    bits = {"GZIP": GZIP, "ZLIB": ZLIB}.get(str(compression).upper())
    if bits is None:
        raise ValueError(f"compression must be None, 'GZIP' or 'ZLIB', not {compression!r}")
    return bits


def header_for(length: int) -> bytes:
    """What comes before a payload of this length."""
    return _HEADER.pack(length, mask(crc32c(length.to_bytes(8, "little"))))


def trailer_for(payload: bytes | memoryview) -> bytes:
    """What comes after this payload."""
    return mask(crc32c(payload)).to_bytes(4, "little")


def length_in(header: bytes) -> int | None:
    """The payload's length, if the header is whole and sound."""
    length = int.from_bytes(header[:8], "little")
    return length if header == header_for(length) else None


def check_compression(file: File, bits: int | None) -> None:
    """Say so if the file's first bytes show another compression than the one asked for."""
    head = file.head
    if length_in(head[:HEADER_BYTES]) is not None:
        actual = None
    elif head.startswith(b"\x1f\x8b\x08"):
        actual = "GZIP"
    elif len(head) > 2 and head[0] & 0x8F == 8 and int.from_bytes(head[:2], "big") % 31 == 0:
        actual = "ZLIB"
    else:
        return
    if window_bits(actual) != bits:
        state = f"{actual}-compressed" if actual else "not compressed"
        raise file.error(f"it is {state}; use read_records with compression={actual!r}")


def read_batches(read: Callable[[int], bytes], file: File, longest: int) -> Iterator[list[bytes]]:
    """The payloads of a stream, verified. Those before a fault come out before it is raised."""
    lengths: dict[bytes, int] = {}  # headers that have been verified
    count = 0
    ended = False
    while not ended:
        payloads: list[bytes] = []
        trailers: list[bytes] = []
        fault: FormatError | None = None
        room = _BATCH_BYTES
        try:
            while room > 0:
                header = read(HEADER_BYTES)
                length = lengths.get(header)
                if length is None:
                    if ended := not header:
                        break
                    length = _checked_length(header, file, count + len(payloads), longest)
                    if len(lengths) < _REMEMBERED_HEADERS:
                        lengths[header] = length
                payloads.append(read(length))
                trailers.append(read(4))
                room -= length + FRAME_BYTES
        except FormatError as error:
            fault = error
        if trailers and len(trailers[-1]) < 4:
            trailers.pop()
            fault = file.error(f"truncated: it ends inside record {count + len(trailers)}")
        del payloads[len(trailers) :]

        computed = mask(np.fromiter(map(crc32c, payloads), np.uint32, len(payloads)))
        stored = b"".join(trailers)
        if computed.astype("<u4").tobytes() != stored:
            del payloads[int(np.argmax(computed != np.frombuffer(stored, "<u4"))) :]
            number = count + len(payloads)
            fault = file.error(f"corrupt: the checksum of record {number} does not match")
        count += len(payloads)
        yield payloads
        if fault is not None:
            raise fault


def _checked_length(header: bytes, file: File, number: int, longest: int) -> int:
    if len(header) < HEADER_BYTES:
        raise file.error(f"truncated: it ends inside record {number}")
    length = length_in(header)
    if length is None:
        fault = "corrupt" if number else "not TFRecord, or corrupt"
        raise file.error(f"{fault}: the checksum of the length of record {number} does not match")
    if length > longest:
        raise file.error(
            f"truncated or corrupt: record {number} has {length} bytes; at most {longest} can be"
        )
    return length
