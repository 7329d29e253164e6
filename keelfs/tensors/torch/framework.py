"""Reads entries into ordinary torch tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keelfs.allocation import WORTH_HUGE_PAGES, ask_for_huge_pages
from keelfs.tensors.arrays.batch import Batch, Meter
from keelfs.tensors.arrays.dtypes import Array, DType, Shape, dense_strides
from keelfs.tensors.arrays.entries import Entry
from keelfs.tensors.arrays.framework import Framework
from keelfs.tensors.arrays.packed import Packed
from keelfs.tensors.arrays.selection import Selection
from keelfs.tensors.torch.devices import stream_to_device
from keelfs.tensors.torch.loading import Loaded
from keelfs.tensors.torch.memory import array_over, torch, torch_dtype

# `torch.empty` gives up the GIL: 5 ms for each tensor beside a busy thread. This is what torch's
# compiled code allocates with, and it does not.
_empty_on_cpu: Any = torch._C._dynamo.guards._empty_strided_cpu  # type: ignore[attr-defined]


class TorchFramework(Framework):
    """torch allocates and the bytes land there. Strings, which it cannot hold, stay with NumPy."""

    def __init__(self, device: Any) -> None:
        self._device = torch.device("cpu" if device is None else device)
        if self._device.type != "cpu":
            # Fails before any download if there is no such device, and settles "cuda" on one.
            self._device = torch.empty(0, device=self._device).device

    def adapt(self, entry: Entry) -> Entry:
        if type(entry) is Packed:
            return entry.in_pairs()
        return entry if entry.dtype.isnative else _Swapped(entry)

    def dtype_of(self, entry: Entry) -> Any:
        if type(entry) is Loaded:
            return entry.tensor.dtype
        return entry.dtype if entry.dtype.hasobject else torch_dtype(entry.dtype)

    def allocate(self, dtype: DType, shape: Shape, axes: Shape | None = None) -> tuple[Any, Array]:
        if dtype.hasobject:
            return super().allocate(dtype, shape, axes)
        tensor = _empty_on_cpu(shape, dense_strides(shape, 1, axes), torch_dtype(dtype))
        array = array_over(tensor, dtype)
        if array.nbytes >= WORTH_HUGE_PAGES:
            ask_for_huge_pages(tensor.data_ptr(), array.nbytes)
        return tensor, array

    def plan(self, entry: Entry, batch: Batch) -> Any:
        if type(entry) is Loaded:
            return entry.tensor.clone()
        return super().plan(entry, batch)

    def load(self, entries: Sequence[Entry], meter: Meter) -> list[Any]:
        if self._device.type == "cpu":
            return super().load(entries, meter)
        return stream_to_device(entries, self._device, self.plan, meter)

    def load_part(self, entry: Entry, key: Any) -> Any:
        tensor = super().load_part(entry, key)
        return tensor if entry.dtype.hasobject else tensor.to(self._device)


class _Swapped(Entry):
    """A tensor of the other byte order, in this machine's."""

    def __init__(self, stored: Entry) -> None:
        super().__init__(stored.dtype.newbyteorder("="), stored.shape, axes=stored.axes)
        self._stored = stored

    def plan(self, selection: Selection | None, out: Array, batch: Batch) -> None:
        self._stored.plan(selection, out.view(self._stored.dtype), batch)
        batch.then(lambda: np.ndarray.byteswap(out, True))
