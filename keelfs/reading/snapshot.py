"""An open file behind the cache: one version, and the readahead of whoever reads it."""

import functools
import io
from collections import deque
from collections.abc import Sequence

from keelfs import tasks
from keelfs.cache import Mount
from keelfs.cache.block_cache import BlockCache, FileBlocks, Window
from keelfs.errors import FileChangedError
from keelfs.filesystems import FileInfo, Progress
from keelfs.reading.hedging import Hedger
from keelfs.reading.ranges import Range
from keelfs.reading.read import Read

STEP = 256 << 10
"""What opening fetches, and the most that a sequential reader takes from the cache at a time."""

_PIECES_AHEAD = 24
_SMALLEST_AHEAD = 512 << 10
_LARGEST_AHEAD = 4 << 20
# Readahead reaches this many times as far as what was read in a row. A reader that began at the
# start of the file is more likely to go on than one that jumped into it.
_GROWTH_FROM_START = 32
_GROWTH = 2

# A window this small is no more than a built-in file's buffer, and is not counted.
SMALLEST_WINDOW = 8 << 10
# However small the budget, a few open files have whole windows.
_LEAST_FOR_WINDOWS = 4 * STEP


def window_size(mount: Mount) -> int:
    """How much one more open file may hold. They share a quarter of the budget."""
    return _share(mount.caches.blocks.budget, len(mount.caches.blocks.open_files) + 1)


@functools.lru_cache(16)
def _share(budget: int, files: int) -> int:
    """A power of two, so that the windows of different files line up."""
    share = max(budget // 4, _LEAST_FOR_WINDOWS) // max(files, 1)
    return max(min(1 << share.bit_length() >> 1, STEP), SMALLEST_WINDOW)


class Snapshot:
    def __init__(self, mount: Mount, url: str, file: FileBlocks) -> None:
        self.info: FileInfo = file.info._replace(url=url)
        self.shared = file.shared
        """Whether other reads can find its blocks. If not, they last only while it is open."""
        self._mount = mount
        self._file = file
        self._hedger = Hedger(mount.counters)
        self._ahead: deque[tasks.Future[None]] = deque()
        self._frontier = 0  # where readahead has got to
        self._window: Window | None = None
        self._blocks.open_files.add(self)

    @property
    def window_size(self) -> int:
        """Files that lie idle take nothing from one that is being read straight through."""
        blocks = self._blocks
        return _share(blocks.budget, len(blocks.streams if self._frontier else blocks.open_files))

    def hold(self, buffer: io.BytesIO, size: int) -> None:
        """Count the file's new buffer in place of the last. The cache may empty it at any time."""
        self._drop_window()
        if SMALLEST_WINDOW < size <= self._blocks.budget // 4:
            self._window = Window(buffer, size)
            self._blocks.hold(self._window)

    def _drop_window(self) -> None:
        if window := self._window:
            self._window = None
            self._blocks.discard(window)

    @property
    def _blocks(self) -> BlockCache:
        return self._mount.caches.blocks

    def read(
        self,
        wanted: Sequence[Range],
        into: Sequence[memoryview] | None = None,
        progress: Progress | None = None,
        *,
        keep: bool = True,
    ) -> list[bytes]:
        read = Read(self._mount, self.info.url, wanted, into, keep=keep, hedger=self._hedger)
        try:
            return read.wait(read.pinned(self._file), progress)
        except FileChangedError:
            self._mount.outdated(self.info.url)
            raise

    def peek(self, start: int, end: int) -> bytes | None:
        """Return some cached bytes from `start`, at most up to `end`, without waiting."""
        blocks = self._blocks.find(self._file, start, start + 1)
        if not blocks or not (block := blocks[-1]).filled.done or block.filled.error:
            return None
        self._mount.counters.block_hits += 1
        return block.data[start - block.start : end - block.start]

    def read_ahead(self, run_start: int, position: int, end: int) -> None:
        """Fetch past `end` for a reader that has come from `run_start` to `position` in a row."""
        size, blocks = self.info.size, self._blocks
        if self._frontier >= size:
            return
        with blocks.lock:
            blocks.streams.add(self)
            # With more than this waiting to be read, blocks would be evicted before their turn.
            share = blocks.budget * 3 // 8 // max(len(blocks.streams), 1)
        growth = _GROWTH if run_start else _GROWTH_FROM_START
        reach = min((position - run_start) * growth, share)
        piece = min(max(reach // _PIECES_AHEAD, _SMALLEST_AHEAD), _LARGEST_AHEAD, reach)
        piece -= piece % STEP
        self._frontier = max(self._frontier, end)
        while self._ahead and (self._ahead[0].done or self._ahead[0].orphaned):
            self._ahead.popleft()
        while piece and self._frontier < size and self._frontier + piece <= end + reach:
            span = (self._frontier, self._frontier + piece)
            self._frontier += piece
            self._ahead.append(tasks.spawn(self._prefetch(span)))
            if size > blocks.budget or not self.shared:
                blocks.release(self._file, position)  # it could not be read again from the cache

    async def _prefetch(self, span: tuple[int, int]) -> None:
        """A failure here is dropped: the read that needs the bytes meets it again, and reports."""
        read = Read(self._mount, self.info.url, [span], split=False, hedger=self._hedger)
        if read.lacks_something(self._file):
            await read.pinned(self._file)

    def stop_reading_ahead(self) -> None:
        if self._frontier:
            self._frontier = 0
            self._blocks.streams.discard(self)
            while self._ahead:
                self._ahead.pop().cancel()

    def close(self) -> None:
        self.stop_reading_ahead()
        self._blocks.open_files.discard(self)
        self._drop_window()
        if not self.shared:
            self._blocks.release(self._file)
