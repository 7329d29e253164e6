"""The memory that all of a process's streams share for their parts."""

import contextlib
import mmap
import os
import weakref

from keelfs import buffers, tasks

_shared: "weakref.WeakValueDictionary[tuple[int, int], PartBuffers]" = weakref.WeakValueDictionary()


class PartBuffers:
    """Lasts as long as a stream uses it."""

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self._reusable: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()
        self._spare: list[memoryview] = []
        self._in_flight: dict[tasks.Future[None], int] = {}

    @classmethod
    def shared(cls, budget: int) -> "PartBuffers":
        with tasks.mutex:  # by process: a forked child would wait for its parent's parts
            return _shared.setdefault((os.getpid(), budget), cls(budget))

    def take(self, size: int) -> memoryview:
        """Return a buffer to fill. Past the budget, it takes memory only as it is filled."""
        with tasks.mutex:
            while self._spare:
                if len(spare := self._spare.pop()) == size:
                    return spare
            if sum(map(len, self._reusable)) < self.budget:
                buffer = buffers.scratch(size)
                if isinstance(buffer.obj, mmap.mmap):
                    self._reusable.add(buffer.obj)
                return buffer
        memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        if hasattr(mmap, "MADV_NOHUGEPAGE"):
            with contextlib.suppress(OSError):  # a kernel without huge pages
                memory.madvise(mmap.MADV_NOHUGEPAGE)
        return memoryview(memory)

    def lend(self, buffer: memoryview, sending: tasks.Future[None]) -> None:
        """Count a buffer as in flight, and take it back once it has been sent."""

        def take_back() -> None:
            with tasks.mutex:
                del self._in_flight[sending]
                reusable = isinstance(buffer.obj, mmap.mmap) and buffer.obj in self._reusable
                if reusable and sending.error is None:
                    self._spare.append(buffer)

        with tasks.mutex:
            self._in_flight[sending] = len(buffer)
            sending.when_done(take_back)

    @property
    def crowded(self) -> bool:
        """Whether a stream should wait for its own parts before it sends more."""
        with tasks.mutex:
            return sum(self._in_flight.values()) >= self.budget
