"""Reads a remote file from start to end, some chunks ahead of its reader."""

import io
from collections import deque
from typing import Any

import numpy as np

from keelfs import tasks
from keelfs.client import BinaryReadFile


class ChunkPool:
    """Buffers that the files of one reader take turns to use.

    A data set is too large to stay in the block cache, and filling new memory takes longer than
    the download itself.
    """

    def __init__(self, size: int, depth: int) -> None:
        self.size = size
        self.depth = depth
        """How many of them one file may be fetching."""
        self._free: list[memoryview] = []

    def take(self) -> memoryview:
        try:
            return self._free.pop()
        except IndexError:
            return np.empty(self.size, np.uint8).data

    def give_back(self, buffer: memoryview) -> None:
        self._free.append(buffer)


class Chunks(io.RawIOBase):
    """A file from its present position on. Its first chunk is fetched at once."""

    def __init__(self, file: BinaryReadFile, pool: ChunkPool) -> None:
        self._file = file
        self._pool = pool
        self._starts = iter(range(file.tell(), file.info.size, pool.size))
        self._ahead: deque[tasks.Future[tuple[memoryview, int]]] = deque()
        self._buffer: memoryview | None = None
        self._unread = memoryview(b"")
        self.fetch_ahead(1)

    def fetch_ahead(self, depth: int) -> None:
        """Have this many of the next chunks on their way."""
        while len(self._ahead) < depth and (start := next(self._starts, None)) is not None:
            self._ahead.append(tasks.in_thread(self._fetch, start, self._pool.take()))

    def _fetch(self, start: int, buffer: memoryview) -> tuple[memoryview, int]:
        size = min(len(buffer), self._file.info.size - start)
        self._file.read_ranges([(start, start + size)], [buffer[:size]], keep=False)
        return buffer, size

    def _next(self, limit: int) -> memoryview:
        if not self._unread:
            if self._buffer is not None:
                self._pool.give_back(self._buffer)
                self._buffer = None
            self.fetch_ahead(self._pool.depth)
            if self._ahead:
                self._buffer, size = self._ahead[0].result()
                self._ahead.popleft()
                self._unread = self._buffer[:size]
        piece, self._unread = self._unread[:limit], self._unread[limit:]
        return piece

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        piece = self._next(len(buffer))
        buffer[: len(piece)] = piece
        return len(piece)

    def readall(self) -> bytes:
        content = io.BytesIO()
        while piece := self._next(self._pool.size):
            content.write(piece)
        return content.getvalue()

    def close(self) -> None:
        if not self.closed:
            tasks.stop(self._ahead)
            self._file.close()
            super().close()
