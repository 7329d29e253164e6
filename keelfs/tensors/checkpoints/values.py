"""The values of a state that are written into its JSON description."""

import base64
import contextlib
import importlib
import math
import pathlib
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from keelfs.tensors.arrays.dtypes import DType, dtype_named, name_of

# A JSON scalar or array stands for itself. Any other value is an object with a "type".
Node: TypeAlias = Any
Path: TypeAlias = tuple[Any, ...]

# Many JSON readers round larger integers.
_MAX_EXACT = 2**53
_PARSERS: dict[str, Callable[[str], Any]] = {
    "int": lambda text: int(text, 16),
    "float": float,
    "complex": complex,
    "bytes": base64.b64decode,
    "bytearray": lambda text: bytearray(base64.b64decode(text)),
    "path": pathlib.Path,
}


def spelled(path: Path) -> str:
    """A place in a state, as Python code would reach it."""
    return "state" + "".join(f"[{key!r}]" for key in path)


def is_named_tuple(value: Any) -> bool:
    """Whether this is a named tuple that holds nothing but its fields."""
    return (
        isinstance(value, tuple)
        and hasattr(value, "_fields")
        and len(value._fields) == len(value)
        and not getattr(value, "__dict__", None)
    )


def import_torch() -> Any:
    """The torch module, for a checkpoint that holds its types."""
    return importlib.import_module("keelfs.tensors.torch.memory").torch


def dtype_text(dtype: DType) -> str:
    """The text from which `dtype_named` makes this dtype again, or `TypeError`."""
    text = name_of(dtype) if dtype.isnative and dtype.kind not in "SUMm" else dtype.str
    with contextlib.suppress(TypeError):
        if not dtype.hasobject and dtype_named(text) == dtype:
            return text
    raise TypeError(f"it has the dtype {dtype}")


def encode(value: Any) -> Node:
    """Describe a value that holds no other, or raise `TypeError`. Subclasses are refused."""
    kind = type(value)
    if value is None or kind in (str, bool):
        return value
    if kind is int:
        return value if abs(value) <= _MAX_EXACT else {"type": "int", "value": hex(value)}
    if kind is float:
        return value if math.isfinite(value) else {"type": "float", "value": repr(value)}
    if kind is complex:
        return {"type": "complex", "value": repr(value)}
    if kind in (bytes, bytearray):
        return {"type": kind.__name__, "value": base64.b64encode(value).decode()}
    if kind is pathlib.PosixPath:
        return {"type": "path", "value": str(value)}
    if isinstance(value, np.generic):
        array = np.asarray(value)
        return {"type": "scalar", "dtype": dtype_text(array.dtype), "value": array.tobytes().hex()}
    if kind.__module__ == "torch" and kind.__name__ in ("dtype", "device"):
        return {"type": f"torch.{kind.__name__}", "value": str(value).removeprefix("torch.")}
    advice = "; save its state_dict()" if hasattr(kind, "state_dict") else ""
    raise TypeError(f"it is a {kind.__module__}.{kind.__qualname__}{advice}")


def decode(node: dict[str, Any]) -> Any:
    """The inverse of `encode`, for a node that is an object."""
    text = node["value"]
    match node["type"]:
        case kind if kind in _PARSERS:
            return _PARSERS[kind](text)
        case "scalar":
            return np.frombuffer(bytes.fromhex(text), dtype_named(node["dtype"]))[0]
        case "torch.device":
            return import_torch().device(text)
        case "torch.dtype" if isinstance(vars(import_torch())[text], import_torch().dtype):
            return vars(import_torch())[text]
    raise ValueError("a value has an unknown type")
