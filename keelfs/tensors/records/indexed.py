"""Random access to the records of uncompressed files."""

import bisect
import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Self, overload

import numpy as np

from keelfs import urls
from keelfs.client import Client
from keelfs.data.formats.tfrecord import FRAME_BYTES, HEADER_BYTES, length_in, trailer_for
from keelfs.data.shards import open_ahead
from keelfs.data.sources import Source, index_names, resolve
from keelfs.errors import redact
from keelfs.tasks import for_each, parallel_map
from keelfs.tensors.arrays.dtypes import Array
from keelfs.tensors.files import File, open_all
from keelfs.tensors.locations import is_file, without_query
from keelfs.tensors.records.index import REMEDY, index_text, read_index
from keelfs.tensors.records.reader import TFRECORD, wrong_compression

_ITERATION_BYTES = 8 * 2**20
_PARALLEL_OPENS = 16


class RecordFile(Sequence[bytes]):
    """The records of uncompressed TFRecord files, by number, with checksums verified.

    `url` is a file, a folder, a glob or a list. The records' places come from a DALI-style index:
    the one given, or one beside each file. Without any, opening reads the file once. It pickles,
    so a `DataLoader` can take it as a data set.
    """

    def __init__(
        self, url: Source, index: urls.URL | None = None, *, client: Client | None = None
    ) -> None:
        self._client, self.urls = resolve(client, url, indexes=False)
        self._check_one_file(index)
        read = partial(_IndexedFile, index=index)
        opened = open_all(self._client, None, self.urls, read, _PARALLEL_OPENS)
        self._files = [opened[each] for each in self.urls]
        counts = (len(file.bounds) - 1 for file in self._files)
        self._firsts = list(itertools.accumulate(counts, initial=0))
        self._width = self._client.backend(self.urls[0]).parallelism if self.urls else 1

    def _check_one_file(self, index: urls.URL | None) -> None:
        if index is not None and len(self.urls) != 1:
            raise ValueError(f"One index cannot serve {len(self.urls)} files; name none")

    def write_index(self, url: urls.URL | None = None) -> None:
        """Save the records' places, by default where a `RecordFile` looks for them first."""
        self._check_one_file(url)

        def write(each: _IndexedFile) -> None:
            where = url or index_names(each.file.url)[0]
            with self._client.open(where, "wb", follow_symlinks=False) as stream:
                stream.writelines(index_text(each.bounds))

        for_each(write, self._files, min(len(self._files), _PARALLEL_OPENS))

    def __len__(self) -> int:
        return self._firsts[-1]

    @overload
    def __getitem__(self, index: int) -> bytes: ...
    @overload
    def __getitem__(self, index: slice) -> list[bytes]: ...
    def __getitem__(self, index: int | slice) -> bytes | list[bytes]:
        if isinstance(index, slice):
            return self.__getitems__(range(len(self))[index])
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Iterable[int]) -> list[bytes]:
        """Several records, fetched together. A `DataLoader` calls this for each batch."""
        owners, count = [], len(self)
        numbers: dict[int, list[int]] = {}  # for each file, those of its records
        for number in map(operator.index, indices):
            if not -count <= number < count:
                raise IndexError(f"there is no record {number} among {count}")
            owners.append(owner := bisect.bisect(self._firsts, number % count) - 1)
            numbers.setdefault(owner, []).append(number % count - self._firsts[owner])
        width = min(len(numbers), self._width)
        found = parallel_map(lambda owner: self._files[owner].read(numbers[owner]), numbers, width)
        records = dict(zip(numbers, map(iter, found), strict=True))
        return [next(records[owner]) for owner in owners]

    def __iter__(self) -> Iterator[bytes]:
        for file in self._files:
            first, count = 0, len(file.bounds) - 1
            while first < count:
                end = int(file.bounds.searchsorted(file.bounds[first] + _ITERATION_BYTES))
                yield from file.read(range(first, min(end, count)))
                first = end

    def close(self) -> None:
        for each in self._files:
            each.file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _IndexedFile:
    """One version of a file, and where its records start and end."""

    def __init__(self, file: File, index: urls.URL | None) -> None:
        self.file = file
        compression = TFRECORD.compression(file.url, file.head) if file.head else None
        if compression or file.is_lfs_pointer:
            raise file.error(wrong_compression(compression))
        self._index_url = self._find_index() if index is None else urls.to_url(index)
        if self._index_url is None:
            self.bounds = self._scan()
            file.confirm_current()
        else:
            with File(file.client, self._index_url) as index_file:
                self.bounds = read_index(index_file, file)

    def _find_index(self) -> str | None:
        names = index_names(without_query(self.file.url))
        found = list(parallel_map(partial(is_file, self.file.client), names, len(names)))
        return next(itertools.compress(names, found), None)

    def _scan(self) -> Array:
        (shard,) = open_ahead(self.file.client, [(self.file.url, 0)], TFRECORD)
        with closing(shard):
            runs = TFRECORD.parse(shard, 0)
            sizes = [np.fromiter(map(len, run), np.int64) + FRAME_BYTES for run, _ in runs]
        return np.cumsum(np.concatenate([[0], *sizes]))

    def read(self, numbers: Sequence[int]) -> list[bytes]:
        if self.file.closed:
            raise ValueError("I/O operation on closed file")
        ranges = [(self.bounds.item(number), self.bounds.item(number + 1)) for number in numbers]
        return list(map(self._payload, numbers, self.file.read_ranges(ranges)))

    def _payload(self, number: int, frame: bytes) -> bytes:
        payload = frame[HEADER_BYTES:-4]
        if length_in(frame[:HEADER_BYTES]) != len(payload):
            fault = f"record {number} is not where it should be"
            if self._index_url is None:
                raise self.file.error(f"corrupt: {fault}")
            index = redact(self._index_url)
            raise self.file.error(f"corrupt, or {index} is wrong: {fault}; {REMEDY}")
        if trailer_for(payload) != frame[-4:]:
            raise self.file.error(f"corrupt: the checksum of record {number} does not match")
        return payload
