"""Where a tensor lies, and how any part of it gets into memory. Every format builds on these."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from keelfs.errors import shown
from keelfs.tensors.arrays.batch import Batch
from keelfs.tensors.arrays.dtypes import Array, DType, Shape, dense_strides, raw_bytes
from keelfs.tensors.arrays.selection import Selection, everything, shape_of, shifted, take
from keelfs.tensors.files import File, open_named

# Reading through a gap this short costs less than one more range.
_CHEAP_GAP = 4096
_SCRATCH_BYTES = 8 * 2**20


@dataclass(slots=True, eq=False)
class Entry(ABC):
    """One stored tensor."""

    dtype: DType
    shape: Shape
    # The stored order of the axes, slowest first, where that is not row-major.
    axes: Shape | None = field(default=None, kw_only=True)

    @property
    def nbytes(self) -> int:
        """The size of the elements, before any compression."""
        return math.prod(self.shape) * self.dtype.itemsize

    def check_readable(self) -> None:  # noqa: B027
        """Raise, before anything is allocated, if this tensor can only be listed."""

    @abstractmethod
    def plan(self, selection: Selection | None, out: Array, batch: Batch) -> None:
        """Add to `batch` what fills `out` with the selected elements; None selects all."""

    def read(self, selection: Selection | None = None) -> Array:
        """Fetch the selected elements now."""
        self.check_readable()
        out = np.empty(self.shape if selection is None else shape_of(selection), self.dtype)
        batch = Batch()
        self.plan(selection, out, batch)
        batch.run()
        return out


class Catalog:
    """The tensors of an open file or model. Formats that find them lazily override `_find`."""

    def __init__(
        self, file: File, entries: dict[str, Entry], metadata: dict[str, Any] | None = None
    ) -> None:
        self.file = file
        self._names: Collection[str] = entries.keys()
        self._entries = entries
        self._metadata = metadata or {}
        self._data_files: dict[str, File] = {}
        self._lock = threading.RLock()

    def names(self) -> Collection[str]:
        """The names of all tensors."""
        return self._names

    def __contains__(self, name: object) -> bool:
        return name in self._names or name in self.names()

    def locate(self, names: Collection[str]) -> list[Entry]:
        """The entries of these tensors."""
        if new := [name for name in names if name not in self._entries]:
            self._entries.update(self._find(new))
        return [self._entries[name] for name in names]

    def _find(self, names: list[str]) -> dict[str, Entry]:
        raise KeyError(names[0])

    def metadata(self) -> dict[str, Any]:
        """What the file holds beside tensors."""
        return self._metadata

    def _open_data_files(self, locations: Iterable[str]) -> None:
        """Open those of these files, which the first one names, that are not open yet."""
        with self._lock:
            if self.file.closed:
                raise ValueError("I/O operation on closed file")
            if new := sorted(set(locations) - self._data_files.keys()):
                files = open_named(self.file.client, self.file, new)
                self._data_files.update(zip(new, files, strict=True))

    def close(self) -> None:
        """Close every file."""
        for file in self.file, *self._data_files.values():
            file.close()


@dataclass(frozen=True, slots=True)
class Checksum:
    """A CRC that a tensor's bytes must have. `update(data, crc)` goes on from `seed`."""

    file: File
    name: str
    update: Callable[[Any, int], int]
    expected: int
    seed: int = 0

    def verify(self, data: Array) -> None:
        """Check all the bytes at once."""
        self.compare(self.update(data, self.seed))

    def compare(self, crc: int) -> None:
        """Check a CRC that was computed piece by piece."""
        if crc != self.expected:
            raise self.file.error(f"corrupt: the checksum of {shown(self.name)} does not match")


@dataclass(slots=True, eq=False)
class Plain(Entry):
    """An array at an offset: row-major, or with `strides` in bytes that descend."""

    file: File
    offset: int
    checksum: Checksum | None = None
    strides: Shape | None = None

    def plan(self, selection: Selection | None, out: Array, batch: Batch) -> None:
        if not out.nbytes:
            return
        if out.shape != self.shape or self.strides:
            self._plan_part(selection or everything(self.shape), out, batch)
        elif out.flags.c_contiguous:
            data = raw_bytes(out)
            batch.read(self.file, self.offset, data)
            if self.checksum:
                batch.then(partial(self.checksum.verify, data))
        else:
            batch.run_beside(lambda: np.copyto(out, self.read()), out.nbytes)

    def _plan_part(self, selection: Selection, out: Array, batch: Batch) -> None:
        """Long runs of wanted bytes land in `out`; short ones are picked out of scratch memory."""
        strides = self.strides or dense_strides(self.shape, self.dtype.itemsize)
        outer, span = _trailing_block(selection, strides, self.dtype.itemsize)
        run_outer, run = _trailing_run(selection, strides, self.dtype.itemsize)
        if out.flags.c_contiguous and (run >= _CHEAP_GAP or run_outer <= outer):
            self._plan_rows(selection, strides, run_outer, raw_bytes(out).reshape(-1, run), batch)
        elif out.size > 1 and math.prod(out.shape[:outer]) * span > _SCRATCH_BYTES:
            axis = next(axis for axis, size in enumerate(out.shape) if size > 1)
            middle = out.shape[axis] // 2
            for half in slice(middle), slice(middle, None):
                part = (*selection[:axis], selection[axis][half], *selection[axis + 1 :])
                self._plan_part(part, out[(slice(None),) * axis + (half,)], batch)
        else:
            gather = partial(self._gather, selection, strides, outer, span, out)
            batch.run_beside(gather, out.nbytes)

    def _plan_rows(
        self, selection: Selection, strides: Shape, outer: int, rows: Array, batch: Batch
    ) -> None:
        """Fill one row for each combination of positions on the first `outer` axes."""
        inner = zip(selection[outer:], strides[outer:], strict=True)
        starts = np.array([self.offset + sum(int(at[0]) * stride for at, stride in inner)])
        for at, stride in zip(selection[:outer], strides, strict=False):
            if isinstance(at, range):
                at = np.arange(at.start, at.stop, at.step)
            starts = np.add.outer(starts, at * stride).ravel()
        for start, row in zip(starts.tolist(), rows, strict=True):
            batch.read(self.file, start, row)

    def _gather(
        self, selection: Selection, strides: Shape, outer: int, span: int, out: Array
    ) -> None:
        outer_shape = out.shape[:outer]
        scratch = np.empty((math.prod(outer_shape), span), np.uint8)
        batch = Batch()
        self._plan_rows(selection, strides, outer, scratch, batch)
        batch.run(keep=self.file.fits_cache)
        inner = tuple(shifted(positions, int(positions[0])) for positions in selection[outer:])
        blocks: Array = np.ndarray(
            outer_shape + tuple(int(positions[-1]) + 1 for positions in inner),
            self.dtype,
            scratch,
            strides=dense_strides(outer_shape, span) + strides[outer:],
        )
        out[...] = take(blocks, everything(outer_shape) + inner)


def _trailing_run(selection: Selection, strides: Shape, run: int) -> tuple[int, int]:
    """The first of the last axes whose selected bytes lie side by side, and how many those are."""
    for axis in reversed(range(len(selection))):
        positions = selection[axis]
        adjacent = isinstance(positions, range) and positions.step * strides[axis] == run
        if len(positions) > 1 and not adjacent:
            return axis + 1, run
        run *= len(positions)
    return 0, run


def _trailing_block(selection: Selection, strides: Shape, span: int) -> tuple[int, int]:
    """As `_trailing_run`, but reaching across cheap gaps."""
    for axis in reversed(range(len(selection))):
        positions = selection[axis]
        extent = int(positions[-1] - positions[0]) * strides[axis]
        if extent > (len(positions) - 1) * (span + _CHEAP_GAP):
            return axis + 1, span
        span += extent
    return 0, span


class Transposed(Entry):
    """A tensor `t` whose `t.transpose(axes)` is what `stored` holds."""

    def __init__(self, stored: Entry, axes: Shape) -> None:
        super().__init__(stored.dtype, tuple(stored.shape[axis] for axis in np.argsort(axes)))
        self.stored = stored
        self.axes: Shape = axes

    def plan(self, selection: Selection | None, out: Array, batch: Batch) -> None:
        selection = selection and tuple(selection[axis] for axis in self.axes)
        self.stored.plan(selection, out.transpose(self.axes), batch)


@dataclass(eq=False)
class InMemory(Entry):
    """An array that came with a file's header."""

    array: Array

    def plan(self, selection: Selection | None, out: Array, batch: Batch) -> None:
        out[...] = take(self.array, selection or ())


class Encoded(Entry):
    """A tensor that can only be decoded from its start to its end."""

    @abstractmethod
    def plan_whole(self, out: Array, batch: Batch) -> None:
        """Add to `batch` what fills the C-contiguous `out` with every element."""

    def plan(self, selection: Selection | None, out: Array, batch: Batch) -> None:
        if not out.nbytes:
            return
        if out.shape == self.shape and out.flags.c_contiguous:
            self.plan_whole(out, batch)
        else:
            batch.run_beside(lambda: np.copyto(out, take(self.read(), selection or ())), out.nbytes)
