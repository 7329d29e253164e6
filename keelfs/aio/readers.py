"""Files for reading from asyncio.

A trip to a worker thread costs far more than a small read, so each file has a buffer that the loop
reads from. What is fetched ahead from a server is the blocking file's business.
"""

import asyncio
import contextlib
import io
import os
import weakref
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
_BUFFER = 1 << 20
_ALL_BUFFERS = 32 << 20

_open_readers: "weakref.WeakSet[_Reader]" = weakref.WeakSet()


class _Reader:
    """The buffer is empty while a thread is at work, so reading from it needs no lock."""

    def __init__(self, file: BinaryReadFile | TextReadFile) -> None:
        self.info = file.info
        """The version that is being read."""
        self.name, self.mode = file.name, file.mode
        self._file: Any = file
        self._lock = asyncio.Lock()
        self._sequential = False
        _open_readers.add(self)

    @property
    def closed(self) -> bool:
        """Whether the file has been closed."""
        return bool(self._file.closed)

    def _buffer_size(self) -> int:
        """How much this trip may buffer: nothing for the first read after opening or a seek."""
        sequential, self._sequential = self._sequential, True
        if not sequential or not self._file.seekable():  # a pipe would wait for more
            return 0
        return min(_BUFFER, _ALL_BUFFERS // len(_open_readers))

    def _drop_buffer(self) -> None:
        self._sequential = False

    async def close(self) -> None:
        """Close the file."""
        async with self._lock:
            self._drop_buffer()
            _open_readers.discard(self)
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
        self._set_buffer(0)
        # A remote file's `read1` gives what it has fetched, and asks the server for no more.
        self._refill = self._file.read if isinstance(file, io.BufferedReader) else self._file.read1

    def _set_buffer(self, start: int, data: bytes = b"") -> None:
        self._buffer, self._start, self._size = io.BytesIO(data), start, len(data)

    def _position(self) -> int:
        return self._start + self._buffer.tell()

    def _drop_buffer(self) -> None:
        super()._drop_buffer()
        self._set_buffer(self._position())

    async def _run_at(self, position: int, action: Callable[..., T], *args: Any) -> T:
        def run() -> T:
            if self._file.seekable() and self._file.tell() != position:
                self._file.seek(position)
            return action(*args)

        return await offload(run)

    async def _read_past_buffer(self, read: Callable[[int], bytes], size: int) -> bytes:
        """Return the rest of the buffer, and what `read` adds to make up `size`."""
        start, rest = self._position(), self._buffer.read()
        self._set_buffer(start)
        limit = self._buffer_size() if size < _BUFFER // 4 else 0  # large reads are not copied

        def read_and_refill() -> tuple[bytes, bytes]:
            data = rest + read(size - len(rest) if size > 0 else size)
            with contextlib.suppress(OSError):  # the read that needs these bytes will report it
                return data, self._refill(limit)
            return data, b""

        data, following = await self._run_at(start + len(rest), read_and_refill)
        self._set_buffer(start + len(data), following)
        return data

    def _buffered_line(self, size: int | None) -> bytes | None:
        line = self._buffer.readline(size)
        if line[-1:] == b"\n" or (line and len(line) == size):
            return line
        self._buffer.seek(-len(line), os.SEEK_CUR)
        return None

    async def read(self, size: int | None = -1) -> bytes:
        """Read `size` bytes, fewer only at the end of the file; by default all that are left."""
        size = -1 if size is None else size
        if 0 < size <= self._size - self._buffer.tell():
            return self._buffer.read(size)
        async with self._lock:
            if 0 <= size <= self._size - self._buffer.tell() and not self.closed:
                return self._buffer.read(size)
            if not 0 <= size <= _BUFFER:  # reading a little again beats copying a lot
                self._drop_buffer()
            return await self._read_past_buffer(self._file.read, size)

    async def readinto(self, buffer: Buffer) -> int:
        """Fill `buffer`, and return the count."""
        view = writable_view(buffer)
        if len(view) <= _BUFFER:
            data = await self.read(len(view))
            view[: len(data)] = data
            return len(data)
        async with self._lock:
            self._drop_buffer()
            count: int = await self._run_at(self._start, self._file.readinto, view)
            self._start += count
            return count

    async def readline(self, size: int | None = -1) -> bytes:
        """Read a line, of at most `size` bytes."""
        if line := self._buffered_line(size):
            return line
        if size == 0:
            return await self.read(0)
        async with self._lock:
            line = self._buffered_line(size)
            return line or await self._read_past_buffer(self._file.readline, size or -1)

    async def readlines(self) -> list[bytes]:
        """Read all the lines that are left."""

        def split() -> tuple[int, list[bytes]]:
            content = self._file.read()
            return len(content), io.BytesIO(content).readlines()

        async with self._lock:
            self._drop_buffer()
            count, lines = await self._run_at(self._start, split)
            self._start += count
            return lines

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while line := self._buffered_line(-1) or await self.readline():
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
        async with self._lock:
            here = self._position()
            target = offset + here if whence == os.SEEK_CUR else offset
            plain = whence in (os.SEEK_SET, os.SEEK_CUR) and type(target) is int and target >= 0
            if not plain or self.closed or not self._file.seekable():
                self._drop_buffer()
                self._start = await self._run_at(here, self._file.seek, offset, whence)
            elif 0 <= target - self._start <= self._size:
                self._buffer.seek(target - self._start)
            else:
                self._drop_buffer()
                self._start = target
            return self._position()

    async def tell(self) -> int:
        """Return the position."""
        async with self._lock:
            if self.closed:
                raise ValueError("I/O operation on closed file")
            return self._position()


class TextReader(_Reader):
    """A text file for reading. A read that fails or is cancelled leaves the position alone."""

    def __init__(self, file: TextReadFile) -> None:
        super().__init__(file)
        # The buffer: results of repeating `_call`, last first. With those already handed out,
        # there were `_count` of them, starting at the position `_mark`.
        self._results: list[str] = []
        self._call: _Call = _READLINE
        self._mark: int | None = None
        self._count = 0
        self._must_rewind = False

    def _drop_buffer(self) -> None:
        super()._drop_buffer()
        self._must_rewind |= bool(self._results)
        self._count -= len(self._results)
        self._results = []

    def _rewind(self, call: _Call) -> None:
        """Go back to the caller's position: seek to the mark, and repeat the calls since then."""
        if self._must_rewind and self._mark is not None:
            self._file.seek(self._mark)
            for _ in range(self._count):
                getattr(self._file, self._call[0])(self._call[1])
        mark = self._file.tell() if self._file.seekable() else None
        # If this trip is cancelled, the next has to start from here again.
        self._call, self._mark, self._count, self._must_rewind = call, mark, 0, True

    def _repeat(self, call: _Call, room: int) -> tuple[list[str], bool]:
        """Return results of the call, and whether the file has moved beyond them."""
        self._rewind(call)
        read, size = getattr(self._file, call[0]), call[1]
        results = [text := read(size)]
        try:
            while (room := room - len(text) - _STR_OVERHEAD) > 0 and (text := read(size)):
                results.append(text)
        except (OSError, UnicodeError):  # the read that needs this text will report it
            return results, True
        return results, False

    async def _next(self, call: _Call) -> str:
        if self._results and call == self._call:
            return self._results.pop()
        async with self._lock:
            if call != self._call:
                self._drop_buffer()
            if not self._results:
                results, self._must_rewind = await offload(self._repeat, call, self._buffer_size())
                self._results, self._count = results[::-1], len(results)
            return self._results.pop()

    async def _once(self, action: Callable[[], T]) -> T:
        def run() -> T:
            self._rewind(_READLINE)
            return action()

        async with self._lock:
            self._drop_buffer()
            result = await offload(run)
            self._must_rewind = False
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
        return int(await self._once(lambda: self._file.seek(cookie, whence)))

    async def tell(self) -> int:
        """Return the position, as an opaque number."""
        return int(await self._once(self._file.tell))
