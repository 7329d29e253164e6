"""Cutting data and streams into parts."""

import errno
import mmap
import tempfile
from typing import IO

from keelfs import http
from keelfs.errors import os_error
from keelfs.filesystems.object_store.upload import MAX_PART, Upload
from keelfs.filesystems.types import FileInfo, Writer

PART = 8 << 20
COPY_PART = 128 << 20

# Some servers insist on equal parts, so a stream's parts grow only when they have to.
_EQUAL_PARTS = 6000
_PARTS_PER_DOUBLING = 500
_SMALL_FILE = 1 << 20


def part_size(total: int, smallest: int = PART) -> int:
    """The size of equal parts for a known total, in whole MiB, with parts to spare."""
    needed = -(-total // (_EQUAL_PARTS << 20)) << 20
    return min(max(needed, smallest), MAX_PART)


def stream_part_size(first: int, parts_sent: int) -> int:
    doublings = max((parts_sent - _EQUAL_PARTS) // _PARTS_PER_DOUBLING + 1, 0)
    return min(first << doublings, MAX_PART)


def put(upload: Upload, data: memoryview) -> FileInfo:
    def fill() -> None:
        parts, size = upload.open_parts(), part_size(len(data))
        for offset in range(0, len(data), size):
            parts.add(data[offset : offset + size])

    if len(data) > PART:
        upload.check_before_sending()
        if upload.may_use_parts(len(data)):
            return upload.in_parts(fill)
    return upload.put(data)


class StreamWriter(Writer):
    """Sends full parts while the caller writes the next ones.

    Where only a single request can carry the write's condition, the parts wait in a file.
    """

    _buffers: http.PartBuffers | None = None
    _held_back: IO[bytes] | None = None
    _ended = False

    def __init__(self, upload: Upload, size_hint: int) -> None:
        self._upload = upload
        self._first_size = part_size(size_hint)
        self._small = bytearray()  # most files need no part's worth of memory
        self._part = memoryview(b"")
        self._filled = 0
        if size_hint > self._first_size and not upload.parts and upload.may_use_parts(size_hint):
            upload.open_parts()

    def write(self, data: memoryview) -> None:
        if self._buffers is None:
            if len(self._small) + len(data) <= min(_SMALL_FILE, self._first_size):
                self._small += data
                return
            self._buffers = http.PartBuffers.shared(self._upload.requester.session.budget)
            self._part = self._buffers.take(self._first_size)
            self._store(memoryview(self._small))
            self._small = bytearray()
        while len(data) > (room := len(self._part) - self._filled):
            self._store(data[:room])
            self._send_part(self._buffers)
            data = data[room:]
        self._store(data)

    def _store(self, data: memoryview) -> None:
        self._part[self._filled : self._filled + len(data)] = data
        self._filled += len(data)

    def _send_part(self, buffers: http.PartBuffers) -> None:
        upload, part = self._upload, self._part
        held = self._held_back.tell() if self._held_back else 0
        allowed = upload.parts or upload.may_use_parts(held + len(part))
        self._check_open()
        if allowed and not held:
            buffers.send(part, parts := upload.parts or upload.open_parts())
            self._part = buffers.take(stream_part_size(self._first_size, parts.count))
        else:
            self._hold_back(part)
        self._filled = 0

    def _hold_back(self, data: memoryview) -> None:
        try:
            # Unbuffered, so that a forked child has nothing to flush into its parent's file.
            self._held_back = self._held_back or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            while data:
                data = data[self._held_back.write(data) :]
        except OSError as error:
            reason = f"Cannot keep the data in a temporary file: {error.strerror}"
            raise os_error(error.errno or errno.EIO, self._upload.address.url, reason) from None

    def _check_open(self) -> None:
        """The exit aborts a writer that a daemon thread is inside. What is left is not the file."""
        if self._ended:
            raise os_error(errno.ECANCELED, self._upload.address.url)

    def commit(self) -> FileInfo:
        upload, parts = self._upload, self._upload.parts
        rest = self._part[: self._filled] or memoryview(self._small)
        self._check_open()
        if self._held_back:
            upload.may_use_parts(self._held_back.tell() + len(rest))  # or it has grown too large
            self._hold_back(rest)
            rest = memoryview(mmap.mmap(self._held_back.fileno(), 0))
        if parts and parts.size:
            if rest:
                parts.add(rest)
            info = upload.complete()
        else:
            upload.abort()  # it may have been opened for a size that did not come
            info = upload.put(rest)
        self.abort()
        return info

    def abort(self) -> None:
        self._ended = True
        self._upload.abort()
        self._part, self._small, self._buffers = memoryview(b""), bytearray(), None
        if self._held_back:
            self._held_back.close()
