"""Finds out what a URL holds, and opens it with that format."""

import contextlib
import errno
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from keelfs import urls
from keelfs.client import Client
from keelfs.errors import FormatError, is_absence, os_error, shown
from keelfs.filesystems import FileInfo
from keelfs.tasks import in_thread
from keelfs.tensors.arrays.entries import Catalog
from keelfs.tensors.files import File
from keelfs.tensors.formats import npy, npz, safetensors, zips
from keelfs.tensors.formats.pytorch import legacy
from keelfs.tensors.formats.pytorch import reader as pytorch
from keelfs.tensors.formats.tensorflow import bundle
from keelfs.tensors.locations import is_file, root_as_directory, stem_of, without_query
from keelfs.tensors.models import file_names, shards
from keelfs.tensors.models.file_names import format_by_name, single_name, split_variant

_READERS: dict[str, Callable[[File], Catalog]] = {
    "safetensors": safetensors.read,
    "npy": npy.read,
    "npz": npz.Arrays,
    "pytorch": pytorch.read,
}
# What transformers, diffusers and peft call their models, the one that wins first.
_USUAL_MODELS = (
    *("model.safetensors", "pytorch_model.bin"),
    *("diffusion_pytorch_model.safetensors", "diffusion_pytorch_model.bin"),
    *("adapter_model.safetensors", "adapter_model.bin"),
)
_PREFERRED_FORMATS = (("safetensors",), ("tensorflow",), ("pytorch", "npy", "npz"))


@dataclass(frozen=True)
class Finder:
    """Opens a file, a model's directory or a checkpoint's prefix; to read it all if `whole`."""

    client: Client
    format: str | None = None
    variant: str | None = None
    whole: bool = False

    def __post_init__(self) -> None:
        file_names.check_choices(self.format, self.variant)

    def open(self, url: str, version_id: str | None = None) -> Catalog:
        if version_id is not None:
            view = self.client.backend(url, version_id=version_id)
            # Where the id is a whole tree's, as a commit is, an ordinary URL can name it.
            if view.key(url) != self.client.backend(url).key(pinned := view.pin(url)):
                return self._open_version(url, version_id)
            url = pinned
        url = root_as_directory(self.client, url, named_as_file=_is_named_as_model(url))
        if data_file := re.fullmatch(r"(.*)\.data-\d+-of-\d+", without_query(url), re.DOTALL):
            url = data_file[1] + ".index"
        if self.variant and _is_named_as_model(url) and not self.client.isdir(url):
            url = file_names.with_variant(single_name(without_query(url)), self.variant)
        if not format_by_name(without_query(url)) and not self.client.settings(url).immutable:
            url = self.client.backend(url).pin(url)  # so that all shards are of one commit
        # A save may swap the single file and the index between the lookup and the opening.
        for _ in range(2):
            with contextlib.suppress(FileNotFoundError):
                return self._find_and_open(url)
        return self._find_and_open(url)

    def _open_version(self, url: str, version_id: str) -> Catalog:
        if single_name(url) != url or url.endswith((".index", "/checkpoint", "/")):
            reason = "A version_id names a version of one file, and this model has several"
            raise os_error(errno.EINVAL, url, reason)
        return self._open_file(url, version_id)

    def _find_and_open(self, url: str) -> Catalog:
        if _is_named_as_model(url):
            try:
                return self._open_file(url)
            except OSError as error:
                if not (is_absence(error) or isinstance(error, IsADirectoryError)):
                    raise
        return self._open_file(self._resolve(url))

    def _resolve(self, url: str) -> str:
        """The file that a URL stands for, when it is not itself one with a known suffix."""
        client = self.client
        listing = in_thread(lambda: list(client.scandir(url)))
        try:
            for other in _other_names(without_query(url)):
                if is_file(client, other):
                    return other
            infos = listing.result()
        except OSError as error:
            if not isinstance(error, NotADirectoryError) and error.errno != errno.ENOTSUP:
                raise
            client.stat(url, fresh=True)  # raises if it is no file either
            return url
        finally:
            listing.cancel()
        return self._model_in(url, infos)

    def _open_file(self, url: str, version_id: str | None = None) -> Catalog:
        if self.variant and split_variant(single_name(without_query(url)))[1] != self.variant:
            raise os_error(errno.ENOENT, url, f"This model has no variant {self.variant!r}")
        file = File(self.client, url, whole=self.whole, version_id=version_id)
        try:
            return self._read(file)
        except BaseException:
            file.close()
            raise

    def _read(self, file: File) -> Catalog:
        url = without_query(file.url)
        if single_name(url) != url:
            return shards.Sharded(file, self._read_single)
        if url.endswith(".index") and self.format in (None, "tensorflow"):
            return bundle.Bundle(file)
        if urls.basename(url) == "checkpoint" and not _format_by_content(file):
            with file:
                return self._open_file(bundle.latest_checkpoint(file))
        return self._read_single(file)

    def _read_single(self, file: File) -> Catalog:
        named, found = format_by_name(without_query(file.url)), _format_by_content(file)
        if not self.format and (named, found) == ("safetensors", "pytorch"):
            raise file.error("it holds a pickle, despite its name; pass format='pytorch'")
        if found is None and named in (None, "pytorch", "tensorflow"):
            bundle.refuse_version_1(file)
        # Names mislead, but an `.npz` may start with any member.
        kind = self.format or ("npz" if (named, found) == ("npz", "pytorch") else found or named)
        if kind == "tensorflow":
            raise file.error("it is no TensorFlow checkpoint's index, data or `checkpoint` file")
        if kind is None:
            raise file.error(
                f"it starts with {file.head[:16]!r}, and its suffix names no tensor format; "
                f"those are {', '.join(file_names.SUFFIXES)}"
            )
        return _READERS[kind](file)

    def _model_in(self, directory: str, infos: list[FileInfo]) -> str:
        """The file that stands for the model in a directory."""
        files = {info.name: info for info in infos if not info.is_dir}
        models = self._models_among(files)
        chosen = [name for name in _USUAL_MODELS if name in models][:1]
        if not chosen and self.format in (None, "tensorflow") and not self.variant:
            if "checkpoint" in files:
                return files["checkpoint"].url
            if {"saved_model.pb", "saved_model.pbtxt"} & files.keys():
                return urls.join(directory, "variables", "variables.index")
        for kinds in _PREFERRED_FORMATS:
            chosen = chosen or sorted(name for name in models if format_by_name(name) in kinds)
        if len(chosen) > 1:
            raise FormatError(directory, f"it holds several models; name one of {shown(chosen)}")
        if not chosen:
            raise os_error(errno.ENOENT, directory, self._why_no_model([it.name for it in infos]))
        forms = [files[name] for name in file_names.forms(models[chosen[0]]) if name in files]
        return next((info for info in forms if info.version), forms[0]).url  # not a broken link

    def _models_among(self, files: Mapping[str, FileInfo]) -> dict[str, str]:
        """The models of the wanted format and variant, by their names without that variant."""
        # FAISS and TFRecord have `.index` files too.
        prefixes = {name.rpartition(".data-")[0] for name in files}
        names = {
            name
            for name in map(single_name, files)
            if (kind := format_by_name(name))
            and self.format in (None, kind)
            and not file_names.is_shard(name)
            and not file_names.is_stray(name)
            and not (name == "common.pt" and ".metadata" in files)  # Megatron's, with no weights
            and (kind != "tensorflow" or name.removesuffix(".index") in prefixes)
        }
        parts = {name: split_variant(name) for name in names}
        if self.variant:
            return {
                plain: name for name, (plain, variant) in parts.items() if variant == self.variant
            }
        # Only these formats have variants: `epoch.1.pt` beside `epoch.pt` is another model.
        varied = {stem_of(name) for name in names if name.endswith((".safetensors", ".bin"))}
        return {
            name: name
            for name, (plain, variant) in parts.items()
            if not (variant and stem_of(plain) in varied)
        }

    def _why_no_model(self, names: list[str]) -> str:
        if ".metadata" in names:
            return "This is a distributed checkpoint: read it with keelfs.tensors.dcp.StorageReader"
        if self.variant:
            return f"No {self.format or 'model'} file here has the variant {self.variant!r}"
        if self.format:
            return f"No model in this directory has the format {self.format!r}"
        if any(map(file_names.is_shard, names)):
            return "This directory has shards but no index; their save may not have finished"
        # Unfinished downloads, other formats and subdirectories show the cause by their names.
        names = [name for name in names if not name.endswith((".json", ".md", ".txt"))]
        others = sorted(name for name in names if not file_names.is_stray(name))
        return "No model is in this directory" + (f", only {shown(others)}" if others else "")


def _format_by_content(file: File) -> str | None:
    head = file.head
    if head[8:9] == b"{" and 8 + int.from_bytes(head[:8], "little") <= file.size:
        return "safetensors"
    if head.startswith(npy.MAGIC):
        return "npy"
    if head.startswith(zips.MAGIC):
        first_member = head[zips.LOCAL_HEADER.size :][: int.from_bytes(head[26:28], "little")]
        return "npz" if first_member.endswith(b".npy") else "pytorch"
    return "pytorch" if legacy.is_legacy(file) else None


def _is_named_as_model(url: str) -> bool:
    url = without_query(url)
    return single_name(url) != url or format_by_name(url) is not None


def _other_names(url: str) -> list[str]:
    """Where the tensors may be, if `url` is only what they were saved as, or a part of them."""
    if url.endswith("/"):
        return []
    if (single := single_name(url)).lower().endswith((".safetensors", ".bin")):
        return [name for name in file_names.forms(single) if name != url]
    if urls.basename(url) == "saved_model.pb":
        return [url.removesuffix("saved_model.pb") + "variables/variables.index"]
    return [url.removesuffix(".meta") + ".index"]
