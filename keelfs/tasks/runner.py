"""Runs coroutines that await our futures, with no event loop."""

import contextvars
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, TypeVar

from keelfs.tasks.futures import Cancelled, Future, gather, note_interrupt, this_thread
from keelfs.tasks.locks import mutex

T = TypeVar("T")


class _Task(Future[T]):
    __slots__ = ("_context", "_coroutine")

    def __init__(self, coroutine: Coroutine[Any, Any, T]) -> None:
        super().__init__()
        self._coroutine = coroutine
        self._context = contextvars.copy_context()  # the caller's, whichever thread carries on

    def advance(self) -> None:
        while True:
            outer, this_thread.task = this_thread.task, self
            try:
                try:
                    if self.cancelling:
                        awaited = self._context.run(self._coroutine.throw, Cancelled())
                    else:
                        awaited = self._context.run(self._coroutine.send, None)
                finally:
                    this_thread.task = outer
            except StopIteration as returned:
                return self.finish(returned.value)
            except BaseException as error:
                self.fail(error)
                if isinstance(error, Exception | Cancelled) or this_thread.is_ours:
                    return None
                raise  # Ctrl-C belongs to the thread that it hit
            with mutex:
                self.awaited = awaited
                cancelling = self.cancelling
                waiting = awaited.subscribe(self.advance)
            if waiting:
                if cancelling:
                    awaited.cancel()
                return None

    def _interrupt(self) -> None:
        self._interrupt_awaited()


def spawn(coroutine: Coroutine[Any, Any, T]) -> Future[T]:
    """Start a coroutine now, and return its future."""
    task = _Task(coroutine)
    try:
        task.advance()
    except BaseException:
        note_interrupt()
        task.cancel()
        raise
    return task


def current_task() -> Future[Any]:
    """In a coroutine, return the future that `spawn` made for it or for its outermost caller."""
    assert this_thread.task is not None
    return this_thread.task


def run(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine, blocking for its result."""
    return spawn(coroutine).result()


async def each(work: Callable[[T], Awaitable[object]], items: Sequence[T], limit: int) -> None:
    """Await `work(item)` for every item, `limit` at a time. The first failure stops the rest."""
    if len(items) == 1:
        await work(items[0])
        return
    queue = deque(items)  # without the GIL, a shared iterator can give an item twice

    async def worker() -> None:
        while True:
            try:
                item = queue.popleft()
            except IndexError:
                return
            await work(item)

    workers: list[Future[None]] = []
    try:
        for _ in range(min(limit, len(items))):
            workers.append(spawn(worker()))
            if workers[-1].done:  # it has emptied the queue, or failed
                break
    except BaseException:
        gather(workers).cancel()
        raise
    await gather(workers)
