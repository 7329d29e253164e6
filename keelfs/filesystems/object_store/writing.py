"""Cutting data and streams into parts."""

import errno
import mmap
import tempfile
from collections.abc import Callable
from typing import IO, TypeVar

from keelfs import http, tasks
from keelfs.errors import os_error
from keelfs.filesystems.object_store.upload import MAX_PART, Upload
from keelfs.filesystems.types import FileInfo, Writer

PART = 8 << 20
COPY_PART = 128 << 20

# Some servers insist on equal parts, so a stream's parts grow only when they have to.
_EQUAL_PARTS = 6000
_PARTS_PER_DOUBLING = 500
_CONFLICT_ATTEMPTS = 4

U = TypeVar("U", bound=Upload)


def part_size(total: int, smallest: int = PART) -> int:
    """The size of equal parts for a known total, in whole MiB, with parts to spare."""
    needed = -(-total // (_EQUAL_PARTS << 20)) << 20
    return min(max(needed, smallest), MAX_PART)


def stream_part_size(first: int, parts_sent: int) -> int:
    doublings = max((parts_sent - _EQUAL_PARTS) // _PARTS_PER_DOUBLING + 1, 0)
    return min(first << doublings, MAX_PART)


def in_parts(start: Callable[[], U], add_parts: Callable[[U], None]) -> FileInfo:
    """Run a multipart upload. One that loses a race is spent, and has to be sent again."""
    attempt = 1
    while True:
        upload = start()
        try:
            add_parts(upload)
            return upload.complete()
        except BaseException as error:
            upload.abort()
            if not isinstance(error, BlockingIOError) or attempt == _CONFLICT_ATTEMPTS:
                raise
        attempt += 1


def _in_one_request(upload: Upload, size: int) -> bool:
    if size > MAX_PART:
        upload.require_conditions(in_parts=True)
    return size <= PART or not upload.may_use_parts()


def put(start: Callable[[], Upload], data: memoryview) -> FileInfo:
    if _in_one_request(upload := start(), len(data)):
        return upload.put(data)
    size = part_size(len(data))

    def add_parts(upload: Upload) -> None:
        for offset in range(0, len(data), size):
            upload.parts.make_room(copied=False)
            upload.add_part(data[offset : offset + size])

    return in_parts(start, add_parts)


class StreamWriter(Writer):
    """Sends full parts while the caller writes the next ones.

    Where only a single request can carry the write's condition, the parts wait in a file.
    """

    def __init__(self, upload: Upload, size_hint: int | None) -> None:
        self._upload = upload
        first = part_size(size_hint or 0)
        self._held_back: IO[bytes] | None = None
        self._cutter: http.PartCutter | None = http.PartCutter(
            upload.parts, lambda: stream_part_size(first, upload.part_count), self._send
        )
        if size_hint and size_hint > first and not _in_one_request(upload, size_hint):
            upload.begin()

    def write(self, data: memoryview) -> None:
        assert self._cutter is not None
        self._cutter.write(data)

    def _send(self, part: memoryview) -> tasks.Future[None] | None:
        if self._upload.may_use_parts():
            return self._upload.add_part(part)
        self._hold_back(part)
        return None

    def _hold_back(self, data: memoryview) -> None:
        if self._held_back and self._held_back.tell() + len(data) > MAX_PART:
            self._upload.require_conditions(in_parts=True)
        try:
            # Unbuffered, so that a forked child has nothing to flush into its parent's file.
            self._held_back = self._held_back or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            while data:
                data = data[self._held_back.write(data) :]
        except OSError as error:
            reason = f"Cannot keep the data in a temporary file: {error.strerror}"
            raise os_error(error.errno or errno.EIO, self._upload.address.url, reason) from None

    def commit(self) -> FileInfo:
        assert self._cutter is not None
        rest = self._cutter.rest()
        if self._held_back:
            self._hold_back(rest)
            rest = memoryview(mmap.mmap(self._held_back.fileno(), 0))
        if not self._upload.size:
            self._upload.abort()  # begun for a size that did not come
            info = self._upload.put(rest)
        else:
            if rest:
                self._upload.add_part(rest)
            info = self._upload.complete()
        self._release()
        return info

    def abort(self) -> None:
        self._upload.abort()
        self._release()

    def _release(self) -> None:
        self._cutter = None  # with its buffers
        if self._held_back:
            self._held_back.close()
