"""An unpickler that can reach nothing but what it is given."""

import pickle
from collections.abc import Callable
from typing import Any, ClassVar

from keelfs.tensors.errors import FormatError, shown
from keelfs.tensors.files import File

_BUILD: Callable[[Any], None] = pickle._Unpickler.dispatch[pickle.BUILD[0]]


class NotAllowed(FormatError):
    """The file may be sound, but it uses something outside the allowed set."""


# The Python implementation, because the C one sizes its allocations by numbers in the pickle.
class _Unpickler(pickle._Unpickler):
    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = dict(pickle._Unpickler.dispatch)
    stack: list[Any]

    def __init__(self, file: File, stream: Any, resolve: Callable[[str, str], Any]) -> None:
        super().__init__(stream, encoding="utf-8")
        self._file = file
        self._resolve = resolve

    def find_class(self, module: str, name: str) -> Any:
        found = self._resolve("builtins" if module == "__builtin__" else module, name)
        if found is None:
            reason = f"its pickle asks for {shown(f'{module}.{name}')}, which is not allowed"
            raise NotAllowed(self._file.url, reason)
        return found

    def _build(self) -> None:
        if callable(self.stack[-2]):
            raise pickle.UnpicklingError("it sets attributes on a class or a function")
        _BUILD(self)

    dispatch[pickle.BUILD[0]] = _build
    # The first allocates before it reads; the others find globals without `find_class`.
    for _opcode in pickle.BYTEARRAY8, pickle.EXT1, pickle.EXT2, pickle.EXT4:
        del dispatch[_opcode[0]]


def unpickle(
    file: File,
    stream: Any,
    resolve: Callable[[str, str], Any],
    persistent_load: Callable[[Any], Any] | None = None,
) -> Any:
    """Load the next pickle of `stream`. `resolve(module, name)` gives a global, or None."""
    unpickler = _Unpickler(file, stream, resolve)
    if persistent_load is not None:
        unpickler.persistent_load = persistent_load  # type: ignore[method-assign, assignment]
    try:
        return unpickler.load()
    except (FormatError, OSError):
        raise
    except Exception as error:  # a damaged pickle fails in any way at all
        raise file.error(f"truncated or corrupt pickle ({shown(error)})") from None
