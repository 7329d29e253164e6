"""The memory that all of a process's streams share for their parts."""

import contextlib
import mmap
import os
import weakref
from typing import Any

from keelfs import buffers, tasks
from keelfs.http.upload import Parts

_shared: "weakref.WeakValueDictionary[tuple[int, int], PartBuffers]" = weakref.WeakValueDictionary()


class PartBuffers:
    """Lasts as long as a stream uses it."""

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._reusable: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()
        self._spare: list[memoryview] = []
        self._in_flight = 0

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
            if sum(map(len, self._reusable)) < self._budget:
                buffer = buffers.scratch(size)
                if isinstance(buffer.obj, mmap.mmap):
                    self._reusable.add(buffer.obj)
                return buffer
        memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        with contextlib.suppress(AttributeError, OSError):  # a system without huge pages
            memory.madvise(mmap.MADV_NOHUGEPAGE)
        return memoryview(memory)

    def send(self, buffer: memoryview, parts: Parts[Any]) -> None:
        """Add a full buffer to an upload, and wait until there is memory for the next."""
        size, sending = len(buffer), parts.add(buffer)

        def take_back() -> None:
            with tasks.mutex:
                self._in_flight -= size
                reusable = isinstance(buffer.obj, mmap.mmap) and buffer.obj in self._reusable
                if reusable and sending.error is None:
                    self._spare.append(buffer)

        with tasks.mutex:
            self._in_flight += size
            sending.when_done(take_back)
        # Readahead has the other three eighths, so that a copy fits the budget.
        parts.drain(own := max(self._budget * 5 // 8 // size - 1, 1))
        # One part that is larger than the budget must not stop its own stream.
        fewest = 1 if size > self._budget // 2 else 0
        while own > fewest and self._in_flight >= self._budget:
            parts.drain(own := own - 1)
