"""Saves a safetensors model, in one file or many, so that a whole model is there at every step.

New files are written beside the earlier model. One atomic write, of the index or of the single
file, switches to them. Only then is the earlier model removed, its entry point first.
"""

from __future__ import annotations

import contextlib
import errno
import os
import warnings
from collections.abc import Collection, Mapping, Sequence

from keelfs import urls
from keelfs.client import Client, WriteFile, stat_or_none
from keelfs.errors import is_absence
from keelfs.settings import parse_size
from keelfs.tasks import in_thread, stop
from keelfs.tensors.batch import Meter
from keelfs.tensors.errors import FormatError
from keelfs.tensors.files import File, Progress, stem_of
from keelfs.tensors.formats.safetensors import Contents, Member
from keelfs.tensors.formats.shards import INDEX_SUFFIX, Index, is_shard
from keelfs.tensors.outgoing import Outgoing


def save(
    client: Client,
    url: str,
    tensors: Sequence[Outgoing],
    metadata: Mapping[str, str] | None,
    max_shard_size: int | str | None,
    progress: Progress | None,
) -> None:
    """Save the model whose single file is, or would be, `url`."""
    members = list(map(Member, tensors))
    groups = [members] if max_shard_size is None else _split(members, _bytes(max_shard_size))
    contents = [Contents(group, metadata) for group in groups]
    total = sum(member.nbytes for member in members)
    meter = Meter(progress, total)
    if len(contents) == 1:
        _save_single(client, url, contents[0], meter)
    else:
        _save_shards(client, url, contents, [member.name for member in members], total, meter)


def _bytes(size: int | str) -> int:
    if isinstance(size, str):
        with contextlib.suppress(ValueError):
            size = parse_size(size)
    if isinstance(size, str | bool) or not size >= 1:
        raise ValueError(f"max_shard_size must be bytes or a size such as '5GB', not {size!r}")
    return size


def _split(members: list[Member], limit: int) -> list[list[Member]]:
    groups: list[list[Member]] = [[]]
    size = 0
    for member in members:
        if size and member.nbytes and size + member.nbytes > limit:
            groups.append([])
            size = 0
        groups[-1].append(member)
        size += member.nbytes
    return groups


def _save_single(client: Client, url: str, contents: Contents, meter: Meter) -> None:
    index_url = url + INDEX_SUFFIX
    lookup = in_thread(_current_index, client, index_url)
    earlier = None
    try:
        with client.open(url, "wb", size_hint=contents.size, durable=True) as stream:
            contents.write(stream, meter)
            # One who may write but not read leaves any index there; readers take the newer form.
            with contextlib.suppress(PermissionError):
                earlier = lookup.result()
    finally:
        stop([lookup])
    if earlier is not None:
        _remove(client, index_url)
        _remove_shards(client, url, earlier, keep=())


def _save_shards(
    client: Client, url: str, contents: list[Contents], order: list[str], total: int, meter: Meter
) -> None:
    directory, index_url = urls.parent(url), url + INDEX_SUFFIX
    save_id = os.urandom(8).hex()
    names = _free_names(client, url, len(contents), save_id)
    shard_of = {
        member.name: name
        for name, shard in zip(names, contents, strict=True)
        for member in shard.members
    }
    written: list[str] = []
    switching = False
    try:
        for name, shard in zip(names, contents, strict=True):
            with _create(client, urls.join(directory, name), shard.size) as stream:
                shard.write(stream, meter)
            written.append(urls.join(directory, name))
        # Looked up now, not at the start, in case another save has finished meanwhile.
        earlier, single = _current_index(client, index_url), stat_or_none(client, url, fresh=True)
        index = Index({name: shard_of[name] for name in order}, single and single.version, save_id)
        switching = True
        with client.open(index_url, "wb", durable=True) as stream:
            stream.write(index.encode(total))
    except BaseException as error:
        with contextlib.suppress(OSError):
            if not switching or _surely_refused(client, index_url, save_id, error):
                client.remove_many(written)
        raise
    if single is not None and not single.is_dir:
        _remove(client, url)
    if earlier is not None:
        _remove_shards(client, url, earlier, keep=names)


def _free_names(client: Client, url: str, count: int, save_id: str) -> list[str]:
    """The usual name for each shard, unless a file has it or the current index speaks of it."""
    taken: set[str] = set()
    try:
        taken.update(client.listdir(urls.parent(url)))
    except OSError as error:
        if not is_absence(error):
            raise
    if earlier := _current_index(client, url + INDEX_SUFFIX):
        taken.update(map(urls.basename, earlier.weight_map.values()))
    names = []
    for number in range(1, count + 1):
        usual = f"{stem_of(url)}-{number:05d}-of-{count:05d}"
        free = f"{usual}.safetensors" not in taken
        names.append(f"{usual}.safetensors" if free else f"{usual}-{save_id}.safetensors")
    return names


def _create(client: Client, url: str, size: int) -> WriteFile:
    """Open a new file that cannot replace another save's, on backends that can promise that."""
    try:
        return client.open(url, "xb", size_hint=size, durable=True)
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
    return client.open(url, "wb", size_hint=size, durable=True)


def _current_index(client: Client, url: str) -> Index | None:
    """None if there is no index. One that cannot be understood names no shards."""
    try:
        with File(client, url) as file:
            return Index.read(file)
    except FormatError:
        return Index({})
    except OSError as error:
        if is_absence(error) or error.errno in (errno.EISDIR, errno.ENAMETOOLONG):
            return None
        raise


def _surely_refused(client: Client, index_url: str, save_id: str, error: BaseException) -> bool:
    """Whether an index whose write failed has not landed, and is no longer on its way."""
    if not isinstance(error, Exception) or isinstance(error, TimeoutError | ConnectionError):
        return False
    current = _current_index(client, index_url)
    return current is None or current.save_id != save_id


def _remove(client: Client, url: str) -> None:
    """Remove the earlier model's entry point. Failing to is an error: it still answers to a URL."""
    try:
        client.remove_many([url])
    except OSError as error:
        error.add_note("The new model is saved, but the earlier one is still beside it.")
        raise


def _remove_shards(client: Client, url: str, earlier: Index, keep: Collection[str]) -> None:
    """Remove the files that the earlier index lists, if they are named as this model's shards."""
    stems = (stem_of(url), urls.basename(url))
    names = {name for name in earlier.weight_map.values() if is_shard(name, stems)} - set(keep)
    try:
        client.remove_many([urls.join(urls.parent(url), name) for name in sorted(names)])
    except OSError as error:
        message = f"The model is saved, but shards of the earlier one remain: {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=5)
