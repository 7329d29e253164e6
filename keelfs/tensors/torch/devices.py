"""Moves tensors to a device while the next ones download, through a few reused host buffers."""

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from keelfs.tasks import parallel_map
from keelfs.tensors.arrays.batch import Batch, Meter
from keelfs.tensors.arrays.dtypes import dense_strides
from keelfs.tensors.arrays.entries import Entry, Plain, Transposed
from keelfs.tensors.torch.memory import array_over, torch, torch_dtype

_BUFFERS = 4
# Together the buffers take an eighth of the model, within these bounds for each.
_MIN_BUFFER = 4 * 2**20
_MAX_BUFFER = 128 * 2**20


class _Piece(NamedTuple):
    """`size` bytes, from `start` in a tensor, that wait at `place` in a host buffer."""

    number: int
    stored: Plain | None = None  # none for a tensor that needs decoding, and comes whole
    start: int = 0
    size: int = 0
    place: int = 0


def stream_to_device(
    entries: Sequence[Entry],
    device: torch.device,
    plan_on_host: Callable[[Entry, Batch], Any],
    meter: Meter,
) -> list[Any]:
    """The entries as tensors on `device`. Copies run on the caller's thread, so on its stream."""
    total = sum(entry.nbytes for entry in entries)
    share = min(max(total // 8 // _BUFFERS, _MIN_BUFFER), _MAX_BUFFER)
    # Rounded down to a power of two, since torch rounds pinned memory up to one.
    capacity = 1 << (share.bit_length() - 1)
    turns = _divide(entries, total, capacity)
    options: dict[str, Any] = {"device": "cpu", "pin_memory": device.type == "cuda"}
    buffers = [
        torch.empty(min(total, capacity), dtype=torch.uint8, **options) for _ in turns[:_BUFFERS]
    ]
    arrays = [array_over(buffer, np.dtype(np.uint8)) for buffer in buffers]
    tensors: list[Any] = [None] * len(entries)

    def fetch(turn: int) -> int:
        batch = Batch(meter)
        for number, stored, start, size, place in turns[turn]:
            if stored:
                data = arrays[turn % _BUFFERS][place : place + size]
                batch.read(stored.file, stored.offset + start, data)
            else:
                tensors[number] = plan_on_host(entries[number], batch)
        batch.run(keep=False)
        return turn

    # Making a view and freeing it each hand over the GIL, so two are moved from piece to piece.
    source, target = (torch.empty(0, dtype=torch.uint8, device=at) for at in ("cpu", device))
    crc = 0
    # The map runs at most `_BUFFERS` turns ahead, so a buffer is emptied before it is filled again.
    with closing(parallel_map(fetch, range(len(turns)), len(buffers))) as arrivals:
        for turn in arrivals:
            for number, stored, start, size, place in turns[turn]:
                if not stored:
                    if not isinstance(tensors[number], np.ndarray):
                        tensors[number] = tensors[number].to(device)
                    continue
                if checksum := stored.checksum:
                    data = arrays[turn % _BUFFERS][place : place + size]
                    crc = checksum.update(data, crc if start else checksum.seed)
                    if start + size == stored.nbytes:
                        checksum.compare(crc)
                if not start:
                    tensors[number] = _empty_like(entries[number], device)
                source.set_(buffers[turn % _BUFFERS].untyped_storage(), place, (size,), (1,))
                target.set_(tensors[number].untyped_storage(), start, (size,), (1,)).copy_(source)
    return tensors


def _divide(entries: Sequence[Entry], total: int, capacity: int) -> list[list[_Piece]]:
    """Lay the tensors end to end, and cut them where each buffer's worth ends."""
    turns: list[list[_Piece]] = [[] for _ in range(total // capacity + 1)]
    position = 0
    for number, entry in enumerate(entries):
        stored = entry.stored if isinstance(entry, Transposed) else entry
        if isinstance(stored, Plain) and stored.nbytes and not stored.strides:
            start = 0
            while start < stored.nbytes:
                turn, place = divmod(position + start, capacity)
                size = min(stored.nbytes - start, capacity - place)
                turns[turn].append(_Piece(number, stored, start, size, place))
                start += size
        else:
            turns[position // capacity].append(_Piece(number))
        position += entry.nbytes
    return list(filter(None, turns))


def _empty_like(entry: Entry, device: torch.device) -> torch.Tensor:
    strides = dense_strides(entry.shape, 1, entry.axes)
    return torch.empty_strided(entry.shape, strides, dtype=torch_dtype(entry.dtype), device=device)
