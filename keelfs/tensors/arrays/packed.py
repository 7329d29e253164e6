"""Elements of four or six bits. Files pack them, lowest bits first; NumPy gives each a byte."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from keelfs.tensors.arrays.batch import Batch
from keelfs.tensors.arrays.dtypes import Array, dtype_named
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
        count = 8 // math.gcd(self.bits, 8)  # the fewest elements that fill whole bytes
        start, stop = first - first % count, end + -end % count
        span = self.offset + start * self.bits // 8, self.offset + stop * self.bits // 8
        data = np.frombuffer(self.file.read(*span, keep=self.file.fits_cache), np.uint8)
        rows = _regroup(data, 8, self.bits)[first - start : end - start].view(self.dtype)
        within = (shifted(selection[0], first_row), *selection[1:])
        out[...] = take(rows.reshape(-1, *self.shape[1:]), within)


def pack(chunks: Iterator[memoryview], bits: int) -> Iterator[memoryview]:
    """Pack a stream of elements that have a byte each."""
    count = 8 // math.gcd(bits, 8)
    left: Array = np.empty(0, np.uint8)
    for chunk in chunks:
        elements = np.concatenate([left, chunk]) & (2**bits - 1)
        whole, left = np.split(elements, [len(elements) // count * count])
        yield _regroup(whole, bits, 8).data


def _regroup(values: Array, old: int, new: int) -> Array:
    """Cut a stream of bits, of which each value has `old`, into values of `new` bits."""
    period = math.lcm(old, new)
    groups = values.reshape(-1, period // old)
    out = np.zeros((len(groups), period // new), np.uint8)
    for source, target in itertools.product(range(period // old), range(period // new)):
        column, shift = groups[:, source], source * old - target * new
        if -old < shift < new:
            out[:, target] |= column << shift if shift >= 0 else column >> -shift
    out &= 2**new - 1
    return out.ravel()
