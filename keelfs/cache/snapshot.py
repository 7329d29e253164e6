"""An open file behind the cache: one version, and the readahead of whoever reads it."""

import functools
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from keelfs import tasks
from keelfs.cache.blocks import Block, BlockCache, FileBlocks, Filling
from keelfs.cache.hedging import Hedger
from keelfs.cache.ranges import Range
from keelfs.cache.reads import Read
from keelfs.errors import FileChangedError
from keelfs.filesystems import FileInfo, Progress
from keelfs.tasks import mutex

if TYPE_CHECKING:
    from keelfs.cache.cached import CachedFileSystem, Caches

STEP = 256 << 10
"""What opening fetches, and the most that a sequential reader takes from the cache at a time."""

_PIECES_AHEAD = 24
_SMALLEST_AHEAD = 512 << 10
_LARGEST_AHEAD = 4 << 20
# The window is this many times what was read in a row. A reader that began at the start of the
# file is more likely to go on than one that jumped into it.
_GROWTH_FROM_START = 32
_GROWTH = 2

# A window this small is no more than a built-in file's buffer, and is not counted.
SMALLEST_WINDOW = 8 << 10
# However small the budget, a few open files have whole windows.
_LEAST_FOR_WINDOWS = 4 * STEP

_open_files: "weakref.WeakKeyDictionary[Caches, weakref.WeakSet[Snapshot]]"
_open_files = weakref.WeakKeyDictionary()


class _Window(FileBlocks):
    """Counts an open file's window as a block, and takes it away when that is evicted."""

    __slots__ = ("block", "evict")

    def __init__(self, info: FileInfo, evict: Callable[[], None]) -> None:
        super().__init__(info)
        self.block: Block | None = None
        self.evict = weakref.WeakMethod(evict)

    def unlink(self, block: Block) -> None:
        super().unlink(block)
        if block is self.block:
            self.block = None
            if evict := self.evict():
                evict()


def window_size(fs: "CachedFileSystem") -> int:
    """How much one more open file may hold. They share a quarter of the budget."""
    return _share(fs.caches.blocks.budget, len(_open_files.get(fs.caches, ())) + 1)


@functools.lru_cache(16)
def _share(budget: int, files: int) -> int:
    """A power of two, so that the windows of different files line up."""
    share = max(budget // 4, _LEAST_FOR_WINDOWS) // max(files, 1)
    return max(min(1 << share.bit_length() >> 1, STEP), SMALLEST_WINDOW)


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
        self._window: _Window | None = None
        with mutex:
            if (files := _open_files.get(fs.caches)) is None:
                files = _open_files[fs.caches] = weakref.WeakSet()
            files.add(self)
        self._peers = files

    @property
    def window_size(self) -> int:
        """Files that lie idle take nothing from one that is being read straight through."""
        blocks = self._blocks
        return _share(blocks.budget, len(blocks.streams if self._frontier else self._peers))

    def hold(self, size: int, evict: Callable[[], None]) -> None:
        """Keep room in the budget for a window of this size, until the cache calls `evict`."""
        counted = self._window and self._window.block
        if (counted.end if counted else SMALLEST_WINDOW) < size <= self._blocks.budget // 4:
            with mutex:
                self._let_go()
                window = self._window = self._window or _Window(self.info, evict)
                stand_in: Any = range(size)  # only its length is ever looked at
                window.block = Block(window, 0, stand_in, Filling())
                self._blocks.add(window.block)

    def _let_go(self) -> None:
        if self._window and (block := self._window.block):
            self._window.block = None
            self._blocks.discard(block)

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
        with mutex:
            blocks.streams.add(self)
            # With more than this waiting to be read, blocks would be evicted before their turn.
            share = blocks.budget * 3 // 8 // len(blocks.streams)
        growth = _GROWTH if run_start else _GROWTH_FROM_START
        window = min((position - run_start) * growth, share)
        piece = min(max(window // _PIECES_AHEAD, _SMALLEST_AHEAD), _LARGEST_AHEAD, window)
        piece -= piece % STEP
        self._frontier = max(self._frontier, end)
        while self._ahead and (self._ahead[0].done or self._ahead[0].orphaned):
            self._ahead.popleft()
        while piece and self._frontier < size and self._frontier + piece <= end + window:
            span = (self._frontier, self._frontier + piece)
            self._frontier += piece
            self._ahead.append(tasks.spawn(self._prefetch(span)))
            if size > blocks.budget or not self.shared:
                blocks.release(self._file, position)  # it could not be read again from the cache

    async def _prefetch(self, span: tuple[int, int]) -> None:
        """A failure here is dropped: the read that needs the bytes meets it again, and reports."""
        read = Read(self._fs, self.info.url, [span], split=False, hedger=self._hedger)
        if read.lacks_something(self._file):
            await read.pinned(self._file)

    def stop_reading_ahead(self) -> None:
        if self._frontier:
            self._frontier = 0
            with mutex:
                self._blocks.streams.discard(self)
            while self._ahead:
                self._ahead.pop().cancel()

    def close(self) -> None:
        self.stop_reading_ahead()
        self._peers.discard(self)
        # A finaliser may get here in the middle of a change to the cache, which evicts it in time.
        held: Any = mutex
        if not held._is_owned():
            with mutex:
                self._let_go()
        if not self.shared:
            self._blocks.release(self._file)
