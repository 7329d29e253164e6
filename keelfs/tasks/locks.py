"""The process's locks. `fork` takes them all, so that a child finds nothing half done."""

import _thread
import logging  # noqa: F401 - its fork hook must be older than ours, so that ours runs first
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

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

setup_lock = RLock()
"""Held to import a plugin or to start a backend."""

io_lock = RLock()
"""Held by the I/O thread unless it sleeps: libcurl and OpenSSL have locks of their own."""

mutex = RLock()
"""Guards every in-memory table. Never held during I/O."""

epoch = 0
"""Counts forks, and exceptions that cut a wait short, such as Ctrl-C or a progress callback's.

Either can leave shared work unfinished for good.
"""

generation = 0
"""The epoch in which this process was forked."""

before_fork: list[Callable[[], object]] = []
"""Called with `io_lock` held, to wait for native work that a child must not inherit half done."""

# A thread that holds one of these may take a later one, never an earlier one.
_IN_ORDER = (setup_lock, io_lock, mutex)


def acquire_outside_mutex(lock: "threading.Lock", timeout: float) -> None:
    """Wait for a lock. A signal handler or a finaliser may get here with the mutex held."""
    held: Any = mutex
    depth = held._release_save() if held._is_owned() else None  # as `Condition.wait` does
    try:
        lock.acquire(True, timeout)
    finally:
        if depth is not None:
            held._acquire_restore(depth)


def note_interrupt() -> None:
    """Say that an exception may have cut keelfs's own bookkeeping short, at any line."""
    global epoch
    epoch += 1


def _acquire_all() -> None:
    setup_lock.acquire()
    io_lock.acquire()
    for wait in before_fork:
        wait()
    mutex.acquire()


def _release_all() -> None:
    for lock in _IN_ORDER:
        lock.release()


def _start_child() -> None:
    global epoch, generation
    generation = epoch = epoch + 1
    _release_all()


os.register_at_fork(before=_acquire_all, after_in_parent=_release_all, after_in_child=_start_child)
