"""Going on after an entry of a tree has failed, and stopping when no other could succeed."""

import contextlib
import copy
import errno
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Self, TypeVar

from keelfs import tasks
from keelfs.errors import NoSuchBucketError

T = TypeVar("T")

_NAMED = 10
_OUTAGES_IN_A_ROW = 3
_FAILURES_IN_A_ROW = 100
_OF_THE_MACHINE = {errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.ENOMEM}
# A store refuses an archived object with EPERM.
_OF_ONE_ENTRY = {errno.EPERM, errno.ENOENT, errno.EEXIST, errno.EISDIR, errno.ENOTDIR}
_OF_ONE_ENTRY |= {errno.ELOOP, errno.ENAMETOOLONG, errno.ESTALE}
# Both these and a denied file are EACCES. A store's error code comes first in the message.
_BAD_CREDENTIALS = re.compile(
    r"^\w*(AccessKey|Authenticat|AuthorizationHeader|Signature|Skewed|Token)|^No usable|HTTP 401"
)


def is_outage(error: OSError) -> bool:
    """Tell whether a server stayed away or overloaded through all retries."""
    return isinstance(error, ConnectionError | TimeoutError) or error.errno == errno.EBUSY


def _stops_all(error: OSError) -> bool:
    return (
        error.errno in _OF_THE_MACHINE
        or isinstance(error, NoSuchBucketError)
        or hasattr(error, "gave_up")
    )


def _is_of_one_entry(error: OSError) -> bool:
    if error.errno == errno.EACCES:
        return not _BAD_CREDENTIALS.search(_reason(error))
    return error.errno in _OF_ONE_ENTRY


def parts_of(error: OSError) -> list[OSError]:
    """Return the failures that an error stands for."""
    return getattr(error, "failures", [error])


def _reason(error: OSError) -> str:
    return error.strerror or str(error)


def _reworded(error: OSError, reason: str) -> OSError:
    twin = copy.copy(error)
    twin.errno, twin.strerror = error.errno or errno.EIO, reason
    twin.args = (twin.errno, reason)
    return twin


class Failures:
    """Collects the failures of entries. Its `with` block ends in one error that lists them."""

    def __init__(self) -> None:
        self._errors: list[OSError] = []
        self._in_a_row: list[OSError] = []
        self._lock = threading.Lock()

    def __bool__(self) -> bool:
        return bool(self._errors or self._in_a_row)

    def add(self, error: OSError) -> None:
        """Note a failure that says nothing about the other entries."""
        if _stops_all(error) or is_outage(error):
            raise error
        self._errors.append(self._to_keep(error))

    def _to_keep(self, error: OSError) -> OSError:
        # A copy has no traceback, whose frames would keep the transfer's buffers alive.
        return copy.copy(error) if self else error

    def add_attempt(self, error: OSError | None) -> None:
        """Note how work on an entry has ended. Raise if all further work seems bound to fail."""
        if error and (_stops_all(error) or _is_of_one_entry(error)):
            return self.add(error)
        with self._lock:
            if error is None:
                self._errors += self._in_a_row
                return self._in_a_row.clear()
            self._in_a_row.append(self._to_keep(error))
            count = len(self._in_a_row)
        if count >= (_OUTAGES_IN_A_ROW if is_outage(error) else _FAILURES_IN_A_ROW):
            error = parts_of(error)[0]
            last = _reworded(error, f"{_reason(error)}; gave up after {count} failures in a row")
            vars(last)["gave_up"] = True
            raise last from error

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        """Work on one entry, and note how that ends."""
        try:
            yield
        except OSError as error:
            self.add_attempt(error)
        else:
            self.add_attempt(None)

    def for_each(self, function: Callable[[T], object], items: Iterable[T], limit: int) -> None:
        """As `tasks.for_each`, with each call an `attempt`."""
        tasks.for_each(self.attempt()(function), items, limit)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        errors = self._errors + ([] if hasattr(error, "gave_up") else self._in_a_row)
        parts = [part for each in errors for part in parts_of(each)]
        if isinstance(error, OSError):
            if parts and hasattr(error, "failures") and not _stops_all(error):  # an inner block's
                raise _summary(parts + parts_of(error)) from None
            vars(error)["failures"] = parts + list(map(copy.copy, parts_of(error)))
        elif error is None and parts:
            raise _summary(parts)


def _summary(parts: list[OSError]) -> OSError:
    """One error for all. It is of their kind only if they agree, so that no handler hides one."""
    first = parts[0]
    if len(parts) == 1:
        vars(first)["failures"] = [copy.copy(first)]
        return first
    named = "; ".join(f"{each.filename!r}: {_reason(each)}" for each in parts[:_NAMED])
    more = f"; and {len(parts) - _NAMED} more" if len(parts) > _NAMED else ""
    reason = f"{len(parts)} entries failed ({named}{more}), the first being"
    if any((type(each), each.errno) != (type(first), first.errno) for each in parts):
        first = OSError(errno.EIO, reason, first.filename)
    error = _reworded(first, reason)
    vars(error)["failures"] = parts
    return error
