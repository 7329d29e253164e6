"""An iterable data set of the samples in shards."""

import dataclasses
import hashlib
import operator
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any

from keelfs.client import Client
from keelfs.data import pytorch
from keelfs.data.epoch import Cursor, Epoch, Plan, Position, Reader
from keelfs.data.formats import FORMATS, format_of
from keelfs.data.sharding import checked_shard
from keelfs.data.shards import Format
from keelfs.data.sources import Source, file_name, resolve
from keelfs.errors import redact

_STATE_VERSION = 1
_COUNTERS = ("epoch", "count", "lap", "next_part", "random")
_NAMES_CHECKED = 10_000


class Stream(pytorch.IterableDataset):
    """The samples of a folder, a glob, a list or a `Manifest` of shards, fetched ahead.

    `format` is "tar", "tfrecord", "lines", "jsonl" or "file"; by default the suffix tells.
    `shuffle` is a seed, the same on every rank, and samples are mixed within `shuffle_bytes`.
    Each sample goes to one worker of one rank. `shard` is `(rank, world)`, by default those of
    `torch.distributed`. With `samples_per_rank`, a rank stops there, or repeats samples to get
    there. `transform` is given each sample, and its result takes the sample's place.
    """

    def __init__(
        self,
        source: Source,
        format: str | None = None,
        shuffle: int | None = None,
        shard: tuple[int, int] | None = None,
        transform: Callable[[Any], Any] | None = None,
        *,
        samples_per_rank: int | None = None,
        shuffle_bytes: int = 64 * 2**20,
        client: Client | None = None,
    ) -> None:
        if format is not None and format not in FORMATS:
            raise ValueError(f"format must be one of {', '.join(FORMATS)}, not {format!r}")
        seed = None if shuffle is None or shuffle is False else int(operator.index(shuffle))
        shuffle_bytes = _natural("shuffle_bytes", shuffle_bytes)
        if samples_per_rank is not None:
            samples_per_rank = _natural("samples_per_rank", samples_per_rank)
        self._shard = None if shard is None else checked_shard(shard)
        self._client, self.urls = resolve(client, source, indexes=format == "file")
        self.transform = transform
        spread = self.urls[:: len(self.urls) // _NAMES_CHECKED + 1]
        kind = _common_format(spread) if format is None else FORMATS[format]
        self._plan = Plan(self.urls, kind, seed, shuffle_bytes, samples_per_rank)
        # Without their folder, so that a state also fits a copy of the data set.
        names = ascii([len(self.urls), *map(file_name, spread)])
        self._identity = {
            "files": hashlib.sha256(names.encode()).hexdigest()[:16],
            "format": kind.name,
            "shuffle": seed,
            "shuffle_bytes": shuffle_bytes,
            "samples_per_rank": samples_per_rank,
        }
        self._parents_rank: tuple[int, int] | None = None
        self._epoch: int | None = None
        self._position: Position | None = None
        self._resumes = self._has_run_in_worker = False
        self._shared_epoch = pytorch.SharedInteger(-1)
        self._read_by_workers = pytorch.SharedInteger(False)

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the next iterations. A loaded state of another epoch is dropped."""
        self._epoch = _natural("epoch", epoch)
        self._shared_epoch.set(self._epoch)
        self._read_by_workers.set(False)
        if self._position and not (self._resumes and self._position.epoch == epoch):
            self._position, self._resumes = None, False

    def __iter__(self) -> Generator[Any, None, None]:
        reader, in_worker = self._reader(), pytorch.worker() is not None
        self._read_by_workers.set(in_worker)
        if self._has_run_in_worker and (latest := self._shared_epoch.get()) >= 0:
            self._epoch = latest  # a persistent worker's copy was made in an earlier epoch
        self._has_run_in_worker = in_worker
        loaded = self._position if self._resumes else None
        if loaded and loaded.count and loaded.reader != reader:
            raise ValueError(
                f"This state was saved by {loaded.reader}, and cannot resume {reader}. Each rank "
                "needs its own state, and a DataLoader with workers must be a StatefulDataLoader"
            )
        if not loaded or not loaded.count:
            self._position = Position(loaded.epoch if loaded else self._epoch or 0, reader)
        self._resumes = False
        assert self._position
        return Epoch(self._client, self._plan, self._position, self.transform).samples()

    def _reader(self) -> Reader:
        rank = self._shard or pytorch.rank() or self._parents_rank or (0, 1)
        return Reader(*rank, *(pytorch.worker() or (0, 1)))

    def state_dict(self) -> dict[str, Any]:
        """Where this reader's latest iteration stands, as a small dict that JSON can hold."""
        if self._read_by_workers.get() and not pytorch.worker():
            raise RuntimeError(
                "A DataLoader's workers read this stream, and only they know where it stands; "
                "use the state_dict() of torchdata's StatefulDataLoader"
            )
        position = self._position or Position(self._epoch or 0, self._reader())
        return {
            "version": _STATE_VERSION,
            **self._identity,
            **{name: getattr(position, name) for name in _COUNTERS},
            "reader": list(position.reader),
            "cursors": [list(dataclasses.astuple(cursor)) for cursor in position.cursors],
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration go on from the sample after the last one given before `state`."""
        if (version := state.get("version")) != _STATE_VERSION:
            raise ValueError(
                f"This is no state of a Stream, or a later keelfs's (version {version})"
            )
        try:
            different = [name for name, value in self._identity.items() if state[name] != value]
            position = Position(
                reader=Reader(*(_natural("reader", each) for each in state["reader"])),
                cursors=[Cursor(*(_natural("cursor", n) for n in row)) for row in state["cursors"]],
                **{name: _natural(name, state[name]) for name in _COUNTERS},
            )
        except (KeyError, TypeError) as error:
            raise ValueError(f"This state of a Stream is damaged ({error!r})") from None
        if different:
            raise ValueError(f"This state is of a Stream that differs in: {', '.join(different)}")
        # A StatefulDataLoader loads a finished epoch's state after `set_epoch` has named the next.
        if self._epoch is None:
            self._epoch = position.epoch
        self._position, self._resumes = position, True
        self._read_by_workers.set(False)

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker is no member of its parent's process group.
        return vars(self) | {"_parents_rank": pytorch.rank() or self._parents_rank}


def _natural(name: str, value: int) -> int:
    if (number := int(operator.index(value))) < 0:
        raise ValueError(f"{name} cannot be negative")
    return number


def _common_format(urls: Sequence[str]) -> Format:
    examples = {format_of(url): url for url in reversed(urls)}
    if len(examples) > 1:
        kinds = ", ".join(f"{redact(url)} ({kind.name})" for kind, url in examples.items())
        raise ValueError(f"The files are of several formats: {kinds}. Give a glob, or format=")
    return next(iter(examples), FORMATS["file"])
