"""Finds out what a URL holds, and opens it with that format."""

from __future__ import annotations

import errno
import posixpath
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from keelfs import urls
from keelfs.errors import is_absence, os_error
from keelfs.tasks import in_thread
from keelfs.tensors.entries import Catalog
from keelfs.tensors.errors import FormatError, shown
from keelfs.tensors.files import File, is_file, root_as_directory, without_query
from keelfs.tensors.formats import npy, npz, pytorch, safetensors, shards, tensor_bundle
from keelfs.tensors.formats.shards import INDEX_SUFFIX

if TYPE_CHECKING:
    from keelfs import FileInfo
    from keelfs.client import Client

PYTORCH_SUFFIXES = (".pt", ".pth", ".bin")

_READERS: dict[str, Callable[[File], Catalog]] = {
    ".safetensors": safetensors.read,
    ".npy": npy.read,
    ".npz": npz.read,
    ".ckpt": pytorch.read,
    **dict.fromkeys(PYTORCH_SUFFIXES, pytorch.read),
}
_ATTEMPTS = 3
_USUAL_MODELS = ("model.safetensors", "pytorch_model.bin")


def suffix_of(url: str) -> str:
    """The suffix in lower case; none for a URL that ends with a slash."""
    return "" if url.endswith("/") else posixpath.splitext(urls.basename(url))[1].lower()


def open_catalog(client: Client, url: str, *, whole: bool = False) -> Catalog:
    """Open a file, a model's directory or a checkpoint's prefix; to read it all if `whole`."""
    url = root_as_directory(client, url, named_as_file=_reader_for(client, url) is not None)
    # A save may swap the single file and the index between a lookup and the opening.
    for attempt in range(1, _ATTEMPTS + 1):
        if _reader_for(client, url):
            try:
                return _open_file(client, url, whole)
            except OSError as error:
                if not (is_absence(error) or isinstance(error, IsADirectoryError)):
                    raise
        try:
            return _open_file(client, _resolve(client, url), whole)
        except FileNotFoundError:
            if attempt == _ATTEMPTS:
                raise
    raise AssertionError


def _resolve(client: Client, url: str) -> str:
    """The file that a URL stands for, when it is not itself one with a known suffix."""
    listing = in_thread(lambda: list(client.scandir(url)))
    try:
        if not url.endswith("/") and is_file(client, other := _other_name(without_query(url))):
            return other
        files = {info.name: info for info in listing.result() if not info.is_dir}
    except OSError as error:
        if not isinstance(error, NotADirectoryError) and error.errno != errno.ENOTSUP:
            raise
        client.stat(url, fresh=True)  # raises if it is no file either
        return url
    finally:
        listing.cancel()
    return _model_in(client, url, files)


def _other_name(url: str) -> str:
    """Where the tensors are if `url` is only what they were saved as."""
    single = url.removesuffix(INDEX_SUFFIX)
    if suffix_of(single) in (".safetensors", ".bin"):
        return single if single != url else url + INDEX_SUFFIX
    return url + ".index"


def _reader_for(client: Client, url: str) -> Callable[[File], Catalog] | None:
    url = without_query(url)
    if url.endswith(INDEX_SUFFIX):
        read_shard = _READERS.get(suffix_of(url.removesuffix(INDEX_SUFFIX)), safetensors.read)
        return lambda file: shards.Sharded(client, file, read_shard)
    if url.endswith(".index"):
        return lambda file: tensor_bundle.Bundle(client, file)
    return _READERS.get(suffix_of(url))


def _open_file(client: Client, url: str, whole: bool) -> Catalog:
    if url.endswith("/checkpoint") or url == "checkpoint":
        with File(client, url) as state:
            url = tensor_bundle.latest_prefix(state) + ".index"
    reader = _reader_for(client, url)
    if reader is None:
        known = ", ".join([*_READERS, INDEX_SUFFIX, ".index"])
        raise FormatError(url, f"its suffix names no tensor format; those are {known}")
    file = File(client, url)
    try:
        if whole:
            file.expect_whole_read()
        file.limit_descriptors()
        return reader(file)
    except BaseException:
        file.close()
        raise


def _model_in(client: Client, directory: str, files: Mapping[str, FileInfo]) -> str:
    """The file that stands for the model in a directory."""
    models = {name.removesuffix(INDEX_SUFFIX) for name in files if not shards.is_shard(name)}
    for usual in _USUAL_MODELS:
        if usual in models:
            return _entry_point(files, usual)
    if "checkpoint" in files:
        return files["checkpoint"].url
    if {"saved_model.pb", "saved_model.pbtxt"} & files.keys():
        return urls.join(directory, "variables", "variables.index")
    for suffixes in (".safetensors",), (".index",), tuple(_READERS):
        found = sorted(name for name in models if suffix_of(name) in suffixes)
        if len(found) == 1:
            return _entry_point(files, found[0])
        if found:
            raise FormatError(directory, f"it holds several models; name one of {shown(found)}")
    reason = "No model is in this directory"
    if ".metadata" in files:
        reason = "This is a distributed checkpoint: read it with keelfs.tensors.dcp.StorageReader"
    elif any(map(shards.is_shard, files)):
        reason = "This directory has shards but no index; their save may not have finished"
    raise os_error(errno.ENOENT, directory, reason)


def _entry_point(files: Mapping[str, FileInfo], name: str) -> str:
    """The single file if there is one, as in transformers, and else the index."""
    forms = [files[form] for form in (name, name + INDEX_SUFFIX) if form in files]
    return next((info for info in forms if info.version), forms[0]).url  # a broken link has none
