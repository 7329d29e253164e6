"""The tensors of a TensorFlow checkpoint that are not one plain array."""

import bisect
import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from keelfs.crc import crc32c
from keelfs.errors import shown
from keelfs.tensors.arrays.batch import Batch
from keelfs.tensors.arrays.dtypes import Array, Shape
from keelfs.tensors.arrays.entries import Checksum, Entry
from keelfs.tensors.arrays.selection import Selection, everything, shape_of, shifted
from keelfs.tensors.formats.tensorflow.table import read_varint

# A region of a tensor.
Box: TypeAlias = tuple[range, ...]


def decode_strings(checksum: Checksum, chunks: Iterable[bytes], out: Array) -> None:
    """An array of `bytes` objects is their lengths, a checksum of those, and then their bytes."""
    data, lengths = b"".join(chunks), []
    position = crc = 0
    try:
        for _ in range(out.size):
            length, position = read_varint(data, position)
            crc = crc32c(length.to_bytes(4 if length < 2**32 else 8, "little"), crc)
            lengths.append(length)
        sound = position + 4 + sum(lengths) == len(data)
    except (ValueError, IndexError, OverflowError):
        sound = False
    if not sound:
        raise checksum.file.error(f"corrupt: the strings of {shown(checksum.name)} do not add up")
    checksum.compare(crc32c(memoryview(data)[position:], crc))
    bounds = itertools.pairwise(itertools.accumulate(lengths, initial=position + 4))
    out.reshape(-1)[:] = np.fromiter((data[start:end] for start, end in bounds), object)


@dataclass(eq=False)
class Partitioned(Entry):
    """A variable that was saved in regions."""

    pieces: Sequence[tuple[Box, Entry]]

    def plan(self, selection: Selection | None, out: Array, batch: Batch) -> None:
        for box, piece in self.pieces:
            inside, target = [], []
            for positions, region in zip(selection or everything(self.shape), box, strict=True):
                first = bisect.bisect_left(positions, region.start)
                end = bisect.bisect_left(positions, region.stop)
                inside.append(shifted(positions[first:end], region.start))
                target.append(slice(first, end))
            piece.plan(tuple(inside), out[tuple(target)] if target else out, batch)


def check_tiling(shape: Shape, pieces: Sequence[tuple[Box, Entry]]) -> None:
    """Raise `ValueError` unless the pieces fill the tensor exactly once."""
    for box, piece in pieces:
        inside = all(0 <= at.start <= at.stop <= n for at, n in zip(box, shape, strict=True))
        if not inside or shape_of(box) != piece.shape:
            raise ValueError("a slice does not fit its place")
    boxes = [box for box, _ in pieces if all(box)]
    if sum(math.prod(shape_of(box)) for box in boxes) != math.prod(shape):
        raise ValueError("its slices do not cover it")
    starts = np.array([[at.start for at in box] for box in boxes], np.int64)
    stops = np.array([[at.stop for at in box] for box in boxes], np.int64)
    for number in range(1, len(boxes)):
        meets = (starts[:number] < stops[number]) & (starts[number] < stops[:number])
        if meets.all(axis=1).any():
            raise ValueError("its slices overlap")


def slice_key(name: str, extents: Sequence[tuple[int, int]]) -> bytes:
    """The index's key for the slice with these starts and lengths, in OrderedCode."""
    escaped = name.encode().replace(b"\0", b"\0\xff")  # UTF-8 has no 0xFF to escape
    rank = len(extents).to_bytes(-(-len(extents).bit_length() // 8), "big")
    numbers = b"".join(map(_ordered_signed, itertools.chain.from_iterable(extents)))
    return b"\0" + escaped + b"\0\1" + bytes([len(rank)]) + rank + numbers


def _ordered_signed(value: int) -> bytes:
    width = (~value if value < 0 else value).bit_length() // 7 + 1
    header = ((1 << width) - 1) << (7 * width)
    return ((value % (1 << 8 * width)) ^ header).to_bytes(width, "big")
