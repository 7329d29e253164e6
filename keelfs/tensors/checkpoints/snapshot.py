"""The copy of a state that is uploaded while training goes on."""

import contextlib
import mmap
import sys
import weakref
from typing import Any

import numpy as np

from keelfs import buffers
from keelfs.tensors.arrays.batch import Meter
from keelfs.tensors.arrays.dtypes import Array
from keelfs.tensors.formats.safetensors import Contents, Member
from keelfs.tensors.torch import outgoing

_ALIGNMENT = 64
# A state that grows a little, as with a list of losses, still fits the memory of the last save.
_SPARE = 1.03
_MADV_WIPEONFORK = 18


def contents_of(tensors: dict[str, Any]) -> Contents:
    """The safetensors file of these arrays and tensors."""
    return Contents([Member(outgoing(name, value)) for name, value in tensors.items()], {})


class Snapshot:
    """Host memory that is kept between saves.

    Tensors lie in it as they will in their file, so that the upload needs no other buffer.
    """

    def __init__(self) -> None:
        self._memory: Array = np.empty(0, np.uint8)
        self._is_pinned = False
        self._layout: object = None
        self._copies: list[Any] = []

    @property
    def has_memory(self) -> bool:
        return bool(self._memory.size)

    def take(self, tensors: dict[str, Any], shards: list[Any]) -> tuple[dict[str, Any], list[Any]]:
        """Copy both, and return the copies."""
        sources = [*tensors.values(), *shards]
        layout = list(tensors), [(type(each), each.dtype, each.shape) for each in sources]
        if layout != self._layout:
            self._layout, self._copies = None, []
            self._copies, self._layout = self._lay_out(tensors, shards), layout
        if not self._is_pinned and any(getattr(source, "is_cuda", False) for source in sources):
            self._pin()
        for copy, source in zip(self._copies, sources, strict=True):
            np.copyto(copy, source) if isinstance(copy, np.ndarray) else copy.copy_(source)
        return dict(zip(tensors, self._copies, strict=False)), self._copies[len(tensors) :]

    def _lay_out(self, tensors: dict[str, Any], shards: list[Any]) -> list[Any]:
        """An array or a tensor like each of these, in this memory."""
        contents, starts = contents_of(tensors), {}
        end = contents.size
        for member in reversed(contents.members):
            starts[member.name] = end = end - member.nbytes
        places, end = [(value, starts[name]) for name, value in tensors.items()], contents.size
        for shard in shards:
            places.append((shard, start := end + -end % _ALIGNMENT))
            end = start + shard.nbytes
        if end > self._memory.size:
            self._allocate(int(end * _SPARE))
        return [_like(value, self._memory[start : start + value.nbytes]) for value, start in places]

    def as_file(self, copies: dict[str, Any]) -> memoryview:
        """The safetensors file of some of the copies, made in their place.

        A file with fewer tensors has them in the same order, so each moves only towards the start.
        """
        contents = contents_of(copies)
        file = self._memory.data[: contents.size]
        contents.write(_Overwriter(file), Meter())
        return file

    def _allocate(self, size: int) -> None:
        self._memory, self._is_pinned = np.empty(0, np.uint8), False  # never both at once
        view = buffers.scratch(size)
        if sys.platform == "linux" and isinstance(view.obj, mmap.mmap):
            # Otherwise forked loader workers would keep the pages, and the next save copy them all.
            with contextlib.suppress(OSError):
                view.obj.madvise(_MADV_WIPEONFORK)
        self._memory = np.frombuffer(view, np.uint8)

    def _pin(self) -> None:
        """Let the GPU write here directly. torch's pinned tensors take up to twice the memory."""
        cuda, memory = sys.modules["torch"].cuda, self._memory
        runtime, address = cuda.cudart(), memory.ctypes.data
        cuda.check_error(runtime.cudaHostRegister(address, memory.size, 1))  # 1: for all devices
        # The finaliser holds the mapping, which must outlive its registration.
        unpin = weakref.finalize(memory, lambda _: runtime.cudaHostUnregister(address), memory.base)
        unpin.atexit, self._is_pinned = False, True


class _Overwriter:
    def __init__(self, file: memoryview) -> None:
        self._rest = file

    def write(self, data: Any) -> None:
        self._rest[: len(data)] = data  # a `memmove`, which skips bytes that are in their place
        self._rest = self._rest[len(data) :]


def _like(source: Any, room: Array) -> Any:
    if isinstance(source, np.ndarray):
        return room.view(source.dtype).reshape(source.shape)
    torch = sys.modules["torch"]
    # A tensor that is made in inference mode could not be filled outside it.
    with torch.inference_mode(False):
        if not room.size:
            return torch.empty(source.shape, dtype=source.dtype, device="cpu")
        return torch.from_numpy(room).view(source.dtype).view(source.shape)
