"""Reads one reader's samples of a shard, a block at a time."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from keelfs.data.sharding import Part
from keelfs.data.shards import Shard
from keelfs.errors import FormatError

# Below this size, a sample takes more memory as a Python object than in the file.
_LEAST_SAMPLE_BYTES = 128


class Block(NamedTuple):
    samples: list[Any]
    offset: int
    """Where the next block begins."""
    number: int
    """That of the shard's sample at `offset`."""
    last: bool


def read_blocks(shard: Shard, part: Part, number: int = 0, size: int = 1) -> Iterator[Block]:
    """Blocks that span at least `size` bytes, from the sample of this number on.

    Reading again from where one begins gives the same blocks. The samples before any damage come
    as a block of their own.
    """
    samples: list[Any] = []
    offset, filled = shard.offset, 0
    try:
        for run, end in shard.format.parse(shard, number):
            if filled >= size:
                yield Block(samples, offset, number, False)
                samples, filled = [], 0
            ours = run if part.step == 1 else run[(part.first - number) % part.step :: part.step]
            if samples:
                samples += ours
            else:
                samples = ours  # a copy would cost small records a tenth of their speed
            filled += max(end - offset, _LEAST_SAMPLE_BYTES * len(run))
            offset, number = end, number + len(run)
    except FormatError:
        yield Block(samples, offset, number, False)
        raise
    yield Block(samples, offset, number, True)
