"""Gathers the reads of many tensors, so that each file is asked once."""

import itertools
import operator
import threading
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

from keelfs.filesystems import Progress
from keelfs.tasks import for_each
from keelfs.tensors.arrays.dtypes import Array
from keelfs.tensors.files import File

_PARALLEL_TASKS = 8
# Copying a buffer this small costs less than the objects that a range of its own takes.
_TINY_BYTES = 4096
_SCRATCH_BYTES = 32 * 2**20


class Meter:
    """Adds up work done on several threads for one `progress(done, total)` callback."""

    def __init__(self, progress: Progress | None, total: int) -> None:
        self._progress = progress
        self._total = total
        self._done = 0
        self._lock = threading.Lock()
        self.advance(0)

    def advance(self, count: int) -> None:
        """Report `count` more bytes."""
        if self._progress is not None:
            with self._lock:
                self._done = min(self._done + count, self._total)
                self._progress(self._done, self._total)

    def part(self) -> Progress | None:
        """A callback for one part of the work, which counts from zero."""
        if self._progress is None:
            return None
        reported = 0

        def report(done: int, _total: int) -> None:
            nonlocal reported
            with self._lock:
                step = max(done - reported, 0)
                reported += step
            if step:
                self.advance(step)

        return report

    def finish(self) -> None:
        """Report the end, unless that is done."""
        if self._done < self._total:
            self.advance(self._total)


class Batch:
    """Reads that are planned first and then run together."""

    def __init__(self) -> None:
        self._reads: dict[File, tuple[list[int], list[Array]]] = defaultdict(lambda: ([], []))
        self._jobs: list[tuple[Callable[[], object], int]] = []
        self._steps: list[Callable[[], object]] = []

    def read(self, file: File, start: int, buffer: Array) -> None:
        """Fill a flat byte array from `start`."""
        starts, buffers = self._reads[file]
        starts.append(start)
        buffers.append(buffer)

    def run_beside(self, job: Callable[[], object], nbytes: int) -> None:
        """Run `job`, which fetches for itself and counts as `nbytes`, alongside the reads."""
        self._jobs.append((job, nbytes))

    def then(self, step: Callable[[], object]) -> None:
        """Run `step` when all has arrived. Steps run in the order given."""
        self._steps.append(step)

    def run(self, meter: Meter | None = None, *, keep: bool = True) -> None:
        """Do it all. The bytes are cached if `keep`, and if they fit there together."""
        meter = meter or Meter(None, 0)
        total = sum(sum(map(len, buffers)) for _, buffers in self._reads.values())
        tasks: list[Callable[[], object]] = [
            partial(_read, file, starts, buffers, meter.part(), keep and total <= file.cache_room)
            for file, (starts, buffers) in self._reads.items()
        ]
        tasks += [partial(_run_job, job, nbytes, meter) for job, nbytes in self._jobs]
        for_each(operator.call, tasks, min(len(tasks), _PARALLEL_TASKS))
        for step in self._steps:
            step()


def _read(
    file: File, starts: list[int], buffers: list[Array], progress: Progress | None, keep: bool
) -> None:
    """Fill the buffers. Tiny ones that follow one another in the file share one range."""
    if len(file.head) == file.size and not file.closed:
        _copy(file.head, 0, starts, buffers)
        return
    firsts, tiny_end, room = [], -1, _SCRATCH_BYTES
    for number, (start, size) in enumerate(zip(starts, map(len, buffers), strict=True)):
        is_tiny = size <= _TINY_BYTES and (room := room - size) >= 0
        if not is_tiny or start != tiny_end:
            firsts.append(number)
        tiny_end = start + size if is_tiny else -1
    runs = list(itertools.pairwise([*firsts, len(buffers)]))
    ranges = [(starts[first], starts[after - 1] + len(buffers[after - 1])) for first, after in runs]
    targets: list[Any] = [
        buffers[first] if after == first + 1 else bytearray(end - start)
        for (first, after), (start, end) in zip(runs, ranges, strict=True)
    ]
    with file.handle() as handle:
        handle.read_ranges(ranges, targets, progress, keep=keep)
    for (first, after), target in zip(runs, targets, strict=True):
        if after > first + 1:
            _copy(target, starts[first], starts[first:after], buffers[first:after])


def _copy(data: bytes, origin: int, starts: list[int], buffers: list[Array]) -> None:
    """Fill the buffers from `data`, which holds the file's bytes from `origin` on."""
    view = memoryview(data)
    for start, buffer in zip(starts, buffers, strict=True):
        buffer.data[:] = view[start - origin : start - origin + len(buffer)]


def _run_job(job: Callable[[], object], nbytes: int, meter: Meter) -> None:
    job()
    meter.advance(nbytes)
