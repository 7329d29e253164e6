"""The bridge between torch's tensors and NumPy's view of their memory."""

import functools

import numpy as np

from keelfs.buffers import memory_at
from keelfs.tensors.arrays.dtypes import Array, DType, dtype_named, name_of

try:
    import torch as torch
except ModuleNotFoundError as error:
    error.add_note("This needs PyTorch: pip install 'keelfs[torch]'")
    raise


@functools.cache
def torch_dtype(dtype: DType) -> torch.dtype:
    """torch's equal of a NumPy dtype, or `TypeError`."""
    found = getattr(torch, name_of(dtype), None)
    if not isinstance(found, torch.dtype):
        raise TypeError(f"torch has no dtype {dtype}; use framework='numpy'")
    return found


@functools.cache
def numpy_dtype(dtype: torch.dtype) -> DType:
    """NumPy's equal of a torch dtype, or `TypeError`."""
    return dtype_named(str(dtype).removeprefix("torch."))


def array_over(tensor: torch.Tensor, dtype: DType) -> Array:
    """An array that shares the memory of a CPU tensor without gaps between its elements.

    `Tensor.numpy` knows fewer dtypes, and makes the storage unresizable for good.
    """
    if not tensor.nbytes:
        return np.empty(tensor.shape, dtype)
    strides = None if tensor.is_contiguous() else [n * dtype.itemsize for n in tensor.stride()]
    return np.ndarray(tensor.shape, dtype, memory_at(tensor.data_ptr(), tensor), 0, strides)


def tensor_over(array: Array) -> torch.Tensor:
    """A tensor, for reading only, that shares the memory of a row-major array.

    `torch.from_numpy` knows fewer dtypes, and warns of an array that is read-only.
    """
    dtype = torch_dtype(array.dtype)
    if not array.size:
        return torch.empty(array.shape, dtype=dtype, device="cpu")
    memory: Array = np.ndarray(array.nbytes, np.uint8, memory_at(array.ctypes.data, array))
    return torch.from_numpy(memory).view(dtype).view(array.shape)
