"""What `stats()` reports."""

import bisect
import itertools
import math
import sys
import threading
import weakref
from collections import Counter

KINDS = ("read", "stat", "list", "write", "copy", "delete")
_PERCENTILES = (50, 90, 99)
_STEPS_PER_DOUBLING = 8

Totals = Counter[str | tuple[str, int]]
"""Counters by name, and latencies by kind of request and step. Those of processes add up."""

everyone: "weakref.WeakSet[Counters] | set[Counters]" = weakref.WeakSet()


def keep_all() -> None:
    """Have `everyone` keep the counters of clients that are gone."""
    global everyone
    everyone = set(everyone)


class Counters:
    """Running totals of one client. Its backends and caches add to them."""

    def __init__(self) -> None:
        self._shares: dict[tuple[str, int], int] = {}
        self.requests = 0
        self.retries = 0
        self.throttled = 0
        self.hedges = 0
        self.bytes_read = 0
        self.bytes_written = 0
        self.stat_hits = 0
        self.stat_misses = 0
        self.block_hits = 0
        self.block_misses = 0
        self.disk_hits = 0
        self.disk_misses = 0
        self.evictions = 0
        self._latencies: dict[tuple[str, int], int] = {}
        everyone.add(self)

    def note_latency(self, kind: str, seconds: float) -> None:
        step = (kind, round(math.log2(seconds + 1e-6) * _STEPS_PER_DOUBLING))
        self._latencies[step] = self._latencies.get(step, 0) + 1

    def totals(self) -> Totals:
        counts = vars(self).copy()
        shares = counts.pop("_shares").copy()
        totals: Totals = Counter(counts.pop("_latencies").copy() | counts)
        for (name, _), count in shares.items():
            totals[name] += count
        return totals


def _shared_among_threads(name: str) -> property:
    """A counter of which each thread reads and writes its own share, so that `+=` loses nothing."""

    def read(counters: Counters) -> int:
        return counters._shares.get((name, threading.get_ident()), 0)

    def write(counters: Counters, count: int) -> None:
        counters._shares[name, threading.get_ident()] = count

    return property(read, write)


if not getattr(sys, "_is_gil_enabled", lambda: True)():
    for _name in list(vars(Counters())):
        if not _name.startswith("_"):
            setattr(Counters, _name, _shared_among_threads(_name))


def summary(totals: Totals) -> dict[str, float]:
    """Name the totals, with latencies as percentiles in milliseconds."""
    named: dict[str, float] = {name: n for name, n in totals.items() if isinstance(name, str)}
    named["wait_seconds"] = named.pop("wait_microseconds", 0) / 1e6
    named["hits"] = totals["stat_hits"] + totals["block_hits"]
    named["misses"] = totals["stat_misses"] + totals["block_misses"]
    for kind in KINDS:
        steps = sorted(key[1] for key in totals if isinstance(key, tuple) and key[0] == kind)
        counts = list(itertools.accumulate(totals[kind, step] for step in steps))
        for percent in _PERCENTILES:
            seconds = 0.0
            if counts:
                step = steps[bisect.bisect_left(counts, counts[-1] * percent / 100)]
                seconds = 2 ** (step / _STEPS_PER_DOUBLING)
            named[f"{kind}_p{percent}_ms"] = round(seconds * 1000, 2)
    return named
