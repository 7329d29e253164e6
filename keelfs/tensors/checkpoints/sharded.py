"""Tensors that are spread over ranks. They are stored as a `torch.distributed.checkpoint`."""

from typing import Any, cast

import torch
from torch.distributed import tensor as dtensor
from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner, DefaultSavePlanner
from torch.distributed.checkpoint.metadata import Metadata, TensorStorageMetadata
from torch.distributed.checkpoint.planner import SavePlan, WriteItem
from torch.distributed.checkpoint.storage import WriteResult

from keelfs.client import Client
from keelfs.errors import FormatError, shown
from keelfs.tensors.arrays.batch import in_groups
from keelfs.tensors.dcp import StorageReader, StorageWriter
from keelfs.tensors.dcp.metadata import metadata_url

_PLAIN: dict[str, Any] = {"flatten_state_dict": False, "flatten_sharded_tensors": False}
_MIN_FILE_BYTES = 4 * 2**20


def layout_of(value: Any) -> dict[str, Any]:
    """How a tensor is spread, where that is simple enough to do again on another mesh."""
    if value.is_meta:
        raise TypeError("it is on the meta device, so it has no data to save")
    if not isinstance(value, dtensor.DTensor):
        return {}
    if any(placement.is_partial() for placement in value.placements):
        raise TypeError("it is a partial result; redistribute it first")
    if not {type(each) for each in value.placements} <= {dtensor.Shard, dtensor.Replicate}:
        return {}
    dims = [getattr(placement, "dim", None) for placement in value.placements]
    return {"mesh": _names(value.device_mesh), "dims": dims}


def _names(mesh: Any) -> list[str | None]:
    return list(mesh.mesh_dim_names or [None] * mesh.ndim)


def local_shards(tensors: dict[str, Any]) -> list[tuple[WriteItem, torch.Tensor]]:
    """This rank's parts of the tensors. Each shares the memory of its tensor."""
    planner = DefaultSavePlanner(**_PLAIN)
    planner.set_up_planner(tensors)
    items = planner.create_local_plan().items
    return [(item, cast(torch.Tensor, planner.resolve_data(item)).detach()) for item in items]


def copy_part(target: Any, whole: torch.Tensor) -> None:
    """Fill this rank's parts of a sharded tensor."""
    for item, shard in local_shards({"": target}):
        assert item.tensor_data is not None
        chunk = item.tensor_data.chunk
        spans = zip(chunk.offsets, chunk.sizes, strict=True)
        shard.copy_(whole[tuple(slice(start, start + size) for start, size in spans)])


def plan(items: list[list[WriteItem]]) -> tuple[list[SavePlan], Metadata]:
    """Give each part to one of the ranks that hold it."""
    return DefaultSavePlanner(**_PLAIN).create_global_plan([SavePlan(each) for each in items])


class _Shards(DefaultSavePlanner):
    def __init__(self, shards: list[tuple[WriteItem, torch.Tensor]]) -> None:
        self._shards = {item.index: shard for item, shard in shards}

    def resolve_data(self, write_item: WriteItem) -> torch.Tensor:
        return self._shards[write_item.index]


def write(
    client: Client,
    url: str,
    rank: int,
    own: SavePlan,
    shards: list[tuple[WriteItem, torch.Tensor]],
    spare_bytes: int,
) -> list[WriteResult]:
    """Write this rank's parts, buffering about `spare_bytes` at most."""
    writer, planner = StorageWriter(url, client=client), _Shards(shards)
    writer.set_up_storage_writer(False, rank=rank)
    # An upload buffers no more than its file has, and no more than the client's budget.
    files = [own.items]
    if spare_bytes < client.settings(url).transfer_bytes:
        limit = max(spare_bytes, _MIN_FILE_BYTES)
        files = in_groups(own.items, lambda item: item.tensor_storage_size() or 0, limit)
    return [
        result for each in files for result in writer.write_data(SavePlan(each), planner).wait()
    ]


def finish(client: Client, url: str, metadata: Metadata, results: list[list[WriteResult]]) -> None:
    """Write the index of all ranks' parts. The directory is new, so there is none to replace."""
    data = StorageWriter(url, client=client).encode(metadata, results)
    client.write_bytes(metadata_url(url, None), data, durable=True)


class Stored:
    """The sharded tensors of one save. Reading them needs no other rank."""

    def __init__(self, client: Client, url: str) -> None:
        self._url = url
        self._reader = StorageReader(url, client=client)
        self._metadata = self._reader.read_metadata()
        self._reader.set_up_storage_reader(self._metadata, False)

    def describe(self, name: str) -> TensorStorageMetadata:
        # For an item of any other kind, torch would run its pickle.
        found = self._metadata.state_dict_metadata.get(name)
        if not isinstance(found, TensorStorageMetadata):
            raise FormatError(self._url, f"corrupt: it has no tensor {shown(name)}")
        return found

    def allocate(self, name: str, layout: dict[str, Any], meshes: list[Any], device: Any) -> Any:
        """A tensor spread as the saved one was, if one of `meshes` suits; or else a whole one."""
        found = self.describe(name)
        dtype = found.properties.dtype
        mesh = next((each for each in meshes if _names(each) == layout.get("mesh")), None)
        if mesh is not None:
            dims = layout["dims"]
            spread = [dtensor.Replicate() if dim is None else dtensor.Shard(dim) for dim in dims]
            return dtensor.empty(found.size, dtype=dtype, device_mesh=mesh, placements=spread)
        return torch.empty(found.size, dtype=dtype, device=device or "cpu")

    def fill(self, targets: dict[str, Any]) -> None:
        """Fetch the parts that this rank holds of each target."""
        planner = DefaultLoadPlanner(**_PLAIN)
        planner.set_up_planner(targets, self._metadata)
        self._reader.read_data(planner.create_local_plan(), planner).wait()
