"""Waits that hold no thread each: one thread ends them all."""

import contextlib
import heapq
import itertools
import os
import queue
import sys
import time

from keelfs.tasks.futures import Future, this_thread
from keelfs.tasks.locks import mutex
from keelfs.tasks.threads import start_thread

_Timer = tuple[float, int, Future[None]]

_inboxes: list[queue.SimpleQueue[_Timer]] = []
_serials = itertools.count()
os.register_at_fork(after_in_child=_inboxes.clear)


def _serve(inbox: queue.SimpleQueue[_Timer]) -> None:
    this_thread.drives_io = True
    timers: list[_Timer] = []
    while True:
        with contextlib.suppress(queue.Empty):
            seconds = max(timers[0][0] - time.monotonic(), 0) if timers else None
            heapq.heappush(timers, inbox.get(timeout=seconds))
        while timers and timers[0][0] <= time.monotonic():
            try:
                heapq.heappop(timers)[2].finish(None)
            except Exception:  # every retry of the process depends on this thread
                sys.excepthook(*sys.exc_info())


def finish_after(seconds: float, future: Future[None]) -> Future[None]:
    """Have a future finished after a while, unless it is done by then."""
    with mutex:
        if not _inboxes:
            inbox: queue.SimpleQueue[_Timer] = queue.SimpleQueue()
            start_thread(_serve, inbox)
            _inboxes.append(inbox)
        _inboxes[0].put((time.monotonic() + seconds, next(_serials), future))
    return future


def sleep(seconds: float) -> Future[None]:
    """Return a future that is done after a while."""
    return finish_after(seconds, Future())
