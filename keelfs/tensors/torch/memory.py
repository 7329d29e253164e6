"""The bridge between torch's tensors and NumPy's view of their memory."""

import functools

import numpy as np

from keelfs.tensors.arrays.dtypes import Array, DType, dtype_named, name_of

try:
    import torch
except ModuleNotFoundError as error:
    error.add_note("This needs PyTorch: pip install 'keelfs[torch]'")
    raise

__all__ = ["array_over", "numpy_dtype", "tensor_over", "torch", "torch_dtype"]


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


class _Memory:
    """Shows NumPy some bytes as writable, and keeps their owner alive while NumPy needs them."""

    __slots__ = ("__array_interface__", "_owner")

    def __init__(self, owner: object, address: int, nbytes: int) -> None:
        self._owner = owner
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (nbytes,),
            "data": (address, False),
        }


def _bytes_at(owner: object, address: int, nbytes: int) -> Array:
    memory = _Memory(owner, address, nbytes)
    array = np.asarray(memory)
    del memory.__array_interface__  # three objects fewer for the garbage collector, per tensor
    return array


def array_over(tensor: torch.Tensor, dtype: DType) -> Array:
    """An array that shares the memory of a CPU tensor without gaps between its elements.

    `Tensor.numpy` knows fewer dtypes, and makes the storage unresizable for good.
    """
    nbytes = tensor.nbytes
    if not nbytes:
        return np.empty(tensor.shape, dtype)
    strides = None if tensor.is_contiguous() else [n * dtype.itemsize for n in tensor.stride()]
    return np.ndarray(tensor.shape, dtype, _bytes_at(tensor, tensor.data_ptr(), nbytes), 0, strides)


def tensor_over(array: Array) -> torch.Tensor:
    """A tensor, for reading only, that shares the memory of a row-major array.

    `torch.from_numpy` knows fewer dtypes, and warns of an array that is read-only.
    """
    dtype = torch_dtype(array.dtype)
    if not array.size:
        return torch.empty(array.shape, dtype=dtype, device="cpu")
    memory = _bytes_at(array, array.ctypes.data, array.nbytes)
    return torch.from_numpy(memory).view(dtype).view(array.shape)
