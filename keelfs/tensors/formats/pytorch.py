"""The files of `torch.save`: a pickle that describes tensors, and the storages that they view."""

import io
import math
import zipfile
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from keelfs.tensors.arrays.entries import Catalog, Checksum, Entry, Plain, Transposed
from keelfs.tensors.dtypes import dense_strides
from keelfs.tensors.errors import shown
from keelfs.tensors.files import Cursor, File, stem_of
from keelfs.tensors.formats import zips
from keelfs.tensors.formats.pickles import NotAllowed
from keelfs.tensors.formats.torch_pickle import TorchPickle, View

# An expanded view is loaded in full, so it may be larger than its file, but only by this much.
MAX_EXPANSION_BYTES = 256 * 2**20
MAX_VALUES = 5_000_000
MAX_PICKLE_BYTES = 256 * 2**20

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_ALIGNMENT = 64
_HAS_DESCRIPTOR = 8


class _Place(NamedTuple):
    start: int
    size: int
    crc: int = 0  # none: `torch.save` can be told to leave them out


class Saved(NamedTuple):
    """The object that was saved, with a `View` for each tensor, and where each storage lies."""

    file: File
    root: Any
    places: dict[str, _Place]

    def entry(self, name: str, view: View) -> Entry:
        """Check a tensor against its storage."""
        file, unit = self.file, view.dtype.itemsize
        place = self.places.get(view.storage.key)
        if place is None or place.size != view.storage.nbytes:
            raise file.error(f"corrupt: the data of {shown(name)} is missing or of the wrong size")
        nbytes = math.prod(view.shape) * unit
        if not nbytes:
            return Plain(file, place.start, view.dtype, view.shape)
        steps = list(zip(view.shape, view.strides, strict=True))
        last = view.offset + sum((size - 1) * stride for size, stride in steps)
        if (last + 1) * unit > place.size or nbytes > file.size + MAX_EXPANSION_BYTES:
            raise file.error(f"corrupt: the shape {view.shape} of {shown(name)} exceeds its data")

        # Axes of one element keep their places; the others go by descending stride.
        long_axes = [axis for axis, (size, _) in enumerate(steps) if size > 1]
        by_stride = iter(sorted(long_axes, key=lambda axis: -view.strides[axis]))
        axes = tuple(next(by_stride) if size > 1 else axis for axis, (size, _) in enumerate(steps))
        shape = tuple(view.shape[axis] for axis in axes)
        stored = Plain(file, place.start + view.offset * unit, view.dtype, shape)
        dense = dense_strides(view.shape, 1, axes)
        if any(view.strides[axis] != dense[axis] for axis in long_axes):
            stored.strides = tuple(view.strides[axis] * unit for axis in axes)
        elif place.crc and nbytes == place.size:
            stored.checksum = Checksum(file, name, zips.crc32, place.crc)
        return stored if list(axes) == sorted(axes) else Transposed(stored, axes)


def read(file: File) -> Catalog:
    """Find the tensors. What `TorchPickle` cannot describe is left to torch's `weights_only`."""
    cursor = Cursor(file, 0, file.size)
    try:
        if file.head.startswith(zips.MAGIC):
            saved = read_archive(zips.Archive(cursor))
        else:
            saved = _read_legacy(cursor)
    except NotAllowed as refusal:
        try:
            from keelfs.tensors.torch import loading
        except ModuleNotFoundError:
            reason = f"{refusal.reason} without torch, whose weights_only loader may take it"
            raise file.error(reason) from None
        with file.handle() as handle:
            root = loading.load_weights(file, handle)
        return catalog_of(file, root, loading.TENSOR, loading.Loaded)
    return catalog_of(file, saved.root, View, saved.entry)


def catalog_of(
    file: File, root: Any, tensor_type: type, entry: Callable[[str, Any], Entry]
) -> Catalog:
    """Nested containers give dotted names. Values that are not tensors go to the metadata."""
    entries: dict[str, Entry] = {}
    metadata: dict[str, Any] = {}
    pending: list[tuple[str | None, Any]] = [(None, root)]
    # A pickle can refer to a container many times over, or from within itself.
    budget = min(MAX_VALUES, 4 * file.size)
    while pending:
        path, value = pending.pop()
        name = stem_of(file.url) if path is None else path
        if isinstance(value, tensor_type):
            if name in entries:
                raise file.error(f"two of its tensors have the name {shown(name)}")
            entries[name] = entry(name, value)
            continue
        if isinstance(value, Mapping | list | tuple):
            budget -= len(value) * (1 + len(name) // 256)
            if budget < 0:
                raise file.error("its containers hold themselves, or too many values")
        if isinstance(value, Mapping):
            children = list(value.items())
        elif isinstance(value, list | tuple) and any(
            isinstance(item, tensor_type | Mapping | list | tuple) for item in value
        ):
            children = list(enumerate(value))
        else:
            metadata[name] = value
            continue
        prefix = "" if path is None else path + "."
        pending += [(f"{prefix}{key}", child) for key, child in reversed(children)]
    return Catalog([file], entries, metadata)


def read_archive(archive: zips.Archive) -> Saved:
    """Read the ZIP format, which torch has written since 1.6."""
    file = archive.file
    members = {member.filename.partition("/")[2]: member for member in archive.members}
    if "constants.pkl" in members:
        raise file.error("it is a TorchScript program, not a state dict; use torch.jit.load")
    if "data.pkl" not in members:
        raise file.error("it is a ZIP archive without a data.pkl, so not from torch.save")
    if members["data.pkl"].file_size > MAX_PICKLE_BYTES:
        raise file.error(f"its pickle is past the limit of {MAX_PICKLE_BYTES:,} bytes")
    if any(member.compress_type != zipfile.ZIP_STORED for member in archive.members):
        raise NotAllowed(file.url, "it is compressed, which is not supported")
    places = _places(archive, members)

    def content(name: str) -> bytes:
        start, size, crc = places[name]
        data = archive.cursor.bytes_at(start, start + size)
        if crc:
            Checksum(file, name, zips.crc32, crc).compare(zips.crc32(data, 0))
        return data

    root = TorchPickle(file).load(io.BytesIO(content("data.pkl")))
    if "byteorder" in members and places["byteorder"].size != len("little"):
        raise NotAllowed(file.url, "it is big-endian, which is not supported")
    storages = {name[5:]: place for name, place in places.items() if name.startswith("data/")}
    return Saved(file, root, storages)


def _places(archive: zips.Archive, members: dict[str, zipfile.ZipInfo]) -> dict[str, _Place]:
    starts = {name: _aligned_start(archive, member) for name, member in members.items()}
    unknown = [name for name, start in starts.items() if not start]
    headers = archive.heads([members[name] for name in unknown], zips.LOCAL_HEADER.size)
    for name, header in zip(unknown, headers, strict=True):
        starts[name] = archive.data_start(members[name], header)
    return {
        name: _Place(starts[name], member.compress_size, member.CRC)
        for name, member in members.items()
    }


def _aligned_start(archive: zips.Archive, member: zipfile.ZipInfo) -> int:
    """Where torch's own writer puts a member's data, which saves a request for each; else 0."""
    if member.create_version or member.file_size != member.compress_size:
        return 0
    if not member.file_size:
        return archive.limit(member)
    header_end = member.header_offset + zips.LOCAL_HEADER.size + len(member.filename)
    for descriptor in (16, 24) if member.flag_bits & _HAS_DESCRIPTOR else ():
        start = archive.limit(member) - descriptor - member.file_size
        if (start - archive.cursor.start) % _ALIGNMENT == 0 and 0 < start - header_end < 4096:
            return start
    return 0


def is_legacy(file: File) -> bool:
    """Whether the file starts as those before torch 1.6 do."""
    return _LEGACY_MAGIC.to_bytes(10, "little") in file.head[:32]


def _read_legacy(cursor: Cursor) -> Saved:
    """Read the older format: five pickles, then each storage after a count of its elements."""
    file, pickles = cursor.file, TorchPickle(cursor.file)
    if not is_legacy(file):
        raise file.error(f"not from torch.save, or truncated: it starts with {file.head[:16]!r}")
    *_, root, keys = (pickles.load(cursor) for _ in range(5))
    if not isinstance(keys, list) or sorted(map(str, keys)) != sorted(pickles.storages):
        raise file.error("corrupt: its list of storages does not match its tensors")
    places = {}
    position = cursor.tell()
    for key in map(str, keys):
        places[key] = _Place(position + 8, pickles.storages[key].nbytes)
        position += 8 + places[key].size
    if position > file.size:
        raise file.error(f"truncated: it describes {position} bytes, but it has {file.size}")
    return Saved(file, root, places)
