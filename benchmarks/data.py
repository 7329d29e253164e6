"""Seeded data, and digests that tell whether a contender returned it."""

import hashlib
import zlib
from collections.abc import Iterable
from typing import Any

KiB, MiB, GiB = 2**10, 2**20, 2**30
TAIL = slice(-16, None)


def scaled(amount: float, scale: float) -> int:
    """`amount` at `scale`, and at least one."""
    return max(1, round(amount * scale))


def in_words(size: float) -> str:
    """A number of bytes, for a title."""
    return f"{size / GiB:.3g} GiB" if size >= GiB else f"{size / MiB:.3g} MiB"


def noise(size: int, seed: int = 0) -> memoryview:
    """Bytes that do not compress, the same for the same seed."""
    import numpy

    return numpy.random.SFC64(seed).random_raw(size // 8 + 1).view("u1")[:size].data


def floats(shape: tuple[int, ...], seed: int) -> Any:
    """A float32 array, the same for the same seed."""
    import numpy

    return numpy.random.default_rng(seed).random(shape, dtype="float32")


def pieces(data: Any, size: int) -> Iterable[Any]:
    """Consecutive slices of `data`."""
    return (data[start : start + size] for start in range(0, len(data), size))


def sample(stream: Iterable[Any], every: int = 1) -> tuple[int, list[Any]]:
    """Drain a stream, keeping its length and a few bytes of some pieces.

    Keeping it all would hide the reader's own memory, and hashing it would be timed.
    """
    total, kept = 0, []
    for index, piece in enumerate(stream):
        total += len(piece)
        if not index % every:
            kept.append(piece[TAIL])
    return total, kept


def digest(value: Any) -> str:
    """A hash of nested lists and dicts of text, numbers, buffers, arrays and tensors."""
    return hashlib.sha256(repr(_summary(value)).encode()).hexdigest()


def _summary(value: Any) -> Any:
    if isinstance(value, str | int):
        return value
    if isinstance(value, dict):
        return [(name, _summary(value[name])) for name in sorted(value)]
    if isinstance(value, list | tuple):
        return [_summary(item) for item in value]
    if hasattr(value, "__array__"):
        import numpy

        array = numpy.ascontiguousarray(value)
        return array.dtype.str, array.shape, zlib.crc32(array)
    return memoryview(value).nbytes, zlib.crc32(value)
