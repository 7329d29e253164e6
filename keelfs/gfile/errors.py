"""The names of `tf.errors`.

Each error that `gfile` raises is one of these and also the built-in kind that the client raised.
If the program has imported TensorFlow, it is also the class of that name in `tf.errors`.
"""

import errno
import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from keelfs.errors import InvalidURLError, redact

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


class CancelledError(OpError):
    """The operation was cancelled."""

    error_code = 1


class UnknownError(OpError):
    """A failure that has no other name."""

    error_code = 2


class InvalidArgumentError(OpError):
    """An argument makes no sense."""

    error_code = 3


class DeadlineExceededError(OpError):
    """The server took too long."""

    error_code = 4


class NotFoundError(OpError, FileNotFoundError):
    """The file or directory is not there."""

    error_code = 5


class AlreadyExistsError(OpError, FileExistsError):
    """The name is taken."""

    error_code = 6


class PermissionDeniedError(OpError, PermissionError):
    """Access was refused, or the file was not opened for that."""

    error_code = 7


class ResourceExhaustedError(OpError):
    """Space, memory or descriptors have run out."""

    error_code = 8


class FailedPreconditionError(OpError):
    """A file stands where a directory is needed, or the like."""

    error_code = 9


class AbortedError(OpError):
    """The file changed meanwhile."""

    error_code = 10


class OutOfRangeError(OpError):
    """A position lies past the end of the file."""

    error_code = 11


class UnimplementedError(OpError):
    """No filesystem serves the scheme, or it cannot do that."""

    error_code = 12


class InternalError(OpError):
    """Something broke inside a filesystem."""

    error_code = 13


class UnavailableError(OpError):
    """The server cannot be reached for now."""

    error_code = 14


class DataLossError(OpError):
    """Data is corrupt."""

    error_code = 15


class UnauthenticatedError(OpError):
    """The credentials are not valid."""

    error_code = 16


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


def failure(code: int, url: str, reason: str, name: type[OpError] | None = None) -> OpError:
    """Build the error that belongs to an errno."""
    return translated(OSError(code, reason, redact(url)), name)
