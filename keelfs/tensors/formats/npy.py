"""NumPy's `.npy`: a header that is a Python literal, and then one array."""

import ast
import itertools
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, NoReturn, TypeAlias

import numpy as np
from numpy.lib import format as npy_format

from keelfs.errors import shown
from keelfs.tensors.arrays.batch import Batch
from keelfs.tensors.arrays.dtypes import Array, DType, Shape, checked_shape, name_of
from keelfs.tensors.arrays.entries import Catalog, Entry, Plain, Transposed
from keelfs.tensors.arrays.outgoing import Outgoing
from keelfs.tensors.arrays.selection import Selection
from keelfs.tensors.files import File
from keelfs.tensors.locations import stem_of

MAX_HEADER_BYTES = 256 * 1024

MAGIC = b"\x93NUMPY"
# For each version: the bytes that give the header's length, and the header's encoding.
_VERSIONS = {1: (2, "latin-1"), 2: (4, "latin-1"), 3: (4, "utf-8")}
_PYTHON2_LONG = re.compile(r"""('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")|(?<=\d)L""")


Error: TypeAlias = Callable[[str], Exception]


class Header(NamedTuple):
    """What a header of `size` bytes says. `shape` is that of the data read as row-major."""

    size: int
    dtype: DType
    shape: Shape
    column_major: bool

    @property
    def file_size(self) -> int:
        return self.size + math.prod(self.shape) * self.dtype.itemsize

    def entry(self, stored: Entry, file_size: int, error: Error) -> Entry:
        """The array as it was saved, given its data as row-major."""
        if self.dtype.hasobject:
            shape = self.shape[::-1] if self.column_major else self.shape
            return _Pickled(self.dtype, shape, error, size=file_size - self.size)
        axes = tuple(reversed(range(len(self.shape))))
        return Transposed(stored, axes) if self.column_major and len(axes) > 1 else stored


@dataclass(eq=False)
class _Pickled(Entry):
    """An array of objects, which can be listed but not read."""

    error: Error

    def check_readable(self) -> NoReturn:
        raise self.error(
            "it holds pickled objects, which are refused: loading them can run any code; "
            "names= chooses other arrays"
        )

    def plan(self, selection: Selection | None, out: Array, batch: Batch) -> None:
        self.check_readable()


def read(file: File) -> Catalog:
    """The array, under the file's name without its suffix."""
    header = read_header(lambda size: file.read(0, size), file.size, file.error)
    stored = Plain(header.dtype, header.shape, file, header.size)
    return Catalog(file, {stem_of(file.url): header.entry(stored, file.size, file.error)})


def read_header(first: Callable[[int], bytes], size: int, error: Error) -> Header:
    """Read and check the header of a file of `size` bytes, whose `first(n)` bytes can be had."""
    start = first(min(size, 12))
    if not start.startswith(MAGIC[:size]):
        raise error(f"not a .npy array: it starts with {start!r}")
    if len(start) < 12:
        raise error(f"truncated: {size} bytes are too few for a .npy array")
    if start[6] not in _VERSIONS or start[7]:
        raise error(f"the .npy version {start[6]}.{start[7]} is unknown")
    width, encoding = _VERSIONS[start[6]]
    length = int.from_bytes(start[8 : 8 + width], "little")
    end = 8 + width + length
    if end > size:
        raise error(f"truncated: the header alone has {length} bytes, the whole {size}")
    if length > MAX_HEADER_BYTES:
        raise error(f"the header has {length} bytes; the limit is {MAX_HEADER_BYTES}")
    text = first(end)[8 + width :]
    try:
        header = _parse(text.decode(encoding), end)
    except Exception as problem:  # the literal and the dtype fail in many ways
        raise error(f"corrupt header: {problem}") from None
    if header.file_size > size and not header.dtype.hasobject:
        raise error(f"truncated: the header describes {header.file_size} bytes; there are {size}")
    return header


def _parse(text: str, size: int) -> Header:
    fields = ast.literal_eval(_PYTHON2_LONG.sub(r"\1", text) if "L" in text else text)
    if not isinstance(fields, dict) or fields.keys() != {"descr", "fortran_order", "shape"}:
        raise ValueError(f"{shown(fields)} is not descr, fortran_order and shape")
    column_major = fields["fortran_order"]
    if not isinstance(column_major, bool):
        raise ValueError(f"fortran_order is {shown(column_major)}")
    dtype = npy_format.descr_to_dtype(fields["descr"])
    if dtype.subdtype or (not dtype.itemsize and dtype.kind in "SU"):
        raise ValueError(f"no array has the dtype {dtype}")
    shape = checked_shape(fields["shape"], dtype)
    return Header(size, dtype, shape[::-1] if column_major else shape, column_major)


def encode(tensor: Outgoing) -> Iterator[bytes | memoryview]:
    """The file, piece by piece. Whatever is wrong with the tensor shows at the call."""
    dtype, column_major = tensor.dtype, tensor.is_column_major
    if _is_foreign(dtype):
        raise TypeError(
            f"{tensor.name!r} has the dtype {name_of(dtype)}, which NumPy's files "
            "cannot name; use .safetensors"
        )
    descr = npy_format.dtype_to_descr(dtype)
    text = repr({"descr": descr, "fortran_order": column_major, "shape": tensor.shape})
    return itertools.chain([_encode_header(text)], tensor.chunks(dtype, column_major=column_major))


def _is_foreign(dtype: DType) -> bool:
    if dtype.fields:
        return name_of(dtype) != dtype.name or any(
            _is_foreign(field[0].base) for field in dtype.fields.values()
        )
    return not issubclass(dtype.type, np.generic) or dtype.type.__module__ != "numpy"


def _encode_header(text: str) -> bytes:
    """The header in the oldest version that can hold it, padded so that the data is aligned."""
    for version, (width, encoding) in _VERSIONS.items():
        if encoding == "utf-8" or max(text) <= "\xff":
            body = text.encode(encoding)
            body += b" " * (-(8 + width + len(body) + 1) % 64) + b"\n"
            if len(body) <= min(256**width - 1, MAX_HEADER_BYTES):
                return MAGIC + bytes([version, 0]) + len(body).to_bytes(width, "little") + body
    raise ValueError(f"the dtype needs a header of more than {MAX_HEADER_BYTES} bytes")
