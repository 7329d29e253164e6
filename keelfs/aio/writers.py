"""Files for writing from asyncio. Small writes fill the blocking file's buffer, with no thread."""

import asyncio
import io
import os
from collections.abc import Callable, Iterable
from typing import Any, Self, TypeVar

from keelfs.aio.bridge import clean_up, offload
from keelfs.client import TextWriteFile, WriteFile
from keelfs.client.files.callers import Cause, Watch
from keelfs.client.files.write_files import warn_discarded
from keelfs.filesystems import FileInfo

T = TypeVar("T")

_BUFFER = 1 << 20
_BYTES = (bytes, bytearray)
# A line end in UTF-32.
_MOST_BYTES_PER_CHARACTER = 8


def discard(file: Any) -> None:
    """End a blocking file that was opened for a task that has been cancelled since."""
    file.abort() if isinstance(file, WriteFile | TextWriteFile) else file.close()


class FileWriter:
    """A file for writing, binary or text. Nobody sees it until it is closed.

    It is discarded by `abort()`. Unless it appends, it is also discarded by an exception inside
    `async with`, and when one of its calls fails or is cancelled.
    """

    def __init__(self, file: WriteFile | TextWriteFile) -> None:
        self.name, self.mode = file.name, file.mode
        self._file: Any = file
        self._binary: Any = getattr(file, "buffer", file)
        self._draft = draft = file.draft
        draft.capacity, draft.ends_in_background = _BUFFER, True
        self._calls_in_thread = 0
        self._lock = asyncio.Lock()
        self._watch = Watch()
        self._opener = asyncio.current_task()

    @property
    def closed(self) -> bool:
        """Whether the file has been closed."""
        return bool(self._file.closed)

    @property
    def info(self) -> FileInfo | None:
        """The published file, once closed."""
        return self._draft.info

    async def _in_thread(self, action: Callable[..., T], *args: Any) -> T:
        self._calls_in_thread += 1
        try:
            async with self._lock:
                return await offload(action, *args)
        except (io.UnsupportedOperation, GeneratorExit):
            raise
        except BaseException as error:
            await clean_up(self._draft.fail, error)
            raise
        finally:
            self._calls_in_thread -= 1

    def _write_through(self, data: Any) -> int:
        count: int = self._file.write(data)
        if len(self._draft.pending) > _BUFFER // 2:
            self._draft.drain()
        return count

    async def write(self, data: Any) -> int:
        """Write all of `data`, and return its length. The caller may change it afterwards."""
        room = 0 if self._calls_in_thread else _BUFFER - len(self._draft.pending)
        if self._file is self._binary:
            if (type(data) in _BYTES and len(data) < room) or (
                type(data) is memoryview and data.nbytes < room and data.c_contiguous
            ):
                return self._binary.write(data)  # type: ignore[no-any-return]
        elif type(data) is str and len(data) * _MOST_BYTES_PER_CHARACTER < room:
            try:
                # The file's own method would discard on failure, and that can take a request.
                return io.TextIOWrapper.write(self._file, data)
            except UnicodeError as error:
                await clean_up(self._draft.fail, error)
                raise
        return await self._in_thread(self._write_through, data)

    async def writelines(self, lines: Iterable[Any]) -> None:
        """Write each item. No line ends are added."""
        await self._in_thread(self._file.writelines, lines)

    async def flush(self) -> None:
        """Hand buffered data to the backend. Only a local append shows it before closing."""
        await self._in_thread(self._file.flush)

    async def tell(self) -> int:
        """Return the position."""
        return int(await self._in_thread(self._file.tell))

    async def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """Move within a local file. Elsewhere, files are written from start to end."""
        return int(await self._in_thread(self._file.seek, offset, whence))

    async def _end(self, action: Callable[[], None]) -> None:
        self._calls_in_thread += 1  # never undone, so that no later write runs on the loop
        await clean_up(action)

    async def _finish(self) -> None:
        try:
            if self._draft.kept_on_failure:  # cancelling would lose all that was appended
                async with self._lock:
                    await self._end(self._binary.finish)
            else:
                await self._in_thread(self._binary.finish)
        except BaseException:
            await self._end(self._draft.give_up)
            raise

    async def close(self) -> None:
        """Publish the file. The end of a failing block that passes this call on discards it."""
        if not self.closed and self._watch.cause() is Cause.FAILURE:
            await self._end(self._draft.give_up)
            if not self._draft.kept_on_failure:
                warn_discarded(self.name)
        else:
            await self._finish()

    async def abort(self) -> None:
        """Close the file and discard what was written."""
        await self._end(self._file.abort)

    async def __aenter__(self) -> Self:
        self._draft.expect_close()
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        await (self._finish() if kind is None else self._end(self._draft.give_up))

    def __repr__(self) -> str:
        return f"<keelfs.aio.FileWriter of {self._binary!r}>"

    def __del__(self) -> None:
        if (opener := vars(self).get("_opener")) is not None and opener.cancelling():
            self._draft.expect_close()  # a cancelled write publishes nothing
