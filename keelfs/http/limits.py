"""How many requests a backend may run, how fast it may start them, and how many are worth it."""

import math
import os
import time

LARGE = 256 << 10
"""A body above this size is worth a thread of its own."""

_WINDOW_SECONDS = 0.5
_SLOWEST_RATE = 5.0
# A core decrypts about eight times the 90 MB/s that a cloud store gives one connection.
_STREAMS_PER_CORE = 8
_FEWEST_STREAMS = 8
_WORTH_TIMING = 2 << 20
_HANDSHAKE_SECONDS = 0.002  # of the client's CPU
_BYTES_PER_ROUND_TRIP = 2 << 20  # about what TCP keeps in flight
_ALWAYS_WORTH_OPENING = 32
_KEPT_OPEN_SECONDS = 20  # S3 closes an idle connection after that


class Pacer:
    """Spaces requests out while the server throttles them, to the rate that it lets through."""

    def __init__(self) -> None:
        self.throttled = 0
        self.finished = 0
        self._rate: float | None = None
        self._window_began = time.monotonic()
        self._next_start = 0.0

    def delay(self, now: float) -> float:
        """Return how long the next request must wait. With 0, it counts as started."""
        if now - self._window_began >= _WINDOW_SECONDS:
            self._adjust(now - self._window_began)
            self._window_began, self.throttled, self.finished = now, 0, 0
        if self._rate is None:
            return 0
        if now < self._next_start:
            return self._next_start - now
        self._next_start = max(self._next_start, now - 0.02) + 1 / self._rate
        return 0

    def _adjust(self, seconds: float) -> None:
        # A busy store turns a few requests away at any rate, which says nothing about ours.
        if self.throttled >= max(4, self.finished / 8):
            admitted = (self.finished - self.throttled) / seconds
            self._rate = max(admitted, (self._rate or self.finished / seconds) / 2, _SLOWEST_RATE)
        elif self._rate is not None and not self.throttled:
            unused = self.finished / seconds < self._rate / 4
            self._rate = None if unused else self._rate * 1.3


class Streams:
    """How many large transfers to run side by side.

    It starts at what the cores can decrypt. It grows while each connection keeps the speed of the
    fastest lately seen, and shrinks when they only divide a full link among themselves.
    """

    def __init__(self, most: int) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        self._most = most
        self._count = float(min(_STREAMS_PER_CORE * max(cores or 1, 2), most))
        self._best_rate = 0.0

    @property
    def count(self) -> int:
        return int(self._count)

    def note(self, size: int, seconds: float, running: int) -> None:
        """Learn from a transfer that was one of `running` large ones."""
        if size < _WORTH_TIMING or seconds <= 0:
            return
        rate = size / seconds
        self._best_rate = max(rate, self._best_rate * 0.999)
        if running >= self._count * 0.75:
            share = rate / self._best_rate
            step = 1 if share > 0.8 else -0.25 if share < 0.25 else 0
            self._count = min(max(self._count + step, _FEWEST_STREAMS), self._most)


class Limits:
    """Those of one backend."""

    def __init__(self, concurrency: int) -> None:
        self.concurrency = concurrency
        self.pacer = Pacer()
        self.streams = Streams(concurrency)
        self.usual_length = 0.0
        """The recent size of replies whose size was not known beforehand."""
        self.round_trip = 0.05
        """The recent time that a small request takes."""
        self._demand = 0
        self._demanded_at = 0.0

    def _worth_opening(self, round_trips: float) -> int:
        """k connections take `round_trips * round_trip / k + k * handshake`, least at this k."""
        return int(math.sqrt(round_trips * self.round_trip / _HANDSHAKE_SECONDS))

    def width(self, count: int) -> int:
        """How many of a batch's small requests to run at once.

        The connections of recent batches are still open, so their requests count too.
        """
        now = time.monotonic()
        self._demand = count + (self._demand if now - self._demanded_at < _KEPT_OPEN_SECONDS else 0)
        self._demanded_at = now
        return min(max(self._worth_opening(self._demand), _ALWAYS_WORTH_OPENING), self.concurrency)

    def streams_for(self, size: int) -> int:
        """How many connections to read so many bytes on."""
        streams, round_trips = self.streams.count, size / _BYTES_PER_ROUND_TRIP
        # A short read spends much of its time waiting for replies to begin, and so may take more.
        most = streams if round_trips >= 8 * streams else 2 * streams
        return min(
            max(self._worth_opening(round_trips), 2 * _FEWEST_STREAMS), most, self.concurrency
        )
