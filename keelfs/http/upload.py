"""Uploads in parts: how many are under way, and how a stream is cut into them."""

from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any

from keelfs import tasks
from keelfs.http.part_buffers import PartBuffers
from keelfs.http.session import Session

_SMALL_FILE = 1 << 20


class Parts:
    """The parts of one upload that are under way, oldest first."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._in_flight: deque[tuple[tasks.Future[None], int]] = deque()

    def add(self, sending: Coroutine[Any, Any, None], size: int) -> tasks.Future[None]:
        self._in_flight.append((tasks.spawn(sending), size))
        return self._in_flight[-1][0]

    def make_room(self, progress: Callable[[int], object] | None = None, *, copied: bool) -> None:
        """Wait until another part is worth starting. A `copied` one does not load our link."""
        limits = self.session.limits
        # Twice the streams, since each part also waits for the server to store it.
        self.drain((limits.concurrency if copied else 2 * limits.streams.count) - 1, progress)

    def drain(self, in_flight: int, progress: Callable[[int], object] | None = None) -> None:
        """Wait for the oldest parts, until at most `in_flight` are left."""
        while len(self._in_flight) > in_flight:
            self._in_flight[0][0].result()
            _, size = self._in_flight.popleft()
            if progress:
                progress(size)

    def stop(self) -> None:
        tasks.stop(part for part, _ in self._in_flight)


class PartCutter:
    """Collects a stream into parts, and sends each full one while the next is written."""

    def __init__(
        self,
        parts: Parts,
        next_size: Callable[[], int],
        send: Callable[[memoryview], tasks.Future[None] | None],
    ) -> None:
        """`send` starts a part, or returns None if it is done with the buffer already."""
        self._parts = parts
        self._next_size = next_size
        self._send = send
        # Most files are small, and need no part's worth of memory.
        self._small = bytearray()
        self._buffers: PartBuffers | None = None
        self._part: memoryview | None = None
        self._filled = 0

    def write(self, data: memoryview) -> None:
        if self._part is None or self._buffers is None:
            if len(self._small) + len(data) <= min(_SMALL_FILE, self._next_size()):
                self._small += data
                return
            self._buffers = PartBuffers.shared(self._parts.session.budget)
            self._part = self._buffers.take(self._next_size())
            small, self._small = self._small, bytearray()
            self.write(memoryview(small))
        while data:
            if self._filled == len(self._part):
                self._part, self._filled = self._hand_over(self._part, self._buffers), 0
            piece = data[: len(self._part) - self._filled]
            self._part[self._filled : self._filled + len(piece)] = piece
            self._filled += len(piece)
            data = data[len(piece) :]

    def _hand_over(self, part: memoryview, buffers: PartBuffers) -> memoryview:
        """Send a full part, and return a buffer for the next."""
        if (sending := self._send(part)) is None:
            return part
        buffers.lend(part, sending)
        size, parts = self._next_size(), self._parts
        parts.make_room(copied=False)
        # Readahead has the other three eighths, so that a copy fits the budget.
        parts.drain(in_flight := max(buffers.budget * 5 // 8 // size - 1, 1))
        # One part that is larger than the budget must not stop its own stream.
        fewest = 1 if size > buffers.budget // 2 else 0
        while in_flight > fewest and buffers.crowded:
            parts.drain(in_flight := in_flight - 1)
        return buffers.take(size)

    def rest(self) -> memoryview:
        """The bytes that are in no part yet."""
        return memoryview(self._small) if self._part is None else self._part[: self._filled]
