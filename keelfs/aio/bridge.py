"""Awaiting a blocking call from asyncio."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any, TypeVar

from keelfs import tasks

T = TypeVar("T")

THREADS_PER_LOOP = 128


class _Slots:
    """A loop's allowance of threads. It is kept only while in use, since it refers to the loop."""

    def __init__(self) -> None:
        self.free = asyncio.Semaphore(THREADS_PER_LOOP)
        self.users = 0


_slots: dict[asyncio.AbstractEventLoop, _Slots] = {}


async def offload(
    function: Callable[..., T], *args: Any, undo: Callable[[T], object] | None = None
) -> T:
    """Await `function(*args)` on a worker thread.

    Cancelling is passed on to the call, and raised here once that has stopped. If the call
    succeeds all the same, `undo` gets its result: to abort a writer, say, that nobody will see.
    """
    loop = asyncio.get_running_loop()
    slots = _slots.get(loop) or _slots.setdefault(loop, _Slots())
    slots.users += 1
    try:
        async with slots.free:
            return await outcome_of(tasks.in_thread(function, *args), undo)
    finally:
        slots.users -= 1
        if not slots.users:
            del _slots[loop]


async def outcome_of(job: tasks.Future[T], undo: Callable[[T], object] | None = None) -> T:
    """Await one of keelfs's futures. Cancelling is as for `offload`."""
    try:
        if not job.done:
            await _end_of(job)
    except asyncio.CancelledError:
        job.cancel()
        await _wait_despite_cancelling(job)
        if undo is not None and job.error is None:
            await _wait_despite_cancelling(tasks.in_thread(undo, job.result()))
        raise
    return job.result()


async def clean_up(function: Callable[[], object]) -> None:
    """Await a call that must run to its end. Cancelling meanwhile is raised afterwards."""
    job = tasks.in_thread(function)
    if cancelled := await _wait_despite_cancelling(job):
        raise cancelled
    job.result()


def on_loop(callback: Callable[..., object]) -> Callable[..., object]:
    """Let a worker thread call `callback` on the running loop, and wait for its outcome."""
    loop = asyncio.get_running_loop()

    def run(outcome: tasks.Future[object], args: tuple[Any, ...]) -> None:
        try:
            outcome.finish(callback(*args))
        except Exception as error:
            outcome.fail(error)

    def relay(*args: Any) -> object:
        outcome: tasks.Future[object] = tasks.Future()
        loop.call_soon_threadsafe(run, outcome, args)
        return outcome.result()

    return relay


def _end_of(job: tasks.Future[Any]) -> asyncio.Future[None]:
    loop = asyncio.get_running_loop()
    ended: asyncio.Future[None] = loop.create_future()

    def wake() -> None:
        if not ended.done():
            ended.set_result(None)

    def notify() -> None:
        with contextlib.suppress(RuntimeError):  # the loop was closed meanwhile
            loop.call_soon_threadsafe(wake)

    job.when_done(notify)
    return ended


async def _wait_despite_cancelling(job: tasks.Future[Any]) -> asyncio.CancelledError | None:
    """Wait for the end of a job, however often the task is cancelled; return the last of those."""
    cancelled = None
    while not job.done:
        try:
            await _end_of(job)
        except asyncio.CancelledError as error:
            cancelled = error
    return cancelled
