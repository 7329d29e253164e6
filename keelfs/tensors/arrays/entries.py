"""Where a tensor lies, and how any part of it gets into memory. Every format builds on these."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from keelfs.errors import shown
from keelfs.tasks import parallel_map
from keelfs.tensors.arrays.batch import Batch
from keelfs.tensors.arrays.dtypes import Array, DType, Shape, dense_strides, raw_bytes
from keelfs.tensors.arrays.selection import Selection, everything, shape_of, shifted, take
from keelfs.tensors.files import File, open_all

# Reading through a gap this short costs less than one more range.
_CHEAP_GAP = 4096
_SCRATCH_BYTES = 8 * 2**20
# Encoded data up to this size is fetched along with the other tensors; more is streamed.
_SMALL_BYTES = 128 * 1024
_STEP = 4 * 2**20
_STEPS_AHEAD = 3


@dataclass(slots=True, eq=False)
class Entry(ABC):
    """One stored tensor."""

    dtype: DType
    shape: Shape
    # The stored order of the axes, slowest first, where that is not row-major.
    axes: Shape | None = field(default=None, kw_only=True)
    # The bytes of the elements before any compression, where the dtype does not tell.
    size: int | None = field(default=None, kw_only=True)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize if self.size is None else self.size

    def check_readable(self) -> None:  # noqa: B027
        """Raise, before anything is allocated, if this tensor can only be listed."""

    @abstractmethod
    def plan(self, selection: Selection | None, out: Array, batch: Batch) -> None:
        """Add to `batch` what fills `out` with the selected elements; None selects all."""

    def read(self, selection: Selection | None = None, out: Array | None = None) -> Array:
        """Fetch the selected elements now."""
        self.check_readable()
        if out is None:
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
        self._parts: dict[str, Any] = {}  # by URL, the other files that this one names
        self._lock = threading.RLock()

    def names(self) -> Collection[str]:
        return self._names

    def __contains__(self, name: object) -> bool:
        return name in self._names or name in self.names()

    def locate(self, names: Collection[str]) -> list[Entry]:
        if new := [name for name in names if name not in self._entries]:
            self._entries.update(self._find(new))
        return [self._entries[name] for name in names]

    def _find(self, names: list[str]) -> dict[str, Entry]:
        raise KeyError(names[0])

    def metadata(self) -> dict[str, Any]:
        return self._metadata

    def _open(self, locations: Iterable[str], read: Callable[[File], Any]) -> None:
        """Add to `_parts` what `read` makes of those files that are not open yet."""
        with self._lock:
            if self.file.closed:
                raise ValueError("I/O operation on closed file")
            if new := sorted(set(locations) - self._parts.keys()):
                self._parts |= open_all(self.file.client, self.file, new, read)

    def close(self) -> None:
        for part in self.file, *self._parts.values():
            part.close()


@dataclass(frozen=True, slots=True)
class Checksum:
    """A CRC that a tensor's bytes must have. `update(data, crc)` goes on from `seed`."""

    file: File
    name: str
    update: Callable[[Any, int], int]
    expected: int
    seed: int = 0

    def verify(self, data: Array) -> None:
        self.compare(self.update(data, self.seed))

    def compare(self, crc: int) -> None:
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
                batch.check(partial(self.checksum.verify, data))
        else:
            batch.run_beside(lambda: np.copyto(out, self.read()), out.nbytes)

    def _plan_part(self, selection: Selection, out: Array, batch: Batch) -> None:
        """Long runs of wanted bytes land in `out`; short ones are picked out of scratch memory."""
        strides = self.strides or dense_strides(self.shape, self.dtype.itemsize)
        outer, span = _trailing_block(selection, strides, self.dtype.itemsize, _CHEAP_GAP)
        run_outer, run = _trailing_block(selection, strides, self.dtype.itemsize, None)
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


def _trailing_block(
    selection: Selection, strides: Shape, span: int, gap: int | None
) -> tuple[int, int]:
    """The first of the last axes whose selected bytes are read as one block, and its size.

    The block may skip `gap` bytes for each position. With None, it holds just the selected bytes.
    """
    for axis in reversed(range(len(selection))):
        positions, stride = selection[axis], strides[axis]
        extent = int(positions[-1] - positions[0]) * stride
        if gap is None:
            fits = isinstance(positions, range) and positions.step * stride == span
        else:
            fits = extent <= (len(positions) - 1) * (span + gap)
        if len(positions) > 1 and not fits:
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


@dataclass(eq=False)
class Encoded(Entry):
    """A tensor that `decode(chunks, out)` makes, whole and row-major, of the bytes in `span`."""

    file: File
    span: range
    decode: Callable[[Iterable[bytes], Array], None]

    def plan(self, selection: Selection | None, out: Array, batch: Batch) -> None:
        if not out.nbytes:
            return
        if out.shape != self.shape or not out.flags.c_contiguous:
            batch.run_beside(lambda: np.copyto(out, take(self.read(), selection or ())), out.nbytes)
        elif len(self.span) > _SMALL_BYTES:
            batch.run_beside(lambda: self.decode(self._stream(), out), self.nbytes)
        else:
            data = np.empty(len(self.span), np.uint8)
            batch.read(self.file, self.span.start, data)
            batch.then(lambda: self.decode([data.tobytes()], out))

    def _stream(self) -> Iterator[bytes]:
        def step(start: int) -> bytes:
            end = min(start + _STEP, self.span.stop)
            return self.file.read(start, end, keep=self.file.fits_cache)

        return parallel_map(step, self.span[::_STEP], _STEPS_AHEAD)
