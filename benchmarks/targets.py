"""What keelfs must reach in a row, and whether it did."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Protocol

from benchmarks.data import MiB

KEELFS = "keelfs"
FACES = ("keelfs.fsspec", "keelfs.gfile", "keelfs.Path", "keelfs.aio")
CEILING = "ceiling"
TENTH = "keelfs-tenth"  # keelfs on a tenth of the data.

# Each contender's measurements, round by round.
Runs = Mapping[str, Sequence[Mapping[str, float]]]


@dataclass(frozen=True)
class Verdict:
    """One target's outcome; `met` is None where a contender did not run."""

    contender: str
    target: str
    measured: str = ""
    met: bool | None = None
    factor: float | None = None  # The speed-up asked for, in the row's own metric.


class Target(Protocol):
    def judge(self, runs: Runs, scale: float, metric: str) -> Verdict: ...


def typical(runs: Runs, contender: str, field: str) -> float | None:
    """The median of one measurement, if it was taken."""
    values = [run[field] for run in runs.get(contender, ()) if field in run]
    return median(values) if values else None


def ratio(runs: Runs, contender: str, field: str) -> float | None:
    """The median over rounds of a contender's cost divided by that of keelfs."""
    rounds = zip(runs.get(contender, ()), runs.get(KEELFS, ()), strict=False)
    ratios = [theirs[field] / ours[field] for theirs, ours in rounds]
    return median(ratios) if ratios else None


@dataclass(frozen=True)
class Faster:
    """At least `factor` times as fast as a peer, in the row's metric unless another is given."""

    peer: str
    factor: float = 1
    metric: str | None = None

    def judge(self, runs: Runs, scale: float, metric: str) -> Verdict:
        field = self.metric or metric
        target = f"≥ {self.factor:.3g}x" + (" in CPU" if field == "cpu" else "")
        found = ratio(runs, self.peer, field)
        if found is None:
            return Verdict(self.peer, target)
        factor = None if self.metric else self.factor
        # No client beats the server and the link, so coming within a tenth of them is enough.
        room = ratio(runs, CEILING, field) if field == "wall" else None
        if found < self.factor and room is not None and 1 / room <= 1.1:
            return Verdict(self.peer, target, f"{found:.2f}x, at the ceiling", True, factor)
        return Verdict(self.peer, target, f"{found:.2f}x", found >= self.factor, factor)


@dataclass(frozen=True)
class NearNative:
    """A face takes at most 1.2 times the native call's time."""

    face: str

    def judge(self, runs: Runs, scale: float, metric: str) -> Verdict:
        target = "≤ 1.2x"
        found = ratio(runs, self.face, metric)
        if found is None:
            return Verdict(self.face, target)
        return Verdict(self.face, target, f"{found:.2f}x", found <= 1.2)


@dataclass(frozen=True)
class AtMost:
    """A limit on keelfs's `memory`, `requests`, `calls` or `fetched` bytes, given the scale."""

    field: str
    limit: Callable[[float], float]

    def judge(self, runs: Runs, scale: float, metric: str) -> Verdict:
        show = "{:.0f}".format if self.field in ("requests", "calls") else _mebibytes
        limit = self.limit(scale)
        target = f"{self.field} ≤ {show(limit)}"
        found = typical(runs, KEELFS, self.field)
        if found is None:
            return Verdict(KEELFS, target)
        return Verdict(KEELFS, target, show(found), found <= limit)


@dataclass(frozen=True)
class FlatMemory:
    """Ten times the data takes no more memory, give or take the allocator's noise."""

    tolerance: int = 8 * MiB

    def judge(self, runs: Runs, scale: float, metric: str) -> Verdict:
        target = f"memory ≤ that for a tenth + {_mebibytes(self.tolerance)}"
        whole, tenth = typical(runs, KEELFS, "memory"), typical(runs, TENTH, "memory")
        if whole is None or tenth is None:
            return Verdict(KEELFS, target)
        growth = whole - tenth
        return Verdict(KEELFS, target, f"{growth / MiB:+.1f} MiB", growth <= self.tolerance)


def targets_on(link: str, stated: Sequence[Target], contenders: Collection[str]) -> list[Target]:
    """A row's targets, and its faces'. On the odd links, keelfs need only beat s3fs and boto3."""
    rivals = [Faster(name) for name in ("s3fs", "boto3") if name in contenders]
    if rivals and link in ("loopback", "slow"):
        stated = [*rivals, *(target for target in stated if not isinstance(target, Faster))]
    return [*stated, *(NearNative(name) for name in contenders if name in FACES)]


def _mebibytes(count: float) -> str:
    return f"{count / MiB:,.1f} MiB".replace(".0 ", " ")
