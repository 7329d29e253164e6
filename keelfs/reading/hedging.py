"""Asking again for the slowest pieces of a read, while the first request still runs."""

import time
from collections.abc import Awaitable, Callable

from keelfs import tasks
from keelfs.counters import Counters
from keelfs.tasks import mutex

_ENOUGH_SAMPLES = 2
_KEPT_SAMPLES = 32
_SLOWER_BY = 4
_SOONEST_SECONDS = 0.5
_WATCH_SECONDS = 0.1


class _Request:
    hedge: tasks.Future[None] | None = None
    overtaken = False

    def __init__(self, start: Callable[[], Awaitable[object]], size: int) -> None:
        self.start = start
        self.size = size
        self.began = time.monotonic()
        self.task = tasks.current_task()


class Hedger:
    """Both requests write the same bytes of one version to the same place, so either may win."""

    _samples: tuple[tuple[float, int], ...] = ()  # the seconds and sizes of the latest requests
    _allowance = 2.0  # how many more hedges may be sent
    _watcher: tasks.Future[None] | None = None

    def __init__(self, counters: Counters) -> None:
        self._counters = counters
        self._requests: set[_Request] = set()

    async def run(self, start: Callable[[], Awaitable[object]], size: int) -> None:
        with mutex:
            self._requests.add(request := _Request(start, size))
        try:
            self._keep_watch()
            await start()
            sample = (time.monotonic() - request.began, size)
            self._samples = (sample, *self._samples)[:_KEPT_SAMPLES]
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
                self._requests = {each for each in self._requests if not each.task.orphaned}
                if not self._requests:
                    self._watcher = None
                    return
                seconds, size = sorted(self._samples)[(len(self._samples) - 1) * 3 // 4]
                now = time.monotonic()
                for request in self._requests:
                    expected = seconds * max(request.size / max(size, 1), 1)
                    late = now - request.began > max(_SLOWER_BY * expected, _SOONEST_SECONDS)
                    if late and request.hedge is None and self._allowance >= 1:
                        self._allowance -= 1
                        request.hedge = tasks.spawn(self._overtake(request))

    async def _overtake(self, request: _Request) -> None:
        await tasks.sleep(0)  # the caller holds the lock
        self._counters.hedges += 1
        await request.start()
        request.overtaken = True
        # Cancel what the first request waits for, not its task, which has more to do after it.
        while True:
            with mutex:
                awaited = request.task.awaited if request in self._requests else None
            if awaited is not None:
                awaited.cancel()
            await tasks.sleep(_WATCH_SECONDS)  # until `run` ends this
