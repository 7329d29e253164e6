"""The process's locks. `fork` takes them all, so that a child finds nothing half done."""

import logging  # noqa: F401 - its fork hook must be older than ours, so that ours runs first
import os
import threading
from typing import Any

setup_lock = threading.RLock()
"""Held to import a plugin, start a backend or ask botocore, which is not thread-safe."""

io_lock = threading.RLock()
"""Held by the I/O thread unless it sleeps: libcurl and OpenSSL have locks of their own."""

mutex = threading.RLock()
"""Guards every in-memory table. Never held during I/O."""

epoch = 0
"""Counts forks, and exceptions that cut a wait short, such as Ctrl-C or a progress callback's.

Either can leave shared work unfinished for good.
"""

generation = 0
"""The epoch in which this process was forked."""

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
    for lock in _IN_ORDER:
        lock.acquire()


def _release_all() -> None:
    for lock in _IN_ORDER:
        lock.release()


def _start_child() -> None:
    global epoch, generation
    generation = epoch = epoch + 1
    _release_all()


os.register_at_fork(before=_acquire_all, after_in_parent=_release_all, after_in_child=_start_child)
