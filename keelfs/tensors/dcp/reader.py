"""Loads a distributed checkpoint, fetching only the part of each item that this rank needs."""

import dataclasses
import io
import itertools
import os
import uuid
from contextlib import ExitStack, closing
from functools import partial
from typing import Any, NamedTuple

from torch.distributed.checkpoint import storage
from torch.distributed.checkpoint.metadata import Metadata, StorageMeta
from torch.distributed.checkpoint.planner import LoadItemType, LoadPlan, LoadPlanner, ReadItem
from torch.futures import Future

from keelfs.errors import FormatError, file_changed, shown
from keelfs.tasks import parallel_map
from keelfs.tensors.arrays.batch import Batch, in_groups
from keelfs.tensors.arrays.selection import shape_of
from keelfs.tensors.dcp.metadata import Directory, metadata_url, read_metadata
from keelfs.tensors.files import Cursor, File, open_all
from keelfs.tensors.formats import zips
from keelfs.tensors.formats.pytorch.pickles import NotAllowed
from keelfs.tensors.formats.pytorch.reader import read_archive
from keelfs.tensors.formats.pytorch.views import View
from keelfs.tensors.locations import beside
from keelfs.tensors.torch.framework import TorchFramework
from keelfs.tensors.torch.loading import load_weights
from keelfs.tensors.torch.memory import torch

# An item is a `torch.save` archive: its pickle lies in the first bytes, its directory in the last.
_EDGE_BYTES = 2048
_GROUP_BYTES = 40 * 2**20
_AHEAD_BYTES = 320 * 2**20


class _Request(NamedTuple):
    item: ReadItem
    url: str
    start: int
    end: int


class StorageReader(Directory, storage.StorageReader):
    """The `storage_reader` of `dcp.load`, for the directory at `url`."""

    _index: File | None = None

    def reset(self, checkpoint_id: str | os.PathLike[str] | None = None) -> None:
        super().reset(checkpoint_id)
        self._index = None

    def read_metadata(self, *args: Any, **kwargs: Any) -> Metadata:
        """Read `.metadata` with an unpickler that can run no other code."""
        with File(self._client, metadata_url(self._url, kwargs.get("rank"))) as file:
            metadata = read_metadata(file)
        self._index = file
        metadata.storage_meta = metadata.storage_meta or StorageMeta()
        metadata.storage_meta.load_id = str(uuid.uuid4())
        return metadata

    def set_up_storage_reader(
        self, metadata: Metadata, is_coordinator: bool, *args: Any, **kwargs: Any
    ) -> None:
        self._places = metadata.storage_data
        self._save_id = metadata.storage_meta.save_id if metadata.storage_meta else None

    def prepare_local_plan(self, plan: LoadPlan) -> LoadPlan:
        """Note which save this rank has seen."""
        return dataclasses.replace(plan, storage_data=self._save_id)

    def prepare_global_plan(self, plans: list[LoadPlan]) -> list[LoadPlan]:
        """Make sure that all ranks have seen the same save."""
        if len({plan.storage_data for plan in plans}) > 1:
            raise file_changed(self._url, "The ranks have seen different saves; load it again")
        return plans

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> Future[None]:
        """Fetch several groups of items at a time, and hand them over on this thread."""
        requests = sorted(map(self._request, plan.items), key=lambda request: request[1:])
        groups = [
            group
            for _, of_one_file in itertools.groupby(requests, lambda request: request.url)
            for group in in_groups(of_one_file, lambda it: it.end - it.start, _GROUP_BYTES)
        ]
        largest = max((request.end - request.start for request in requests), default=0)
        ahead = max(_AHEAD_BYTES // max(largest, _GROUP_BYTES), 1)
        with ExitStack() as stack:
            needed = {request.url for request in requests}
            files = open_all(self._client, self._index, needed, stack.enter_context)
            fetched = parallel_map(partial(_fetch, files), groups, min(len(groups), ahead))
            for values in stack.enter_context(closing(fetched)):
                for item, value in values:
                    _deliver(planner, item, value)
        future: Future[None] = Future()
        future.set_result(None)
        return future

    def _request(self, item: ReadItem) -> _Request:
        url, name = metadata_url(self._url, None), shown(item.storage_index.fqn)
        place = self._places.get(item.storage_index)
        if place is None:
            raise FormatError(url, f"corrupt: it does not say where {name} lies")
        if getattr(place, "transform_descriptors", None):
            raise FormatError(url, f"{name} needs one of torch's experimental stream extensions")
        end = place.offset + place.length
        return _Request(item, beside(url, place.relative_path), place.offset, end)


def _fetch(files: dict[str, File], group: list[_Request]) -> list[tuple[ReadItem, Any]]:
    """Each item with its bytes or its tensor."""
    file = files[group[0].url]
    ranges = []
    for item, _, start, end in group:
        edge = end - start if item.type == LoadItemType.BYTE_IO else min(end - start, _EDGE_BYTES)
        ranges += [(start, start + edge), (max(end - edge, start + edge), end)]
    edges = file.read_ranges(ranges)
    batch, values = Batch(), []
    for (item, _, start, end), head, tail in zip(group, edges[::2], edges[1::2], strict=True):
        whole = len(head) + len(tail) == end - start
        known = [(start, head + tail)] if whole else [(start, head), (end - len(tail), tail)]
        cursor, is_bytes = Cursor(file, start, end, known), item.type == LoadItemType.BYTE_IO
        values.append((item, head if is_bytes else _plan_tensor(cursor, item, batch)))
    batch.run(keep=False)
    return values


def _plan_tensor(cursor: Cursor, item: ReadItem, batch: Batch) -> Any:
    """The part of a stored tensor that `item` asks for, once `batch` has run."""
    name = item.storage_index.fqn
    places = zip(item.storage_offsets, item.lengths, strict=True)
    region = tuple(range(start, start + length) for start, length in places)
    try:
        saved = read_archive(zips.Archive(cursor, _EDGE_BYTES))
    except NotAllowed:
        tensor = load_weights(cursor.file, io.BytesIO(cursor.bytes_at(cursor.start, cursor.end)))
        _check_fit(cursor.file, name, region, tensor, torch.Tensor)
        return tensor[tuple(slice(at.start, at.stop) for at in region)]
    _check_fit(cursor.file, name, region, saved.root, View)
    entry = saved.entry(name, saved.root)
    part, out = TorchFramework(None).allocate(entry.dtype, shape_of(region), entry.axes)
    entry.plan(region, out, batch)
    return part


def _check_fit(file: File, name: str, region: tuple[range, ...], stored: Any, kind: type) -> None:
    shape = getattr(stored, "shape", ())
    fits = all(at.start >= 0 and at.stop <= size for at, size in zip(region, shape, strict=False))
    if not isinstance(stored, kind) or len(shape) != len(region) or not fits:
        raise file.error(f"corrupt: {shown(name)} is not the tensor that the metadata describes")


def _deliver(planner: LoadPlanner, item: ReadItem, value: bytes | torch.Tensor) -> None:
    if isinstance(value, bytes):
        planner.load_bytes(item, io.BytesIO(value))
        return
    target = planner.resolve_tensor(item).detach()
    if target.shape != value.shape:
        raise ValueError(f"{item.dest_index.fqn!r} has the shape {target.shape}, not {value.shape}")
    target.copy_(value)
    planner.commit_tensor(item, target)
