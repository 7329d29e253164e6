"""Random access to the records of an uncompressed file."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from keelfs import urls
from keelfs.errors import redact, shown
from keelfs.tasks import parallel_map
from keelfs.tensors.arrays.dtypes import Array
from keelfs.tensors.files import File, chosen_client, is_file, without_query
from keelfs.tensors.records.framing import (
    FRAME_BYTES,
    HEADER_BYTES,
    check_compression,
    length_in,
    trailer_for,
)
from keelfs.tensors.records.reader import batches_of, index_names

if TYPE_CHECKING:
    from keelfs.client import Client

_INDEX_STEP = 2**20
_ITERATION_BYTES = 8 * 2**20
_REMEDY = "to renew the index, delete it and call RecordFile(url).write_index()"


class RecordFile(Sequence[bytes]):
    """The records of one uncompressed TFRecord file, by number, with checksums verified.

    Their places come from a DALI-style index: the one given, or one beside the file. Without
    any, opening reads the file once. It pickles, so a `DataLoader` can take it as a data set.
    """

    def __init__(
        self, url: urls.URL, index: urls.URL | None = None, *, client: Client | None = None
    ) -> None:
        self._client = chosen_client(client)
        self._file = File(self._client, urls.to_url(url))
        try:
            check_compression(self._file, None)
            self._index_url = self._find_index() if index is None else urls.to_url(index)
            if self._index_url is None:
                self._bounds = self._scan()
            else:
                with File(self._client, self._index_url) as index_file:
                    self._bounds = _read_index(index_file, self._file)
            self._file.limit_descriptors()
        except BaseException:
            self.close()
            raise

    def _find_index(self) -> str | None:
        names = index_names(without_query(self._file.url))
        found = list(parallel_map(partial(is_file, self._client), names, len(names)))
        return names[found.index(True)] if any(found) else None

    def _scan(self) -> Array:
        with File(self._client, self._file.url) as file:
            sizes = [np.fromiter(map(len, batch), np.int64) for batch in batches_of(file, None)]
        self._file.confirm_current()
        return np.concatenate([[0], np.cumsum(np.concatenate(sizes) + FRAME_BYTES)])

    def write_index(self, url: urls.URL | None = None) -> None:
        """Save the records' places, by default where a `RecordFile` looks for them first."""
        url = url or index_names(self._file.url)[0]
        with self._client.open(url, "wb", follow_symlinks=False) as stream:
            for first in range(0, len(self), 65536):
                bounds = self._bounds[first : first + 65536 + 1]
                lines = map("{} {}\n".format, bounds[:-1].tolist(), np.diff(bounds).tolist())
                stream.write("".join(lines).encode())

    def __len__(self) -> int:
        return len(self._bounds) - 1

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
        numbers, count = [], len(self)
        for number in map(operator.index, indices):
            if not -count <= number < count:
                raise IndexError(f"there is no record {number} among {count}")
            numbers.append(number % count)
        frames = self._file.read_ranges(
            [(self._bounds.item(number), self._bounds.item(number + 1)) for number in numbers]
        )
        return list(map(self._payload, numbers, frames))

    def __iter__(self) -> Iterator[bytes]:
        first = 0
        while first < len(self):
            end = int(self._bounds.searchsorted(self._bounds[first] + _ITERATION_BYTES))
            yield from self[first:end]
            first = end

    def _payload(self, number: int, frame: bytes) -> bytes:
        payload = frame[HEADER_BYTES:-4]
        if length_in(frame[:HEADER_BYTES]) != len(payload):
            fault = f"record {number} is not where it should be"
            if self._index_url is None:
                raise self._file.error(f"corrupt: {fault}")
            index = redact(self._index_url)
            raise self._file.error(f"corrupt, or {index} is wrong: {fault}; {_REMEDY}")
        if trailer_for(payload) != frame[-4:]:
            raise self._file.error(f"corrupt: the checksum of record {number} does not match")
        return payload

    def close(self) -> None:
        """Close the file."""
        self._file.close()

    def __enter__(self) -> RecordFile:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()


def _read_index(index: File, records: File) -> Array:
    """Where each record starts, and where the last one ends."""
    # No index is larger than this: a line is short, and stands for at least a frame.
    data = index.read_all(4096 + 8 * records.size)
    offsets, sizes = np.concatenate([np.empty((0, 2), np.int64), *_parse_blocks(index, data)]).T
    bounds: Array = np.concatenate([[0], offsets + sizes])
    wrong = (offsets != bounds[:-1]) | (sizes < FRAME_BYTES) | (sizes > records.size)
    if wrong.any():
        fault = f"record {int(wrong.argmax())} does not lie right after the one before it"
    elif bounds[-1] != records.size:
        fault = f"it covers {bounds[-1]} bytes of {records.size}"
    else:
        return bounds
    url = redact(records.url)
    raise index.error(f"it is not the index of {url} as that is now: {fault}; {_REMEDY}")


def _parse_blocks(index: File, data: bytes) -> Iterator[Array]:
    """Some lines at a time, since as strings they take many times the room."""
    start, number = 0, 1
    while start < len(data):
        end = start + _INDEX_STEP
        end = max(data.rfind(b"\n", start, end), data.rfind(b"\r", start, end - 1)) + 1 or end
        end = len(data) if len(data) <= start + _INDEX_STEP else end
        try:
            lines = data[start:end].decode("utf-8-sig").splitlines()
        except UnicodeDecodeError as error:
            raise index.error(f"the index is not UTF-8 text ({error})") from None
        yield _parse_lines(index, lines, number)
        start, number = end, number + len(lines)


def _parse_lines(index: File, lines: list[str], first: int) -> Array:
    if not any(map(str.strip, lines)):
        return np.empty((0, 2), np.int64)
    try:
        return np.loadtxt(lines, "i8,i8", comments=None, ndmin=1).view(np.int64).reshape(-1, 2)
    except ValueError:
        sound = re.compile(r"\s*(\d{1,18}\s+\d{1,18}\s*)?", re.ASCII).fullmatch
        number, line = next(pair for pair in enumerate(lines, first) if not sound(pair[1]))
        raise index.error(f"line {number} is {shown(line)}, not 'offset size'") from None
