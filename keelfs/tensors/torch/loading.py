"""The files that only torch can read: sparse or quantized tensors, and allowed extra classes."""

import re
from typing import Any

import numpy as np

from keelfs.tensors.arrays.batch import Batch
from keelfs.tensors.arrays.dtypes import Array
from keelfs.tensors.arrays.entries import Entry
from keelfs.tensors.arrays.selection import Selection, take
from keelfs.tensors.files import File
from keelfs.tensors.torch.memory import numpy_dtype, torch
from keelfs.tensors.torch.saving import checked_dtype, on_host


def safe_globals() -> set[str]:
    """The names that `torch.serialization.add_safe_globals` has allowed."""
    return {
        it[1] if isinstance(it, tuple) else f"{it.__module__}.{it.__qualname__}"
        for it in torch.serialization.get_safe_globals()
    }


def load_weights(file: File, stream: Any) -> Any:
    """`torch.load` with `weights_only`, onto the CPU."""
    stream.seek(0)
    try:
        return torch.load(stream, map_location="cpu", weights_only=True)
    except OSError:
        raise
    except Exception as error:  # a damaged file fails in any way at all
        if refused := re.search(r"GLOBAL ([\w.]+)", str(error)):
            raise file.error(
                f"its pickle asks for {refused[1]}, which weights_only refuses; if you trust it, "
                "allow it with torch.serialization.add_safe_globals"
            ) from None
        raise file.error(f"corrupt, or refused by weights_only: {str(error)!r}") from None


class Loaded(Entry):
    """A tensor that torch has loaded already."""

    def __init__(self, name: str, tensor: torch.Tensor) -> None:
        self._name = name
        self.tensor = tensor.detach()
        try:
            dtype = numpy_dtype(tensor.dtype)
        except TypeError:
            dtype = np.dtype(f"V{tensor.itemsize}")
        super().__init__(dtype, tuple(tensor.shape))

    def plan(self, selection: Selection | None, out: Array, batch: Batch) -> None:
        try:
            checked_dtype(self._name, self.tensor)
        except TypeError:
            reason = "is no plain array; load it whole with framework='torch'"
            raise TypeError(f"{self._name!r} {reason}") from None
        out[...] = take(on_host(self.tensor), selection or ())
