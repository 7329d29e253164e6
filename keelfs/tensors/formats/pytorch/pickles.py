"""An unpickler that can reach nothing but what it is given, and has stand-ins for the rest."""

import contextlib
import io
import pickle
import pickletools
import sys
from _compat_pickle import IMPORT_MAPPING, NAME_MAPPING
from collections.abc import Callable
from typing import Any, ClassVar

from keelfs.errors import FormatError, shown
from keelfs.tensors.files import File
from keelfs.tensors.formats.pytorch.objects import StandIn, UnexpectedCall

MAX_MEMORY_BYTES = 512 * 2**20

_CLASS_BYTES = 4096
# What an instruction may add to the stack, the memo or a container, beside a new object.
_SLOT_BYTES = 40
_EMPTY_BYTES = {"EMPTY_SET": 216, "EMPTY_DICT": 64, "EMPTY_LIST": 56, "MARK": 56}
_COPYING = (pickle.REDUCE, pickle.NEWOBJ, pickle.NEWOBJ_EX, pickle.OBJ, pickle.INST, pickle.BUILD)
# The instructions that make no object. `BUILD` counts the state that it copies.
_NO_OBJECT = (
    *(pickle.PROTO, pickle.FRAME, pickle.STOP, pickle.POP, pickle.POP_MARK, pickle.DUP),
    *(pickle.GET, pickle.BINGET, pickle.LONG_BINGET, pickle.GLOBAL, pickle.STACK_GLOBAL),
    *(pickle.PUT, pickle.BINPUT, pickle.LONG_BINPUT, pickle.MEMOIZE, pickle.MARK, pickle.BUILD),
    *(pickle.APPEND, pickle.APPENDS, pickle.SETITEM, pickle.SETITEMS, pickle.ADDITEMS),
)

_BUILD: Callable[[Any], None] = pickle._Unpickler.dispatch[pickle.BUILD[0]]


class NotAllowed(FormatError):
    """The file may be sound, but it uses something outside the allowed set."""


def _metered(opcode: int, execute: Callable[[Any], None]) -> Callable[[Any], None]:
    """Count the memory that an instruction takes: one byte of pickle can make 200."""
    makes_object = bytes([opcode]) not in _NO_OBJECT

    def metered(unpickler: Any) -> None:
        execute(unpickler)
        unpickler.room -= _SLOT_BYTES + (sys.getsizeof(unpickler.stack[-1]) if makes_object else 0)
        if unpickler.room < 0:
            raise _TooLarge

    return metered


class _TooLarge(Exception):
    pass


# The Python implementation, because the C one sizes its allocations by numbers in the pickle.
class _Unpickler(pickle._Unpickler):
    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = dict(pickle._Unpickler.dispatch)
    stack: list[Any]
    room: int
    resolve: Callable[[str, str], Any]
    stand_ins: dict[str, type]

    def find_class(self, module: str, name: str) -> Any:
        # Protocol 2, which torch writes, has the names of Python 2.
        module, name = NAME_MAPPING.get((module, name), (IMPORT_MAPPING.get(module, module), name))
        if (module, name) == ("_codecs", "encode"):  # and spells `bytes` as this call
            return lambda text, _encoding: text.encode("latin-1")
        if (found := self.resolve(module, name)) is not None:
            return found
        if (name := f"{module}.{name}") not in self.stand_ins:
            self.room -= _CLASS_BYTES + len(name)
            if self.room < 0:
                raise _TooLarge
            self.stand_ins[name] = type(name, (StandIn,), {"__slots__": (), "name": name})
        return self.stand_ins[name]

    def _build(self) -> None:
        if callable(self.stack[-2]):
            raise pickle.UnpicklingError("it sets attributes on a class or a function")
        state = self.stack[-1]
        self.room -= sum(map(sys.getsizeof, state[:2] if isinstance(state, tuple) else [state]))
        _BUILD(self)

    dispatch[pickle.BUILD[0]] = _build
    # The usual instruction allocates before it reads.
    dispatch[pickle.BYTEARRAY8[0]] = dispatch[pickle.BINBYTES8[0]]
    for _opcode in pickle.EXT1, pickle.EXT2, pickle.EXT4:  # they find globals without `find_class`
        del dispatch[_opcode[0]]


_ALL_METERED = {code: _metered(code, execute) for code, execute in _Unpickler.dispatch.items()}
# A short pickle can pass the limit only by copying objects, so only such instructions are counted.
_COPIES_METERED = _Unpickler.dispatch | {code: _ALL_METERED[code] for code in b"".join(_COPYING)}


def _meter_the_rest(stream: Any, room: int) -> None:
    """Estimate the memory that the rest of a pickle needs, without running it."""
    with contextlib.suppress(ValueError):  # whoever runs it will say what is wrong
        for opcode, _, _ in pickletools.genops(stream):
            room -= _SLOT_BYTES + _EMPTY_BYTES.get(opcode.name, 0)
            if room < 0:
                raise _TooLarge


def unpickle(
    file: File,
    stream: Any,
    resolve: Callable[[str, str], Any],
    persistent_load: Callable[[Any], Any] | None = None,
    stand_ins: dict[str, type] | None = None,
    extra_room: int = 0,
) -> Any:
    """Load the next pickle of `stream`. `resolve(module, name)` gives a global, or None.

    `stand_ins` gains a class for each global that it does not give.
    The objects may take `MAX_MEMORY_BYTES` and `extra_room`.
    """
    unpickler = _Unpickler(stream, encoding="utf-8", errors="surrogateescape")
    unpickler.resolve = resolve
    unpickler.stand_ins = {} if stand_ins is None else stand_ins
    unpickler.room = limit = MAX_MEMORY_BYTES + extra_room
    start = stream.tell()
    most = (stream.seek(0, io.SEEK_END) - start) * (_SLOT_BYTES + max(_EMPTY_BYTES.values()))
    stream.seek(start)
    vars(unpickler)["dispatch"] = _COPIES_METERED if most < limit else _ALL_METERED
    if persistent_load is not None:
        unpickler.persistent_load = persistent_load  # type: ignore[method-assign, assignment]
    try:
        try:
            return unpickler.load()
        except (NotAllowed, UnexpectedCall):
            _meter_the_rest(stream, unpickler.room)  # torch's loader, which has no limit, is next
            raise
    except UnexpectedCall as call:
        reason = f"its pickle asks for {shown(str(call))}, which is not allowed"
        raise NotAllowed(file.url, reason) from None
    except _TooLarge:
        raise file.error(f"its pickle is past the limit of {limit:,} bytes of objects") from None
    except (FormatError, OSError):
        raise
    except Exception as error:  # a damaged pickle fails in any way at all
        raise file.error(f"truncated or corrupt pickle ({shown(error)})") from None
