"""Reads the pickle of `torch.save` without torch: tensors come out as descriptions."""

from collections import Counter, OrderedDict
from collections.abc import Callable
from typing import Any, NamedTuple

from keelfs.tensors.dtypes import DType, Shape, checked_shape, dtype_named
from keelfs.tensors.errors import shown
from keelfs.tensors.files import File
from keelfs.tensors.formats.pickles import NotAllowed, unpickle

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


class Storage(NamedTuple):
    """A block of bytes that tensors are views of."""

    key: str
    dtype: DType
    nbytes: int


class View(NamedTuple):
    """A tensor. The offset and the strides count elements."""

    storage: Storage
    dtype: DType
    offset: int
    shape: Shape
    strides: Shape


class TorchPickle:
    """Allows a subset of what `weights_only=True` does: dense tensors and plain containers."""

    def __init__(self, file: File) -> None:
        self._file = file
        self.storages: dict[str, Storage] = {}
        self._globals: dict[str, Callable[..., Any] | str] = {
            "collections.OrderedDict": OrderedDict,
            "collections.Counter": Counter,
            "builtins.set": set,
            "builtins.complex": complex,
            "_codecs.encode": lambda text, _encoding: text.encode("latin-1"),
            "torch.Size": tuple,
            "torch.Tensor": "Tensor",
            "torch._utils._rebuild_tensor": self._tensor,
            "torch._utils._rebuild_tensor_v2": self._tensor,
            "torch._utils._rebuild_tensor_v3": self._typed_tensor,
            "torch._utils._rebuild_parameter": lambda data, *_: data,
            "torch._utils._rebuild_parameter_with_state": lambda data, *_: data,
            "torch._tensor._rebuild_from_type_v2": lambda build, _kind, args, _state: build(*args),
        }

    def load(self, stream: Any) -> Any:
        """The next pickle of `stream`; `NotAllowed` if it needs more than the subset."""
        return unpickle(self._file, stream, self._resolve, self._storage)

    def _resolve(self, module: str, name: str) -> Any:
        if module in ("torch", "torch.cuda", "torch.storage"):
            dtype = _STORAGE_DTYPES.get(name, name)
            if dtype in _DTYPES:
                return _DTypeName(dtype)
        return self._globals.get(f"{module}.{name}")

    def _storage(self, identity: Any) -> Storage:
        kind, dtype_name, key, _device, count, *view = identity
        if kind != "storage" or any(view):
            raise NotAllowed(self._file.url, f"it holds a {shown(kind)} that is no plain storage")
        dtype = _dtype(dtype_name)
        (count,) = checked_shape([count], dtype)
        storage = Storage(str(key), dtype, count * dtype.itemsize)
        if self.storages.setdefault(storage.key, storage).nbytes != storage.nbytes:
            raise ValueError(f"the storage {shown(key)} has two sizes")
        return storage

    def _tensor(self, storage: Storage, offset: int, shape: Any, strides: Any, *rest: Any) -> View:
        if not isinstance(storage, Storage):
            raise TypeError("a tensor has no storage")
        if rest[2:] and rest[2] and any(rest[2].values()):
            raise NotAllowed(self._file.url, "it holds a lazily conjugated or negated tensor")
        shape = checked_shape(shape, storage.dtype)
        steps = [offset, *strides]
        if len(strides) != len(shape) or not all(type(n) is int and 0 <= n < 2**56 for n in steps):
            raise ValueError(f"the offset and strides {shown(steps)} do not fit {shape}")
        return View(storage, storage.dtype, offset, shape, tuple(strides))

    def _typed_tensor(self, storage: Storage, *arguments: Any) -> View:
        typed = storage._replace(dtype=_dtype(arguments[5]))
        return self._tensor(typed, *arguments[:5], *arguments[6:])


class _DTypeName(str):
    """Stands for a dtype or a storage class. Unlike a NumPy dtype, a pickle cannot alter it."""

    __slots__ = ()


def _dtype(name: Any) -> DType:
    if not isinstance(name, _DTypeName):
        raise TypeError(f"{shown(name)} is no dtype")
    return dtype_named(name)
