"""Splits a NumPy index into the positions to fetch and what is left to do in memory."""

import operator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from keelfs.tensors.arrays.dtypes import Array, Shape

# Ascending positions along one axis.
Positions: TypeAlias = range | Array
Selection: TypeAlias = tuple[Positions, ...]


class Index(NamedTuple):
    """`array[index]` equals `take(array, selection)[rest]`."""

    selection: Selection
    rest: tuple[Any, ...]
    shape: Shape  # of the result
    only_reshapes: bool  # whether `rest` keeps every element, in order


def everything(shape: Shape) -> Selection:
    return tuple(map(range, shape))


def shape_of(selection: Selection) -> Shape:
    return tuple(map(len, selection))


def shifted(positions: Positions, origin: int) -> Positions:
    """The positions, counted from `origin`."""
    if isinstance(positions, range):
        return range(positions.start - origin, positions.stop - origin, positions.step)
    return positions - origin


def take(array: Array, selection: Selection) -> Array:
    """The selected elements of an array in memory."""
    for axis, positions in enumerate(selection):
        key: Any = positions
        if isinstance(positions, range):
            key = slice(positions.start, positions.stop, positions.step)
        array = array[(slice(None),) * axis + (key,)]
    return array


def parse_index(index: Any, shape: Shape) -> Index:
    """Read `index` as NumPy would for an array of `shape`."""
    items = [_index_item(item) for item in (index if isinstance(index, tuple) else (index,))]
    if not any(item is Ellipsis for item in items):
        items.append(Ellipsis)  # also keeps a single element an array
    result_shape = np.broadcast_to(False, shape)[tuple(items)].shape  # NumPy checks the index
    masks = [item for item in items if isinstance(item, np.ndarray) and item.dtype.kind == "b"]
    given = sum(item is not None and item is not Ellipsis for item in items)
    unused = len(shape) - given - sum(mask.ndim - 1 for mask in masks)  # the axes of the `...`

    selection: list[Positions] = []
    rest: list[Any] = []
    only_reshapes = True
    for item in items:
        axis = len(selection)
        if item is None or item is Ellipsis:
            if item is Ellipsis:
                selection += everything(shape[axis : axis + unused])
            rest.append(item)
        elif isinstance(item, slice):
            positions = range(shape[axis])[item] or range(0)
            direction = 1 if positions.step > 0 else -1
            selection.append(positions[::direction])
            rest.append(slice(None, None, direction))
            only_reshapes &= direction == 1
        elif isinstance(item, int):
            selection.append(range(item % shape[axis], item % shape[axis] + 1))
            rest.append(0)
        else:
            only_reshapes = False
            for wanted in item.nonzero() if item.dtype.kind == "b" else [item]:
                size = shape[len(selection)]
                distinct, places = np.unique(wanted.astype(np.int64) % size, return_inverse=True)
                selection.append(distinct)
                rest.append(places.reshape(wanted.shape))
    return Index(tuple(selection), tuple(rest), result_shape, only_reshapes)


def _index_item(item: Any) -> Any:
    if item is None or item is Ellipsis or isinstance(item, slice) or type(item) is int:
        return item
    array = np.asarray(item)
    if array.dtype.kind in "iu":
        return array if array.ndim else operator.index(array)
    if array.dtype.kind == "b" and array.ndim:
        return array
    if array.size == 0:
        return array.astype(np.int64)
    raise IndexError("only integers, slices, ..., None, integer arrays and masks are valid indices")
