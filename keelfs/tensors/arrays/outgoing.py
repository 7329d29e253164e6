"""Tensors on their way into a file, streamed with no second copy."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from keelfs.tensors.arrays.batch import Meter
from keelfs.tensors.arrays.dtypes import DType, Shape, raw_bytes

# What is copied at a time when a tensor must be gathered, converted or fetched from a device.
_COPY_BYTES = 8 * 2**20
# What is written at a time when it need not be; only progress reports depend on it.
_VIEW_BYTES = 64 * 2**20


class Outgoing:
    """An array, or anything that `numpy.asarray` takes."""

    def __init__(self, name: str, value: Any) -> None:
        if isinstance(value, np.ma.MaskedArray):
            raise TypeError(f"{name!r} is a masked array; save its data and its mask apart")
        self.name = name
        self._value: Any = np.asarray(value)
        self.dtype: DType = self._value.dtype
        self.shape: Shape = self._value.shape
        self.is_column_major = bool(self._value.flags.fnc)
        if self.dtype.hasobject:
            raise TypeError(f"{name!r} is no array of numbers: it would have to be pickled")

    def _is_row_major(self, value: Any) -> bool:
        return bool(value.flags.c_contiguous)

    def _as_array(self, block: Any) -> Any:
        return block

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def chunks(self, dtype: DType, *, column_major: bool = False) -> Iterator[memoryview]:
        """The bytes of the elements as `dtype`, which differs at most in its byte order."""
        if not self.nbytes:
            return
        value = self._value.T if column_major else self._value
        limit = _VIEW_BYTES if self._is_row_major(value) and dtype == self.dtype else _COPY_BYTES
        for block in _blocks(value, max(limit // dtype.itemsize, 1)):
            yield raw_bytes(np.asarray(self._as_array(block), dtype, order="C")).data


class CountingSink:
    """Reports progress, and makes its `with` block raise the first write that failed.

    `zipfile` and `torch.save` go on writing as they close, and would hide that error with others.
    """

    def __init__(self, stream: Any, meter: Meter) -> None:
        self._stream = stream
        self._meter = meter
        self._failure: BaseException | None = None

    def write(self, data: Any) -> int:
        if self._failure is None:
            try:
                self._stream.write(data)
                self._meter.advance(len(data))
            except BaseException as error:
                self._failure = error
                raise
        return len(data)

    def flush(self) -> None:
        """Do nothing: only closing the stream publishes it."""

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *_: object) -> None:
        if self._failure is not None:
            raise self._failure from None


def _blocks(value: Any, limit: int) -> Iterator[Any]:
    """Views of at most `limit` elements that cover `value` in row-major order."""
    count = math.prod(value.shape)
    if count <= limit:
        yield value
    elif rows := limit // (count // len(value)):
        for start in range(0, len(value), rows):
            yield value[start : start + rows]
    else:
        for row in range(len(value)):
            yield from _blocks(value[row], limit)
