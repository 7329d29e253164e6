"""One thread for small jobs on the disk, for as long as it keeps up.

Threads that make short system calls side by side pass the GIL around at each, which costs several
times the calls. Yet a slow disk needs many threads, and so does a program that keeps the GIL busy.
"""

import contextlib
import functools
import queue
from collections.abc import Callable
from typing import Any, TypeVar

from keelfs import tasks

T = TypeVar("T")

_SMALL_BYTES = 256 << 10
_CHECK_SECONDS = 0.02
_FEWEST_JOBS = 8  # between two checks


class _Worker:
    def __init__(self) -> None:
        self._waiting: queue.SimpleQueue[tasks.Job[Any]] = queue.SimpleQueue()
        self._start_timer()
        tasks.start_thread(self._serve)

    def _serve(self) -> None:
        while True:
            self._waiting.get().execute()
            self._finished += 1

    def submit(self, function: Callable[[], T]) -> tasks.Future[T]:
        self._waiting.put(job := tasks.Job(function))
        if self._timer.done:
            self._start_timer()
        return job

    def _start_timer(self) -> None:
        self._finished, self._timer = 0, tasks.sleep(_CHECK_SECONDS)
        self._timer.when_done(self._check)

    def _check(self) -> None:
        """If the thread has fallen behind, give each waiting job a thread of its own."""
        with contextlib.suppress(queue.Empty):
            for _ in range(self._waiting.qsize() if self._finished < _FEWEST_JOBS else 0):
                tasks.in_thread(self._waiting.get_nowait().execute)
        if self._timer.done and not self._waiting.empty():
            self._start_timer()


@functools.cache
def _worker(process: object) -> _Worker:
    return _Worker()


def on_disk(function: Callable[[], T], size: int = 0) -> tasks.Future[T]:
    """Call a function that reads or writes so many bytes, on another thread."""
    if size <= _SMALL_BYTES:
        with contextlib.suppress(RuntimeError):  # no new threads while the interpreter exits
            return _worker(tasks.this_process()).submit(function)
    return tasks.in_thread(function)
