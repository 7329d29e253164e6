"""Elements of four or six bits. Files pack them, lowest bits first; NumPy gives each a byte."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from keelfs.tensors.arrays.batch import Batch
from keelfs.tensors.arrays.dtypes import Array, dtype_named, raw_bytes
from keelfs.tensors.arrays.entries import Entry, Plain
from keelfs.tensors.arrays.selection import Selection, shifted, take
from keelfs.tensors.files import File

BITS = {"float4_e2m1fn": 4, "float6_e2m3fn": 6, "float6_e3m2fn": 6}


@dataclass(eq=False)
class Packed(Entry):
    """A row-major tensor whose elements are narrower than a byte."""

    file: File
    offset: int
    bits: int

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.bits // 8

    def in_pairs(self) -> Entry:
        """The tensor as torch holds four-bit floats, two to an element, if its rows allow that."""
        if self.bits != 4 or self.shape[-1] % 2:
            return self
        shape = (*self.shape[:-1], self.shape[-1] // 2)
        return Plain(dtype_named("float4_e2m1fn_x2"), shape, self.file, self.offset)

    def plan(self, selection: Selection | None, out: Array, batch: Batch) -> None:
        if out.size:
            wanted = selection or (range(self.shape[0]),)
            batch.run_beside(lambda: self._fill(wanted, out), out.size * self.bits // 8)

    def _fill(self, selection: Selection, out: Array) -> None:
        first_row, last_row = int(selection[0][0]), int(selection[0][-1])
        row = math.prod(self.shape[1:])
        first, end = first_row * row, (last_row + 1) * row
        count, nbytes = _group(self.bits)
        skipped = first // count
        span = self.offset + skipped * nbytes, self.offset + -(-end // count) * nbytes
        data = self.file.read(*span, keep=self.file.fits_cache)
        elements = _unpack(np.frombuffer(data, np.uint8), self.bits)
        rows = elements[first - skipped * count : end - skipped * count].view(self.dtype)
        within = (shifted(selection[0], first_row), *selection[1:])
        out[...] = take(rows.reshape(-1, *self.shape[1:]), within)


def _group(bits: int) -> tuple[int, int]:
    """The fewest elements that fill whole bytes, and those bytes."""
    common = math.lcm(bits, 8)
    return common // bits, common // 8


def _unpack(data: Array, bits: int) -> Array:
    count, nbytes = _group(bits)
    groups = data.reshape(-1, nbytes)
    elements = np.empty((len(groups), count), np.uint8)
    for place in range(count):
        byte, shift = divmod(place * bits, 8)
        values = groups[:, byte] >> shift
        if shift + bits > 8:
            values |= groups[:, byte + 1] << (8 - shift)
        elements[:, place] = values & (2**bits - 1)
    return elements.ravel()


def pack(chunks: Iterator[Array], bits: int) -> Iterator[Array]:
    """Pack a stream of elements that have a byte each."""
    count, nbytes = _group(bits)
    left: Array = np.empty(0, np.uint8)
    for chunk in chunks:
        elements = np.concatenate([left, chunk]) & (2**bits - 1)
        whole, left = np.split(elements, [len(elements) // count * count])
        groups = np.zeros((len(whole) // count, nbytes), np.uint8)
        for place in range(count):
            byte, shift = divmod(place * bits, 8)
            groups[:, byte] |= whole[place::count] << shift
            if shift + bits > 8:
                groups[:, byte + 1] |= whole[place::count] >> (8 - shift)
        yield raw_bytes(groups)
