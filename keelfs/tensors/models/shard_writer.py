"""Saves a safetensors model, in one file or many, so that a whole model is there at every step.

New files are written beside the earlier model, and one atomic step switches to them: writing the
single file or the index, or removing the single file that hides the new index.
"""

import contextlib
import os
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping

from keelfs import urls
from keelfs.client import Client
from keelfs.errors import FileChangedError
from keelfs.filesystems import Progress
from keelfs.tasks import for_each
from keelfs.tensors.arrays.batch import Meter, in_groups
from keelfs.tensors.arrays.outgoing import Outgoing
from keelfs.tensors.formats.safetensors import Contents, Member
from keelfs.tensors.locations import is_file, stem_of
from keelfs.tensors.models import publishing
from keelfs.tensors.models.file_names import is_shard
from keelfs.tensors.models.shards import Index

_ATTEMPTS = 20
_HELD = contextlib.nullcontext()  # in place of the lock, for one who has it

_SHARD_MEMORY = 64 << 20  # a few parts in flight, and a tensor's piece on its way from a device


class ModelWriter:
    """One save of the model whose single file is, or would be, `url`."""

    def __init__(self, client: Client, url: str, index_url: str, progress: Progress | None) -> None:
        self._client = client
        self._url = url
        self._index_url = index_url
        self._progress = progress
        self._directory = urls.parent(url)
        self._save_id = os.urandom(8).hex()
        self._shard_names: dict[int, str] = {}  # those that this save has taken, by number
        self._turn = threading.Lock()

    def save(
        self, tensors: Iterable[Outgoing], metadata: Mapping[str, str] | None, limit: int | None
    ) -> None:
        """Replace the earlier model, in whichever form it lies. A shard has up to `limit` bytes."""
        members = list(map(Member, tensors))
        self._total = sum(member.nbytes for member in members)
        groups = in_groups(members, lambda member: member.nbytes, limit or self._total)
        self._files = [Contents(group, metadata) for group in groups]
        if len(groups) > 1:
            self._save_shards({it.name: n for n, group in enumerate(groups) for it in group})
            return
        self._write(lambda _: self._url)
        try:
            self._remove_index()
        except OSError as error:
            error.add_note("The new model is saved, but the earlier one may still be beside it.")
            raise

    def _write(self, url_of: Callable[[int], str]) -> None:
        """Write the files side by side. After a failure the others stop at their next tensor.

        They are not cancelled: a request that is cut off might land after the clean-up.
        """
        client, files = self._client, self._files
        failures: list[BaseException] = []

        def report(done: int, total: int) -> None:
            if failures:
                raise failures[0]
            if self._progress is not None:
                self._progress(done, total)

        def write(number: int) -> None:
            try:
                with publishing.create(client, url_of(number), files[number].size) as stream:
                    files[number].write(stream, meter)
            except BaseException as error:
                failures.append(error)

        meter = Meter(report, self._total)
        fit = max(client.settings(self._url).transfer_bytes // _SHARD_MEMORY, 1)
        at_once = min(fit, len(files), client.backend(self._url).parallelism)
        for_each(write, (number for number in range(len(files)) if not failures), at_once)
        if failures:
            raise failures[0]

    def _save_shards(self, shard_of: dict[str, int]) -> None:
        taken = set(publishing.names_in(self._client, self._directory))
        taken.update(map(urls.basename, self._current_index().content.weight_map.values()))
        switching = False
        try:
            self._write(lambda number: self._take_name(number, taken))
            weight_map = {name: self._shard_names[number] for name, number in shard_of.items()}
            index = Index(weight_map, self._save_id).encode(self._total)
            # Looked up now, not at the start, in case another save has finished meanwhile.
            earlier = self._current_index()
            switching, retired = True, bool(earlier.content.retired)
            lock = _HELD if retired else None
            # The save that has retired an index holds the lock until it has removed it.
            with self._locked() if retired else contextlib.nullcontext():
                publishing.replace(self._client, self._index_url, index, earlier, lock=lock)
        except BaseException as error:
            with contextlib.suppress(OSError):
                if not switching or not self._may_have_switched(error):
                    self._remove(self._shard_names.values())
            raise
        try:
            self._remove_single()
        except BaseException:
            with contextlib.suppress(OSError):  # the single file still wins, so this save failed
                self._remove_index()
            raise
        finally:
            self._remove_shards(earlier.content, keep=self._shard_names.values())

    def _take_name(self, number: int, taken: set[str]) -> str:
        """The URL for a shard: the usual one if that is free, and else one of this save's own.

        An empty file reserves the usual name. Writing the whole shard on that condition would fail
        only after the upload, and some servers decide none for an upload in parts.
        """
        stem = f"{stem_of(self._url)}-{number + 1:05d}-of-{len(self._files):05d}"
        name, usual = f"{stem}-{self._save_id}.safetensors", f"{stem}.safetensors"
        if usual not in taken:
            with contextlib.suppress(FileChangedError):
                url = urls.join(self._directory, usual)
                publishing.replace(
                    self._client, url, b"", publishing.Found(None), lock=self._locked()
                )
                name = usual
        self._shard_names[number] = name
        return urls.join(self._directory, name)

    def _may_have_switched(self, error: BaseException) -> bool:
        if not isinstance(error, Exception) or isinstance(error, TimeoutError | ConnectionError):
            return True  # the request may be on its way
        return self._current_index().content.save_id == self._save_id

    def _remove_single(self) -> None:
        """Remove the single file, if there is an index to take its place.

        The lock keeps two saves of different forms from removing each other.
        """
        if is_file(self._client, self._url):
            with self._locked():
                if is_file(self._client, self._index_url):
                    self._client.remove_many([self._url])

    def _remove_index(self) -> None:
        """Remove the index and its shards, if there is a single file to take their place."""
        try:
            if not self._current_index().exists:
                return
        except PermissionError:  # one who may write but not read leaves it; the single file wins
            return
        with self._locked():
            for attempt in range(1, _ATTEMPTS + 1):
                try:
                    earlier = self._current_index()
                    if not earlier.exists or not is_file(self._client, self._url):
                        return
                    # No removal is conditional, so mark the index: other saves wait for the lock.
                    marked = earlier.content._replace(retired=True).encode(0)
                    publishing.replace(self._client, self._index_url, marked, earlier, lock=_HELD)
                    break
                except FileChangedError:  # a sharded save got in between
                    if attempt == _ATTEMPTS:
                        raise
            self._client.remove_many([self._index_url])
        self._remove_shards(earlier.content, keep=())

    def _remove_shards(self, earlier: Index, keep: Iterable[str]) -> None:
        """Remove the files that the earlier index lists, if named as this model's shards."""
        stems = (stem_of(self._url), urls.basename(self._url))
        unused = set(earlier.weight_map.values()).difference(keep)
        try:
            self._remove(name for name in unused if is_shard(name, stems))
        except OSError as error:
            message = f"The model is saved, but shards of the earlier one remain: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=5)

    def _remove(self, names: Iterable[str]) -> None:
        if names := sorted(names):
            self._client.remove_many([urls.join(self._directory, name) for name in names])

    def _current_index(self) -> publishing.Found[Index]:
        return publishing.find(self._client, self._index_url, Index.read, Index({}))

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        """This save's threads take turns: as rivals for the lock they would all back off."""
        with self._turn, publishing.locked(self._client, self._directory):
            yield
