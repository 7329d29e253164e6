"""What a row of the results is made of."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from benchmarks.relay import Link
from benchmarks.targets import Target


@dataclass(frozen=True)
class Fixture:
    """Files that rows read: `files(scale)` gives each one's name and bytes."""

    name: str
    files: Callable[[float], Iterable[tuple[str, Any]]]
    remote: bool = True
    local: bool = False


@dataclass(frozen=True)
class Job:
    """Where one run finds its fixture, and where it may write."""

    scale: float
    remote: str
    local: str
    remote_scratch: str
    local_scratch: str
    warm_up: str  # A tiny object, for the request that comes before the clock starts.
    direct_endpoint: str | None  # Past the relay, for setting up and checking.


# Does whatever comes before the clock starts, and returns the work to time.
Contender = Callable[[Job], Callable[[], Any]]


@dataclass(frozen=True)
class Row:
    """One piece of work, those who do it, and what keelfs must reach.

    A run is right if `observe(job, its result)` has the digest of `expect(scale)`.
    """

    name: str
    title: Callable[[float], str]
    contenders: Mapping[str, Contender]
    expect: Callable[[float], Any]
    targets: Sequence[Target]
    fixture: Fixture | None = None
    observe: Callable[[Job, Any], Any] = field(default=lambda job, result: result)
    bytes_used: Callable[[float], int] | None = None
    bytes_moved: Callable[[float], int] | None = None  # Where they are not bytes read from S3.
    metric: str = "wall"
    max_scale: float = 10  # Lower where memory or the slowest peer's time allows no more.
    busy: bool = False  # Whether the main thread runs Python all the while.
    # Given the link and the scale, runs the row's own server, and yields the runs' variables.
    server: Callable[[Link | None, float], AbstractContextManager] | None = None


@dataclass(frozen=True)
class SelfTimed:
    """The result of work that had to keep its own time, or measured something more."""

    seconds: float | None
    value: Any
    more: Mapping[str, float] = field(default_factory=dict)
