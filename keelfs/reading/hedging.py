"""Asking again for the slowest pieces of a read, while the first request still runs."""

import time
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any

from keelfs import tasks
from keelfs.counters import Counters
from keelfs.tasks import mutex

_ENOUGH_SAMPLES = 2
_SLOWER_BY = 4
_SOONEST_SECONDS = 0.5
_WATCH_SECONDS = 0.1


class _Request:
    __slots__ = ("began", "first", "hedge", "overtaken", "size", "start")

    def __init__(self, start: Callable[[], Coroutine[Any, Any, Any]], size: int) -> None:
        self.start = start
        self.size = size
        self.began = time.monotonic()
        self.hedge: tasks.Future[None] | None = None
        self.overtaken = False
        self.first = tasks.spawn(start())


class Hedger:
    """Both requests write the same bytes of one version to the same place, so either may win."""

    def __init__(self, counters: Counters) -> None:
        self._counters = counters
        self._requests: set[_Request] = set()
        self._samples: deque[tuple[float, int]] = deque(maxlen=32)
        self._allowance = 2.0  # how many more hedges may be sent
        self._watcher: tasks.Future[None] | None = None

    async def run(self, start: Callable[[], Coroutine[Any, Any, Any]], size: int) -> None:
        request = _Request(start, size)
        with mutex:
            self._requests.add(request)
        try:
            self._keep_watch()
            await request.first
            with mutex:
                self._samples.append((time.monotonic() - request.began, size))
                self._allowance += 0.1  # a link that is slow all round is not helped by more load
        except tasks.Cancelled:
            if not request.overtaken:
                raise
        finally:
            with mutex:
                self._requests.discard(request)
            if request.hedge is not None:
                await tasks.settle(request.hedge)
            self._keep_watch()

    def _keep_watch(self) -> None:
        if len(self._samples) < _ENOUGH_SAMPLES or not self._requests:
            return
        watcher = self._watcher
        if watcher is None or watcher.done or watcher.orphaned:
            self._watcher = tasks.spawn(self._watch())

    async def _watch(self) -> None:
        while True:
            await tasks.sleep(_WATCH_SECONDS)
            with mutex:
                self._requests = {each for each in self._requests if not each.first.orphaned}
                if not self._requests:
                    self._watcher = None
                    return
                seconds, size = sorted(self._samples)[(len(self._samples) - 1) * 3 // 4]
                now = time.monotonic()
                due = []
                for request in self._requests:
                    expected = seconds * max(request.size / max(size, 1), 1)
                    late = now - request.began > max(_SLOWER_BY * expected, _SOONEST_SECONDS)
                    if late and request.hedge is None and self._allowance >= 1:
                        self._allowance -= 1
                        # It starts once the lock is released. By then `run` knows to stop it.
                        go: tasks.Future[None] = tasks.Future()
                        request.hedge = tasks.spawn(self._overtake(request, go))
                        due.append(go)
            for go in due:
                go.finish(None)

    async def _overtake(self, request: _Request, go: tasks.Future[None]) -> None:
        await go
        self._counters.hedges += 1
        await request.start()
        request.overtaken = True
        request.first.cancel()
