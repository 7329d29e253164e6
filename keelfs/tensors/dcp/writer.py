"""Saves a distributed checkpoint without touching the earlier one until the new one is whole."""

import contextlib
import errno
import io
import pickle
import uuid
import warnings
from typing import Any

from torch.distributed.checkpoint import storage
from torch.distributed.checkpoint.filesystem import _StorageInfo
from torch.distributed.checkpoint.metadata import Metadata, StorageMeta
from torch.distributed.checkpoint.planner import SavePlan, SavePlanner
from torch.futures import Future

from keelfs import urls
from keelfs.client import Client, stat_or_none
from keelfs.errors import FileChangedError, os_error, redact
from keelfs.tasks import in_thread
from keelfs.tensors.arrays.batch import Meter
from keelfs.tensors.arrays.outgoing import CountingSink
from keelfs.tensors.dcp.metadata import Directory, metadata_url, read_metadata
from keelfs.tensors.locations import beside
from keelfs.tensors.models import publishing
from keelfs.tensors.torch.memory import torch

_LAYOUT_VERSION = "1.0.0"
_DATA_SUFFIX = ".distcp"
_TAKEN = "A checkpoint is here already"


class StorageWriter(Directory, storage.StorageWriter):
    """The `storage_writer` of `dcp.save` and `dcp.async_save`, for the directory at `url`.

    Each save's data files have names of their own and `.metadata` is switched last, so a save
    that fails leaves the earlier checkpoint whole. `overwrite=False` refuses to replace one.
    """

    _rank = 0
    _lone_rank: int | None = None  # the rank, if it saves without the others
    _will_publish = False
    _earlier: publishing.Found[set[str]] | None = None  # as it was during the upload

    def __init__(
        self, url: urls.URL, *, overwrite: bool = True, client: Client | None = None
    ) -> None:
        super().__init__(url, client=client)
        self._overwrite = overwrite
        self._save_id = str(uuid.uuid4())

    def storage_meta(self) -> StorageMeta:
        return StorageMeta(checkpoint_id=redact(self._url), save_id=self._save_id)

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        """Begin a new save, and learn whether this rank saves on its own."""
        self._save_id = str(uuid.uuid4())
        self._rank = kwargs.get("rank", 0)
        self._lone_rank = None if kwargs.get("use_collectives", True) else self._rank
        self._will_publish = is_coordinator or self._lone_rank is not None
        self._earlier = None

    def prepare_local_plan(self, plan: SavePlan) -> SavePlan:
        """Refuse early what `finish` would."""
        url = metadata_url(self._url, self._lone_rank)
        if not self._overwrite and stat_or_none(self._client, url, fresh=True):
            raise os_error(errno.EEXIST, url, _TAKEN)
        return plan

    def prepare_global_plan(self, plans: list[SavePlan]) -> list[SavePlan]:
        """Add nothing: a planner may cache these plans, and use them for later saves."""
        return plans

    def write_data(self, plan: SavePlan, planner: SavePlanner) -> Future[list[storage.WriteResult]]:
        """Stream this rank's items into a file of a new name, one at a time."""
        results = []
        preparing = in_thread(self._prepare_switch) if self._will_publish else None
        if plan.items:
            name = f"__{self._rank}_{uuid.uuid4().hex[:16]}{_DATA_SUFFIX}"
            url = urls.join(self._url, name)
            size = sum(item.tensor_storage_size() or 0 for item in plan.items)
            with publishing.create(self._client, url, size_hint=size) as stream:
                for item in plan.items:
                    start = stream.tell()
                    _write_item(stream, planner.resolve_data(item))
                    place = _StorageInfo(name, start, stream.tell() - start)
                    results.append(storage.WriteResult(item.index, place.length, place))
        if preparing:
            with contextlib.suppress(OSError):  # `finish` tries again
                self._earlier = preparing.result()
        future: Future[list[storage.WriteResult]] = Future()
        future.set_result(results)
        return future

    def _prepare_switch(self) -> publishing.Found[set[str]]:
        """Make the requests that `finish` would wait for: a server's conditions are tested once."""
        url = metadata_url(self._url, self._lone_rank)
        self._client.backend(url).decides_conditions(url)
        return self._data_files(url)

    def encode(self, metadata: Metadata, results: list[list[storage.WriteResult]]) -> bytes:
        """Complete the metadata with where the items lie, and return it as a file."""
        metadata.version = _LAYOUT_VERSION
        metadata.storage_meta = self.storage_meta()
        metadata.storage_data = {item.index: item.storage_data for rank in results for item in rank}
        return pickle.dumps(metadata, protocol=4)

    def finish(self, metadata: Metadata, results: list[list[storage.WriteResult]]) -> None:
        """Switch to the new checkpoint, then remove the earlier one's data."""
        data, url = self.encode(metadata, results), metadata_url(self._url, self._lone_rank)
        own = _files_in(url, metadata)
        earlier = self._switch(url, data, own)
        shared = metadata_url(self._url, None)
        if self._lone_rank == 0 and (hiding := self._data_files(shared)).exists:
            # Readers prefer the shared file, which would hide this save.
            earlier |= hiding.content
            self._client.remove_many([shared])
        try:
            self._client.remove_many(sorted(earlier - own))
        except OSError as error:
            message = f"The checkpoint is saved, but data of the earlier one remains: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)

    def _switch(self, url: str, data: bytes, own: set[str]) -> set[str]:
        """Write the metadata and return the earlier one's data files, or else remove `own`."""
        earlier, self._earlier = self._earlier, None
        # Without a version, nothing would show that another save has replaced it since.
        if earlier and self._overwrite and (earlier.version or not earlier.exists):
            with contextlib.suppress(FileChangedError):  # another save has finished since
                publishing.replace(self._client, url, data, earlier, will_retry=True)
                return earlier.content
        try:
            earlier = self._data_files(url)
            if earlier.exists and not self._overwrite:
                raise os_error(errno.EEXIST, url, _TAKEN)
            publishing.replace(self._client, url, data, earlier)
        except (FileExistsError, FileChangedError):
            with contextlib.suppress(OSError):
                self._client.remove_many(sorted(own - self._data_files(url).content))
            if not self._overwrite:
                raise os_error(errno.EEXIST, url, _TAKEN) from None
            raise
        return earlier.content

    def _data_files(self, url: str) -> publishing.Found[set[str]]:
        """The data files of the checkpoint there now."""
        return publishing.find(self._client, url, lambda f: _files_in(url, read_metadata(f)), set())


def _files_in(url: str, metadata: Metadata) -> set[str]:
    names = {place.relative_path for place in metadata.storage_data.values()}
    return {beside(url, name) for name in names if name.endswith(_DATA_SUFFIX)}


def _write_item(stream: Any, data: Any) -> None:
    """Write a tensor, or the bytes of another value, as torch's own writer does."""
    if isinstance(data, io.BytesIO):
        stream.write(data.getbuffer())
        return
    tensor = data.detach().cpu()
    if tensor.untyped_storage().nbytes() != tensor.nbytes:  # `torch.save` writes all the storage
        tensor = tensor.clone()
    with CountingSink(stream, Meter()) as sink:
        torch.save(tensor, sink)
