"""Opens the files of a data set ahead of their turn, as streams of their content."""

import io
import itertools
import re
from collections.abc import Generator, Iterable
from contextlib import closing

from keelfs import tasks
from keelfs.client import Client
from keelfs.client.files.compression import Decompressed, codec_for
from keelfs.data.chunks import ChunkPool, Chunks
from keelfs.data.formats import Format
from keelfs.errors import FormatError

_MAX_DECOMPRESSED_SAMPLE = 4 * 2**30
_BUFFER_BYTES = 256 * 1024
_CHUNK_BYTES = 2 * 2**20
_CHUNK_STEP = 32 * 1024
_SHARDS_AHEAD = 16
_WHOLE_FILES_AHEAD = 64
_LFS_POINTER = re.compile(rb"version https://git-lfs\.github\.com/spec/")


class Shard:
    """One version of a file. `stream` gives its content, decompressed, from `offset` on."""

    def __init__(
        self, client: Client, url: str, format: Format, offset: int, pool: ChunkPool
    ) -> None:
        self.url = url
        self.format = format
        self.offset = offset
        self.chunks: Chunks | None = None
        self._content: io.IOBase
        file = client.open(url, "rb")
        self.stream: io.BufferedIOBase = file
        try:
            self.size: int = file.info.size
            head = file.read(512)
            if _LFS_POINTER.match(head):
                raise self.error("this is a Git LFS pointer; fetch the file with `git lfs pull`")
            self.compression = format.compression(url, head) if head else None
            # No length that the file states is believed beyond this.
            self.longest = _MAX_DECOMPRESSED_SAMPLE if self.compression else self.size
            file.seek(0 if self.compression else offset)
            if not client.backend(url).capabilities.remote:
                if self.size > _BUFFER_BYTES:
                    self.stream = io.BufferedReader(file, _BUFFER_BYTES)
            elif self.size - file.tell() > pool.size:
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
    client: Client, starts: Iterable[tuple[str, int]], format: Format, width: int = 1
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
    waiting: set[Shard] = set()

    def open_shard(start: tuple[str, int]) -> Shard:
        waiting.add(shard := Shard(client, start[0], format, start[1], pool))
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
