"""Turning wanted spans into requests. Pure functions."""

import bisect
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from keelfs.buffers import MAX_COPIED_PREFIX
from keelfs.errors import redact
from keelfs.filesystems.types import Span

Range: TypeAlias = tuple[int | None, int | None]
"""Bounds as in a slice."""

Probe: TypeAlias = tuple[int, int | None]
"""A request made before the file's size is known. A negative start counts from the end."""

_PROBE_BYTES = 4 << 20
_SMALLEST_PIECE = 2 << 20
_LARGEST_PIECE = 64 << 20
_WORTH_A_REQUEST = 1 << 20
_MOST_WAITING = 0.25
# Bytes between two spans are fetched and thrown away when that is cheaper than a request.
_SMALL_GAP = 16 << 10
LARGE_GAP = 1 << 20
_MANY_REQUESTS = 512

END = operator.itemgetter(1)


def resolve(ranges: Sequence[Range], size: int) -> list[Span]:
    spans = []
    for start, end in ranges:
        # NumPy's integers would wrap around in the sums that follow.
        if type(start) is not int or type(end) is not int or not 0 <= start <= end <= size:
            start, end, _ = slice(start, end).indices(size)
            end = max(start, end)
        spans.append((start, end))
    return spans


def check_fit(spans: Sequence[Span], into: Sequence[memoryview], url: str) -> None:
    """Check that each buffer is exactly as long as its range."""
    if len(spans) != len(into):
        raise ValueError(f"{len(spans)} ranges need as many buffers, not {len(into)}")
    for (start, end), view in zip(spans, into, strict=True):
        if end - start != len(view):
            raise ValueError(
                f"The range at {start} of {redact(url)!r} holds {end - start} bytes, "
                f"but its buffer takes {len(view)}"
            )


def merge(spans: Sequence[Span]) -> list[Span]:
    """Join sorted spans that lie close. The more there are, the wider the gaps that close."""
    gap = _SMALL_GAP
    if len(spans) > _MANY_REQUESTS:
        gaps = sorted(after[0] - before[1] for before, after in itertools.pairwise(spans))
        gap = min(max(gaps[-_MANY_REQUESTS], gap), LARGE_GAP)
    runs = list(spans[:1])
    for start, end in spans[1:]:
        if start - runs[-1][1] <= gap:
            runs[-1] = (runs[-1][0], max(end, runs[-1][1]))
        else:
            runs.append((start, end))
    return runs


def subtract(runs: Sequence[Span], covered: Sequence[Span]) -> list[Span]:
    """What is left of `runs` outside `covered`. Both are sorted and free of overlaps."""
    left = []
    for start, end in runs:
        index = bisect.bisect_right(covered, start, key=END)
        while index < len(covered) and covered[index][0] < end:
            if covered[index][0] > start:
                left.append((start, covered[index][0]))
            start = covered[index][1]
            index += 1
        if start < end:
            left.append((start, end))
    return left


def split(runs: Sequence[Span], targets: Sequence[Span], width: int) -> list[Span]:
    """Cut runs into pieces that keep `width` connections busy. `targets` are their buffers."""
    total = sum(end - start for start, end in runs)
    largest = min(max(-(-total // width), _SMALLEST_PIECE), _LARGEST_PIECE)
    pieces: list[Span] = []
    for start, end, direct in _stretches(runs, targets):
        count = -(-(end - start) // (largest if direct else _SMALLEST_PIECE))
        cuts = [start + (end - start) * index // count for index in range(count + 1)]
        pieces += itertools.pairwise(cuts)
    return pieces


def connections(pieces: Sequence[Span], width: int) -> int:
    """How many keep `width` of them receiving, while the others wait for a reply to begin."""
    total = sum(end - start for start, end in pieces)
    waiting = len(pieces) * _SMALLEST_PIECE / total  # that piece takes about a round trip
    return round(width * (1 + min(waiting, _MOST_WAITING)))


def _stretches(runs: Sequence[Span], targets: Sequence[Span]) -> Iterator[tuple[int, int, bool]]:
    """Cut runs where large buffers end, and tell which stretches can be received with no copy.

    A reply goes straight into one buffer only, after a few bytes for others.
    """
    large = [(start, end) for start, end in targets if end - start >= _WORTH_A_REQUEST]
    for start, end in runs:
        index = bisect.bisect_right(large, start, key=END)
        while start < end:
            first, last = large[index] if index < len(large) else (end, end)
            if first - start > MAX_COPIED_PREFIX or first >= end:
                last = first
            else:
                index += 1
            yield start, min(last, end), last > first
            start = last


def probes(ranges: Sequence[Range], limit: int) -> list[Probe]:
    """The requests that can leave at once, to bring size, version and data in one round trip."""
    spans = []
    for start, end in ranges:
        start = operator.index(start or 0)
        if start >= 0:
            end = start + _PROBE_BYTES if end is None or end < 0 else operator.index(end)
            if end > start:
                spans.append((start, end))
    if not spans:
        start = operator.index(min((start or 0 for start, _ in ranges), default=0))
        if start >= 0:
            return [(0, 0)]
        # A stretch that ends long before the file does has no place until the size is known.
        ends_early = all((end or 0) < -LARGE_GAP or (end or 0) > 0 for _, end in ranges)
        return [(0, 0)] if ends_early else [(max(start, -_PROBE_BYTES), None)]
    runs = merge(sorted(spans))[:limit] if len(spans) > 1 else spans
    return [(start, min(end, start + _PROBE_BYTES)) for start, end in runs]
