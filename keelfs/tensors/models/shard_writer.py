"""Saves a safetensors model, in one file or many, so that a whole model is there at every step.

New files are written beside the earlier model, and one atomic step switches to them: writing the
single file or the index, or removing the single file that hides the new index.
"""

import contextlib
import os
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from keelfs import urls
from keelfs.client import Client
from keelfs.errors import FileChangedError
from keelfs.filesystems import Progress
from keelfs.settings import values
from keelfs.tasks import for_each
from keelfs.tensors.arrays.batch import Meter
from keelfs.tensors.arrays.outgoing import Outgoing
from keelfs.tensors.formats.safetensors import Contents, Member
from keelfs.tensors.locations import is_file, stem_of
from keelfs.tensors.models import publishing
from keelfs.tensors.models.file_names import is_shard
from keelfs.tensors.models.shards import Index

_ATTEMPTS = 20

_SHARD_MEMORY = 64 << 20  # a few parts in flight, and a tensor's piece on its way from a device


def _bytes(size: int | str) -> int:
    if isinstance(size, str):
        with contextlib.suppress(ValueError):
            size = values.size(size)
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


@dataclass(frozen=True)
class ModelWriter:
    """Saves the model whose single file is, or would be, `url`, and whose index `index_url`."""

    client: Client
    url: str
    index_url: str

    def save(
        self,
        tensors: Sequence[Outgoing],
        metadata: Mapping[str, str] | None,
        max_shard_size: int | str | None,
        progress: Progress | None,
    ) -> None:
        """Replace the earlier model, in whichever form it lies."""
        members = list(map(Member, tensors))
        groups = [members] if max_shard_size is None else _split(members, _bytes(max_shard_size))
        contents = [Contents(group, metadata) for group in groups]
        total = sum(member.nbytes for member in members)
        if len(groups) > 1:
            self._save_shards(groups, contents, total, progress)
            return
        self._write({self.url: contents[0]}, total, progress)
        try:
            self._remove_index()
        except OSError as error:
            error.add_note("The new model is saved, but the earlier one may still be beside it.")
            raise

    @property
    def _directory(self) -> str:
        return urls.parent(self.url)

    def _write(self, files: dict[str, Contents], total: int, progress: Progress | None) -> None:
        """Write files side by side. After a failure the others stop at their next tensor.

        They are not cancelled: a request that is cut off might land after the clean-up.
        """
        failures: list[BaseException] = []

        def report(done: int, total: int) -> None:
            if failures:
                raise failures[0]
            if progress is not None:
                progress(done, total)

        def write(url: str) -> None:
            try:
                with publishing.create(self.client, url, size_hint=files[url].size) as stream:
                    files[url].write(stream, meter)
            except BaseException as error:
                failures.append(error)

        meter = Meter(report, total)
        fit = max(self.client.settings(self.url).transfer_bytes // _SHARD_MEMORY, 1)
        at_once = min(fit, len(files), self.client.backend(self.url).parallelism)
        for_each(write, (url for url in files if not failures), at_once)
        if failures:
            raise failures[0]

    def _save_shards(
        self,
        groups: list[list[Member]],
        contents: list[Contents],
        total: int,
        progress: Progress | None,
    ) -> None:
        client, save_id = self.client, os.urandom(8).hex()
        names = self._free_names(len(groups), save_id)
        shard_of = {it.name: names[n] for n, group in enumerate(groups) for it in group}
        index = Index(shard_of, save_id).encode(total)
        written: list[str] = []
        switching = False
        try:
            for name in names:
                if save_id not in name:  # another save may have chosen the usual name too
                    publishing.reserve(client, urls.join(self._directory, name))
                written.append(urls.join(self._directory, name))
            self._write(dict(zip(written, contents, strict=True)), total, progress)
            # Looked up now, not at the start, in case another save has finished meanwhile.
            earlier = self._current_index()
            switching = True
            if earlier and earlier.content and earlier.content.retired:
                with publishing.locked(client, self._directory):  # until that save has removed it
                    publishing.replace_locked(client, self.index_url, index, earlier)
            else:
                publishing.replace(client, self.index_url, index, earlier)
        except BaseException as error:
            with contextlib.suppress(OSError):
                if not switching or not (publishing.may_still_land(error) or self._landed(save_id)):
                    client.remove_many(written)
            raise
        try:
            self._remove_single()
        except BaseException:
            with contextlib.suppress(OSError):  # the single file still wins, so this save failed
                self._remove_index()
            raise
        finally:
            self._remove_shards(earlier, keep=names)

    def _remove_single(self) -> None:
        """Remove the single file, if there is an index to take its place.

        The lock keeps two saves of different forms from removing each other.
        """
        if is_file(self.client, self.url):
            with publishing.locked(self.client, self._directory):
                if is_file(self.client, self.index_url):
                    self.client.remove_many([self.url])

    def _remove_index(self) -> None:
        """Remove the index and its shards, if there is a single file to take their place."""
        try:
            if self._current_index() is None:
                return
        except PermissionError:  # one who may write but not read leaves it; the single file wins
            return
        with publishing.locked(self.client, self._directory):
            for attempt in range(1, _ATTEMPTS + 1):
                try:
                    earlier = self._current_index()
                    if earlier is None or not is_file(self.client, self.url):
                        return
                    # No removal is conditional, so mark the index: other saves wait for the lock.
                    marked = (earlier.content or Index({}))._replace(retired=True).encode(0)
                    publishing.replace_locked(self.client, self.index_url, marked, earlier)
                    break
                except FileChangedError:  # a sharded save got in between
                    if attempt == _ATTEMPTS:
                        raise
            self.client.remove_many([self.index_url])
        self._remove_shards(earlier, keep=())

    def _free_names(self, count: int, save_id: str) -> list[str]:
        """The usual name for each shard, unless a file has it or the current index speaks of it."""
        taken = set(publishing.names_in(self.client, self._directory))
        taken.update(map(urls.basename, _shards_of(self._current_index())))
        usual = [f"{stem_of(self.url)}-{n:05d}-of-{count:05d}" for n in range(1, count + 1)]
        clashing = {stem: f"{stem}-{save_id}" for stem in usual if f"{stem}.safetensors" in taken}
        return [f"{clashing.get(stem, stem)}.safetensors" for stem in usual]

    def _current_index(self) -> publishing.Found[Index] | None:
        return publishing.find(self.client, self.index_url, Index.read)

    def _landed(self, save_id: str) -> bool:
        current = self._current_index()
        return bool(current and current.content and current.content.save_id == save_id)

    def _remove_shards(
        self, earlier: publishing.Found[Index] | None, keep: Collection[str]
    ) -> None:
        """Remove the files that the earlier index lists, if named as this model's shards."""
        stems = (stem_of(self.url), urls.basename(self.url))
        names = sorted(name for name in _shards_of(earlier) - set(keep) if is_shard(name, stems))
        try:
            if names:
                self.client.remove_many([urls.join(self._directory, name) for name in names])
        except OSError as error:
            message = f"The model is saved, but shards of the earlier one remain: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=5)


def _shards_of(index: publishing.Found[Index] | None) -> set[str]:
    return set(index.content.weight_map.values()) if index and index.content else set()
