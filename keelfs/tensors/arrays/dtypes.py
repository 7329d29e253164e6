"""Element types and shapes. NumPy's dtypes stand for those of every format and framework."""

import functools
import math
from typing import Any, TypeAlias

import numpy as np

from keelfs.errors import shown

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

MAX_DIMENSIONS = 32

# Only torch computes with these. To NumPy each is a record with one field of that name.
_TORCH_ONLY = {"float4_e2m1fn_x2": "u1", "complex32": "u4"}


@functools.cache
def dtype_named(name: str) -> DType:
    """The dtype that NumPy, ml_dtypes or torch calls `name`; `TypeError` if there is none."""
    if name in _TORCH_ONLY:
        return np.dtype([(name, _TORCH_ONLY[name])])
    if name not in np.sctypeDict:
        import ml_dtypes  # noqa: F401  # importing it gives NumPy the names
    return np.dtype(name)


@functools.lru_cache(maxsize=256)
def name_of(dtype: DType) -> str:
    """The inverse of `dtype_named`, whatever the byte order."""
    if dtype.names and dtype.names[0] in _TORCH_ONLY and dtype == dtype_named(dtype.names[0]):
        return dtype.names[0]
    return dtype.name


def raw_bytes(array: Array) -> Array:
    """The memory of a C-contiguous array, flat. Not every dtype has the buffer protocol."""
    return array.ravel().view(np.uint8)


def checked_shape(sizes: object, dtype: DType) -> Shape:
    """`sizes` from a file as a shape that an array can have, or `ValueError`."""
    if not isinstance(sizes, list | tuple) or not all(type(n) is int and n >= 0 for n in sizes):
        raise ValueError(f"the shape {shown(sizes)} is not a list of sizes")
    if len(sizes) > MAX_DIMENSIONS:
        raise ValueError(f"the shape has {len(sizes)} dimensions; the limit is {MAX_DIMENSIONS}")
    if math.prod(filter(None, sizes)) * max(dtype.itemsize, 1) >= 2**63:
        raise ValueError(f"the shape {shown(sizes)} is larger than any file")
    return tuple(sizes)


@functools.lru_cache(maxsize=256)
def dense_strides(shape: Shape, unit: int, axes: Shape | None = None) -> Shape:
    """Strides that leave no gaps. `axes` runs from the slowest axis to the fastest."""
    strides = [0] * len(shape)
    for axis in reversed(axes or range(len(shape))):
        strides[axis] = unit
        unit *= max(shape[axis], 1)
    return tuple(strides)
