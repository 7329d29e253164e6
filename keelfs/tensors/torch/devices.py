"""Moves tensors to a device while the next ones download, through a few reused host buffers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from keelfs.tasks import parallel_map
from keelfs.tensors.arrays.batch import Batch, Meter
from keelfs.tensors.arrays.dtypes import Array, dense_strides
from keelfs.tensors.arrays.entries import Entry, Plain, Transposed
from keelfs.tensors.torch.memory import array_over, torch, torch_dtype

_BUFFERS = 4
# Together the buffers take an eighth of the model, within these bounds for each.
_MIN_BUFFER = 4 * 2**20
_MAX_BUFFER = 128 * 2**20


class _Piece(NamedTuple):
    """`size` bytes, from `start` in a stored tensor, that wait at `place` in a host buffer."""

    number: int
    stored: Plain
    start: int
    size: int
    place: int


@dataclass
class _Load:
    """What one worker fetches: a buffer's worth of pieces and of tensors that need decoding."""

    pieces: list[_Piece] = field(default_factory=list)
    decoded: list[int] = field(default_factory=list)
    size: int = 0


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
    loads = list(_divide(entries, capacity))
    buffers = [
        torch.empty(
            min(total, capacity), dtype=torch.uint8, device="cpu", pin_memory=device.type == "cuda"
        )
        for _ in loads[:_BUFFERS]
    ]
    arrays = [array_over(buffer, np.dtype(np.uint8)) for buffer in buffers]
    tensors: list[Any] = [None] * len(entries)
    crcs: dict[int, int] = {}

    def fetch(turn: int) -> list[Any]:
        batch = Batch()
        for _, stored, start, size, place in loads[turn].pieces:
            batch.read(stored.file, stored.offset + start, arrays[turn % _BUFFERS][place:][:size])
        on_host = [plan_on_host(entries[number], batch) for number in loads[turn].decoded]
        batch.run(meter, keep=False)
        return on_host

    # The map runs at most `_BUFFERS` turns ahead, so a buffer is emptied before it is filled again.
    with closing(parallel_map(fetch, range(len(loads)), len(buffers))) as arrivals:
        for turn, on_host in enumerate(arrivals):
            for piece in loads[turn].pieces:
                number, _, start, size, place = piece
                _check(piece, arrays[turn % _BUFFERS][place:][:size], crcs)
                if not start:
                    tensors[number] = _empty_like(entries[number], device)
                target = _flat_bytes(tensors[number])[start : start + size]
                target.copy_(buffers[turn % _BUFFERS][place : place + size])
            for number, tensor in zip(loads[turn].decoded, on_host, strict=True):
                tensors[number] = tensor if isinstance(tensor, np.ndarray) else tensor.to(device)
    return tensors


def _divide(entries: Sequence[Entry], capacity: int) -> Iterator[_Load]:
    load = _Load()
    for number, entry in enumerate(entries):
        stored = entry.stored if isinstance(entry, Transposed) else entry
        start, nbytes = 0, entry.nbytes
        while True:
            if load.size >= capacity:
                yield load
                load = _Load()
            if not isinstance(stored, Plain) or stored.strides or not nbytes:
                load.decoded.append(number)
                size = nbytes
            else:
                size = min(nbytes - start, capacity - load.size)
                load.pieces.append(_Piece(number, stored, start, size, load.size))
            load.size += size
            start += size
            if start == nbytes:
                break
    yield load


def _check(piece: _Piece, data: Array, crcs: dict[int, int]) -> None:
    if checksum := piece.stored.checksum:
        crcs[piece.number] = checksum.update(data, crcs.get(piece.number, checksum.seed))
        if piece.start + piece.size == piece.stored.nbytes:
            checksum.compare(crcs.pop(piece.number))


def _empty_like(entry: Entry, device: torch.device) -> torch.Tensor:
    strides = dense_strides(entry.shape, 1, entry.axes)
    return torch.empty_strided(entry.shape, strides, dtype=torch_dtype(entry.dtype), device=device)


def _flat_bytes(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.as_strided((tensor.numel(),), (1,)).view(torch.uint8)
