"""Files for writing from asyncio. Small writes are collected, and cross to a thread together."""

import asyncio
import atexit
import functools
import io
import logging
import os
import weakref
from collections.abc import Callable, Iterable
from typing import Any, Self, TypeVar

from keelfs import tasks
from keelfs.aio.bridge import clean_up, offload
from keelfs.client import TextWriteFile, WriteFile
from keelfs.filesystems import FileInfo

T = TypeVar("T")

log = logging.getLogger("keelfs")

_COLLECTED = 1 << 20
_PIECE_OVERHEAD = 64
# More pieces than this are small, and joining them is quicker than writing each.
_JOINED_ABOVE = 256
# Copying a smaller buffer, to collect it, is quicker than a hop.
_COPIED_BELOW = 256 << 10

# A blocking file publishes itself when it is collected. It must outlive the writer that may
# still hold its last pieces.
_unclosed: "dict[WriteFile | TextWriteFile, weakref.ref[FileWriter]]" = {}
_closing_late: set[tasks.Future[None]] = set()


class FileWriter:
    """A file for writing, binary or text. Nobody sees it until it is closed.

    It is discarded by `abort()`, by an exception inside `async with`, and when one of its calls
    fails or is cancelled.
    """

    def __init__(self, file: WriteFile | TextWriteFile) -> None:
        self.name = file.name
        self.mode = file.mode
        self._file: Any = file
        self._binary: Any = file if isinstance(file, WriteFile) else file.buffer
        # What may be collected, since it cannot change.
        self._immutable: Any = bytes if isinstance(file, WriteFile) else str
        self._ended = False  # by a close, an abort or a failure
        self._pieces: list[Any] = []
        self._room = _COLLECTED
        self._lock = asyncio.Lock()
        self._opener = asyncio.current_task()
        self._in_block = False
        _unclosed[file] = weakref.ref(self)

    @property
    def closed(self) -> bool:
        """Whether the file has been closed."""
        return bool(self._file.closed)

    @property
    def info(self) -> FileInfo | None:
        """The published file, once closed."""
        info: FileInfo | None = self._file.info
        return info

    def _send(self, pieces: list[Any]) -> None:
        if pieces and (self._file is not self._binary or len(pieces) > _JOINED_ABOVE):
            pieces = [pieces[0][:0].join(pieces)]
        for piece in pieces:
            self._file.write(piece)

    async def _hop(self, action: Callable[..., T], *args: Any) -> T:
        """Write what was collected, then call `action`."""
        pieces, self._pieces, self._room = self._pieces, [], _COLLECTED

        def run() -> T:
            self._send(pieces)
            return action(*args)

        try:
            async with self._lock:
                return await offload(run)
        except io.UnsupportedOperation:
            raise
        except BaseException as error:
            self._ended, self._pieces = True, []
            if not isinstance(error, GeneratorExit):
                await clean_up(functools.partial(self._binary.fail, error))
            raise

    async def write(self, data: Any) -> int:
        """Write all of `data`, and return its length. The caller may change it afterwards."""
        if self._immutable is bytes and type(data) in (bytearray, memoryview):
            view = memoryview(data)
            if view.nbytes < _COPIED_BELOW and view.c_contiguous:
                data = view.tobytes()
        if type(data) is self._immutable and len(data) < self._room and not self._ended:
            self._pieces.append(data)
            self._room -= len(data) + _PIECE_OVERHEAD
            return len(data)
        return int(await self._hop(self._file.write, data))

    async def writelines(self, lines: Iterable[Any]) -> None:
        """Write each item. No line ends are added."""
        await self._hop(self._file.writelines, lines)

    async def flush(self) -> None:
        """Hand buffered data to the backend. Only a local append shows it before closing."""
        await self._hop(self._file.flush)

    async def tell(self) -> int:
        """Return the position."""
        return int(await self._hop(self._file.tell))

    async def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """Move within a local file. Elsewhere, files are written from start to end."""
        return int(await self._hop(self._file.seek, offset, whence))

    async def close(self) -> None:
        """Publish the file."""
        self._ended = True
        try:
            await self._hop(self._file.close)
        except BaseException:
            await self.abort()
            raise
        _unclosed.pop(self._file, None)

    async def abort(self) -> None:
        """Close the file and discard what was written."""
        self._ended, self._pieces = True, []
        try:
            await clean_up(self._file.abort)
        finally:
            _unclosed.pop(self._file, None)

    async def __aenter__(self) -> Self:
        self._in_block = True
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        await (self.close() if kind is None else self.abort())

    def __repr__(self) -> str:
        return f"<keelfs.aio.FileWriter of {self._binary!r}>"

    def _hand_over(self) -> None:
        """Leave the blocking file to its own rules for a writer that nobody closed."""
        try:
            cancelled = self._opener is not None and self._opener.cancelling()
            if cancelled or self._in_block or self._ended:
                self._file.abort()
            else:
                self._send(self._pieces)
        except (OSError, ValueError):
            log.exception("A writer that was never closed could not be published")
        finally:
            self._pieces = []
            _unclosed.pop(self._file, None)

    def _close_dropped(self) -> None:
        self._hand_over()
        self._file = self._binary = None

    def __del__(self) -> None:
        if self._file in _unclosed:
            _closing_late.add(job := tasks.in_thread(self._close_dropped))
            job.when_done(lambda: _closing_late.discard(job))


@atexit.register  # after the blocking files' own hook, so it runs before that
def _hand_over_at_exit() -> None:
    for job in list(_closing_late):
        job.wait()
    for reference in list(_unclosed.values()):
        if writer := reference():
            writer._hand_over()
