"""Files for reading from asyncio.

A hop to a thread costs far more than a small read. So once reads follow one another, each hop
also reads what is likely to be asked for next, and the loop hands that out.
"""

import asyncio
import contextlib
import functools
import io
import os
import weakref
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any, Self, TypeAlias, TypeVar

from keelfs.aio.bridge import clean_up, offload, on_loop
from keelfs.buffers import Buffer, writable_view
from keelfs.client import BinaryReadFile, TextReadFile
from keelfs.filesystems import Progress

T = TypeVar("T")
_Call: TypeAlias = tuple[str, int]

_READLINE = ("readline", -1)
_STR_OVERHEAD = 64
_LEAST_AHEAD = 64 << 10
_MOST_AHEAD = 2 << 20
_AHEAD_IN_ALL = 32 << 20
# Reads of this size are made ahead one by one, so that each result is handed out uncopied.
_UNCOPIED_FROM = 16 << 10

_reading_ahead: "weakref.WeakSet[_Reader]" = weakref.WeakSet()


class _Reader:
    """Nothing is held ahead during a hop, so handing out what is held needs no lock."""

    def __init__(self, file: BinaryReadFile | TextReadFile) -> None:
        self.info = file.info
        """The version that is being read."""
        self.name = file.info.url
        self.mode = file.mode
        self._file: Any = file
        self._lock = asyncio.Lock()
        self._hops_in_a_row = 0

    @property
    def closed(self) -> bool:
        """Whether the file has been closed."""
        return bool(self._file.closed)

    def _allowance(self) -> int:
        """Count a hop, and return how much it may read ahead: nothing for a first read."""
        self._hops_in_a_row += 1
        if self._hops_in_a_row == 1 or not self._file.seekable():  # a pipe would wait for more
            return 0
        _reading_ahead.add(self)
        grown = _LEAST_AHEAD << min(2 * (self._hops_in_a_row - 2), 16)
        share = max(_AHEAD_IN_ALL // len(_reading_ahead), io.DEFAULT_BUFFER_SIZE)
        return min(grown, _MOST_AHEAD, share)

    def _forget(self) -> None:
        self._hops_in_a_row = 0
        _reading_ahead.discard(self)

    async def close(self) -> None:
        """Close the file."""
        async with self._lock:
            self._forget()
            await clean_up(self._file.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *outcome: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"<keelfs.aio.{type(self).__name__} of {self._file!r}>"


class BinaryReader(_Reader):
    """A binary file for reading. A read that fails or is cancelled leaves the position alone."""

    def __init__(self, file: BinaryReadFile) -> None:
        super().__init__(file)
        # What was read ahead: `_held` bytes that end at the offset `_end`.
        self._window = io.BytesIO()
        self._pieces: deque[bytes] = deque()
        self._held = self._end = 0

    def _take(self, size: int) -> bytes:
        self._held -= size
        data = self._window.read(size)
        while len(data) < size:
            self._window = io.BytesIO(self._pieces.popleft())
            data += self._window.read(size - len(data))
        return data

    def _take_line(self, size: int | None) -> bytes | None:
        """Return the next line if all of it is held."""
        if self._pieces:
            self._window = io.BytesIO(b"".join([self._window.read(), *self._pieces]))
            self._pieces.clear()
        line = self._window.readline(size)
        if line[-1:] == b"\n" or (line and len(line) == size):
            self._held -= len(line)
            return line
        self._window.seek(-len(line), os.SEEK_CUR)
        return None

    def _forget(self) -> None:
        super()._forget()
        self._end -= self._held
        self._window, self._pieces, self._held = io.BytesIO(), deque(), 0

    def _catch_up(self, position: int) -> None:
        if self._file.seekable() and self._file.tell() != position:
            self._file.seek(position)

    def _read_on(
        self, read: Callable[[int], bytes], size: int, allowance: int, step: int
    ) -> tuple[bytes, list[bytes]]:
        self._catch_up(self._end)
        data = read(size)
        pieces: list[bytes] = []
        if data and allowance:
            with contextlib.suppress(OSError):  # the read that needs these bytes will report it
                while len(pieces) < allowance // step and (piece := self._file.read(step)):
                    pieces.append(piece)
        return data, pieces

    async def _hop(self, read: Callable[[int], bytes], size: int, step: int = 0) -> bytes:
        """Return all that is held, and what `read` adds to make up `size`."""
        allowance = self._allowance()
        start, held = self._end - self._held, self._take(self._held)
        rest = size - len(held) if size > 0 else size
        try:
            data, pieces = await offload(self._read_on, read, rest, allowance, step or allowance)
        except BaseException:
            self._end = start
            raise
        self._pieces.extend(pieces)
        self._held = sum(map(len, pieces))
        self._end += len(data) + self._held
        return held + data

    async def read(self, size: int | None = -1) -> bytes:
        """Read `size` bytes, fewer only at the end of the file; by default all that are left."""
        if size is None:
            size = -1
        elif 0 < size <= self._held:
            return self._take(size)
        async with self._lock:
            if 0 < size <= self._held:
                return self._take(size)
            if not 0 <= size <= _MOST_AHEAD:  # reading a little again beats copying a lot
                self._forget()
            elif not size and not self.closed:
                return b""
            return await self._hop(self._file.read, size, size if size >= _UNCOPIED_FROM else 0)

    async def readinto(self, buffer: Buffer) -> int:
        """Fill `buffer`, and return the count."""
        view = writable_view(buffer)
        if len(view) < _MOST_AHEAD // 4:
            data = await self.read(len(view))
            view[: len(data)] = data
            return len(data)

        def fill() -> int:
            self._catch_up(self._end)
            return int(self._file.readinto(view))

        async with self._lock:
            self._forget()
            count = await offload(fill)
            self._end += count
            return count

    async def readline(self, size: int | None = -1) -> bytes:
        """Read a line, of at most `size` bytes."""
        if line := self._take_line(size):
            return line
        if size == 0:
            return await self.read(0)
        async with self._lock:
            return self._take_line(size) or await self._hop(self._file.readline, size or -1)

    async def readlines(self) -> list[bytes]:
        """Read all the lines that are left."""

        def split() -> tuple[int, list[bytes]]:
            self._catch_up(self._end)
            content = self._file.read()
            return len(content), io.BytesIO(content).readlines()

        async with self._lock:
            self._forget()
            count, lines = await offload(split)
            self._end += count
            return lines

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while line := self._take_line(-1) or await self.readline():
            yield line

    async def read_ranges(
        self,
        wanted: Iterable[tuple[int | None, int | None]],
        into: Iterable[Buffer] | None = None,
        progress: Progress | None = None,
    ) -> list[bytes]:
        """As `Client.read_ranges`, at this file's version. Calls may run side by side."""
        read: Callable[..., list[bytes]] = self._file.read_ranges
        return await offload(read, wanted, into, progress and on_loop(progress))

    async def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """Move the position, and return it."""

        def move() -> int:
            self._catch_up(self._end)
            return int(self._file.seek(offset, whence))

        async with self._lock:
            here = self._end - self._held
            target = offset + here if whence == os.SEEK_CUR else offset
            plain = whence in (os.SEEK_SET, os.SEEK_CUR) and type(target) is int and target >= 0
            if not plain or self.closed or not self._file.seekable():
                self._forget()
                self._end = target = await offload(move)
            elif here <= target <= self._end:
                self._take(target - here)
            else:
                self._forget()
                self._end = target
            return target

    async def tell(self) -> int:
        """Return the position."""
        async with self._lock:
            if self.closed:
                raise ValueError("I/O operation on closed file")
            return self._end - self._held


class TextReader(_Reader):
    """A text file for reading. A read that fails or is cancelled leaves the position alone."""

    def __init__(self, file: TextReadFile) -> None:
        super().__init__(file)
        # The results of repeating a call, last first. The file gave `_count` of them from `_mark`.
        self._results: list[str] = []
        self._call: _Call = _READLINE
        self._mark: int | None = None
        self._count = 0
        self._overshot = False

    def _forget(self) -> None:
        super()._forget()
        self._overshot |= bool(self._results)
        self._count -= len(self._results)
        self._results = []

    def _start(self, call: _Call) -> None:
        """Put the file where the caller believes it is: text has no way back but from a mark."""
        if self._overshot and self._mark is not None:
            self._file.seek(self._mark)
            for _ in range(self._count):
                getattr(self._file, self._call[0])(self._call[1])
        mark = self._file.tell() if self._file.seekable() else None
        # Overshot, until the caller has the result.
        self._call, self._mark, self._count, self._overshot = call, mark, 0, True

    def _repeat(self, call: _Call, allowance: int) -> tuple[list[str], bool]:
        """Return results of the call, and whether the file has moved beyond them."""
        self._start(call)
        read, size = getattr(self._file, call[0]), call[1]
        results = [text := read(size)]
        try:
            while (allowance := allowance - len(text) - _STR_OVERHEAD) > 0 and (text := read(size)):
                results.append(text)
        except (OSError, UnicodeError):  # the read that needs this text will report it
            return results, True
        return results, False

    async def _next(self, call: _Call) -> str:
        if self._results and call == self._call:
            return self._results.pop()
        async with self._lock:
            if call != self._call:
                self._forget()
            if not self._results:
                results, self._overshot = await offload(self._repeat, call, self._allowance())
                self._results, self._count = results[::-1], len(results)
            return self._results.pop()

    async def _once(self, action: Callable[[], T]) -> T:
        def run() -> T:
            self._start(_READLINE)
            return action()

        async with self._lock:
            self._forget()
            result = await offload(run)
            self._overshot = False
            return result

    async def read(self, size: int | None = -1) -> str:
        """Read `size` characters; by default all that are left."""
        return await self._next(("read", -1 if size is None else size))

    async def readline(self, size: int = -1) -> str:
        """Read a line, of at most `size` characters."""
        return await self._next(("readline", size))

    async def readlines(self) -> list[str]:
        """Read all the lines that are left."""
        return await self._once(lambda: list(iter(self._file.readline, "")))

    async def __aiter__(self) -> AsyncIterator[str]:
        while line := await self._next(_READLINE):
            yield line
            while self._results and self._call is _READLINE:
                yield self._results.pop()

    async def seek(self, cookie: int, whence: int = os.SEEK_SET) -> int:
        """Go to a position that `tell` gave."""
        return int(await self._once(functools.partial(self._file.seek, cookie, whence)))

    async def tell(self) -> int:
        """Return the position, as an opaque number."""
        return int(await self._once(self._file.tell))
