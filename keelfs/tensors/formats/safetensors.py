"""safetensors: a length, a JSON header, and then the tensors with no gap between them."""

import functools
import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from keelfs.errors import shown
from keelfs.tensors.arrays import packed
from keelfs.tensors.arrays.batch import Meter
from keelfs.tensors.arrays.dtypes import DType, Shape, checked_shape, dtype_named, name_of
from keelfs.tensors.arrays.entries import Catalog, Entry, Plain
from keelfs.tensors.arrays.outgoing import Outgoing
from keelfs.tensors.files import File
from keelfs.tensors.formats.json_limits import check_json, parse_json

MAX_HEADER_BYTES = 100_000_000

_METADATA = "__metadata__"
# In the format's own order. Files hold the last kind first, which keeps every tensor aligned.
_DTYPES = {
    "BOOL": "bool",
    "F4": "float4_e2m1fn",
    "F6_E2M3": "float6_e2m3fn",
    "F6_E3M2": "float6_e3m2fn",
    "U8": "uint8",
    "I8": "int8",
    "F8_E5M2": "float8_e5m2",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E8M0": "float8_e8m0fnu",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "I16": "int16",
    "U16": "uint16",
    "F16": "float16",
    "BF16": "bfloat16",
    "I32": "int32",
    "U32": "uint32",
    "F32": "float32",
    "C64": "complex64",
    "F64": "float64",
    "I64": "int64",
    "U64": "uint64",
}
_CODES = {name: code for code, name in _DTYPES.items()} | {"float4_e2m1fn_x2": "F4"}
_RANKS = {code: rank for rank, code in enumerate(_DTYPES)}


class _Object(list[tuple[str, Any]]):
    """A JSON object that describes no tensor. It stays pairs, so that a repeated name shows."""

    __slots__ = ()


def read(file: File) -> Catalog:
    data_start = 8 + _header_length(file)

    def entry(pairs: list[tuple[str, Any]]) -> Entry:
        fields = dict(pairs)
        dtype, shape, size, bits = _layout(fields["dtype"], *fields["shape"])
        start, end = fields["data_offsets"]
        if type(start) is not int or type(end) is not int or start < 0:
            raise ValueError(f"the offsets {shown([start, end])} are not positions")
        if end - start != size:
            raise ValueError(f"its shape needs {size} bytes, its offsets {end - start}")
        if bits:
            return packed.Packed(dtype, shape, file, data_start + start, bits, size=size)
        return Plain(dtype, shape, file, data_start + start, size=size)

    def shrink(pairs: list[tuple[str, Any]]) -> Entry | _Object:
        """Left as JSON's objects, entries would take twenty times their text."""
        try:
            return entry(pairs)
        except (KeyError, TypeError, ValueError):
            return _Object(pairs)

    pairs = parse_json(file, "header", file.read(8, data_start), object_pairs_hook=shrink)
    if not isinstance(pairs, _Object):
        raise file.error("corrupt: the header is not a JSON object of tensors")
    header = dict(pairs)
    if len(header) != len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        raise file.error(f"corrupt: the header has a duplicate name, {shown(name)}")
    pairs.clear()
    if (metadata := header.pop(_METADATA, None)) is None:
        metadata = _Object()
    if not isinstance(metadata, _Object) or not all(type(text) is str for _, text in metadata):
        raise file.error(f"corrupt: {_METADATA} does not map strings to strings")
    for name, value in header.items():
        try:
            if type(value) not in (Plain, packed.Packed):
                entry(value if isinstance(value, _Object) else [])  # fails again, and says why
        except (KeyError, TypeError, ValueError) as error:
            reason = f"it has no {error}" if isinstance(error, KeyError) else error
            raise file.error(f"corrupt entry for {shown(name)}: {reason}") from None
    return Catalog(file, _in_file_order(file, header, data_start), dict(metadata))


def _header_length(file: File) -> int:
    if file.size < 8:
        raise file.error(f"truncated: {file.size} bytes are too few for a safetensors file")
    length = int.from_bytes(file.head[:8], "little")
    if length > MAX_HEADER_BYTES:
        raise file.error(
            f"not safetensors, or corrupt: it starts with {file.head[:16]!r}, which gives a header "
            f"of {length} bytes; the file has {file.size} and the limit is {MAX_HEADER_BYTES}"
        )
    if 8 + length > file.size:
        raise file.error(f"truncated: its header alone has {length} bytes, the file {file.size}")
    return length


def _in_file_order(file: File, entries: dict[str, Any], reach: int) -> dict[str, Entry]:
    """Sort the entries, which must fill the file from `reach` to its end."""
    spans = sorted((entry.offset, entry.size, name) for name, entry in entries.items())
    for start, size, name in spans:
        if start != reach:
            fault = "overlaps the tensor before it" if start < reach else "follows a gap"
            raise file.error(f"corrupt: {shown(name)} {fault}")
        reach += size
    if reach != file.size:
        fault = "truncated" if reach > file.size else "corrupt"
        raise file.error(f"{fault}: its header describes {reach} bytes, but it has {file.size}")
    return {name: entries[name] for _, _, name in spans}


@functools.lru_cache(maxsize=4096, typed=True)  # a model has few distinct ones
def _layout(code: Any, *sizes: Any) -> tuple[DType, Shape, int, int | None]:
    """A tensor's dtype, shape and size in the file, and the bits of an element if it is packed."""
    if code not in _DTYPES:
        raise ValueError(f"the dtype {shown(code)} is unknown")
    dtype, bits = dtype_named(_DTYPES[code]), packed.BITS.get(_DTYPES[code])
    shape = checked_shape(sizes, dtype)
    size, rest = divmod(math.prod(shape) * (bits or 8 * dtype.itemsize), 8)
    if rest:
        raise ValueError(f"{code} elements in the shape {shape} do not fill whole bytes")
    return dtype, shape, size, bits


class Member:
    """A tensor as safetensors stores it."""

    def __init__(self, tensor: Outgoing) -> None:
        self.name = tensor.name
        self.shape = tensor.shape
        self._tensor = tensor
        kind = name_of(tensor.dtype)
        if self.name == _METADATA:
            raise ValueError(f"a tensor cannot be named {_METADATA}")
        if kind not in _CODES:
            raise TypeError(f"{self.name!r} has the dtype {kind}, which safetensors cannot hold")
        if kind == "float4_e2m1fn_x2":
            self.shape = (*self.shape[:-1], 2 * math.prod(self.shape[-1:]))
        self.code = _CODES[kind]
        self._bits = packed.BITS.get(kind)
        try:
            _, _, self.nbytes, _ = _layout(self.code, *self.shape)
        except ValueError as error:
            raise ValueError(f"{self.name!r}: {error}") from None

    def chunks(self) -> Iterator[memoryview]:
        dtype = self._tensor.dtype
        chunks = self._tensor.chunks(dtype if dtype.isnative else dtype.newbyteorder("<"))
        return packed.pack(chunks, self._bits) if self._bits else chunks


class Contents:
    """A file to be written. Whatever is wrong with it shows on construction."""

    def __init__(self, members: Iterable[Member], metadata: Mapping[str, str] | None) -> None:
        self.members = sorted(members, key=lambda member: (-_RANKS[member.code], member.name))
        header: dict[str, Any] = {}
        if metadata is not None:
            for pair in metadata.items():
                if not all(isinstance(text, str) for text in pair):
                    raise TypeError(f"metadata must map strings to strings, not {shown(pair)}")
            # Hugging Face's loaders refuse metadata without this entry, and know no "np".
            header[_METADATA] = {"format": "pt", **metadata}
        reach = 0
        for member in self.members:
            offsets = (reach, reach := reach + member.nbytes)
            header[member.name] = {
                "dtype": member.code,
                "shape": member.shape,
                "data_offsets": offsets,
            }
        text = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()
        text += b" " * (-len(text) % 8)
        if len(text) > MAX_HEADER_BYTES:
            raise ValueError(f"the header needs {len(text)} bytes; the limit is {MAX_HEADER_BYTES}")
        try:
            check_json(text)
        except ValueError as error:
            raise ValueError(f"the header is {error}; save it with a max_shard_size") from None
        self._header = len(text).to_bytes(8, "little") + text
        self.size = len(self._header) + reach

    def write(self, stream: Any, meter: Meter) -> None:
        stream.write(self._header)
        for member in self.members:
            for chunk in member.chunks():
                stream.write(chunk)
                meter.advance(len(chunk))
