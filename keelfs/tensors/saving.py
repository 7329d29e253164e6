"""`save`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from keelfs import urls
from keelfs.errors import redact
from keelfs.tensors import publishing
from keelfs.tensors.batch import Meter
from keelfs.tensors.detect import PYTORCH_SUFFIXES, suffix_of
from keelfs.tensors.files import Progress, chosen_client, root_as_directory
from keelfs.tensors.formats import npy, npz, shard_writer
from keelfs.tensors.formats.shards import INDEX_SUFFIX
from keelfs.tensors.outgoing import Outgoing

if TYPE_CHECKING:
    from keelfs.client import Client

_SINGLE_FILE_SUFFIXES = (".npy", ".npz", *PYTORCH_SUFFIXES)
# `.h5` may be meant as a format; the ends of `Llama-3.1-8B` and `step.1000` cannot be.
_FORMAT_LIKE = re.compile(r"\.[a-z][a-z0-9]*")


def save(
    url: urls.URL,
    tensors: Mapping[str, Any],
    *,
    metadata: Mapping[str, str] | None = None,
    max_shard_size: int | str | None = None,
    progress: Progress | None = None,
    client: Client | None = None,
) -> None:
    """Save NumPy arrays or torch tensors durably, in the format that the suffix names.

    A directory stands for the `model.safetensors` in it. `metadata` and `max_shard_size` (bytes,
    or a text such as "5GB") are for safetensors. A save that fails leaves the earlier one whole.
    """
    url, client = urls.to_url(url), chosen_client(client)
    if not isinstance(tensors, Mapping):
        raise TypeError(f"tensors must map names to arrays; got a {type(tensors).__name__}")
    named_as_file = suffix_of(url) in (".safetensors", ".json", *_SINGLE_FILE_SUFFIXES)
    url = root_as_directory(client, url, named_as_file=named_as_file)
    suffix = suffix_of(url)
    if suffix not in _SINGLE_FILE_SUFFIXES:
        url = _safetensors_url(client, url)
        shard_writer.save(client, url, _outgoing(tensors), metadata, max_shard_size, progress)
        return
    if metadata or max_shard_size is not None:
        raise ValueError(f"a {suffix} file takes no metadata or max_shard_size; .safetensors does")
    if suffix in PYTORCH_SUFFIXES:
        from keelfs.tensors import torch_save

        state = torch_save.state_dict(tensors)
        total = sum(tensor.numel() * tensor.itemsize for tensor in state.values())
    else:
        members = list(map(npy.Member, _outgoing(tensors)))
        total = sum(member.tensor.nbytes for member in members)
        if suffix == ".npy" and len(members) != 1:
            raise ValueError(f"a .npy file holds one array, not {len(members)}; .npz holds many")
    meter = Meter(progress, total)
    with publishing.create(client, url, size_hint=total) as stream:
        if suffix == ".npy":
            members[0].write(stream, meter)
        elif suffix == ".npz":
            npz.write(stream, members, meter)
        else:
            torch_save.save_object(state, stream, meter)
        meter.finish()


def _outgoing(tensors: Mapping[str, Any]) -> list[Outgoing]:
    return [Outgoing(name, value) for name, value in tensors.items()]


def _safetensors_url(client: Client, url: str) -> str:
    if suffix_of(url.removesuffix(INDEX_SUFFIX)) == ".safetensors":
        return url.removesuffix(INDEX_SUFFIX)
    if not _FORMAT_LIKE.fullmatch(suffix_of(url)) or client.isdir(url):
        return urls.join(url, "model.safetensors")
    known = ", ".join((".safetensors", *_SINGLE_FILE_SUFFIXES))
    raise ValueError(
        f"{redact(url)}: no format has the suffix {suffix_of(url)!r}; "
        f"use one of {known}, or end a directory's name with a slash"
    )
