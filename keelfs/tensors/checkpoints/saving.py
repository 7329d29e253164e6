"""One save, as each rank carries it out."""

from typing import Any

from fastcrc import crc64

from keelfs import urls
from keelfs.tensors.arrays.batch import Meter
from keelfs.tensors.checkpoints.encoding import Encoded, merged
from keelfs.tensors.checkpoints.folder import Folder, Save
from keelfs.tensors.checkpoints.ranks import Ranks
from keelfs.tensors.checkpoints.snapshot import Snapshot, contents_of
from keelfs.tensors.models import publishing
from keelfs.tensors.torch import outgoing

# The share of the state's size that the upload of sharded tensors may take as buffers.
_SPARE = 0.08


class Saving:
    """`capture` runs while training stands still; `write` may run beside it."""

    def __init__(self, folder: Folder, ranks: Ranks, snapshot: Snapshot | None) -> None:
        self._folder = folder
        self._ranks = ranks
        self._snapshot = snapshot
        self._shards: list[tuple[Any, Any]] = []
        # Only the first rank has these.
        self._unpublished: Save | None = None
        self._metadata: Any = None

    def capture(self, step: Any, state: Any) -> None:
        """Take the state apart, and copy it if there is a snapshot."""

        def offer() -> int:
            self.step = checked_step(step)
            encoded = Encoded(state)
            self._tree, self._references = encoded.tree, encoded.references
            self._tensors = encoded.tensors
            if encoded.sharded:
                from keelfs.tensors.checkpoints import sharded

                self._shards = sharded.local_shards(encoded.sharded)
            if self._snapshot is None:
                contents_of(self._tensors)  # refuses more tensors than a file holds
            else:
                items, shards = [[each[at] for each in self._shards] for at in (0, 1)]
                self._tensors, copies = self._snapshot.take(self._tensors, shards)
                self._shards = list(zip(items, copies, strict=True))
            return self.step

        def same_step(steps: list[int]) -> list[int]:
            if len(set(steps)) > 1:
                raise ValueError(f"The ranks save different steps: {sorted(set(steps))}")
            return steps

        self._ranks.agree(offer, same_step)

    def write(self, keep: int | None) -> None:
        """Store what was captured, publish the step, and delete the steps beyond `keep`."""
        ranks = self._ranks
        owners = ranks.agree(self._fingerprints, _first_holders)
        for node in self._references:
            node["rank"] = owners[node["name"]]
        own = {name: value for name, value in self._tensors.items() if owners[name] == ranks.rank}
        try:
            items = [item for item, _ in self._shards]
            save, plan = ranks.agree(lambda: (self._tree, items), self._begin)
            ranks.agree(lambda: self._upload(save, own, plan), lambda done: self._end(done, keep))
        except BaseException:
            if self._unpublished:
                self._folder.abandon(self._unpublished)
            raise

    def _fingerprints(self) -> dict[str, object]:
        """What tells replicated tensors from those of one rank, such as a random state."""
        if self._ranks.count == 1:
            return dict.fromkeys(self._tensors)
        found: dict[str, object] = {}
        for name, value in self._tensors.items():
            tensor, crc = outgoing(name, value), 0
            for chunk in tensor.chunks(tensor.dtype):
                crc = crc64.xz(chunk, crc)
            found[name] = str(tensor.dtype), tensor.shape, crc
        return found

    def _begin(self, offers: list[tuple[Any, list[Any]]]) -> list[tuple[Save, Any]]:
        trees, items = zip(*offers, strict=True)
        plans: list[Any] = [None] * len(offers)
        if any(items):
            from keelfs.tensors.checkpoints import sharded

            plans, self._metadata = sharded.plan(list(items))
        tree = merged(dict(enumerate(trees)), len(trees))
        self._unpublished = save = self._folder.begin(self.step, len(trees), tree)
        return [(save, plan) for plan in plans]

    def _upload(self, save: Save, own: dict[str, Any], plan: Any) -> tuple[list[str], list[Any]]:
        """Write this rank's files. Return their names, and where each sharded tensor lies."""
        folder, client, rank = self._folder, self._folder.client, self._ranks.rank
        written, places = [], []
        if own or rank == 0:
            url = folder.tensors_url(save, rank)
            written.append(urls.basename(url))
            if self._snapshot is not None:
                client.write_bytes(url, self._snapshot.as_file(own), durable=True)
            else:
                contents = contents_of(own)
                with publishing.create(client, url, size_hint=contents.size) as stream:
                    contents.write(stream, Meter())
        if plan is not None:
            from keelfs.tensors.checkpoints import sharded

            values = [*self._tensors.values(), *(shard for _, shard in self._shards)]
            spare = sum(value.nbytes for value in values) * (_SPARE if self._snapshot else 1)
            places = sharded.write(
                client, folder.data_url(save), rank, plan, self._shards, int(spare)
            )
            written += {place.storage_data.relative_path for place in places}
        return written, places

    def _end(self, uploads: list[tuple[list[str], list[Any]]], keep: int | None) -> list[None]:
        folder, save = self._folder, self._unpublished
        assert save is not None
        try:
            others = [folder.data_url(save, name) for names, _ in uploads[1:] for name in names]
            folder.client.stat_many(others, fresh=True)
        except FileNotFoundError as error:
            error.add_note("Another rank wrote this file. All ranks must reach the same storage.")
            raise
        if self._metadata is not None:
            from keelfs.tensors.checkpoints import sharded

            places = [each for _, each in uploads]
            sharded.finish(folder.client, folder.data_url(save), self._metadata, places)
        self._unpublished = None  # from here on, a request that fails may still land
        folder.publish(save, keep)
        return [None] * len(uploads)


def checked_step(step: Any) -> int:
    """A step as an `int`, which it may also be as an array or a tensor."""
    if isinstance(step, bool) or not hasattr(step, "__index__"):
        raise TypeError(f"A step must be an integer, not a {type(step).__name__}")
    if (number := int(step.__index__())) < 0:
        raise ValueError(f"A step cannot be negative, as {number} is")
    return number


def _first_holders(fingerprints: list[dict[str, object]]) -> list[dict[str, int]]:
    """For each rank's tensors, the lowest rank that has an equal one of the same name."""
    first: dict[tuple[str, object], int] = {}
    return [
        {name: first.setdefault((name, mark), rank) for name, mark in marks.items()}
        for rank, marks in enumerate(fingerprints)
    ]
