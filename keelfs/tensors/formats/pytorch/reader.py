"""The files of `torch.save`: a pickle that describes tensors, and the storages that they view."""

import contextlib
import importlib.util
import io
import sys
import zipfile
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from keelfs.errors import FormatError, shown
from keelfs.tensors.arrays.entries import Catalog, Checksum, Entry, InMemory
from keelfs.tensors.files import Cursor, File
from keelfs.tensors.formats import zips
from keelfs.tensors.formats.pytorch import legacy
from keelfs.tensors.formats.pytorch.objects import StandIn
from keelfs.tensors.formats.pytorch.pickles import NotAllowed
from keelfs.tensors.formats.pytorch.views import Place, Saved, View
from keelfs.tensors.locations import stem_of

MAX_VALUES = 5_000_000
MAX_PICKLE_BYTES = 256 * 2**20

_ALIGNMENT = 64
_HAS_DESCRIPTOR = 8


def read(file: File) -> Catalog:
    """Find the tensors. What `Saved` cannot describe is left to torch's `weights_only`."""
    try:
        if file.head.startswith(zips.MAGIC):
            saved = read_archive(zips.Archive(Cursor(file, 0, file.size)))
        else:
            saved = legacy.read(file)
    except NotAllowed as refusal:
        if importlib.util.find_spec("torch") is None:
            reason = f"{refusal.reason} without torch, whose weights_only loader may take it"
            raise file.error(reason) from None
        return _read_with_torch(file)
    if saved.stand_ins and sys.modules.get("torch"):
        from keelfs.tensors.torch.loading import safe_globals

        # The program has allowed a class, so it wants real objects, if torch can make them all.
        if not safe_globals().isdisjoint(saved.stand_ins):
            with contextlib.suppress(FormatError):
                return _read_with_torch(file)
    return _catalog(file, saved.root, View, saved.entry)


def _read_with_torch(file: File) -> Catalog:
    from keelfs.tensors.torch.loading import Loaded, load_weights
    from keelfs.tensors.torch.memory import torch

    with file.handle() as handle:
        return _catalog(file, load_weights(file, handle), torch.Tensor, Loaded)


def _catalog(
    file: File, root: Any, tensor_type: type, entry: Callable[[str, Any], Entry]
) -> Catalog:
    """Nested containers give dotted names. Values that are not tensors go to the metadata."""
    entries: dict[str, Entry] = {}
    metadata: dict[str, Any] = {}
    pending: list[tuple[str | None, Any]] = [(None, root)]
    # A pickle can refer to a container many times over, or from within itself.
    budget = min(MAX_VALUES, 4 * file.size)
    seen: set[StandIn] = set()
    while pending:
        path, value = pending.pop()
        name = stem_of(file.url) if path is None else path
        if isinstance(value, StandIn):
            # Objects often refer back to their owners. A layer may be used under two names.
            if value not in seen or value.is_module:
                seen.add(value)
                pending.append((path, _content(file, value)))
            continue
        is_array = isinstance(value, np.ndarray) and value.dtype.kind in "biufc"
        if is_array or isinstance(value, tensor_type):
            if name in entries:
                raise file.error(f"two of its tensors have the name {shown(name)}")
            entries[name] = (
                InMemory(value.dtype, value.shape, value) if is_array else entry(name, value)
            )
            continue
        if isinstance(value, Mapping | list | tuple):
            budget -= len(value) * (1 + len(name) // 256)
            if budget < 0:
                raise file.error("its containers hold themselves, or too many values")
        if isinstance(value, Mapping):
            children = [(_label(key, n), item) for n, (key, item) in enumerate(value.items())]
        elif isinstance(value, list | tuple) and any(
            isinstance(item, tensor_type | np.ndarray | StandIn | Mapping | list | tuple)
            for item in value
        ):
            children = list(enumerate(value))
        else:
            metadata[name] = value.__name__ if isinstance(value, type) else value
            continue
        prefix = "" if path is None else path + "."
        pending += [(f"{prefix}{key}", child) for key, child in reversed(children)]
    return Catalog(file, entries, metadata)


def _label(key: Any, position: int) -> Any:
    """A key as part of a name. Lightning has classes for keys, and an optimizer has tensors."""
    if isinstance(key, StandIn) and key.arguments:  # such as a member of an enumeration
        key = key.arguments[-1]
    if isinstance(key, type):
        return key.__name__
    return position if isinstance(key, StandIn | View) else key


def _content(file: File, value: StandIn) -> Any:
    try:
        return value.content()
    except Exception as error:  # a damaged pickle fails in any way at all
        raise file.error(f"corrupt {shown(value.name)} in its pickle ({shown(error)})") from None


def read_archive(archive: zips.Archive) -> Saved:
    """Read the ZIP format, which torch has written since 1.6."""
    file = archive.file
    members = {member.filename.partition("/")[2]: member for member in archive.members}
    if "constants.pkl" in members:
        raise file.error("it is a TorchScript program, not a state dict; use torch.jit.load")
    if (index := members.get("data.pkl")) is None:
        raise file.error("it is a ZIP archive without a data.pkl, so not from torch.save")
    if index.file_size > MAX_PICKLE_BYTES:
        raise file.error(f"its pickle is past the limit of {MAX_PICKLE_BYTES:,} bytes")
    if any(member.compress_type != zipfile.ZIP_STORED for member in archive.members):
        raise NotAllowed(file.url, "it is compressed, which is not supported")
    starts = {name: _aligned_start(archive, member) for name, member in members.items()}
    unknown = [name for name, start in starts.items() if not start]
    headers = archive.heads([members[name] for name in unknown], zips.LOCAL_HEADER.size)
    for name, header in zip(unknown, headers, strict=True):
        starts[name] = archive.data_start(members[name], header)
    data = archive.cursor.bytes_at(starts["data.pkl"], starts["data.pkl"] + index.file_size)
    if index.CRC:
        Checksum(file, "data.pkl", zips.crc32, index.CRC).compare(zips.crc32(data, 0))
    saved = Saved(file)
    saved.root = saved.unpickle(io.BytesIO(data))
    if "byteorder" in members and members["byteorder"].file_size != len("little"):
        raise NotAllowed(file.url, "it is big-endian, which is not supported")
    for name, member in members.items():
        if name.startswith("data/"):
            saved.places[name[5:]] = Place(starts[name], member.file_size, member.CRC)
    return saved


def _aligned_start(archive: zips.Archive, member: zipfile.ZipInfo) -> int:
    """Where torch's own writer puts a member's data, which saves a request for each; else 0."""
    if member.create_version or member.file_size != member.compress_size:
        return 0
    if not member.file_size:
        return archive.limits[member]
    header_end = member.header_offset + zips.LOCAL_HEADER.size + len(member.filename)
    for descriptor in (16, 24) if member.flag_bits & _HAS_DESCRIPTOR else ():
        start = archive.limits[member] - descriptor - member.file_size
        if (start - archive.cursor.start) % _ALIGNMENT == 0 and 0 < start - header_end < 4096:
            return start
    return 0
