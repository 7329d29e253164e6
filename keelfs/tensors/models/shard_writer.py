"""Saves a safetensors model, in one file or many, so that a whole model is there at every step.

New files are written beside the earlier model, and one atomic step switches to them: writing the
single file or the index, or removing the single file that hides the new index.
"""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Collection, Mapping, Sequence

from keelfs import urls
from keelfs.client import Client
from keelfs.errors import FileChangedError
from keelfs.settings import parse_size
from keelfs.tasks import for_each
from keelfs.tensors.arrays.batch import Meter
from keelfs.tensors.arrays.outgoing import Outgoing
from keelfs.tensors.files import Progress, is_file, stem_of
from keelfs.tensors.formats.safetensors import Contents, Member
from keelfs.tensors.models import publishing
from keelfs.tensors.models.file_names import INDEX_SUFFIX, is_shard
from keelfs.tensors.models.shards import Index

_ATTEMPTS = 20

_SHARD_MEMORY = 64 << 20  # a few parts in flight, and a tensor's piece on its way from a device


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
    with publishing.create(client, url, size_hint=contents.size) as stream:
        contents.write(stream, meter)
    try:
        _remove_index(client, url)
    except OSError as error:
        error.add_note("The new model is saved, but the earlier one may still be beside it.")
        raise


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
    index = Index({name: shard_of[name] for name in order}, save_id).encode(total)
    written: list[str] = []
    switching = False

    def write(number: int) -> None:
        with publishing.create(client, written[number], size_hint=contents[number].size) as stream:
            contents[number].write(stream, meter)

    try:
        for name in names:
            if save_id not in name:  # another save may have chosen the usual name too
                publishing.reserve(client, urls.join(directory, name))
            written.append(urls.join(directory, name))
        fit = client.settings(url).transfer_bytes // _SHARD_MEMORY
        for_each(write, range(len(names)), min(fit, len(names), client.backend(url).parallelism))
        # Looked up now, not at the start, in case another save has finished meanwhile.
        earlier = _current_index(client, url)
        switching = True
        if earlier and earlier.content and earlier.content.retired:
            with publishing.locked(client, directory):  # or its removal would take ours away
                publishing.replace_locked(client, index_url, index, earlier)
        else:
            publishing.replace(client, index_url, index, earlier)
    except BaseException as error:
        with contextlib.suppress(OSError):
            if not switching or _surely_refused(client, url, save_id, error):
                client.remove_many(written)
        raise
    try:
        _remove_single(client, url)
    except BaseException:
        with contextlib.suppress(OSError):  # the single file still wins, so this save has failed
            _remove_index(client, url)
        raise
    finally:
        _remove_shards(client, url, earlier, keep=names)


def _remove_single(client: Client, url: str) -> None:
    """Remove the single file, if there is an index to take its place.

    The lock keeps two saves of different forms from removing each other.
    """
    if is_file(client, url):
        with publishing.locked(client, urls.parent(url)):
            if is_file(client, url + INDEX_SUFFIX):
                client.remove_many([url])


def _remove_index(client: Client, url: str) -> None:
    """Remove the index and its shards, if there is a single file to take their place."""
    index_url = url + INDEX_SUFFIX
    try:
        if _current_index(client, url) is None:
            return
    except PermissionError:  # one who may write but not read leaves it; the single file wins
        return
    with publishing.locked(client, urls.parent(url)):
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                earlier = _current_index(client, url)
                if earlier is None or not is_file(client, url):
                    return
                # Removing cannot be conditional. A save that finds the mark waits for the lock.
                marked = (earlier.content or Index({}))._replace(retired=True)
                publishing.replace_locked(client, index_url, marked.encode(0), earlier)
                break
            except FileChangedError:  # a sharded save got in between
                if attempt == _ATTEMPTS:
                    raise
        client.remove_many([index_url])
    _remove_shards(client, url, earlier, keep=())


def _free_names(client: Client, url: str, count: int, save_id: str) -> list[str]:
    """The usual name for each shard, unless a file has it or the current index speaks of it."""
    taken = set(publishing.names_in(client, urls.parent(url)))
    if (earlier := _current_index(client, url)) and earlier.content:
        taken.update(map(urls.basename, earlier.content.weight_map.values()))
    names = []
    for number in range(1, count + 1):
        usual = f"{stem_of(url)}-{number:05d}-of-{count:05d}"
        free = f"{usual}.safetensors" not in taken
        names.append(f"{usual}.safetensors" if free else f"{usual}-{save_id}.safetensors")
    return names


def _current_index(client: Client, url: str) -> publishing.Found[Index] | None:
    return publishing.find(client, url + INDEX_SUFFIX, Index.read)


def _surely_refused(client: Client, url: str, save_id: str, error: BaseException) -> bool:
    """Whether an index whose write failed has not landed, and is no longer on its way."""
    if publishing.may_still_land(error):
        return False
    current = _current_index(client, url)
    return not (current and current.content and current.content.save_id == save_id)


def _remove_shards(
    client: Client, url: str, earlier: publishing.Found[Index] | None, keep: Collection[str]
) -> None:
    """Remove the files that the earlier index lists, if they are named as this model's shards."""
    if earlier is None or earlier.content is None:
        return
    stems = (stem_of(url), urls.basename(url))
    listed = set(earlier.content.weight_map.values())
    names = {name for name in listed if is_shard(name, stems)} - set(keep)
    try:
        client.remove_many([urls.join(urls.parent(url), name) for name in sorted(names)])
    except OSError as error:
        message = f"The model is saved, but shards of the earlier one remain: {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=5)
