"""The locks on in-memory tables. None is held during I/O, and a cache's is the last one taken.

A signal handler or a finaliser may call keelfs on a thread that holds one. So they are reentrant,
and a thread lets go of them for as long as it waits.
"""

import _thread
import contextlib
import sys
import threading
import weakref

if sys.version_info >= (3, 14):

    class RLock(_thread.RLock):  # type: ignore[misc]
        """A lock that Ctrl-C cannot leave held.

        Since 3.14, signals are handled after the call that takes a lock and before the `with`
        block begins. They are not after a step of an iterator, nor after a Python function returns.
        """

        def __init__(self) -> None:
            self._acquisitions = iter(self.acquire, None)

        def __enter__(self) -> None:
            for _ in self._acquisitions:
                return

else:
    RLock = threading.RLock

_SHORT_WAIT = 0.05

_table_locks: "set[weakref.ref[threading.RLock]]" = set()


def table_lock() -> "threading.RLock":
    """Make a lock for one table. `fork` takes it, so that a child finds no change half done."""
    lock = RLock()
    _table_locks.add(weakref.ref(lock, _table_locks.discard))
    return lock


def table_locks() -> "list[threading.RLock]":
    return [lock for reference in _table_locks.copy() if (lock := reference())]


mutex = table_lock()
"""Guards the futures, and the tables that are too small for a lock of their own."""


def holds_table_lock() -> bool:
    for lock in table_locks():
        with contextlib.suppress(RuntimeError):  # raised unless this thread holds it
            threading.Condition(lock).notify()
            return True
    return False


def wait_unlocked(signal: "threading.Lock", timeout: float) -> None:
    """Acquire `signal`, letting go of this thread's table locks if that takes a while."""
    if signal.acquire(True, min(timeout, _SHORT_WAIT)) or timeout <= _SHORT_WAIT:
        return
    released = []
    try:
        for lock in table_locks():
            with contextlib.suppress(RuntimeError):  # raised unless this thread holds it
                while True:
                    lock.release()
                    released.append(lock)
        signal.acquire(True, timeout - _SHORT_WAIT)
    finally:
        for lock in released:
            lock.acquire()
