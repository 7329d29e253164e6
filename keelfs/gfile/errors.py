"""The names of `tf.errors`.

Each error that `gfile` raises is one of these and also the built-in kind that the client raised.
If the program has imported TensorFlow, it is also the class of that name in `tf.errors`.
"""

import errno
import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from keelfs.errors import InvalidURLError, os_error

P = ParamSpec("P")
T = TypeVar("T")


class OpError(OSError):
    """The base of these errors. It takes TensorFlow's arguments."""

    error_code = 2
    node_def = op = None

    def __init__(self, node_def: object, op: object, message: str) -> None:
        OSError.__init__(self, message)

    @property
    def message(self) -> str:
        """What went wrong."""
        return str(self)

    @property
    def experimental_payloads(self) -> dict[str, str]:
        """Always empty."""
        return {}

    def __reduce__(self) -> tuple[Any, ...]:
        if origin := getattr(self, "_origin", None):
            return _rebuild, (*origin, self.errno, self.strerror, self.filename)
        return type(self), (None, None, self.message)


_BY_ERRNO: dict[int | None, type[OpError]] = {}


def _named(name: str, code: int, errnos: str = "", kind: type = OSError) -> type[OpError]:
    """Make the class that has TensorFlow's name and code, and stands for these errnos."""
    made = type(name, (OpError, kind), {"error_code": code})
    _BY_ERRNO.update({getattr(errno, each): made for each in errnos.split()})
    return made


CancelledError = _named("CancelledError", 1)
UnknownError = _named("UnknownError", 2)
InvalidArgumentError = _named("InvalidArgumentError", 3, "EINVAL ENAMETOOLONG EILSEQ ESPIPE")
DeadlineExceededError = _named("DeadlineExceededError", 4, "ETIMEDOUT")
NotFoundError = _named("NotFoundError", 5, "ENOENT ENODEV ENXIO", FileNotFoundError)
AlreadyExistsError = _named("AlreadyExistsError", 6, "EEXIST", FileExistsError)
PermissionDeniedError = _named("PermissionDeniedError", 7, "EACCES EPERM EROFS", PermissionError)
ResourceExhaustedError = _named("ResourceExhaustedError", 8, "ENOSPC EDQUOT EMFILE ENFILE ENOMEM")
FailedPreconditionError = _named(
    "FailedPreconditionError", 9, "ENOTEMPTY EISDIR ENOTDIR EBADF EBUSY EPIPE"
)
AbortedError = _named("AbortedError", 10, "ESTALE")
OutOfRangeError = _named("OutOfRangeError", 11, "ERANGE EFBIG EOVERFLOW")
UnimplementedError = _named("UnimplementedError", 12, "ENOTSUP ENOSYS EXDEV")
InternalError = _named("InternalError", 13)
UnavailableError = _named(
    "UnavailableError", 14, "EAGAIN ECONNREFUSED ECONNRESET ECONNABORTED EHOSTUNREACH ENETUNREACH"
)
DataLossError = _named("DataLossError", 15)
UnauthenticatedError = _named("UnauthenticatedError", 16)


@functools.cache
def _combined(name: type, kind: type, theirs: type | None) -> type[OpError]:
    bases = [name, *([] if issubclass(name, kind) else [kind]), *([theirs] if theirs else [])]
    return type(name.__name__, tuple(bases), {}) if len(bases) > 1 else name


def _rebuild(
    name: type[OpError], kind: type[OSError], code: int | None, reason: str, url: str | None
) -> OpError:
    theirs = getattr(getattr(sys.modules.get("tensorflow"), "errors", None), name.__name__, None)
    bases: tuple[type, type, Any] = (name, kind, theirs)
    error = _combined(*bases)(None, None, reason)
    error.errno, error.strerror = code, reason
    if url is not None:
        error.filename = url
    vars(error)["_origin"] = (name, kind)
    return error


def translated(error: OSError, name: type[OpError] | None = None) -> OpError:
    """Give a client's error the name that TensorFlow has for its errno, or `name`."""
    if isinstance(error, OpError):
        return error
    if isinstance(error, InvalidURLError) and str(error.strerror).startswith("Unknown scheme"):
        name = UnimplementedError
    name = name or _BY_ERRNO.get(error.errno, UnknownError)
    made = _rebuild(name, type(error), error.errno, error.strerror or str(error), error.filename)
    vars(made).update(vars(error))  # such as `request_id`
    return made


def translating(function: Callable[P, T]) -> Callable[P, T]:
    """Make a function raise `translated` errors. The quickest calls do that inline."""

    @functools.wraps(function)
    def call(*args: P.args, **options: P.kwargs) -> T:
        try:
            return function(*args, **options)
        except OSError as error:
            raise translated(error) from None

    return call


def failure(code: int, url: str, reason: str = "", name: type[OpError] | None = None) -> OpError:
    """Build the error that belongs to an errno."""
    return translated(os_error(code, url, reason), name)
