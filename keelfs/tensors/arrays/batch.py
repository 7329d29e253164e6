"""Gathers the reads of many tensors, so that each file is asked once."""

import io
import operator
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar

from keelfs.buffers import new_bytes
from keelfs.filesystems import Progress
from keelfs.filesystems.types import Span
from keelfs.tasks import for_each
from keelfs.tensors.arrays.dtypes import Array
from keelfs.tensors.files import File

T = TypeVar("T")

_PARALLEL_TASKS = 8
_WORTH_A_THREAD = 8 * 2**20
# Copying a buffer this small costs less than the objects that a range of its own takes.
_TINY_BYTES = 4096
_SCRATCH_BYTES = 32 * 2**20


class Meter:
    """Adds up work done on several threads for one `progress(done, total)` callback."""

    def __init__(self, progress: Progress | None = None, total: int = 0) -> None:
        self._progress = progress
        self._total = total
        self._done = 0
        self._lock = threading.RLock()
        self.advance(0)

    def advance(self, count: int) -> None:
        if self._progress is not None:
            with self._lock:
                self._done = min(self._done + count, self._total)
                self._progress(self._done, self._total)

    def part(self) -> Progress | None:
        """A callback for one part of the work, which counts from zero."""
        reported = 0

        def report(done: int, _total: int) -> None:
            nonlocal reported
            with self._lock:
                if done > reported:
                    self.advance(done - reported)
                    reported = done

        return None if self._progress is None else report

    def finish(self) -> None:
        if self._done < self._total:
            self.advance(self._total)


class _Reads:
    """The ranges of one file. Tiny buffers that follow one another there share a range."""

    def __init__(self) -> None:
        self.nbytes = 0
        self._spans: list[Span] = []
        self._targets: list[Any] = []
        self._followers: dict[int, list[Any]] = defaultdict(list)  # by the number of the range
        self._tiny_end = -1
        self._scratch_left = _SCRATCH_BYTES

    def add(self, start: int, buffer: Array) -> None:
        end = start + (size := len(buffer))
        if start == self._tiny_end and size <= _TINY_BYTES and size <= self._scratch_left:
            self._spans[-1] = self._spans[-1][0], end
            self._followers[len(self._spans) - 1].append(buffer)
            self._scratch_left -= size
        else:
            self._spans.append((start, end))
            self._targets.append(buffer)
        self._tiny_end = end if size <= _TINY_BYTES else -1
        self.nbytes += size

    def run(self, file: File, progress: Progress | None, keep: bool) -> None:
        targets, shared = self._targets.copy(), {}
        for number in self._followers:
            start, end = self._spans[number]
            shared[number], targets[number] = new_bytes(end - start)
        with file.handle() as handle:
            handle.read_ranges(self._spans, targets, progress, keep=keep)
        for number, data in shared.items():
            stream = io.BytesIO(data)
            for buffer in self._targets[number], *self._followers[number]:
                stream.readinto(buffer)


class Batch:
    """Reads that are planned first and then run together."""

    def __init__(self, meter: Meter | None = None) -> None:
        self._meter = meter or Meter()
        self._reads: dict[File, _Reads] = defaultdict(_Reads)
        self._jobs: list[Callable[[], object]] = []
        self._checks: list[Callable[[], object]] = []
        self._steps: list[Callable[[], object]] = []

    def read(self, file: File, start: int, buffer: Array) -> None:
        """Fill a flat byte array from `start`."""
        if len(file.head) == file.size and not file.closed:
            buffer.data[:] = memoryview(file.head)[start : start + len(buffer)]
        else:
            self._reads[file].add(start, buffer)

    def run_beside(self, job: Callable[[], object], nbytes: int) -> None:
        """Run `job`, which fetches for itself and counts as `nbytes`, alongside the reads."""

        def counted() -> None:
            job()
            self._meter.advance(nbytes)

        self._jobs.append(counted)

    def check(self, verify: Callable[[], object]) -> None:
        """Run `verify` when all has arrived, side by side with the other checks."""
        self._checks.append(verify)

    def then(self, step: Callable[[], object]) -> None:
        """Run `step` after the checks. Steps run in the order given."""
        self._steps.append(step)

    def run(self, *, keep: bool = True) -> None:
        """Do it all. The bytes are cached if `keep`, and if they fit there together."""
        total = sum(reads.nbytes for reads in self._reads.values())
        tasks: list[Callable[[], object]] = [
            partial(reads.run, file, self._meter.part(), keep and total <= file.cache_room)
            for file, reads in self._reads.items()
        ]
        tasks += self._jobs
        for_each(operator.call, tasks, min(len(tasks), _PARALLEL_TASKS))
        # Each checksum hands over the GIL. Several threads wait for it no longer than one does.
        for_each(operator.call, self._checks, min(total // _WORTH_A_THREAD + 1, _PARALLEL_TASKS))
        for step in self._steps:
            step()


def in_groups(items: Iterable[T], size_of: Callable[[T], int], limit: int) -> list[list[T]]:
    """Consecutive items up to `limit` in all, or one larger item. There is always one group."""
    groups: list[list[T]] = [[]]
    total = 0
    for item in items:
        size = size_of(item)
        if total and size and total + size > limit:
            groups.append([])
            total = 0
        groups[-1].append(item)
        total += size
    return groups
