"""One reader's way through an epoch, which can be taken up again at any sample."""

import itertools
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from keelfs.client import Client
from keelfs.data.blocks import read_blocks
from keelfs.data.sharding import Part, Share, permutation, seed_from
from keelfs.data.shards import Format, Shard, open_ahead
from keelfs.errors import file_changed

_MIXED_SHARDS = 8
# Park and Miller's generator, whose whole state is one number.
_MULTIPLIER, _MODULUS = 48271, 2**31 - 1
_NOTHING = object()


class Plan(NamedTuple):
    """What decides the samples of a stream, and their order."""

    urls: Sequence[str]
    format: Format
    seed: int | None
    shuffle_bytes: int
    samples_per_rank: int | None


class Reader(NamedTuple):
    rank: int = 0
    world: int = 1
    worker: int = 0
    workers: int = 1

    def after(self, steps: int) -> "Reader":
        """The reader so many further on, going round all the workers of all ranks."""
        index = (self.rank * self.workers + self.worker + steps) % (self.world * self.workers)
        return self._replace(rank=index // self.workers, worker=index % self.workers)


@dataclass
class Cursor:
    """The place in a shard that has been begun and not finished."""

    part: int  # its index in the reader's share
    size: int  # of the file
    offset: int = 0  # where the current block begins
    number: int = 0  # of the sample there
    taken: int = 0  # of the block's samples


@dataclass
class Position:
    epoch: int
    reader: Reader
    count: int = 0  # of samples given
    lap: int = 0  # how many shares have been used up, to reach `samples_per_rank`
    next_part: int = 0
    random: int = 0
    cursors: list[Cursor] = field(default_factory=list)


class Epoch:
    """Reads on from a position, which it keeps up to date with every sample that it yields.

    To shuffle, it draws at random from several open shards, each read in shuffled blocks. So the
    position is a few numbers for each of those, and needs no shard that is finished.
    """

    def __init__(
        self, client: Client, plan: Plan, position: Position, transform: Callable[[Any], Any] | None
    ) -> None:
        self._client = client
        self._plan = plan
        self._position = position
        self._transform = transform

    def samples(self) -> Generator[Any, None, None]:
        position, wanted = self._position, self._plan.samples_per_rank
        if wanted is None:
            yield from self._lap()
            return
        reader = position.reader
        wanted = len(range(reader.worker, wanted, reader.workers))
        empty_laps = 0
        while (before := position.count) < wanted:
            if empty_laps > reader.world * reader.workers:
                raise ValueError("samples_per_rank cannot be reached: the data set has no samples")
            with closing(self._lap()) as lap:
                yield from itertools.islice(lap, wanted - before)
            if position.count < wanted:
                position.lap, position.next_part = position.lap + 1, 0
            empty_laps = empty_laps + 1 if position.count == before else 0

    def _lap(self) -> Generator[Any, None, None]:
        """One share: the reader's own, and in later laps those of the readers after it."""
        plan, position, cursors = self._plan, self._position, self._position.cursors
        reader, files = position.reader.after(position.lap), len(plan.urls)
        order = range(files) if plan.seed is None else permutation(files, plan.seed, position.epoch)
        share = Share(order).split(reader.rank, reader.world).split(reader.worker, reader.workers)
        del order
        places = itertools.chain(
            [(cursor.part, cursor.offset) for cursor in cursors],
            zip(range(position.next_part, len(share)), itertools.repeat(0)),
        )
        starts = ((plan.urls[share[part].file], offset) for part, offset in places)
        width, block_bytes = 1, 1
        if plan.seed is not None and not plan.format.whole:
            width = max(min(len(share), _MIXED_SHARDS), 1)
            block_bytes = max(plan.shuffle_bytes // width, 1)
            position.random = position.random or (
                seed_from(plan.seed, position.epoch, *reader) % (_MODULUS - 1) + 1
            )
        shards = open_ahead(self._client, starts, plan.format, width)
        reading: list[tuple[Shard, Iterator[tuple[Any, bool]]]] = []
        try:
            while cursors or position.next_part < len(share):
                if len(reading) < len(cursors) or (
                    len(reading) < width and position.next_part < len(share)
                ):
                    shard = next(shards)
                    if len(reading) == len(cursors):
                        cursors.append(Cursor(position.next_part, shard.size))
                        position.next_part += 1
                    cursor = cursors[len(reading)]
                    samples = self._read(shard, share[cursor.part], cursor, block_bytes)
                    reading.append((shard, samples))
                    continue
                which = position.random * len(reading) // _MODULUS
                sample, last = next(reading[which][1], (_NOTHING, True))
                position.random = position.random * _MULTIPLIER % _MODULUS
                if last:
                    del cursors[which]
                    reading.pop(which)[0].close()
                if sample is not _NOTHING:
                    position.count += 1
                    yield sample
        finally:
            shards.close()
            for shard, _ in reading:
                shard.close()

    def _read(
        self, shard: Shard, part: Part, cursor: Cursor, block_bytes: int
    ) -> Iterator[tuple[Any, bool]]:
        """A shard's samples from the cursor on, each with whether it is the last."""
        if shard.size != cursor.size:
            raise file_changed(shard.url, "The file has changed since this state was saved")
        seed, position, transform = self._plan.seed, self._position, self._transform
        for samples, offset, number, last in read_blocks(shard, part, cursor.number, block_bytes):
            if seed is not None and len(samples) > 1:
                key = (seed, position.epoch, position.lap, *part, cursor.number)
                samples = [samples[index] for index in permutation(len(samples), *key).tolist()]
            for sample in samples[cursor.taken :]:
                sample = sample if transform is None else transform(sample)
                cursor.taken += 1
                if cursor.taken == len(samples):
                    cursor.offset, cursor.number, cursor.taken = offset, number, 0
                yield sample, last and not cursor.taken
            cursor.offset, cursor.number = offset, number  # a block may have none of our samples
