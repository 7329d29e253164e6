"""An open file behind the cache: one version, and the readahead of whoever reads it."""

from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING

from keelfs import tasks
from keelfs.cache.blocks import BlockCache, FileBlocks
from keelfs.cache.hedging import Hedger
from keelfs.cache.ranges import Range
from keelfs.cache.reads import Read
from keelfs.errors import FileChangedError
from keelfs.filesystems import FileInfo, Progress
from keelfs.tasks import mutex

if TYPE_CHECKING:
    from keelfs.cache.cached import CachedFileSystem

STEP = 256 << 10
"""What opening fetches, and what a sequential reader takes from the cache at a time."""

_PIECES_AHEAD = 24
_SMALLEST_AHEAD = 512 << 10
_LARGEST_AHEAD = 4 << 20
# The window is this many times what was read in a row. A reader that began at the start of the
# file is more likely to go on than one that jumped into it.
_GROWTH_FROM_START = 32
_GROWTH = 2
# Jumping about costs a round trip each time, in which about this much could have been fetched.
_WORTH_OF_A_JUMP = 8 << 20
_FEWEST_JUMPS = 4
_SMALLEST_COUNTED_JUMP = 32 << 10


class Snapshot:
    def __init__(self, fs: "CachedFileSystem", url: str, file: FileBlocks) -> None:
        self.info: FileInfo = file.info._replace(url=url)
        self.shared = file.shared
        """Whether other reads can find its blocks. If not, they last only while it is open."""
        self._fs = fs
        self._file = file
        self._hedger = Hedger(fs.counters)
        self._ahead: deque[tasks.Future[None]] = deque()
        self._frontier = 0
        self._jumps = 0
        self._fetching_all = False

    @property
    def _blocks(self) -> BlockCache:
        return self._fs.caches.blocks

    def read(
        self,
        wanted: Sequence[Range],
        into: Sequence[memoryview] | None = None,
        progress: Progress | None = None,
        *,
        keep: bool = True,
    ) -> list[bytes]:
        read = Read(self._fs, self.info.url, wanted, into, keep=keep, hedger=self._hedger)
        try:
            return read.wait(read.pinned(self._file), progress)
        except FileChangedError:
            self._fs.outdated(self.info.url)
            raise

    def peek(self, start: int, end: int) -> bytes | None:
        """Return some cached bytes from `start`, at most up to `end`, without waiting."""
        with mutex:
            blocks = self._blocks.find(self._file, start, start + 1)
        if not blocks or not (block := blocks[-1]).filled.done or block.filled.error:
            return None
        self._fs.counters.block_hits += 1
        return block.data[start - block.start : end - block.start]

    def read_ahead(self, run_start: int, position: int, end: int) -> None:
        """Fetch past `end` for a reader that has come from `run_start` to `position` in a row."""
        size, blocks = self.info.size, self._blocks
        if self._frontier >= size:
            return
        growth = _GROWTH if run_start else _GROWTH_FROM_START
        window = min((position - run_start) * growth, self._share())
        if self._fetch_ahead(end, window) and (size > blocks.budget or not self.shared):
            blocks.release(self._file, position)  # it could not be read again from the cache

    def jumped(self, size: int) -> None:
        """Note a read that does not go on from the last.

        Once such reads, of Parquet columns say, have taken as long as the whole file would, the
        whole file is fetched.
        """
        if self._fetching_all:
            return
        self._stop_reading_ahead()
        self._jumps += size >= _SMALLEST_COUNTED_JUMP
        paid = self._jumps >= _FEWEST_JUMPS and self._jumps * _WORTH_OF_A_JUMP >= self.info.size
        if paid and self.info.size <= self._share():
            self._fetching_all = True
            self._fetch_ahead(0, self.info.size + _LARGEST_AHEAD)

    def _share(self) -> int:
        """With more than this waiting to be read, blocks would be evicted before their turn."""
        with mutex:
            streams = self._blocks.streams
            return self._blocks.budget * 3 // 8 // (len(streams) + (self not in streams))

    def _fetch_ahead(self, start: int, window: int) -> bool:
        """Have `window` bytes from `start` under way; tell whether that took a new request."""
        with mutex:
            self._blocks.streams.add(self)
        piece = min(max(window // _PIECES_AHEAD, _SMALLEST_AHEAD), _LARGEST_AHEAD, window)
        piece -= piece % STEP
        before = self._frontier = max(self._frontier, start)
        while self._ahead and (self._ahead[0].done or self._ahead[0].orphaned):
            self._ahead.popleft()
        while (
            piece and self._frontier < self.info.size and self._frontier + piece <= start + window
        ):
            span = (self._frontier, self._frontier + piece)
            self._frontier += piece
            self._ahead.append(tasks.spawn(self._prefetch(span)))
        return self._frontier > before

    async def _prefetch(self, span: tuple[int, int]) -> None:
        """A failure here is dropped: the read that needs the bytes meets it again, and reports."""
        read = Read(self._fs, self.info.url, [span], split=False, hedger=self._hedger)
        if read.lacks_something(self._file):
            await read.pinned(self._file)

    def _stop_reading_ahead(self) -> None:
        if self._frontier:
            self._frontier = 0
            with mutex:
                self._blocks.streams.discard(self)
            while self._ahead:
                self._ahead.pop().cancel()

    def close(self) -> None:
        self._stop_reading_ahead()
        if not self.shared:
            self._blocks.release(self._file)
