"""Numbered locks across threads and processes, which end with their holder."""

import contextlib
import fcntl
import os
import threading
import time
from collections.abc import Iterator
from weakref import WeakValueDictionary

from keelfs.tasks import mutex
from keelfs.tasks.futures import check_cancelled, pause

# Record locks belong to the process: a forked child does not inherit them, but closing any
# descriptor of the file drops them all. So each lock file is opened once, and stays open.
_descriptors: dict[str, int] = {}
_thread_locks: "WeakValueDictionary[tuple[str, int], threading.Lock]" = WeakValueDictionary()
os.register_at_fork(after_in_child=_thread_locks.clear)


def _descriptor_of(path: str) -> int:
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
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, number)
    except (BlockingIOError, PermissionError):
        return False
    return True


@contextlib.contextmanager
def hold(path: str, number: int, patience: float) -> Iterator[int | None]:
    """Yield the file's descriptor once the lock is had, or None if that takes too long.

    So a holder that is stopped, not dead, is not waited for.
    """
    deadline, nap, locked = time.monotonic() + patience, 0.0002, False
    with mutex:
        among_threads = _thread_locks.setdefault((path, number), threading.Lock())
    step = min(patience, 0.05)
    while not (first := among_threads.acquire(timeout=step)) and time.monotonic() < deadline:
        check_cancelled()
    try:
        with contextlib.suppress(OSError):
            descriptor = _descriptor_of(path)
            while first and not (locked := _try_lock(descriptor, number)):
                if time.monotonic() >= deadline:
                    break
                pause(nap := min(nap * 2, 0.02))
        yield descriptor if locked else None
    finally:
        if locked:
            fcntl.lockf(descriptor, fcntl.LOCK_UN, 1, number)
        if first:
            among_threads.release()
