"""Worker threads for blocking calls.

They are daemons and their jobs can be cancelled, so that neither Ctrl-C nor the interpreter's
exit waits for a transfer, as both would with `ThreadPoolExecutor`.
"""

import _thread
import contextvars
import os
import queue
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from typing import Any, TypeVar

from keelfs.tasks.futures import Future, check_cancelled, gather, stop, this_thread
from keelfs.tasks.locks import mutex

T = TypeVar("T")
R = TypeVar("R")

_IDLE_SECONDS = 10


class Job(Future[T]):
    __slots__ = ("_call",)

    def __init__(self, call: Callable[[], T]) -> None:
        super().__init__()
        self._call = [call]

    def execute(self) -> None:
        outer, this_thread.job = this_thread.job, self
        try:
            try:
                check_cancelled()
                value = self._call.pop()()  # popped, so that its arguments are freed
            finally:
                this_thread.job = outer
        except BaseException as error:
            self.fail(error)
        else:
            self.finish(value)

    def _interrupt(self) -> None:
        self._interrupt_awaited()


def start_thread(function: Callable[..., object], *args: Any) -> None:
    """Start one of keelfs's own threads.

    `threading.Thread.start` would wait for it to run: 10 ms beside a thread that runs Python.
    """

    def run() -> None:
        this_thread.is_ours = True
        sys.settrace(threading.gettrace())  # debuggers and profilers ask for these
        sys.setprofile(threading.getprofile())
        function(*args)

    _thread.start_new_thread(run, ())


_Inbox = queue.SimpleQueue[Callable[[], object]]

# The inbox of each idle thread. The newest is used first, so that spare threads expire.
_idle: list[_Inbox] = []
os.register_at_fork(after_in_child=_idle.clear)


def _serve(inbox: _Inbox) -> None:
    while True:
        try:
            inbox.get(timeout=_IDLE_SECONDS)()
        except queue.Empty:
            with mutex:
                if inbox in _idle:
                    return _idle.remove(inbox)
        else:
            with mutex:
                _idle.append(inbox)


def call_in_thread(function: Callable[[], object]) -> None:
    """Have a worker thread call a function that cannot fail, or raise `RuntimeError`."""
    with mutex:
        if _idle:
            return _idle.pop().put(function)
    inbox = _Inbox()
    inbox.put(function)
    start_thread(_serve, inbox)


def in_thread(function: Callable[..., T], *args: Any) -> Future[T]:
    """Call `function(*args)` on a worker thread."""
    context = contextvars.copy_context()
    job = Job(lambda: context.run(function, *args))
    try:
        call_in_thread(job.execute)
    except RuntimeError:  # no new threads while the interpreter exits
        job.execute()
    return job


def parallel_map(
    function: Callable[[T], R], items: Iterable[T], limit: int
) -> Generator[R, None, None]:
    """Yield `function(item)` in order, working on up to `limit` items ahead of the consumer."""
    if limit == 1:
        yield from map(function, items)
        return
    window: deque[Future[R]] = deque()
    try:
        for item in items:
            window.append(in_thread(function, item))
            if len(window) == limit:
                yield window.popleft().result()
        while window:
            yield window.popleft().result()
    finally:
        stop(window)


def for_each(function: Callable[[T], object], items: Iterable[T], limit: int) -> None:
    """Call `function` on every item, in any order. The first failure stops the rest."""
    remaining = iter(items)
    if limit == 1:
        for item in remaining:
            check_cancelled()
            function(item)
        return
    turn = threading.Lock()
    failed = False

    def work(*batch: T) -> None:
        nonlocal failed
        try:
            while batch and not failed:
                check_cancelled()
                function(batch[0])
                batch = take()
        except BaseException:
            failed = True
            raise

    def take() -> tuple[T, ...]:
        with turn:
            for item in remaining:
                return (item,)
        return ()

    workers: list[Future[None]] = []
    try:
        while len(workers) < limit and not failed and (first := take()):
            workers.append(in_thread(work, *first))
    except BaseException:
        stop(workers)
        raise
    gather(workers).result()
