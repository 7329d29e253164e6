"""The bridge between torch's tensors and NumPy's view of their memory."""

import functools

import numpy as np

from keelfs.tensors.dtypes import Array, DType, dtype_named, name_of

try:
    import torch
except ModuleNotFoundError as error:
    error.add_note("This needs PyTorch: pip install 'keelfs[torch]'")
    raise

__all__ = ["array_over", "numpy_dtype", "torch", "torch_dtype"]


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
    """Shows NumPy a tensor's bytes, and keeps the tensor alive for as long as NumPy needs them."""

    __slots__ = ("__array_interface__", "_tensor")

    def __init__(self, tensor: torch.Tensor, nbytes: int) -> None:
        self._tensor = tensor
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (nbytes,),
            "data": (tensor.data_ptr(), False),
        }


def array_over(tensor: torch.Tensor, dtype: DType) -> Array:
    """An array that shares the memory of a CPU tensor without gaps between its elements.

    `Tensor.numpy` knows fewer dtypes, and makes the storage unresizable for good.
    """
    nbytes = tensor.nbytes
    if not nbytes:
        return np.empty(tensor.shape, dtype)
    strides = None if tensor.is_contiguous() else [n * dtype.itemsize for n in tensor.stride()]
    return np.ndarray(tensor.shape, dtype, np.asarray(_Memory(tensor, nbytes)), 0, strides)
