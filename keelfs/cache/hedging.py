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


class _Race:
    __slots__ = ("began", "first", "second", "size", "start", "won")

    def __init__(self, start: Callable[[], Coroutine[Any, Any, Any]], size: int) -> None:
        self.start = start
        self.size = size
        self.began = time.monotonic()
        self.second: tasks.Future[None] | None = None
        self.won = False
        self.first = tasks.spawn(start())


class Hedger:
    """Both requests write the same bytes of one version to the same place, so either may win."""

    def __init__(self, counters: Counters) -> None:
        self._counters = counters
        self._races: set[_Race] = set()
        self._samples: deque[tuple[float, int]] = deque(maxlen=32)
        self._allowance = 2.0
        self._watcher: tasks.Future[None] | None = None

    async def run(self, start: Callable[[], Coroutine[Any, Any, Any]], size: int) -> None:
        race = _Race(start, size)
        with mutex:
            self._races.add(race)
        try:
            self._keep_watch()
            await race.first
            with mutex:
                self._samples.append((time.monotonic() - race.began, size))
                self._allowance += 0.1  # a link that is slow all round is not helped by more load
        except tasks.Cancelled:
            if not race.won:
                raise
        finally:
            with mutex:
                self._races.discard(race)
            if race.second is not None:
                await tasks.settle(race.second)
            self._keep_watch()

    def _keep_watch(self) -> None:
        if len(self._samples) < _ENOUGH_SAMPLES or not self._races:
            return
        watcher = self._watcher
        if watcher is None or watcher.done or watcher.orphaned:
            self._watcher = tasks.spawn(self._watch())

    async def _watch(self) -> None:
        while True:
            await tasks.sleep(_WATCH_SECONDS)
            with mutex:
                self._races = {race for race in self._races if not race.first.orphaned}
                if not self._races:
                    self._watcher = None
                    return
                seconds, size = sorted(self._samples)[(len(self._samples) - 1) * 3 // 4]
                now = time.monotonic()
                due = []
                for race in self._races:
                    expected = seconds * max(race.size / max(size, 1), 1)
                    late = now - race.began > max(_SLOWER_BY * expected, _SOONEST_SECONDS)
                    if late and race.second is None and self._allowance >= 1:
                        self._allowance -= 1
                        # Known to the race before it starts, so that it cannot outlive it.
                        go: tasks.Future[None] = tasks.Future()
                        race.second = tasks.spawn(self._overtake(race, go))
                        due.append(go)
            for go in due:
                go.finish(None)

    async def _overtake(self, race: _Race, go: tasks.Future[None]) -> None:
        await go
        self._counters.hedges += 1
        await race.start()
        race.won = True
        race.first.cancel()
