"""Who is calling a writer, as far as the stack shows.

`close()` takes no argument that says why it is called. A wrapper passes on the same call for its
user, for the end of a failing `with` block, and for its own finaliser.
"""

import enum
import io
import itertools
import opcode
import sys
import threading
from collections.abc import Iterator
from types import FrameType

# These close their files in `finally` and `except` too, and only to clean up after a failure.
_CLEANERS = frozenset({"fsspec", "pandas", "pyarrow"})
_LIBRARIES = _CLEANERS | sys.stdlib_module_names | {"keelfs"}
_OURS = tuple(
    f"keelfs.{name}"
    for name in ("aio", "client", "fsspec", "gfile", "path", "tasks", "tensors.records")
)
_INSTALLED = ("/site-packages/", "/dist-packages/")

_CALLS_EXIT = opcode.opmap["WITH_EXCEPT_START"]
# In `async with`, these follow that instruction and await its result.
_AWAITS = frozenset(
    opcode.opmap[name] for name in ("GET_AWAITABLE", "LOAD_CONST", "EXTENDED_ARG", "SEND", "CACHE")
)


class Cause(enum.Enum):
    """Why a call is made, other than that the user's code asked for it."""

    FAILURE = enum.auto()
    FINALISER = enum.auto()


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _outside_frames() -> Iterator[FrameType]:
    """Yield the stack, innermost first, from the caller of keelfs on."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and str(frame.f_globals.get("__package__")).startswith(_OURS):
        frame = frame.f_back
    while frame is not None:
        yield frame
        frame = frame.f_back


def _ends_failing_block(frame: FrameType) -> bool:
    # The instruction is the only trace that an `__exit__` written in C leaves.
    code, offset = frame.f_code.co_code, frame.f_lasti
    while offset > 0 and code[offset] in _AWAITS:
        offset -= 2
    return code[offset] == _CALLS_EXIT


def _stream_closed_by(frame: FrameType) -> io.IOBase | None:
    stream = frame.f_locals.get("self") if frame.f_code.co_name == "close" else None
    return stream if isinstance(stream, io.IOBase) else None


def causes() -> dict[int, Cause]:
    """Find the failures and finalisers that lead here through libraries alone, by frame id."""
    found = {}
    error = sys.exception()
    handler = error.__traceback__.tb_frame if error is not None and error.__traceback__ else None
    for frame in _outside_frames():
        package, code = _package_of(frame), frame.f_code
        if error is not None and (
            _ends_failing_block(frame) or (frame is handler and package in _CLEANERS)
        ):
            found[id(frame)] = Cause.FAILURE
        if (stream := _stream_closed_by(frame)) is not None:
            if getattr(stream, "_finalizing", False):  # set by the finaliser of `io.IOBase`
                found[id(frame)] = Cause.FINALISER
        elif package not in _LIBRARIES and not any(part in code.co_filename for part in _INSTALLED):
            break
        elif code.co_name == "__del__":
            found[id(frame)] = Cause.FINALISER
    return found


class Watch:
    """Made when a file is opened. What was under way then, such as a crash report, is no cause."""

    def __init__(self) -> None:
        self._earlier = causes()

    def cause(self) -> Cause | None:
        """Tell why the present call is made; None means that the user's code asked for it."""
        return next((why for frame, why in causes().items() if frame not in self._earlier), None)


def is_adding_to_tar() -> bool:
    """Whether the caller is a tar file that is writing a member, and so has more to write."""
    frame = next(_outside_frames(), None)
    if frame is None or _package_of(frame) != "tarfile":
        return False
    return frame.f_code.co_name in ("addfile", "copyfileobj")


def opener_will_close() -> bool:
    """Whether a file is being opened for `with fsspec.open(...)`, or for pandas's own use."""
    frames = list(itertools.takewhile(lambda f: _package_of(f) in _CLEANERS, _outside_frames()))
    return bool(frames) and (
        _package_of(frames[-1]) == "pandas" or frames[-1].f_code.co_name == "__enter__"
    )


def uploads_a_failed_write() -> bool:
    """fsspec's caching layers write a local file, and `put` it however its block has ended."""
    if Cause.FAILURE not in causes().values():
        return False
    for frame in _outside_frames():
        if frame.f_code.co_qualname in ("LocalTempFile.commit", "OpenFiles.__exit__"):
            return "a" not in frame.f_locals["self"].mode
    return False


def program_has_ended() -> bool:
    """In a finaliser: whether what frees the object is an exception that has ended the program."""
    if (frame := next(_outside_frames(), None)) is not None:
        return frame.f_code.co_qualname == "BaseProcess._bootstrap"
    main = threading.main_thread()
    # Exit handlers have no caller either, but by then the main thread counts as ended.
    return threading.get_ident() == main.ident and main.is_alive()
