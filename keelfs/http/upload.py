"""An upload in parts, and how many of them are under way at once."""

import abc
import errno
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

from keelfs import tasks
from keelfs.errors import os_error
from keelfs.http.session import Session
from keelfs.tasks.futures import cleanup_timeout

MAX_PARTS = 10_000

T = TypeVar("T")


class Parts(abc.ABC, Generic[T]):
    """A provider sends each part, and in the end joins or discards them all."""

    count = size = 0

    def __init__(self, session: Session, url: str) -> None:
        self._session = session
        self._url = url
        self._in_flight: deque[tuple[tasks.Future[None], int]] = deque()

    @abc.abstractmethod
    async def send(self, number: int, data: memoryview) -> None:
        """Store a part. They count from 1, and several are under way at once."""

    @abc.abstractmethod
    async def join(self) -> T:
        """Create the object from all its parts."""

    @abc.abstractmethod
    async def discard(self) -> None:
        """Have the server drop the parts, which are billed until then."""

    def add(self, data: memoryview) -> tasks.Future[None]:
        """Start sending the next part. `data` must stay as it is until that is done."""
        # Twice the streams, since each part also waits for the server to store it.
        self.drain(2 * self._session.limits.streams.count - 1)
        return self._start(len(data), self._send, data)

    async def _send(self, number: int, data: memoryview) -> None:
        await self.send(number, data)
        self._session.counters.bytes_written += len(data)

    def copy(
        self,
        size: int,
        step: int,
        copy_part: Callable[[int, range], Coroutine[Any, Any, None]],
        progress: Callable[[int], object] | None,
    ) -> None:
        """Have the server fill parts from another object, by `copy_part(number, span)`."""
        for start in range(0, size, step):
            self.drain(self._session.limits.concurrency - 1, progress)
            span = range(size)[start : start + step]
            self._start(len(span), copy_part, span)
        self.drain(0, progress)

    def _start(self, size: int, send: Callable[[int, Any], Any], what: Any) -> tasks.Future[None]:
        if self.count == MAX_PARTS:
            reason = f"The file needs more than {MAX_PARTS} parts; pass its size as size_hint"
            raise os_error(errno.EFBIG, self._url, reason)
        self.count += 1
        self.size += size
        self._in_flight.append((tasks.spawn(send(self.count, what)), size))
        return self._in_flight[-1][0]

    def drain(self, in_flight: int, progress: Callable[[int], object] | None = None) -> None:
        """Wait for the oldest parts, until at most `in_flight` are left."""
        while len(self._in_flight) > in_flight:
            self._in_flight[0][0].result()
            _, size = self._in_flight.popleft()
            if progress:
                progress(size)

    async def complete(self) -> T:
        """The thread that ends the last part goes on to join them, and so needs no other's turn."""
        for part, _ in self._in_flight:
            await part
        return await self.join()

    async def clean_up(self) -> None:
        """As `discard`, but a failure is only logged."""
        try:
            await self.discard()
        except OSError as error:
            message = "An upload's parts stay until keelfs.clean removes them: %s"
            self._session.log.warning(message, error)
            await tasks.logs_written()

    def abort(self) -> None:
        tasks.stop(part for part, _ in self._in_flight)
        tasks.spawn(self.clean_up()).wait(cleanup_timeout())
