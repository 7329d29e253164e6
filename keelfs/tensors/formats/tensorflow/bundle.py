"""TensorFlow's checkpoints: `prefix.index` says where in `prefix.data-*` each tensor lies."""

import functools
import math
import re
from typing import Any

from keelfs import urls
from keelfs.crc import crc32c, unmask
from keelfs.errors import shown
from keelfs.tensors.arrays.dtypes import checked_shape, dtype_named
from keelfs.tensors.arrays.entries import Catalog, Checksum, Encoded, Entry, Plain
from keelfs.tensors.files import File
from keelfs.tensors.formats.tensorflow import entries
from keelfs.tensors.formats.tensorflow.table import MAGIC, read_table
from keelfs.tensors.locations import beside, is_file, without_query

MAX_INDEX_BYTES = 256 * 2**20
MAX_STATE_BYTES = 16 * 2**20

_VERSION = 1
_VERSION_1 = (
    "the checkpoint is in the V1 format, from before TensorFlow 0.12; "
    "read it with tf.train.load_checkpoint and save it again"
)
_DTYPES = {
    1: "float32",
    2: "float64",
    3: "int32",
    4: "uint8",
    5: "int16",
    6: "int8",
    7: "object",
    8: "complex64",
    9: "int64",
    10: "bool",
    11: "int8",  # 11 to 13, 15 and 16 are quantized: plain integers in the file
    12: "uint8",
    13: "int32",
    14: "bfloat16",
    15: "int16",
    16: "uint16",
    17: "uint16",
    18: "complex128",
    19: "float16",
    22: "uint32",
    23: "uint64",
    24: "float8_e5m2",
    25: "float8_e4m3fn",
    26: "float8_e4m3fnuz",
    27: "float8_e4m3b11fnuz",
    28: "float8_e5m2fnuz",
    29: "int4",
    30: "uint4",
}
# Resources and variants, such as an iterator's state, are not arrays.
_OPAQUE = (20, 21)


def refuse_version_1(file: File) -> None:
    """Raise if a file that is no `.index` is a table, as whole checkpoints once were."""
    if file.read(max(file.size - len(MAGIC), 0), file.size) == MAGIC:
        raise file.error(_VERSION_1)


def latest_checkpoint(state: File) -> str:
    """The index of the checkpoint that a `checkpoint` file names."""
    from google.protobuf import text_format

    from keelfs.tensors.formats.tensorflow.protos import CheckpointState

    data = state.read_all(MAX_STATE_BYTES)
    try:
        parsed = text_format.Parse(
            data.decode("utf-8-sig"), CheckpointState(), allow_unknown_field=True
        )
    except UnicodeDecodeError as error:
        raise state.error(f"it is not UTF-8 text ({error})") from None
    except (text_format.ParseError, RecursionError) as error:
        raise state.error(f"it is not a checkpoint state file: {shown(str(error))}") from None
    path = parsed.model_checkpoint_path.removesuffix(".index")
    if not path:
        raise state.error("it has no model_checkpoint_path")
    if re.match(r"[/\\]|[A-Za-z]:[/\\]|[\w+.-]+://", path):
        # Where it was saved. The directory may have been copied since, and reads stay inside it.
        inside = path.removeprefix(urls.as_directory(urls.parent(state.url)))
        path = inside if inside != path else re.split(r"[/\\]", path)[-1]
    if "-?????-of-" in path:
        raise state.error(_VERSION_1)
    prefix = beside(state.url, re.sub("/+", "/", path).removeprefix("/"))
    if not is_file(state.client, prefix + ".index") and is_file(state.client, prefix):
        with File(state.client, prefix) as file:
            refuse_version_1(file)
    return prefix + ".index"


class Bundle(Catalog):
    """A checkpoint. Each data file is opened when one of its tensors is first needed."""

    def __init__(self, index: File) -> None:
        from keelfs.tensors.formats.tensorflow.protos import BundleEntry, BundleHeader, DecodeError

        data = index.read_all(MAX_INDEX_BYTES)
        try:
            table = read_table(data)
            if b"" not in table:
                raise ValueError("it has no header")
            header = BundleHeader.FromString(table.pop(b""))
            kinds = {}
            for key, value in table.items():  # parsed again when needed: they take much room
                kind = BundleEntry.FromString(value).dtype
                if key[0]:
                    kinds[key.decode()] = kind
        except (ValueError, IndexError, DecodeError) as error:
            raise index.error(f"truncated or corrupt index: {error}") from None
        if header.version.min_consumer > _VERSION:
            raise index.error(f"it needs a reader of version {header.version.min_consumer}")
        skipped = [name for name, kind in kinds.items() if kind in _OPAQUE]
        super().__init__(index, {}, {"skipped": skipped} if skipped else {})
        self._names = {name: None for name, kind in kinds.items() if kind not in _OPAQUE}
        self._prefix = without_query(index.url).removesuffix(".index")
        self._header = header
        self._table = table
        self._record = functools.cache(BundleEntry.FromString)

    def _find(self, names: list[str]) -> dict[str, Entry]:
        records = {name: self._record(self._table[name.encode()]) for name in names}
        slices = {name: self._slices(name, record) for name, record in records.items()}
        stored = [record for record in records.values() if not record.slices]
        stored += [record for pieces in slices.values() for _, record in pieces]
        self._open(map(self._data_url, {record.shard_id for record in stored}), lambda file: file)
        return {name: self._entry(name, records[name], slices[name]) for name in names}

    def _corrupt(self, name: str, reason: object) -> Exception:
        return self.file.error(f"corrupt entry for {shown(name)}: {reason}")

    def _slices(self, name: str, record: Any) -> list[tuple[entries.Box, Any]]:
        """The records that hold a partitioned tensor's data, each with the region that it fills."""
        found = []
        for piece in record.slices:
            extents = [
                (at.start, at.length if at.HasField("length") else -1) for at in piece.extent
            ]
            value = self._table.get(entries.slice_key(name, extents))
            part = None if value is None else self._record(value)
            if part is None or len(extents) != len(record.shape.dim) or part.dtype != record.dtype:
                raise self._corrupt(name, f"its slice {extents} is missing")
            box = tuple(
                range(dim.size) if length == -1 else range(start, start + length)
                for (start, length), dim in zip(extents, record.shape.dim, strict=True)
            )
            found.append((box, part))
        return found

    def _data_url(self, shard: int) -> str:
        if not 0 <= shard < (count := self._header.num_shards):
            raise self.file.error(f"corrupt: it names data files beyond its {count}")
        return f"{self._prefix}.data-{shard:05d}-of-{count:05d}"

    def _entry(self, name: str, record: Any, slices: list[tuple[entries.Box, Any]]) -> Entry:
        if record.dtype not in _DTYPES:
            raise self.file.error(f"{shown(name)} has the unknown dtype number {record.dtype}")
        dtype = dtype_named(_DTYPES[record.dtype])
        if self._header.endianness and not dtype.hasobject:
            dtype = dtype.newbyteorder(">")
        pieces = [(box, self._entry(name, part, [])) for box, part in slices]
        try:
            shape = checked_shape([dim.size for dim in record.shape.dim], dtype)
            if pieces:
                entries.check_tiling(shape, pieces)
                size = sum(piece.nbytes for _, piece in pieces)
                return entries.Partitioned(dtype, shape, pieces, size=size)
        except ValueError as error:
            raise self._corrupt(name, error) from None
        file, count = self._parts[self._data_url(record.shard_id)], math.prod(shape)
        # A string takes at least one byte, for its length.
        fits = count <= record.size if dtype.hasobject else count * dtype.itemsize == record.size
        if not fits or record.offset < 0:
            raise self._corrupt(name, f"the shape {shape} does not fit its {record.size} bytes")
        if (end := record.offset + record.size) > file.size:
            raise file.error(f"truncated: {shown(name)} ends at {end}, the file at {file.size}")
        checksum = Checksum(file, name, crc32c, unmask(record.crc32c))
        if dtype.hasobject:
            decode = functools.partial(entries.decode_strings, checksum)
            return Encoded(dtype, shape, file, range(record.offset, end), decode, size=record.size)
        return Plain(dtype, shape, file, record.offset, checksum)
