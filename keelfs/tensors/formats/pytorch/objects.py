"""Stand-ins for the objects that training frameworks pickle beside their tensors.

Their classes are never imported. A stand-in only keeps what the pickle says about its object.
"""

import pickle
import re
import sys
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Any, ClassVar, Self

import numpy as np

_MAX_PATH = 1024
# What pickles call to make plain values, other than the classes of third parties.
_VALUE_MAKERS = re.compile(
    r"(argparse|collections|copyreg|datetime|decimal|fractions|uuid)\.\w+|pathlib[\w.]*Path"
    r"|builtins\.(bytearray|bytes|frozenset|getattr|range|slice)|functools\.partial"
    r"|random\.Random|re\._compile|signal\.Signals|types\.SimpleNamespace|torch\.device"
    r"|numpy\.([\w.]+\.)?(dtype|scalar|_reconstruct|_frombuffer|__\w+)"
    r"|torch\.nn\.backends\.thnn\._get_thnn_function_backend|torch\.serialization\._get_layout"
)


class UnexpectedCall(pickle.UnpicklingError):
    """The pickle calls a function whose result no stand-in can take the place of."""


class StandIn:
    """An object of the class `name`: its constructor's arguments, its state and its items."""

    __slots__ = ("arguments", "items", "state")
    name: ClassVar[str]
    arguments: tuple[Any, ...]
    items: list[tuple[Any, Any]]
    state: Any

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        self = super().__new__(cls)
        self.arguments, self.items, self.state = arguments, [], keywords
        return self

    def __init__(self, *_: Any) -> None:
        """Pickles get here only by a call; most objects they make with `__new__` alone."""
        is_class = re.search(r"\._?[A-Z]\w*(?<!Tensor)(?<!Storage)$", self.name)
        third_party = self.name.partition(".")[0] not in sys.stdlib_module_names
        if not (is_class and third_party) and not _VALUE_MAKERS.fullmatch(self.name):
            raise UnexpectedCall(self.name)

    def __sizeof__(self) -> int:
        return 64 + sum(map(sys.getsizeof, (self.arguments, self.items, self.state)))

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.items.append((key, value))

    def extend(self, values: Iterable[Any]) -> None:
        self.items += enumerate(values, len(self.items))

    def append(self, value: Any) -> None:
        self.extend([value])

    @property
    def is_module(self) -> bool:
        return isinstance(self.state, dict) and {"_parameters", "_modules"} <= self.state.keys()

    def content(self) -> Any:
        """What the object holds, as a plain value or container. A damaged one raises anything."""
        package, _, name = self.name.rpartition(".")
        arguments, state = self.arguments, self.state
        if self.is_module:  # as its `state_dict` would give it
            hidden = state.get("_non_persistent_buffers_set", ())
            parts = state["_parameters"] | state["_buffers"] | state["_modules"]
            return parts | dict.fromkeys(hidden)
        if package.startswith("torch.") and name in ("Parameter", "Variable"):  # before torch 1.0
            return (arguments or state)[0]
        if package.startswith("omegaconf.") and {"_content", "_val"} & set(state):
            return state.get("_content", state.get("_val"))
        if package.startswith("pathlib") and sum(map(len, arguments)) <= _MAX_PATH:
            return str(PurePosixPath(*arguments))
        if package.startswith("numpy.") and name in ("scalar", "_reconstruct"):
            return _array(*state[1:]) if state else _array((), arguments[0], False, arguments[1])
        if package.startswith("numpy.") and name == "_frombuffer":
            return _array(arguments[2], arguments[1], arguments[3] == "F", arguments[0])
        if self.items:
            return dict(self.items)
        return state or (arguments[0] if len(arguments) == 1 else arguments)


def _array(shape: tuple[int, ...], dtype: StandIn, column_major: bool, data: Any) -> Any:
    """A NumPy array or scalar. The elements of one that holds objects are a list already."""
    if isinstance(data, str):  # from Python 2
        data = data.encode("utf-8", "surrogateescape")
    elif not isinstance(data, bytes):
        return data
    flat = np.frombuffer(data, dtype.state[1] + dtype.arguments[0])
    return flat.reshape(shape, order="F" if column_major else "C")[()]
