"""Opens the files of a data set ahead of their turn, as streams of their content."""

import io
import itertools
import re
from collections.abc import Generator, Iterable
from contextlib import closing
from typing import Any

from keelfs import tasks
from keelfs.client import BinaryReadFile, Client
from keelfs.client.compression import Decompressed, codec_for
from keelfs.data.formats import Format
from keelfs.errors import FormatError

_MAX_DECOMPRESSED_SAMPLE = 4 * 2**30
_BUFFER_BYTES = 256 * 1024
_CHUNK_BYTES = 2 * 2**20
_SHARDS_AHEAD = 16
_WHOLE_FILES_AHEAD = 64
_LFS_POINTER = re.compile(rb"version https://git-lfs\.github\.com/spec/")


class Shard:
    """One version of a file. `stream` gives its content, decompressed, from `offset` on."""

    def __init__(self, client: Client, url: str, format: Format, offset: int, chunk: int) -> None:
        self.url = url
        self.format = format
        self.offset = offset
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
            if client.backend(url).capabilities.remote:
                self.stream = io.BufferedReader(_Chunks(file, chunk), _BUFFER_BYTES)
            elif self.size > _BUFFER_BYTES:
                self.stream = io.BufferedReader(file, _BUFFER_BYTES)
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


class _Chunks(io.RawIOBase):
    """Reads a remote file's first chunk at once, and each later one while the last is in use."""

    def __init__(self, file: BinaryReadFile, size: int) -> None:
        self._file = file
        self._size = size
        self._next: tasks.Future[bytes] | None = None
        self._chunk = memoryview(file.read(size))
        self._unread = file.info.size - file.tell()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._chunk and self._next:
            self._chunk, self._next = memoryview(self._next.result()), None
        if not self._next and self._unread > 0:
            self._next = tasks.in_thread(self._file.read, self._size)
            self._unread -= self._size
        count = min(len(self._chunk), len(buffer))
        buffer[:count], self._chunk = self._chunk[:count], self._chunk[count:]
        return count

    def readall(self) -> bytes:
        following = self._next.result() if self._next else b""
        content = b"".join((self._chunk, following, self._file.read()))
        self._chunk, self._next, self._unread = memoryview(b""), None, 0
        return content

    def close(self) -> None:
        if self._next:
            tasks.stop([self._next])
        self._file.close()
        super().close()


def open_ahead(
    client: Client, starts: Iterable[tuple[str, int]], format: Format
) -> Generator[Shard, None, None]:
    """Yield a shard for each URL and offset, for the caller to close.

    The first chunks of those that wait take an eighth of `cache_bytes`. Whole files are taken to be
    about as large as the first.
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
    waiting: set[Shard] = set()

    def open_shard(start: tuple[str, int]) -> Shard:
        waiting.add(shard := Shard(client, start[0], format, start[1], chunk))
        return shard

    try:
        with closing(tasks.parallel_map(open_shard, starts, ahead)) as shards:
            for shard in shards:
                waiting.remove(shard)
                yield shard
    finally:
        for shard in list(waiting):
            shard.close()
