"""The block cache: stretches of files, by file and version, within one budget."""

import bisect
import weakref
from collections.abc import Callable
from typing import Any

import cachetools

from keelfs import tasks, urls
from keelfs.counters import Counters
from keelfs.filesystems import FileInfo
from keelfs.filesystems.rules import same_content
from keelfs.tasks import mutex

# Charged for each block beside its bytes, so that tiny files are bounded too.
BLOCK_OVERHEAD = 1024


class Filling(tasks.Future[None]):
    """Done when one read has filled its blocks."""

    depth = 0
    """The length of the longest chain of unfinished reads that this one waits for."""


class Block:
    """Bytes of a file, as many as one read wanted. They are valid once `filled` has succeeded."""

    __slots__ = ("data", "end", "file", "filled", "start")

    def __init__(self, file: "FileBlocks", start: int, data: bytes, filled: Filling) -> None:
        self.file = file
        self.start = start
        self.end = start + len(data)
        self.data = data
        self.filled = filled


class FileBlocks:
    """The blocks of one version of a file. None contains another, so they sort by either end."""

    __slots__ = ("__weakref__", "blocks", "confirmed", "ends", "info", "shared")

    def __init__(self, info: FileInfo, *, shared: bool = False) -> None:
        self.info = info
        self.shared = shared
        self.confirmed = 0
        """The serial of the newest request that found the file at this version."""
        self.blocks: list[Block] = []
        self.ends: list[int] = []

    def overlapping(self, start: int, end: int) -> list[Block]:
        blocks = self.blocks
        first = last = bisect.bisect_right(self.ends, start)
        while last < len(blocks) and blocks[last].start < end:
            last += 1
        return blocks[first:last]

    def unlink(self, block: Block) -> None:
        index = bisect.bisect_left(self.ends, block.end)
        if index < len(self.blocks) and self.blocks[index] is block:
            del self.blocks[index], self.ends[index]


class _Table(cachetools.TTLCache[Block, Block]):
    """Takes the blocks that it drops out of their files too."""

    counters: Counters

    def popitem(self) -> tuple[Block, Block]:
        block, _ = super().popitem()
        block.file.unlink(block)
        self.counters.evictions += 1
        return block, block

    def expire(self, time: Any = None) -> Any:
        expired = super().expire(time)
        for block, _ in expired:
            block.file.unlink(block)
        return expired


class BlockCache:
    def __init__(
        self, budget: int, ttl: float, clock: Callable[[], float], counters: Counters
    ) -> None:
        self.budget = budget
        self._table = _Table(budget, ttl, clock, lambda block: len(block.data) + BLOCK_OVERHEAD)
        self._table.counters = counters
        # The newest version seen of each file, for as long as a block or a handle refers to it.
        self._files: weakref.WeakValueDictionary[str, FileBlocks] = weakref.WeakValueDictionary()
        self.streams: weakref.WeakSet[object] = weakref.WeakSet()
        """The readers that fetch ahead, and so share the part of the budget set aside for that."""

    @property
    def used(self) -> int:
        with mutex:
            return int(self._table.currsize)

    def known(self, key: str) -> FileBlocks | None:
        return self._files.get(key)

    def confirm(self, key: str, info: FileInfo, serial: int) -> FileBlocks:
        """Note that a request found the file as `info`, and return that version's blocks."""
        with mutex:
            file = self._files.get(key)
            if file is None or not same_content(file.info, info):
                if file is not None and file.confirmed > serial:  # an answer that was overtaken
                    return FileBlocks(info)
                self.forget(key)
                file = self._files[key] = FileBlocks(info, shared=True)
            if serial > file.confirmed:
                file.confirmed, file.info = serial, info
            return file

    def find(self, file: FileBlocks, start: int, end: int) -> list[Block]:
        """The live blocks that overlap a span, in order. Call with the mutex held."""
        found = []
        for block in file.overlapping(start, end):
            if block.filled.doubtful or self._table.get(block) is None:
                self.discard(block)
            else:
                found.append(block)
        return found

    def add(self, block: Block) -> None:
        """Add a block that no other contains. Call with the mutex held."""
        file = block.file
        for other in file.overlapping(block.start, block.end):
            if block.start <= other.start and other.end <= block.end:
                self.discard(other)
        self._table[block] = block
        index = bisect.bisect_left(file.ends, block.end)
        file.blocks.insert(index, block)
        file.ends.insert(index, block.end)

    def discard(self, block: Block) -> None:
        with mutex:
            block.file.unlink(block)
            self._table.expire()
            self._table.pop(block, None)

    def release(self, file: FileBlocks, before: int | None = None) -> None:
        """Drop a file's blocks: all, or those that end before an offset."""
        with mutex:
            count = len(file.ends) if before is None else bisect.bisect_right(file.ends, before)
            for block in reversed(file.blocks[:count]):
                self.discard(block)

    def forget(self, key: str) -> None:
        """Stop offering a file's blocks to new reads."""
        with mutex:
            if (file := self._files.pop(key, None)) is not None:
                self.release(file)

    def forget_tree(self, key: str | None) -> None:
        with mutex:
            for name in list(self._files):
                if key is None or urls.is_within(name, key):
                    self.forget(name)
