"""An unpickler that can reach nothing but what it is given, and has stand-ins for the rest."""

import contextlib
import io
import pickle
import pickletools
import sys
from _compat_pickle import IMPORT_MAPPING, NAME_MAPPING
from collections.abc import Callable, Iterator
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
        if unpickler.room < 0:  # `spend` raises; calling it every time would be slow
            unpickler.spend(0)

    return metered


# The Python implementation, because the C one sizes its allocations by numbers in the pickle.
class Unpickler(pickle._Unpickler):
    """Loads the pickles of a file. Each may take `MAX_MEMORY_BYTES` and `extra_room`."""

    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = dict(pickle._Unpickler.dispatch)
    stack: list[Any]
    memo: dict[int, Any]

    def __init__(self, file: File, extra_room: int = 0) -> None:
        self.file = file
        self.stand_ins: dict[str, type] = {}
        self.room = self._limit = MAX_MEMORY_BYTES + extra_room

    def resolve(self, module: str, name: str) -> Any:
        """The global that a pickle may use under this name, or None for a stand-in."""

    def unpickle(self, stream: Any) -> Any:
        """The next pickle of `stream`; `NotAllowed` if it calls what no stand-in can replace."""
        super().__init__(stream, encoding="utf-8", errors="surrogateescape")
        start, self.room = stream.tell(), self._limit
        most = (stream.seek(0, io.SEEK_END) - start) * (_SLOT_BYTES + max(_EMPTY_BYTES.values()))
        stream.seek(start)
        vars(self)["dispatch"] = _COPIES_METERED if most < self._limit else _ALL_METERED
        try:
            return self.load()
        except (NotAllowed, UnexpectedCall) as refusal:
            # torch's loader, which has no limit, is next. So estimate the rest without running it.
            for opcode in _opcodes(stream):
                self.spend(_SLOT_BYTES + _EMPTY_BYTES.get(opcode, 0))
            if isinstance(refusal, NotAllowed):
                raise
            reason = f"its pickle asks for {shown(str(refusal))}, which is not allowed"
            raise NotAllowed(self.file.url, reason) from None
        except (FormatError, OSError):
            raise
        except Exception as error:  # a damaged pickle fails in any way at all
            raise self.file.error(f"truncated or corrupt pickle ({shown(error)})") from None
        finally:
            self.memo.clear()

    def spend(self, nbytes: int) -> None:
        self.room -= nbytes
        if self.room < 0:
            raise self.file.error(
                f"its pickle is past the limit of {self._limit:,} bytes of objects"
            )

    def find_class(self, module: str, name: str) -> Any:
        # Protocol 2, which torch writes, has the names of Python 2.
        module, name = NAME_MAPPING.get((module, name), (IMPORT_MAPPING.get(module, module), name))
        if (module, name) == ("_codecs", "encode"):  # and spells `bytes` as this call
            return lambda text, _encoding: text.encode("latin-1")
        if (found := self.resolve(module, name)) is not None:
            return found
        if (name := f"{module}.{name}") not in self.stand_ins:
            self.spend(_CLASS_BYTES + len(name))
            self.stand_ins[name] = type(name, (StandIn,), {"__slots__": (), "name": name})
        return self.stand_ins[name]

    def _build(self) -> None:
        if callable(self.stack[-2]):
            raise pickle.UnpicklingError("it sets attributes on a class or a function")
        state = self.stack[-1]
        self.spend(sum(map(sys.getsizeof, state[:2] if isinstance(state, tuple) else [state])))
        _BUILD(self)

    dispatch[pickle.BUILD[0]] = _build
    # The usual instruction allocates before it reads.
    dispatch[pickle.BYTEARRAY8[0]] = dispatch[pickle.BINBYTES8[0]]
    for _opcode in pickle.EXT1, pickle.EXT2, pickle.EXT4:  # they find globals without `find_class`
        del dispatch[_opcode[0]]


_ALL_METERED = {code: _metered(code, execute) for code, execute in Unpickler.dispatch.items()}
# A short pickle can pass the limit only by copying objects, so only such instructions are counted.
_COPIES_METERED = Unpickler.dispatch | {code: _ALL_METERED[code] for code in b"".join(_COPYING)}


def _opcodes(stream: Any) -> Iterator[str]:
    with contextlib.suppress(ValueError):  # whoever runs the pickle will say what is wrong
        yield from (opcode.name for opcode, _, _ in pickletools.genops(stream))
