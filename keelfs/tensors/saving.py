"""`save`."""

import contextlib
import re
from collections.abc import Mapping
from typing import Any

from keelfs import urls
from keelfs.client import Client, default_client
from keelfs.errors import redact
from keelfs.filesystems import Progress
from keelfs.settings import values
from keelfs.tensors.arrays.batch import Meter
from keelfs.tensors.arrays.outgoing import CountingSink
from keelfs.tensors.formats import npy, npz
from keelfs.tensors.locations import is_file, root_as_directory
from keelfs.tensors.models import file_names, publishing
from keelfs.tensors.models.file_names import format_by_name, suffix_of
from keelfs.tensors.models.shard_writer import ModelWriter
from keelfs.tensors.torch import outgoing

_SUFFIXES = (".safetensors", ".npy", ".npz", ".pt", ".pth", ".bin")
# `.h5` may be meant as a format; the ends of `Llama-3.1-8B` and `step.1000` cannot be.
_FORMAT_LIKE = re.compile(r"\.[a-z][a-z0-9]*")


def save(
    url: urls.URL,
    tensors: Mapping[str, Any],
    *,
    format: str | None = None,
    variant: str | None = None,
    metadata: Mapping[str, str] | None = None,
    max_shard_size: int | str | None = None,
    progress: Progress | None = None,
    client: Client | None = None,
) -> None:
    """Save NumPy arrays or torch tensors durably, in `format` or the one that the suffix names.

    A directory stands for the `model.safetensors` in it. `metadata` and `max_shard_size` (bytes,
    or a text such as "5GB") are for safetensors. `variant`, such as "fp16", goes into the names as
    in transformers. A save that fails leaves the earlier one whole.
    """
    url, client = urls.to_url(url), client or default_client()
    if not isinstance(tensors, Mapping):
        raise TypeError(f"tensors must map names to arrays; got a {type(tensors).__name__}")
    for name in tensors:
        if not isinstance(name, str):
            raise TypeError(f"a tensor's name must be a str, not {name!r}")
    file_names.check_choices(format, variant)
    url, format = _destination(client, url, format)
    if variant is not None:
        if format_by_name(url) is None:
            raise ValueError(f"{redact(url)}: a variant needs a directory or a format's suffix")
        url = file_names.with_variant(url, variant)
    if format == "safetensors":
        if max_shard_size is not None and suffix_of(url) != ".safetensors":
            raise ValueError(f"{redact(url)}: shards need a directory or a .safetensors name")
        index_url = url + file_names.INDEX_SUFFIX
        # `model.fp16.safetensors.index.json` wins over the usual name, so it is kept up to date.
        if variant and not is_file(client, index_url):
            index_url = file_names.variant_index(url)
        writer = ModelWriter(client, url, index_url, progress)
        writer.save(
            map(outgoing, tensors, tensors.values()), metadata, _shard_bytes(max_shard_size)
        )
        return
    if metadata or max_shard_size is not None:
        raise ValueError(f"{format} takes no metadata or max_shard_size; safetensors does")
    if format == "pytorch":
        from keelfs.tensors.torch.memory import torch
        from keelfs.tensors.torch.saving import state_dict

        state = state_dict(tensors)
        total = sum(tensor.numel() * tensor.itemsize for tensor in state.values())
    else:
        sources = list(map(outgoing, tensors, tensors.values()))
        arrays = {source.name: npy.encode(source) for source in sources}
        total = sum(source.nbytes for source in sources)
        if format == "npy" and len(arrays) != 1:
            raise ValueError(f"a .npy file holds one array, not {len(arrays)}; .npz holds many")
    meter = Meter(progress, total)
    with publishing.create(client, url, total) as stream, CountingSink(stream, meter) as sink:
        if format == "pytorch":
            torch.save(state, sink)
        elif format == "npz":
            npz.write(sink, arrays)
        else:
            for chunk in arrays.popitem()[1]:
                sink.write(chunk)
        meter.finish()


def _shard_bytes(size: int | str | None) -> int | None:
    if isinstance(size, str):
        with contextlib.suppress(ValueError):
            size = values.size(size)
    if isinstance(size, str | bool) or not (size is None or size >= 1):
        raise ValueError(f"max_shard_size must be bytes or a size such as '5GB', not {size!r}")
    return size


def _destination(client: Client, url: str, format: str | None) -> tuple[str, str]:
    """The file to write, and its format."""
    if format == "tensorflow":
        raise ValueError("TensorFlow checkpoints can only be read")
    single = url.removesuffix(file_names.INDEX_SUFFIX)
    single = single if suffix_of(single) == ".safetensors" else url
    # A `.ckpt` is expected to hold a trainer's state, and an `.index` is TensorFlow's.
    named = None if suffix_of(single) in (".ckpt", ".index") else format_by_name(single)
    url = root_as_directory(client, url, named_as_file=bool(named or format))
    if not url.endswith("/"):
        if named:
            return single, format or named
        if (format or _FORMAT_LIKE.fullmatch(suffix_of(url))) and not client.isdir(url):
            if format:
                return url, format
            raise ValueError(
                f"{redact(url)}: no format has the suffix {suffix_of(url)!r}; use one of "
                f"{', '.join(_SUFFIXES)}, pass format=, or end a directory's name with a slash"
            )
    if format not in (None, "safetensors"):
        raise ValueError(f"{redact(url)} is a directory; name the {format} file in it")
    return urls.join(url, "model.safetensors"), "safetensors"
