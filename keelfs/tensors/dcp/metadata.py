"""The `.metadata` file: a pickle that says where each item of a checkpoint lies."""

import collections
import io
import os
import pathlib
from typing import Any

from torch.distributed.checkpoint import metadata as torch_metadata
from torch.distributed.checkpoint import planner
from torch.distributed.checkpoint.filesystem import _StorageInfo, _StoragePrefix
from torch.distributed.checkpoint.metadata import Metadata

from keelfs import registry, urls
from keelfs.client import Client, default_client
from keelfs.errors import InvalidURLError, PluginError
from keelfs.tensors.files import File
from keelfs.tensors.formats.pytorch.pickles import Unpickler
from keelfs.tensors.torch.memory import torch

MAX_METADATA_BYTES = 4 * 2**30
# It grows with the number of ranks, so no fixed amount of memory suits every job.
_MAX_GROWTH = 32

_SHARDED_TENSOR = "torch.distributed._shard.sharded_tensor.metadata"
_PLAN_CLASSES = ("SavePlan", "WriteItem", "WriteItemType", "TensorWriteData")
_ALLOWED: dict[tuple[str, str], Any] = {
    **{
        (torch_metadata.__name__, name): getattr(torch_metadata, name)
        for name in (*torch_metadata.__all__, "_MEM_FORMAT_ENCODING")
    },
    # Up to torch 2.2, a tensor's properties were those of a ShardedTensor.
    (_SHARDED_TENSOR, "TensorProperties"): torch_metadata.TensorProperties,
    (_SHARDED_TENSOR, "MEM_FORMAT_ENCODING"): torch_metadata._MEM_FORMAT_ENCODING,
    # Training frameworks keep the ranks' plans here, to use them again.
    **{(planner.__name__, name): getattr(planner, name) for name in _PLAN_CLASSES},
    **{(kind.__module__, kind.__name__): kind for kind in (_StorageInfo, _StoragePrefix)},
    ("collections", "OrderedDict"): collections.OrderedDict,
    ("torch", "Size"): torch.Size,
    ("torch.serialization", "_get_layout"): torch.serialization._get_layout,
}


def metadata_url(directory: str, rank: int | None) -> str:
    """Ranks that save without collectives each have a file of their own."""
    return urls.join(directory, ".metadata" if rank is None else f"__{rank}.metadata")


class Directory:
    """Where a checkpoint lies: the part of torch's interface that reader and writer share."""

    def __init__(self, url: urls.URL, *, client: Client | None = None) -> None:
        self._client = client or default_client()
        self._url = urls.to_url(url)

    @property
    def checkpoint_id(self) -> str:
        return self._url

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: str | os.PathLike[str]) -> bool:
        """Whether keelfs has a filesystem for this URL."""
        try:
            url = urls.to_url(checkpoint_id)
            registry.lookup(urls.scheme_of(url), url)
        except (TypeError, InvalidURLError, PluginError):
            return False
        return True

    def reset(self, checkpoint_id: str | os.PathLike[str] | None = None) -> None:
        """Prepare for another save or load, elsewhere if `checkpoint_id` is given."""
        self._url = urls.to_url(checkpoint_id or self._url)


def read_metadata(file: File) -> Metadata:
    """Unpickle, building only the classes that torch's own writer puts there."""
    stream = io.BytesIO(file.read_all(MAX_METADATA_BYTES))
    metadata = _Unpickler(file, _MAX_GROWTH * file.size).unpickle(stream)
    places = getattr(metadata, "storage_data", None)
    if not isinstance(metadata, Metadata) or not isinstance(places, dict):
        raise file.error("it is not the metadata of a distributed checkpoint")
    for place in places.values():
        fields = [getattr(place, name, None) for name in ("relative_path", "offset", "length")]
        if list(map(type, fields)) != [str, int, int]:
            raise file.error("corrupt: an item has no file, offset or length")
    return metadata


class _Unpickler(Unpickler):
    def resolve(self, module: str, name: str) -> Any:
        if module == "torch" and isinstance(dtype := vars(torch).get(name), torch.dtype):
            return dtype
        if module in ("pathlib", "pathlib._local") and name.endswith("Path"):  # where it was saved
            return pathlib.PureWindowsPath if "Windows" in name else pathlib.PurePosixPath
        module = module.replace("._shard.checkpoint", ".checkpoint")  # torch 1.13
        return _ALLOWED.get((module, name))
