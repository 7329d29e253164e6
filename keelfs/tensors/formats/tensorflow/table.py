"""LevelDB's sorted table, which is the index of a TensorFlow checkpoint.

Whatever is wrong with the data raises `ValueError` or `IndexError`.
"""

from collections.abc import Iterator

from keelfs.crc import crc32c, mask

# Shared prefixes and compression let a small file hold far more than its size.
MAX_ENTRIES = 1_000_000
MAX_CONTENT_BYTES = 128 * 2**20
MAX_VALUE_BYTES = 2**20

MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_FOOTER_BYTES = 48
_UNCOMPRESSED, _SNAPPY = 0, 1
_MAX_KEY_BYTES = 2**16


def read_table(data: bytes) -> dict[bytes, bytes]:
    """Every key with its value, checksums verified."""
    if len(data) < _FOOTER_BYTES or not data.endswith(MAGIC):
        raise ValueError("it does not end as a checkpoint's index does")
    position = len(data) - _FOOTER_BYTES
    for _ in range(2):  # the handle of a block that TensorFlow leaves empty
        _, position = read_varint(data, position)
    table: dict[bytes, bytes] = {}
    reach = count = size = 0
    for _, handle in _pairs(_block(data, data[position:], 0)[0]):
        block, reach = _block(data, handle, reach)
        for key, value in _pairs(block):
            table[key] = value
            count, size = count + 1, size + len(key) + len(value)
            if count > MAX_ENTRIES or size > MAX_CONTENT_BYTES or len(value) > MAX_VALUE_BYTES:
                raise ValueError(
                    f"it is past the limit of {MAX_ENTRIES:,} entries, {MAX_CONTENT_BYTES:,} "
                    f"bytes in all or {MAX_VALUE_BYTES:,} in one"
                )
    return table


def read_varint(data: bytes, position: int) -> tuple[int, int]:
    """The number at `position`, and the position after it."""
    value = 0
    for shift in range(0, 70, 7):
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
    raise ValueError("a number is too long")


def _block(data: bytes, handle: bytes, earliest: int) -> tuple[bytes, int]:
    start, position = read_varint(handle, 0)
    end = start + read_varint(handle, position)[0]
    if start < earliest or end + 5 > len(data):
        raise ValueError("a block lies outside the file or overlaps another")
    if mask(crc32c(data[start : end + 1])) != int.from_bytes(data[end + 1 : end + 5], "little"):
        raise ValueError("the checksum of a block does not match")
    if data[end] not in (_UNCOMPRESSED, _SNAPPY):
        raise ValueError(f"a block has the unknown compression {data[end]}")
    return unsnappy(data[start:end]) if data[end] == _SNAPPY else data[start:end], end


def _pairs(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    end = len(block) - 4 - 4 * int.from_bytes(block[-4:], "little")
    key, position = b"", 0
    while position < end:
        shared, position = read_varint(block, position)
        added, position = read_varint(block, position)
        size, position = read_varint(block, position)
        if shared > len(key) or shared + added > _MAX_KEY_BYTES:
            raise ValueError("a key has an impossible length")
        key = key[:shared] + block[position : position + added]
        position += added + size
        yield key, block[position - size : position]
    if position != end:
        raise ValueError("an entry runs past its block")


def unsnappy(data: bytes) -> bytes:
    """Decode a Snappy block, as early versions of TensorFlow wrote them."""
    size, position = read_varint(data, 0)
    if size > MAX_CONTENT_BYTES:
        raise ValueError(f"a block is past the limit of {MAX_CONTENT_BYTES:,} bytes")
    out = bytearray()
    while position < len(data) and len(out) <= size:
        upper, kind = divmod(data[position], 4)
        width = (max(upper - 59, 0), 1, 2, 4)[kind]
        number = int.from_bytes(data[position + 1 : position + 1 + width], "little")
        position += 1 + width
        if kind == 0:  # a literal
            length = (number if width else upper) + 1
            out += data[position : position + length]
            position += length
            continue
        length, back = (
            (upper % 8 + 4, upper // 8 * 256 + number) if kind == 1 else (upper + 1, number)
        )
        if not 0 < back <= len(out):
            raise ValueError("a compressed block refers to nothing")
        pattern = out[len(out) - back : len(out) - back + length]
        out += (pattern * -(-length // len(pattern)))[:length]
    if len(out) != size:
        raise ValueError("a compressed block has the wrong size")
    return bytes(out)
