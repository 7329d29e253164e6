"""Splits a data set's files among its readers, so that each sample goes to exactly one."""

import hashlib
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


class Part(NamedTuple):
    """Every `step`-th sample of the file of this number, from sample `first`."""

    file: int
    first: int = 0
    step: int = 1


class Share:
    """What one reader gets: the numbers of whole files, then parts of others."""

    def __init__(self, whole: Any, parts: Sequence[Part] = ()) -> None:
        self._whole = whole  # a range or an array, since there may be millions
        self._parts = parts

    def __len__(self) -> int:
        return len(self._whole) + len(self._parts)

    def __getitem__(self, index: int) -> Part:
        whole = len(self._whole)
        return Part(int(self._whole[index])) if index < whole else self._parts[index - whole]

    def split(self, reader: int, readers: int) -> "Share":
        """Files are dealt out whole while there is one for every reader. The rest are shared."""
        dealt = len(self._whole) - len(self._whole) % readers
        parts = [
            Part(file, first + step * reader, step * readers) for file, first, step in self._parts
        ]
        if rest := len(self._whole) - dealt:
            first, which = divmod(reader, rest)
            sharers = len(range(which, readers, rest))
            parts.append(Part(int(self._whole[dealt + which]), first, sharers))
        whole = self._whole[reader:dealt:readers]
        # A view would keep the whole array alive.
        return Share(whole if isinstance(whole, range) else whole.copy(), parts)


def checked_shard(shard: tuple[int, int]) -> tuple[int, int]:
    """A `shard=` argument as plain integers."""
    rank, world = map(operator.index, shard)
    if not 0 <= rank < world:
        raise ValueError(f"shard must be (rank, world) with 0 <= rank < world, not {shard}")
    return rank, world


def seed_from(*key: int) -> int:
    """32 bits that are the same for the same key, in every process and every release."""
    return int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:4])


def permutation(count: int, *key: int) -> Any:
    """The numbers below `count`, in an order that only the key decides."""
    # Unlike its newer generators, NumPy never changes what this one gives.
    return np.random.RandomState(seed_from(*key)).permutation(count)
