"""Sorting a listing that may be longer than memory should hold."""

import heapq
import itertools
import pickle
import tempfile
from collections.abc import Iterable, Iterator

from keelfs.filesystems.types import FileInfo

_RUN = 100_000
_BATCH = 200


def sorted_once(entries: Iterable[FileInfo]) -> Iterator[FileInfo]:
    """Yield entries by URL, and each URL once. Long runs wait in an unnamed file."""
    entries = iter(entries)
    # Unbuffered, so that a forked child has nothing to flush into its parent's file.
    with tempfile.SpooledTemporaryFile(1, buffering=0) as file:

        def store(batch: list[FileInfo]) -> int:
            place = file.tell()
            pickle.dump(batch, file)
            return place

        def load(places: list[int]) -> Iterator[FileInfo]:
            for place in places:
                file.seek(place)
                yield from pickle.load(file)

        runs = []
        while len(run := sorted(itertools.islice(entries, _RUN), key=_url)) == _RUN:
            runs.append(load([store(run[at : at + _BATCH]) for at in range(0, _RUN, _BATCH)]))
        for _, same in itertools.groupby(heapq.merge(*runs, run, key=_url), _url):
            yield next(same)


def _url(info: FileInfo) -> str:
    return info.url
