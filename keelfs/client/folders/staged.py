"""`staged`: a local folder that is uploaded in an order which never shows half a model."""

import contextlib
import os
import pathlib
import posixpath
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator

from keelfs import urls
from keelfs.client.listing import forget_listings
from keelfs.client.moving import Moving
from keelfs.client.transfer.trees import Tree, without_implied
from keelfs.errors import is_absence, redact
from keelfs.filesystems import Progress

# Weights as the Hugging Face libraries name them: one file, a shard or an index, of any variant.
_WEIGHTS = re.compile(
    r"(?P<stem>.+?)(\.(?P<variant>[A-Za-z]\w*))?"
    r"(?P<shard>-\d+-of-\d+(-[0-9a-f]{16})?(\.(?P<late_variant>\w+))?)?"
    r"\.(?P<suffix>safetensors|bin|h5|msgpack)"
    r"(?P<index>\.index(\.(?P<index_variant>\w+))?\.json)?",
    re.DOTALL,
)
_is_index = re.compile(r".*\.index(\.\w+)?(\.json)?|checkpoint|\.metadata", re.DOTALL).fullmatch
_is_configuration = re.compile(r"(.*[_-])?config\.json|modules\.json|model_index\.json").fullmatch
_is_holding = re.compile(r"\.keelfs-[0-9a-f]{16}\.staged").fullmatch
_SAFETENSORS_STEMS = {
    "pytorch_model": "model",
    "adapter_model": "adapter_model",
    "diffusion_pytorch_model": "diffusion_pytorch_model",
}
_FULL_MODEL_STEMS = ("model", "pytorch_model")
_ADAPTER_CONFIG = "adapter_config.json"
# The phases in which files go up. The configuration of the whole folder is last.
_PHASES = _DATA, _INDEX, _CONFIGURATION, _TOP_CONFIGURATION = range(4)

# A model: its directory, stem, variant and suffix.
_Model = tuple[str, str, str | None, str]


@contextlib.contextmanager
def staged(client: Moving, url: str, progress: Progress | None) -> Iterator[pathlib.Path]:
    if urls.scheme_of(url) == "file" and not urls.split_scheme(url)[0]:
        url = os.path.join(os.getcwd(), url)  # the block may change the working directory
    if cache_dir := client.settings(url).cache_dir:
        os.makedirs(cache_dir, 0o700, exist_ok=True)
    _names_in(client, url)  # a wrong address fails before the work, not after it
    directory = tempfile.mkdtemp(prefix="keelfs-staged-", dir=cache_dir)
    try:
        yield pathlib.Path(directory)
    except BaseException:
        shutil.rmtree(directory, ignore_errors=True)
        raise
    try:
        _upload(client, directory, url, progress)
    except BaseException as error:
        kept = f"The files for {redact(url)!r} are kept in {directory}"
        if isinstance(error, OSError) and error.strerror:
            error.strerror = f"{error.strerror}. {kept}"
        else:
            error.add_note(kept)
        raise
    shutil.rmtree(directory, ignore_errors=True)


def _upload(client: Moving, directory: str, url: str, progress: Progress | None) -> None:
    entries = dict(without_implied(Tree(client._mount(directory), directory).entries()))
    # Looked at again, so that a link that leads nowhere fails before anything goes up.
    sizes = {path: os.path.getsize(info.url) for path, info in entries.items() if not info.is_dir}
    earlier = _earlier_weights(client, directory, url, sizes)
    # Shards that replaced their namesakes one by one would load as a mix of two models.
    contested = {path for path in earlier & sizes.keys() if _is_shard(path)}
    holding = urls.join(url, f".keelfs-{os.urandom(8).hex()}.staged")
    done, total = 0, sum(sizes.values())

    def send(paths: list[str]) -> None:
        nonlocal done
        pairs = [
            (f"{directory}/{path}", urls.join(holding if path in contested else url, path))
            for path in paths
        ]
        # A link may lead to a blob that other models share.
        client.remove_many(dst for _, dst in pairs if client.backend(dst).is_link(dst))
        report = progress and (lambda count, _: progress(done + count, total))
        client.copy_many(pairs, overwrite=True, durable=True, progress=report)
        done += sum(map(sizes.__getitem__, paths))

    data, indexes, *configuration = [
        [path for path in sizes if _phase_of(path) == phase] for phase in _PHASES
    ]
    try:
        send(data)
        if contested:
            models = set(map(_model_of, contested))
            stale = (
                path for path in earlier if _phase_of(path) == _INDEX and _model_of(path) in models
            )
            client.remove_many(urls.join(url, path) for path in stale)
            moves = [(urls.join(holding, path), urls.join(url, path)) for path in contested]
            client.rename_many(moves, overwrite=True, durable=True)
    finally:
        if earlier:
            _remove_holdings(client, url)
    if client.backend(url).capabilities.directories:
        for path in entries.keys() - sizes.keys():
            client.makedirs(urls.join(url, path))
    send(indexes)
    # Before their shards, so that no index is left without them.
    for shards in False, True:
        stale = (path for path in earlier - sizes.keys() if _is_shard(path) == shards)
        client.remove_many(urls.join(url, path) for path in stale)
    _disable_earlier_adapters(client, url, sizes)
    for paths in configuration:
        send(paths)


def _disable_earlier_adapters(client: Moving, url: str, paths: Collection[str]) -> None:
    """transformers would load an adapter in place of a new model that lies beside it."""
    folders = {folder for folder, stem, *_ in _models_in(paths) if stem in _FULL_MODEL_STEMS}
    for folder in folders:
        path = posixpath.join(folder, _ADAPTER_CONFIG)
        if path not in paths and _ADAPTER_CONFIG in _names_in(client, urls.join(url, folder)):
            # Renamed, not deleted: there may be no other copy of the adapter.
            config = urls.join(url, path)
            with contextlib.suppress(FileNotFoundError):  # another rank has done it
                client.rename(config, f"{config}.old", overwrite=True, durable=True)


def _models_in(paths: Collection[str]) -> set[_Model]:
    # Shards alone are no model: each rank may upload its own.
    return {model for path in paths if not _is_shard(path) and (model := _model_of(path))}


def _earlier_weights(client: Moving, directory: str, url: str, paths: Collection[str]) -> set[str]:
    """The files at `url` that belong to the models which these paths replace."""
    models = _models_in(paths)
    # A loader takes safetensors where it finds them, so they would hide a new PyTorch file.
    models |= {
        (folder, _SAFETENSORS_STEMS[stem], variant, "safetensors")
        for folder, stem, variant, suffix in models
        if suffix == "bin" and stem in _SAFETENSORS_STEMS
    }
    there = (
        posixpath.join(folder, name)
        for folder in {model[0] for model in models}
        for name in _names_in(client, urls.join(url, folder))
    )
    indexes = [path for path in paths if _model_of(path) and _phase_of(path) == _INDEX]
    named = b"".join(pathlib.Path(directory, path).read_bytes() for path in indexes)
    return {
        path
        for path in there
        if _model_of(path) in models
        # A new index may name shards that are there already.
        and (path in paths or os.fsencode(f'"{posixpath.basename(path)}"') not in named)
    }


def _phase_of(path: str) -> int:
    if path in ("config.json", "modules.json", "model_index.json"):
        return _TOP_CONFIGURATION
    name = posixpath.basename(path)
    return _CONFIGURATION if _is_configuration(name) else _INDEX if _is_index(name) else _DATA


def _model_of(path: str) -> _Model | None:
    folder, name = posixpath.split(path)
    if not (match := _WEIGHTS.fullmatch(name)):
        return None
    variant = match["variant"] or match["late_variant"] or match["index_variant"]
    return folder, match["stem"], variant, match["suffix"]


def _is_shard(path: str) -> bool:
    return bool((match := _WEIGHTS.fullmatch(posixpath.basename(path))) and match["shard"])


def _remove_holdings(client: Moving, url: str) -> None:
    """Remove the directories where shards have waited, those of killed uploads too."""
    with contextlib.suppress(OSError):
        for name in filter(_is_holding, _names_in(client, url)):
            client.rmtree(urls.join(url, name))


def _names_in(client: Moving, url: str) -> list[str]:
    forget_listings(client, url)
    try:
        return client.listdir(url)
    except FileNotFoundError as error:
        if is_absence(error):
            return []
        raise
