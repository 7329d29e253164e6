"""torch tensors as the source of a save."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from keelfs.tensors.arrays.dtypes import Array, DType
from keelfs.tensors.arrays.outgoing import Outgoing
from keelfs.tensors.torch.memory import array_over, numpy_dtype, tensor_over, torch


class OutgoingTensor(Outgoing):
    """A torch tensor on any device."""

    def __init__(self, name: str, tensor: torch.Tensor) -> None:
        self.name = name
        self.dtype = checked_dtype(name, tensor)
        self.shape = tuple(tensor.shape)
        self.is_column_major = False
        self._value = tensor.detach() if tensor.requires_grad else tensor

    def _is_row_major(self, value: torch.Tensor) -> bool:
        return _is_plain(value)

    def _as_array(self, block: torch.Tensor) -> Array:
        return on_host(block)


def checked_dtype(name: str, tensor: torch.Tensor) -> DType:
    """The dtype of a tensor that is a plain block of numbers; `TypeError` for any other."""
    if tensor.is_meta:
        raise TypeError(f"{name!r} is on the meta device, so it has no data to save")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise TypeError(f"{name!r} is not dense; convert it, as with to_dense()")
    if tensor.is_quantized:
        raise TypeError(f"{name!r} is quantized; save its dequantize() or its int_repr()")
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        kind = type(tensor).__name__
        raise TypeError(f"{name!r} is a {kind}; make it a plain tensor, or use keelfs.tensors.dcp")
    try:
        return numpy_dtype(tensor.dtype)
    except TypeError:
        raise TypeError(f"{name!r} has the dtype {tensor.dtype}, which cannot be saved") from None


def _is_plain(tensor: torch.Tensor) -> bool:
    """Whether the tensor's memory holds its values, in order, where they can be read."""
    return tensor.is_cpu and tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg())


def on_host(tensor: torch.Tensor) -> Array:
    """The tensor's values as a row-major array; a view where that is possible."""
    dtype = numpy_dtype(tensor.dtype)
    if not _is_plain(tensor):
        tensor = tensor.resolve_conj().resolve_neg()
        if tensor.itemsize == 1:  # torch cannot gather every one-byte dtype
            tensor = tensor.view(torch.uint8)
        tensor = tensor.contiguous().cpu()
    return array_over(tensor, dtype)


def state_dict(tensors: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    """The values as torch tensors, which share the memory of arrays where they can.

    Arrays with the same elements in memory get one storage.
    """
    made: dict[object, tuple[Array, torch.Tensor]] = {}  # with the array, to hold its address
    dtype_at: dict[int, DType] = {}

    def as_tensor(name: str, value: Any) -> torch.Tensor:
        if isinstance(value, torch.Tensor):
            return value
        native = Outgoing(name, value).dtype.newbyteorder("=")
        array = np.asarray(value)
        axes = _memory_order(array)
        stored = array.transpose(axes)
        address = stored.ctypes.data
        key = (address, stored.shape, stored.strides, stored.dtype)
        if key not in made:
            # `torch.save` refuses to see one address as two dtypes.
            clash = dtype_at.setdefault(address, native) != native
            made[key] = stored, tensor_over(stored.astype(native, order="C", copy=clash))
        return made[key][1].permute([axes.index(axis) for axis in range(array.ndim)])

    return {name: as_tensor(name, value) for name, value in tensors.items()}


def _memory_order(array: Array) -> list[int]:
    """The order of axes in which a transposed array is row-major; for any other, its own."""
    axes = sorted(range(array.ndim), key=lambda axis: -array.strides[axis])
    transposed = not array.flags.c_contiguous and array.transpose(axes).flags.c_contiguous
    return axes if transposed else sorted(axes)
