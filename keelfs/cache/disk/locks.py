"""Numbered locks across threads and processes, which end with their holder."""

import contextlib
import errno
import fcntl
import os
import time
from collections.abc import Iterator

from keelfs.tasks import mutex
from keelfs.tasks.futures import pause

# Record locks belong to the process: a forked child does not inherit them, but closing any
# descriptor of the file drops them all. So each lock file is opened once, and stays open.
_descriptors: dict[str, int] = {}
_held: set[tuple[int, int]] = set()
os.register_at_fork(after_in_child=_held.clear)


def descriptor_of(path: str) -> int:
    with mutex:
        descriptor = _descriptors.get(path)
    if descriptor is not None and os.fstat(descriptor).st_nlink:
        return descriptor
    opened = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    with mutex:
        if _descriptors.get(path) == descriptor:  # unless another thread was quicker
            _descriptors[path] = opened
        return _descriptors[path]


def _try_lock(descriptor: int, number: int) -> bool:
    with mutex:
        if (descriptor, number) in _held:
            return False
        _held.add((descriptor, number))
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, number)
    except OSError as error:
        _held.discard((descriptor, number))
        if error.errno in (errno.EACCES, errno.EAGAIN):
            return False
        raise
    return True


@contextlib.contextmanager
def hold(path: str, number: int, patience: float) -> Iterator[bool]:
    """Yield whether the lock was had. A holder that is stopped, not dead, is not waited for."""
    deadline, nap, locked = time.monotonic() + patience, 0.0002, False
    with contextlib.suppress(OSError):
        descriptor = descriptor_of(path)
        while not (locked := _try_lock(descriptor, number)) and time.monotonic() < deadline:
            pause(nap := min(nap * 2, 0.02))
    try:
        yield locked
    finally:
        if locked:
            fcntl.lockf(descriptor, fcntl.LOCK_UN, 1, number)
            _held.discard((descriptor, number))
