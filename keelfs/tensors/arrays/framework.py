"""Turns entries into a framework's arrays. NumPy's are the base; torch builds on them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keelfs.allocation import WORTH_HUGE_PAGES, ask_for_huge_pages
from keelfs.tensors.arrays.batch import Batch, Meter
from keelfs.tensors.arrays.dtypes import Array, DType, Shape, dense_strides
from keelfs.tensors.arrays.entries import Entry
from keelfs.tensors.arrays.selection import parse_index, shape_of


class Framework:
    """Reads entries into NumPy arrays that own their memory."""

    def adapt(self, entry: Entry) -> Entry:
        """The entry in the form that this framework holds."""
        return entry

    def dtype_of(self, entry: Entry) -> Any:
        """The framework's own name for the entry's dtype; `TypeError` if it has none."""
        return entry.dtype

    def allocate(self, dtype: DType, shape: Shape, axes: Shape | None = None) -> tuple[Any, Array]:
        """A new tensor, and the array through which to fill it."""
        strides = axes and dense_strides(shape, dtype.itemsize, axes)
        array: Array = np.ndarray(shape, dtype, None, 0, strides)
        if array.nbytes >= WORTH_HUGE_PAGES:
            ask_for_huge_pages(array.ctypes.data, array.nbytes)
        return array, array

    def plan(self, entry: Entry, batch: Batch) -> Any:
        """A tensor that holds the whole entry once `batch` has run."""
        tensor, out = self.allocate(entry.dtype, entry.shape, entry.axes)
        entry.plan(None, out, batch)
        return tensor

    def load(self, entries: Sequence[Entry], meter: Meter) -> list[Any]:
        batch = Batch(meter)
        tensors = [self.plan(entry, batch) for entry in entries]
        batch.run()
        return tensors

    def load_part(self, entry: Entry, key: Any) -> Any:
        index = parse_index(key, entry.shape)
        fetched_shape = shape_of(index.selection)
        if index.only_reshapes and index.shape == fetched_shape == entry.shape:
            return self.load([entry], Meter())[0]
        tensor, out = self.allocate(entry.dtype, index.shape)
        if index.only_reshapes:
            entry.read(index.selection, out.reshape(fetched_shape))
        else:
            out[...] = entry.read(index.selection)[index.rest]
        return tensor
