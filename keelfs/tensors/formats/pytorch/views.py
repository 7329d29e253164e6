"""Reads the pickle of `torch.save` without torch: tensors come out as descriptions."""

import math
from collections import Counter, OrderedDict
from typing import Any, NamedTuple

from keelfs.errors import shown
from keelfs.tensors.arrays.dtypes import DType, Shape, checked_shape, dense_strides, dtype_named
from keelfs.tensors.arrays.entries import Checksum, Entry, Plain, Transposed
from keelfs.tensors.files import File
from keelfs.tensors.formats import zips
from keelfs.tensors.formats.pytorch.pickles import NotAllowed, Unpickler

# An expanded view is loaded in full, so it may be larger than its file, but only by this much.
MAX_EXPANSION_BYTES = 256 * 2**20

_STORAGE_DTYPES = {
    "UntypedStorage": "uint8",
    "DoubleStorage": "float64",
    "FloatStorage": "float32",
    "HalfStorage": "float16",
    "BFloat16Storage": "bfloat16",
    "LongStorage": "int64",
    "IntStorage": "int32",
    "ShortStorage": "int16",
    "CharStorage": "int8",
    "ByteStorage": "uint8",
    "BoolStorage": "bool",
    "ComplexDoubleStorage": "complex128",
    "ComplexFloatStorage": "complex64",
}
_DTYPES = {
    *_STORAGE_DTYPES.values(),
    *("uint16", "uint32", "uint64", "complex32", "float4_e2m1fn_x2", "float8_e8m0fnu"),
    *("float8_e5m2", "float8_e4m3fn", "float8_e5m2fnuz", "float8_e4m3fnuz"),
}
_GLOBALS: dict[str, Any] = {
    "collections.OrderedDict": OrderedDict,
    "collections.Counter": Counter,
    "builtins.set": set,
    "builtins.complex": complex,
    "torch.Size": tuple,
    "torch.Tensor": "Tensor",
    "torch._utils._rebuild_parameter": lambda data, *_: data,
    "torch._utils._rebuild_parameter_with_state": lambda data, *_: data,
    "torch._utils._rebuild_device_tensor_from_cpu_tensor": lambda data, *_: data,
    "torch._tensor._rebuild_from_type": lambda build, _kind, args, _state: build(*args),
    "torch._tensor._rebuild_from_type_v2": lambda build, _kind, args, _state: build(*args),
}


class Storage(NamedTuple):
    """A block of bytes that tensors are views of."""

    key: str
    dtype: DType
    nbytes: int


class View(NamedTuple):
    """A tensor. The offset and the strides count elements."""

    storage: Storage
    offset: int
    shape: Shape
    strides: Shape


class Place(NamedTuple):
    """Where a storage lies in the file."""

    start: int
    size: int
    crc: int = 0  # none: `torch.save` can be told to leave them out


class Saved(Unpickler):
    """What a file holds: views of dense tensors, plain containers, and stand-ins for the rest."""

    root: Any  # the object that was saved

    def __init__(self, file: File) -> None:
        super().__init__(file)
        self.storages: dict[str, Storage] = {}
        self.places: dict[str, Place] = {}
        self.tar_tensors: dict[str, View] = {}  # only the oldest format refers to tensors by key

    def entry(self, name: str, view: View) -> Entry:
        """Check a tensor against its storage."""
        file, dtype, unit = self.file, view.storage.dtype, view.storage.dtype.itemsize
        place = self.places.get(view.storage.key)
        if place is None or place.size != view.storage.nbytes:
            raise file.error(f"corrupt: the data of {shown(name)} is missing or of the wrong size")
        nbytes = math.prod(view.shape) * unit
        if not nbytes:
            return Plain(dtype, view.shape, file, place.start)
        steps = list(zip(view.shape, view.strides, strict=True))
        last = view.offset + sum((size - 1) * stride for size, stride in steps)
        if (last + 1) * unit > place.size or nbytes > file.size + MAX_EXPANSION_BYTES:
            raise file.error(f"corrupt: the shape {view.shape} of {shown(name)} exceeds its data")

        # Axes of one element keep their places; the others go by descending stride.
        long_axes = [axis for axis, (size, _) in enumerate(steps) if size > 1]
        by_stride = iter(sorted(long_axes, key=lambda axis: -view.strides[axis]))
        axes = tuple(next(by_stride) if size > 1 else axis for axis, (size, _) in enumerate(steps))
        shape = tuple(view.shape[axis] for axis in axes)
        stored = Plain(dtype, shape, file, place.start + view.offset * unit)
        dense = dense_strides(view.shape, 1, axes)
        if any(view.strides[axis] != dense[axis] for axis in long_axes):
            stored.strides = tuple(view.strides[axis] * unit for axis in axes)
        elif place.crc and nbytes == place.size:
            stored.checksum = Checksum(file, name, zips.crc32, place.crc)
        return stored if list(axes) == sorted(axes) else Transposed(stored, axes)

    def resolve(self, module: str, name: str) -> Any:
        dtype = _STORAGE_DTYPES.get(name, name)
        if module in ("torch", "torch.cuda", "torch.storage") and dtype in _DTYPES:
            return _DTypeName(dtype)
        if module == "torch._utils" and name in ("_rebuild_tensor", "_rebuild_tensor_v2"):
            return self.tensor
        if module == "torch._utils" and name == "_rebuild_tensor_v3":
            return self._typed_tensor
        return _GLOBALS.get(f"{module}.{name}")

    def persistent_load(self, identity: Any) -> Any:
        if self.tar_tensors:
            return self.tar_tensors[str(identity)]
        # Before torch 1.6, the class of each layer came with its source code.
        return identity[1] if identity[0] == "module" else self.storage(identity)

    def storage(self, identity: Any) -> Storage:
        """The storage that a persistent ID describes."""
        kind, dtype_name, key, _device, *sizes = identity
        if kind != "storage" or any(sizes[1:]):
            raise NotAllowed(self.file.url, f"it holds a {shown(kind)} that is no plain storage")
        dtype = self._dtype(dtype_name)
        (count,) = checked_shape(sizes[:1], dtype)
        storage = Storage(str(key), dtype, count * dtype.itemsize)
        if self.storages.setdefault(storage.key, storage).nbytes != storage.nbytes:
            raise ValueError(f"the storage {shown(key)} has two sizes")
        return storage

    def tensor(self, storage: Storage, offset: int, shape: Any, strides: Any, *rest: Any) -> View:
        """A checked view, from the arguments of torch's `_rebuild_tensor`."""
        if not isinstance(storage, Storage):
            raise TypeError("a tensor has no storage")
        if rest[2:] and rest[2] and any(rest[2].values()):
            raise NotAllowed(self.file.url, "it holds a lazily conjugated or negated tensor")
        shape = checked_shape(shape, storage.dtype)
        steps = [offset, *strides]
        if len(strides) != len(shape) or not all(type(n) is int and 0 <= n < 2**56 for n in steps):
            raise ValueError(f"the offset and strides {shown(steps)} do not fit {shape}")
        return View(storage, offset, shape, tuple(strides))

    def _typed_tensor(self, storage: Storage, *arguments: Any) -> View:
        typed = storage._replace(dtype=self._dtype(arguments[5]))
        return self.tensor(typed, *arguments[:5], *arguments[6:])

    def _dtype(self, name: Any) -> DType:
        if not isinstance(name, _DTypeName):
            raise NotAllowed(self.file.url, f"it holds elements of the type {shown(name)}")
        return dtype_named(name)


class _DTypeName(str):
    """Stands for a dtype or a storage class. Unlike a NumPy dtype, a pickle cannot alter it."""

    __slots__ = ()
