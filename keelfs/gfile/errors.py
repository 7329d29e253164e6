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

    def __init_subclass__(cls, code: int | None = None) -> None:
        cls.error_code = code or cls.error_code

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


class CancelledError(OpError, code=1):
    """The operation was cancelled."""


class UnknownError(OpError, code=2):
    """A failure that has no other name."""


class InvalidArgumentError(OpError, code=3):
    """An argument makes no sense."""


class DeadlineExceededError(OpError, code=4):
    """The server took too long."""


class NotFoundError(OpError, FileNotFoundError, code=5):
    """The file or directory is not there."""


class AlreadyExistsError(OpError, FileExistsError, code=6):
    """The name is taken."""


class PermissionDeniedError(OpError, PermissionError, code=7):
    """Access was refused, or the file was not opened for that."""


class ResourceExhaustedError(OpError, code=8):
    """Space, memory or descriptors have run out."""


class FailedPreconditionError(OpError, code=9):
    """A file stands where a directory is needed, or the like."""


class AbortedError(OpError, code=10):
    """The file changed meanwhile."""


class OutOfRangeError(OpError, code=11):
    """A position lies past the end of the file."""


class UnimplementedError(OpError, code=12):
    """No filesystem serves the scheme, or it cannot do that."""


class InternalError(OpError, code=13):
    """Something broke inside a filesystem."""


class UnavailableError(OpError, code=14):
    """The server cannot be reached for now."""


class DataLossError(OpError, code=15):
    """Data is corrupt."""


class UnauthenticatedError(OpError, code=16):
    """The credentials are not valid."""


_ERRNOS: dict[type[OpError], str] = {
    InvalidArgumentError: "EINVAL ENAMETOOLONG EILSEQ ESPIPE",
    DeadlineExceededError: "ETIMEDOUT",
    NotFoundError: "ENOENT ENODEV ENXIO",
    AlreadyExistsError: "EEXIST",
    PermissionDeniedError: "EACCES EPERM EROFS",
    ResourceExhaustedError: "ENOSPC EDQUOT EMFILE ENFILE ENOMEM",
    FailedPreconditionError: "ENOTEMPTY EISDIR ENOTDIR EBADF EBUSY EPIPE",
    AbortedError: "ESTALE",
    OutOfRangeError: "ERANGE EFBIG EOVERFLOW",
    UnimplementedError: "ENOTSUP ENOSYS EXDEV",
    UnavailableError: "EAGAIN ECONNREFUSED ECONNRESET ECONNABORTED EHOSTUNREACH ENETUNREACH",
}
_BY_ERRNO = {getattr(errno, code): name for name in _ERRNOS for code in _ERRNOS[name].split()}


@functools.cache
def _combined(name: type, kind: type, theirs: type | None) -> type[OpError]:
    bases = [name, *([] if issubclass(name, kind) else [kind]), *([theirs] if theirs else [])]
    if len(bases) == 1:
        return name
    return type(name.__name__, tuple(bases), {"__module__": __name__, "__doc__": name.__doc__})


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
