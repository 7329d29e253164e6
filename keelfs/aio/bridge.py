"""Awaiting a blocking call from asyncio."""

import asyncio
import contextlib
import time
import weakref
from collections.abc import AsyncGenerator, Callable, Generator, Iterable
from typing import Any, TypeVar

from keelfs import tasks

T = TypeVar("T")

THREADS_PER_LOOP = 128
_BATCH_SECONDS = 0.02

# A loop's allowance of threads is kept only while in use, since it refers to the loop.
_slots: weakref.WeakValueDictionary[object, asyncio.Semaphore] = weakref.WeakValueDictionary()


async def offload(
    function: Callable[..., T], *args: Any, undo: Callable[[T], object] | None = None
) -> T:
    """Await `function(*args)` on a worker thread.

    Cancelling is passed on to the call, and raised here once that has stopped. If the call
    succeeds all the same, `undo` gets its result: to abort a writer, say, that nobody will see.
    """
    async with _slots.setdefault(asyncio.get_running_loop(), asyncio.Semaphore(THREADS_PER_LOOP)):
        return await outcome_of(tasks.in_thread(function, *args), undo)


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


async def clean_up(function: Callable[..., object], *args: Any) -> None:
    """Await a call that must run to its end. Cancelling meanwhile is raised afterwards."""
    job = tasks.in_thread(function, *args)
    if cancelled := await _wait_despite_cancelling(job):
        raise cancelled
    job.result()


async def stream(start: Callable[[], Iterable[T]], batch_items: int) -> AsyncGenerator[T, None]:
    """Start an iteration and run it on worker threads, many items at a time."""

    def batches() -> Generator[list[T], None, None]:
        batch, deadline = [], time.monotonic() + _BATCH_SECONDS
        try:
            for item in start():
                batch.append(item)
                if len(batch) == batch_items or time.monotonic() > deadline:
                    yield batch
                    batch, deadline = [], time.monotonic() + _BATCH_SECONDS
        except Exception:
            yield batch  # the items that came before the failure
            raise
        if batch:
            yield batch

    source: Any = batches()
    try:
        while (batch := await offload(next, source, None)) is not None:
            for item in batch:
                yield item
    finally:
        if source.gi_suspended:  # closing waits for the requests in flight
            await clean_up(source.close)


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
