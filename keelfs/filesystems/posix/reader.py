"""Reading a local file by position, so that threads and forked children can share it."""

import errno
import io
import mmap
import os
from collections.abc import Iterator, Sequence

from keelfs import buffers, tasks
from keelfs.buffers import Buffer
from keelfs.errors import file_changed, os_error
from keelfs.filesystems.posix.names import describe, local_path, naming
from keelfs.filesystems.types import Progress, Span

_PIECE = 8 << 20
_THREADS = min(os.cpu_count() or 1, 8)
_MAX_VECTORS = 512
_MAX_READS = 1024
_MAX_GAP = 4096

# One system call: a place in the file, and the consecutive buffers to fill from it.
_Read = tuple[int, list[memoryview]]
# One job for a thread: its reads, and how many of their bytes are wanted.
_Batch = tuple[list[_Read], int]


class PosixFile(io.FileIO):
    """A raw file that keeps its own position: the kernel's is shared with forked children."""

    def __init__(self, url: str) -> None:
        try:
            super().__init__(local_path(url))
        except OSError as error:
            error.filename = url
            raise
        self.info = describe(url, os.fstat(self.fileno()))
        self._position = 0

    def readinto(self, buffer: Buffer) -> int:
        if self.info.version is None:  # a pipe or a device
            return super().readinto(buffer) or 0
        count = os.preadv(self.fileno(), [buffer], self._position)
        self._position += count
        return count

    read = io.RawIOBase.read  # type: ignore[assignment]

    def readall(self) -> bytes:
        if self.info.version is None:
            return super().readall()
        start, end = self._position, self.info.size
        if end - start > _PIECE:
            data, view = buffers.new_bytes(end - start)
            self.read_spans_into([(start, end)], [view], None)
        else:
            data = os.pread(self.fileno(), max(end - start, 0), start)
        # The file may have grown, or report no size, as those in /proc do.
        pieces, position = [data], start + len(data)
        while more := os.pread(self.fileno(), 1 << 16, position):
            pieces.append(more)
            position += len(more)
        self._position = position
        return b"".join(pieces)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_CUR and self.info.version is not None:
            offset, whence = self._position + offset, os.SEEK_SET
        self._position = super().seek(offset, whence)
        return self._position

    def tell(self) -> int:
        return super().tell() if self.info.version is None else self._position

    def read_spans_into(
        self, spans: Sequence[Span], views: Sequence[memoryview], progress: Progress | None
    ) -> None:
        if self.info.version is None:  # it has no size, so every range would come out empty
            raise os_error(errno.ESPIPE, self.info.url, "Only a regular file can be read by range")
        total, done = sum(map(len, views)), 0
        # Copying from the page cache is bound by page faults, which threads take side by side.
        threads = _THREADS if total > _PIECE else 1
        for count in tasks.parallel_map(self._fill_all, _batches(spans, views), threads):
            done += count
            if progress:
                progress(done, total)

    def _fill_all(self, batch: _Batch) -> int:
        reads, wanted = batch
        with naming(self.info.url):
            for offset, views in reads:
                self.fill(offset, views)
        return wanted

    def fill(self, offset: int, views: list[memoryview]) -> None:
        count = os.preadv(self.fileno(), views, offset)
        if count == sum(map(len, views)):
            return
        for view in views:  # a short read: go on piece by piece
            while view:
                if not (count := os.preadv(self.fileno(), [view], offset)):
                    raise file_changed(self.info.url, "The file has become shorter")
                view, offset = view[count:], offset + count

    def check_unchanged(self) -> None:
        # Not the change time: replacing or renaming the file moves that, and spoils nothing.
        status = os.fstat(self.fileno())
        now = (status.st_size, status.st_mtime_ns)
        if self.info.version is not None and now != (self.info.size, self.info.mtime_ns):
            raise file_changed(self.info.url, "The file was changed in place")

    def memory_map(self) -> memoryview:
        if self.info.version is None:
            raise os_error(errno.ENODEV, self.info.url, "Only a regular file can be mapped")
        if not self.info.size:
            return memoryview(b"")
        with naming(self.info.url):
            return memoryview(mmap.mmap(self.fileno(), 0, access=mmap.ACCESS_READ))


def _batches(spans: Sequence[Span], views: Sequence[memoryview]) -> Iterator[_Batch]:
    """Cut long spans, join neighbours into one system call, and group small reads."""
    gap = memoryview(bytearray(_MAX_GAP))
    reads: list[_Read] = []
    vectors: list[memoryview] = []
    reach = wanted = 0
    for (start, end), view in zip(spans, views, strict=True):
        for position in range(start, end, _PIECE):
            piece = view[position - start : position - start + _PIECE]
            if reads and 0 <= position - reach <= _MAX_GAP and len(vectors) < _MAX_VECTORS:
                vectors += (gap[: position - reach], piece) if position > reach else (piece,)
            else:
                reads.append((position, vectors := [piece]))
            reach, wanted = position + len(piece), wanted + len(piece)
            if wanted >= _PIECE or len(reads) >= _MAX_READS:
                yield reads, wanted
                reads, wanted = [], 0
    if reads:
        yield reads, wanted
