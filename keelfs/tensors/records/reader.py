"""Streams records from many files."""

from __future__ import annotations

import errno
import io
import itertools
import operator
import os
import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

from keelfs import urls
from keelfs.client import Client, stat_or_none
from keelfs.client.globbing import is_pattern
from keelfs.errors import os_error
from keelfs.tasks import parallel_map
from keelfs.tensors.files import File, chosen_client, without_query
from keelfs.tensors.formats.inflate import MAX_RATIO, inflate
from keelfs.tensors.records.framing import check_compression, read_batches, window_bits

MAX_COMPRESSED_RECORD_BYTES = 4 * 2**30

_INDEX_SUFFIXES = (".idx", ".index", ".tfindex")
_BUFFER_BYTES = 256 * 1024
_FILES_AHEAD = 16
_HEAD_START_BYTES = 2 * 2**20


class _Share(NamedTuple):
    """Every `step`-th record of a file, from record `first`."""

    url: str
    first: int = 0
    step: int = 1


def read_records(
    urls: urls.URL | Iterable[urls.URL],
    *,
    compression: str | None = None,
    shard: tuple[int, int] | None = None,
    client: Client | None = None,
) -> Generator[bytes, None, None]:
    """Yield the records of TFRecord files in order, with checksums verified.

    `urls` is a URL, a glob or a list of them. `compression` is None, "GZIP" or "ZLIB". Readers
    with the same files and `shard=(rank, world)` get each record exactly once between them.
    """
    client, bits = chosen_client(client), window_bits(compression)
    rank, world = map(operator.index, (0, 1) if shard is None else shard)
    if not 0 <= rank < world:
        raise ValueError(f"shard must be (rank, world) with 0 <= rank < world, not {shard}")
    return _records(client, _shares(_expand(client, urls), rank, world), bits)


def _expand(client: Client, locations: urls.URL | Iterable[urls.URL]) -> list[str]:
    if not isinstance(locations, Iterable) or isinstance(locations, str | bytes | os.PathLike):
        locations = [locations]
    found = []
    for url in map(urls.to_url, locations):
        if not is_pattern(without_query(url)) or stat_or_none(client, url, fresh=True):
            found.append(url)
        elif matches := client.glob(url):
            found += _without_companions(matches)
        else:
            raise os_error(errno.ENOENT, url, "No file matches this pattern")
    return found


def index_names(url: str) -> list[str]:
    """Where the index of a record file may lie, the most likely first."""
    stems = dict.fromkeys([url, re.sub(r"\.tfrec(ords?)?$", "", url)])
    return [stem + suffix for stem in stems for suffix in _INDEX_SUFFIXES]


def _without_companions(matches: list[str]) -> list[str]:
    """Leave out the indexes of other matches, and what macOS and Hadoop keep beside them."""
    companions = set()
    for url in matches:
        directory, slash, name = url.rpartition("/")
        companions.update(index_names(url))
        companions.update(directory + slash + other for other in (f"._{name}", f".{name}.crc"))
    return [url for url in matches if url not in companions]


def _shares(files: list[str], rank: int, world: int) -> list[_Share]:
    """Files are dealt out whole while there is one for everybody. The last few are split."""
    dealt = len(files) - len(files) % world
    shares = [_Share(url) for url in files[rank:dealt:world]]
    if rest := files[dealt:]:
        place, which = divmod(rank, len(rest))
        shares.append(_Share(rest[which], place, len(range(which, world, len(rest)))))
    return shares


def _records(
    client: Client, shares: list[_Share], bits: int | None
) -> Generator[bytes, None, None]:
    opened: set[File] = set()

    def start(share: _Share) -> tuple[File, Iterator[list[bytes]]]:
        opened.add(file := File(client, share.url))
        return file, batches_of(file, bits)

    try:
        with closing(parallel_map(start, shares, min(len(shares), _FILES_AHEAD))) as started:
            for (_, first, step), (file, batches) in zip(shares, started, strict=True):
                for batch in batches:
                    yield from batch[first::step]
                    first = (first - len(batch)) % step
                file.close()
                opened.remove(file)
    finally:
        for file in list(opened):
            file.close()


def batches_of(file: File, bits: int | None) -> Iterator[list[bytes]]:
    """A file's records, some at a time. The start of a remote file is fetched at once."""
    check_compression(file, bits)
    raw: Any = file.stream()
    longest = file.size
    chunks: Iterator[bytes] = iter(partial(raw.read, _BUFFER_BYTES), b"")
    if file.remote:
        chunks = itertools.chain(iter([raw.read(_HEAD_START_BYTES)]), chunks)
        raw = _Pieces(chunks)
    if bits is not None and file.size:
        raw = _Pieces(inflate(chunks, bits, _BUFFER_BYTES, file.error))
        longest = min(file.size * MAX_RATIO, MAX_COMPRESSED_RECORD_BYTES)
    return read_batches(io.BufferedReader(raw, _BUFFER_BYTES).read, file, longest)


class _Pieces(io.RawIOBase):
    """An iterator of bytes as a stream."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = pieces
        self._left = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        piece = self._left or memoryview(next(self._pieces, b""))
        count = min(len(piece), len(buffer))
        buffer[:count], self._left = piece[:count], piece[count:]
        return count
