"""Opens the files of a data set ahead of their turn, as streams of their content."""

import io
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

from keelfs import tasks
from keelfs.client import Client
from keelfs.client.files.compression import Decompressed, codec_for
from keelfs.data.chunks import ChunkPool, Chunks
from keelfs.errors import FormatError

_MAX_DECOMPRESSED_SAMPLE = 4 * 2**30
_BUFFER_BYTES = 256 * 1024
_CHUNK_BYTES = 2 * 2**20
_CHUNK_STEP = 32 * 1024
_SHARDS_AHEAD = 16
_WHOLE_FILES_AHEAD = 64
_BATCHES_AHEAD = 4
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"

_Start = tuple[str, int]


class Format(NamedTuple):
    name: str
    parse: Callable[["Shard", int], Iterator[tuple[list[Any], int]]]
    """Given the number of the first sample, yields runs of samples, each with the offset after it.

    Reading again from such an offset gives the same runs.
    """
    compression: Callable[[str, bytes], str | None]
    """Given a file's URL and its first bytes."""
    whole: bool = False
    """Whether a file is one sample."""


class Shard:
    """One version of a file. `stream` gives its content, decompressed, from `offset` on.

    It takes over an open file of this size. With a `pool`, the rest of that is fetched ahead.
    """

    def __init__(
        self, url: str, format: Format, offset: int, file: Any, size: int, pool: ChunkPool | None
    ) -> None:
        self.url = url
        self.format = format
        self.offset = offset
        self.size = size
        self.chunks: Chunks | None = None
        self._content: io.IOBase
        self.stream: io.BufferedIOBase = file
        try:
            head = file.read(512)
            if head.startswith(_LFS_POINTER):
                raise self.error("this is a Git LFS pointer; fetch the file with `git lfs pull`")
            self.compression = format.compression(url, head) if head else None
            # No length that the file states is believed beyond this.
            self.longest = _MAX_DECOMPRESSED_SAMPLE if self.compression else size
            file.seek(0 if self.compression else offset)
            if pool is None:
                if size > _BUFFER_BYTES:
                    self.stream = io.BufferedReader(file, _BUFFER_BYTES)
            elif size - file.tell() > pool.size:
                self.chunks = Chunks(file, pool)
                self.stream = io.BufferedReader(self.chunks, _CHUNK_STEP)
            else:
                self.stream = io.BytesIO(file.read())
                file.close()
            if codec := codec_for(url, self.compression):
                self._content = Decompressed(self.stream, codec, url, self._damaged)
                self._content.seek(offset)
                self.stream = io.BufferedReader(self._content, _BUFFER_BYTES)
        except BaseException:
            self.close()
            raise

    def error(self, reason: str, offset: int | None = None) -> FormatError:
        """The error to raise about the content at this offset."""
        where = " of the decompressed content" if offset is not None and self.compression else ""
        return FormatError(
            self.url, reason if offset is None else f"{reason} (at offset {offset}{where})"
        )

    def _damaged(self, reason: str) -> FormatError:
        return self.error(f"truncated or corrupt. {reason}", self._content.tell())

    def close(self) -> None:
        self.stream.close()
        # A decompressor refers back to this object, and may hold megabytes.
        self.stream = self._content = io.BytesIO()


def open_ahead(
    client: Client, starts: Iterable[_Start], format: Format, width: int = 1
) -> Generator[Shard, None, None]:
    """Yield a shard for each URL and offset, for the caller to close.

    The first chunks of those that wait take an eighth of `cache_bytes`, and the `width` that the
    caller reads at a time share about a quarter. Whole files are taken to be as large as the first.
    """
    starts = iter(starts)
    if (first := next(starts, None)) is None:
        return
    starts, backend = itertools.chain([first], starts), client.backend(first[0])
    room = backend.settings.cache_bytes // 8
    if format.whole:
        size = max(2 * client.stat(first[0]).size, 1)
        ahead = min(room // size, _WHOLE_FILES_AHEAD, backend.parallelism)
    else:
        ahead = min(room // _BUFFER_BYTES, _SHARDS_AHEAD)
    ahead = max(ahead, min(backend.parallelism, 2))
    chunk = max(room // ahead if format.whole else min(room // ahead, _CHUNK_BYTES), _BUFFER_BYTES)
    # One chunk more, because a shuffled block is read in one go and ends inside a chunk.
    pool = ChunkPool(chunk, max(2 * room // width // chunk, 1) + 1)
    open_each = partial(_open_each, client, format, pool, ahead)
    if format.whole and backend.capabilities.remote and size < _BUFFER_BYTES:
        count = max(min(room // _BUFFER_BYTES, backend.parallelism) // _BATCHES_AHEAD, 1)
        yield from _open_small(client, format, count, starts, open_each)
    else:
        yield from open_each(starts)


def _open_each(
    client: Client, format: Format, pool: ChunkPool, ahead: int, starts: Iterable[_Start]
) -> Generator[Shard, None, None]:
    waiting: set[Shard] = set()

    def open_shard(start: _Start) -> Shard:
        url, offset = start
        chunks = pool if client.backend(url).capabilities.remote else None
        file = client.open(url, "rb")
        waiting.add(shard := Shard(url, format, offset, file, file.info.size, chunks))
        return shard

    try:
        with closing(tasks.parallel_map(open_shard, starts, ahead)) as shards:
            for shard in shards:
                if shard.chunks:
                    shard.chunks.fetch_ahead(pool.depth)
                waiting.remove(shard)
                yield shard
    finally:
        for shard in list(waiting):
            shard.close()


def _open_small(
    client: Client,
    format: Format,
    count: int,
    starts: Iterator[_Start],
    open_each: Callable[[list[_Start]], Iterator[Shard]],
) -> Generator[Shard, None, None]:
    """Fetch `count` files in one call, which takes half the CPU of a thread for each.

    A batch with a large file or a failure is left to `open_each`.
    """

    def fetch(batch: list[_Start]) -> tuple[list[_Start], list[Any]]:
        urls, heads = [url for url, _ in batch], [(0, _BUFFER_BYTES)] * len(batch)
        return batch, client.read_many(urls, ranges=heads, return_exceptions=True)

    batches = iter(lambda: list(itertools.islice(starts, count)), [])
    with closing(tasks.parallel_map(fetch, batches, _BATCHES_AHEAD)) as fetched:
        for batch, contents in fetched:
            if any(isinstance(data, OSError) or len(data) == _BUFFER_BYTES for data in contents):
                yield from open_each(batch)
                continue
            for (url, offset), data in zip(batch, contents, strict=True):
                yield Shard(url, format, offset, io.BytesIO(data), len(data), None)
