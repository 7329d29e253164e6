"""What `fork` waits for, and how an object tells that it has been inherited."""

import logging  # noqa: F401 - its fork hook must be older than ours, so that ours runs first
import os
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from keelfs.tasks.locks import RLock, table_locks

T = TypeVar("T")

setup_lock = RLock()
"""Held to import a module or to read configuration, and never during a request.

A child could not finish an import that another thread had begun.
"""

engine_lock = RLock()
"""Held by the I/O thread unless it waits: libcurl and OpenSSL have locks of their own."""

before_fork: list[Callable[[], object]] = []
"""Called with `engine_lock` held, for native work that a child must not inherit half done."""


class Process:
    """Keep `this_process()` in an object to tell later whether the object has been inherited."""

    forked = False
    """Whether we are now in a child of this process, where none of its other threads run."""


_process = Process()


def this_process() -> Process:
    return _process


class PerProcess(Generic[T]):
    """A value that a forked child makes anew, such as a lock that is held during a request."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._values = {_process: make()}

    def get(self) -> T:
        try:
            return self._values[_process]
        except KeyError:  # the parent's is kept: its finaliser might close what the parent uses
            return self._values.setdefault(_process, self._make())


_held: "list[threading.RLock]" = []


def _lock_tables() -> None:
    """Take all or none: a finaliser on another thread may hold one and wait for another."""
    while True:
        for lock in table_locks():
            if not lock.acquire(timeout=0.05):
                break
            _held.append(lock)
        else:
            return
        _unlock_tables()
        with lock:
            pass


def _unlock_tables() -> None:
    while _held:
        _held.pop().release()


def _prepare() -> None:
    setup_lock.acquire()
    engine_lock.acquire()
    for wait in before_fork:
        wait()
    _lock_tables()


def _resume() -> None:
    _unlock_tables()
    engine_lock.release()
    setup_lock.release()


def _start_child() -> None:
    global _process
    _process.forked, _process = True, Process()
    _resume()


os.register_at_fork(before=_prepare, after_in_parent=_resume, after_in_child=_start_child)
