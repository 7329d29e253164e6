"""Cutting data, streams and copies into parts."""

from collections import deque
from collections.abc import Callable

from keelfs import buffers
from keelfs.filesystems.s3.upload import MAX_PART, Upload
from keelfs.filesystems.types import FileInfo, Writer

PART = 8 << 20
COPY_PART = 128 << 20

_SMALL_FILE = 256 << 10
_STREAM_MEMORY = 160 << 20
_PARTS_AT_ONCE = 32
# Some servers insist on equal parts, so a stream's parts grow only when they have to.
_EQUAL_PARTS = 6000
_PARTS_PER_DOUBLING = 500
_CONFLICT_ATTEMPTS = 4


def part_size(total: int, smallest: int = PART) -> int:
    """The size of equal parts for a known total, in whole MiB, with parts to spare."""
    needed = -(-total // (_EQUAL_PARTS << 20)) << 20
    return min(max(needed, smallest), MAX_PART)


def stream_part_size(first: int, parts_sent: int) -> int:
    doublings = max((parts_sent - _EQUAL_PARTS) // _PARTS_PER_DOUBLING + 1, 0)
    return min(first << doublings, MAX_PART)


def _complete(start: Callable[[], Upload], add_parts: Callable[[Upload], None]) -> FileInfo:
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


def put(start: Callable[[], Upload], data: memoryview) -> FileInfo:
    if len(data) <= PART:
        return start().put(data)
    size = part_size(len(data))

    def add_parts(upload: Upload) -> None:
        for offset in range(0, len(data), size):
            upload.drain(_PARTS_AT_ONCE - 1)
            upload.add_part(data[offset : offset + size])

    return _complete(start, add_parts)


def add_copied_parts(
    upload: Upload, source: FileInfo, size: int, progress: Callable[[int], object] | None
) -> None:
    for offset in range(0, source.size, size):
        upload.drain(_PARTS_AT_ONCE - 1, progress)
        upload.add_copied_part(source, offset, min(offset + size, source.size))
    upload.drain(0, progress)


def copy_in_parts(
    start: Callable[[], Upload], source: FileInfo, progress: Callable[[int], object]
) -> FileInfo:
    size = part_size(source.size, COPY_PART)
    return _complete(start, lambda upload: add_copied_parts(upload, source, size, progress))


class StreamWriter(Writer):
    """Sends full parts while the caller writes the next ones, reusing a few buffers."""

    def __init__(self, upload: Upload, size_hint: int | None) -> None:
        self._upload = upload
        self._first_size = part_size(size_hint or 0)
        self._sent: deque[memoryview] = deque()
        # Most files are small, and need no part's worth of memory.
        self._small = bytearray()
        self._part: memoryview | None = None
        self._filled = 0
        if (size_hint or 0) > self._first_size:
            upload.begin()
            self._part = buffers.scratch(self._first_size)

    def write(self, data: memoryview) -> None:
        if self._part is None:
            if len(self._small) + len(data) <= min(_SMALL_FILE, self._first_size):
                self._small += data
                return
            self._part = buffers.scratch(self._first_size)
            self.write(memoryview(self._small))
        while data:
            if self._filled == len(self._part):
                self._part, self._filled = self._send(self._part), 0
            piece = data[: len(self._part) - self._filled]
            self._part[self._filled : self._filled + len(piece)] = piece
            self._filled += len(piece)
            data = data[len(piece) :]

    def _send(self, part: memoryview) -> memoryview:
        """Send a full part, and return a buffer for the next."""
        self._upload.add_part(part)
        self._sent.append(part)
        size = stream_part_size(self._first_size, self._upload.part_count)
        in_flight = max(_STREAM_MEMORY // size - 1, 1)
        self._upload.drain(in_flight)
        while len(self._sent) > in_flight:
            if len(spare := self._sent.popleft()) == size:
                return spare
        return buffers.scratch(size)

    def commit(self) -> FileInfo:
        rest = memoryview(self._small) if self._part is None else self._part[: self._filled]
        if not self._upload.part_count:
            self._upload.abort()  # begun for a size that did not come
            info = self._upload.put(rest)
        else:
            if rest:
                self._upload.add_part(rest)
            info = self._upload.complete()
        return info

    def abort(self) -> None:
        self._upload.abort()
