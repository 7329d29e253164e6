"""The block cache: stretches of files, by file and version, within one budget."""

import bisect
import contextlib
import io
import operator
import weakref
from collections import OrderedDict
from collections.abc import Callable

from keelfs import tasks, urls
from keelfs.counters import Counters
from keelfs.filesystems import FileInfo
from keelfs.filesystems.rules import same_content

# Charged for each block beside its bytes, so that tiny files are bounded too.
BLOCK_OVERHEAD = 1024
_END = operator.attrgetter("end")


class Filling(tasks.Future[None]):
    """Done when one read has filled its blocks."""

    depth = 0
    """The length of the longest chain of unfinished reads that this one waits for."""


class Block:
    """Bytes of a file, as many as one read wanted. They are valid once `filled` has succeeded."""

    __slots__ = ("data", "end", "file", "filled", "size", "start")

    def __init__(self, file: "FileBlocks", start: int, data: bytes, filled: Filling) -> None:
        self.file = file
        self.start = start
        self.end = start + len(data)
        self.size = len(data) + BLOCK_OVERHEAD
        self.data = data
        self.filled = filled

    def evict(self) -> None:
        blocks = self.file.blocks
        index = bisect.bisect_left(blocks, self.end, key=_END)
        if index < len(blocks) and blocks[index] is self:
            del blocks[index]


class Window:
    """The buffer of an open file. It counts against the budget, and is emptied to make room."""

    __slots__ = ("buffer", "size")

    def __init__(self, buffer: io.BytesIO, size: int) -> None:
        self.buffer = buffer
        self.size = size

    def evict(self) -> None:
        with contextlib.suppress(ValueError):  # the file has been closed
            self.buffer.truncate(0)  # this keeps the position


class FileBlocks:
    """The blocks of one version of a file. None contains another, so they sort by either end."""

    __slots__ = ("__weakref__", "blocks", "confirmed", "info", "shared")

    def __init__(self, info: FileInfo, *, shared: bool = False) -> None:
        self.info = info
        self.shared = shared
        """Whether new reads can find these blocks."""
        self.confirmed = 0
        """The serial of the newest request that found the file at this version."""
        self.blocks: list[Block] = []

    def overlapping(self, start: int, end: int) -> list[Block]:
        blocks = self.blocks
        first = last = bisect.bisect_right(blocks, start, key=_END)
        while last < len(blocks) and blocks[last].start < end:
            last += 1
        return blocks[first:last]


class BlockCache:
    def __init__(
        self, budget: int, ttl: float, clock: Callable[[], float], counters: Counters
    ) -> None:
        self.budget = budget
        self.lock = tasks.table_lock()
        self._ttl = ttl
        self._clock = clock
        self._counters = counters
        # When each entry expires; the least recently used comes first. A finaliser may close a
        # file between any two steps here, so nothing iterates over this table itself.
        self._entries: OrderedDict[Block | Window, float] = OrderedDict()
        self._used = 0
        self._next_sweep = 0.0
        # The newest version seen of each file, for as long as a block or a handle refers to it.
        self._files: weakref.WeakValueDictionary[str, FileBlocks] = weakref.WeakValueDictionary()
        self.in_flight: dict[tuple[str, object], tuple[int, tasks.Future[None]]] = {}
        """The requests that will tell a file's version, by file and range: each one's serial, and
        a future that is done once its reply has been noted here."""
        self.open_files: weakref.WeakSet[object] = weakref.WeakSet()
        """The readers that share the part of the budget set aside for windows."""
        self.streams: weakref.WeakSet[object] = weakref.WeakSet()
        """Those that share the part set aside for readahead."""

    @property
    def used(self) -> int:
        with self.lock:
            self._sweep(self._clock())
            return self._used

    def _sweep(self, now: float) -> None:
        self._next_sweep = now + self._ttl / 8
        for entry, expires in dict.copy(self._entries).items():
            if expires <= now:
                self.discard(entry)

    def known(self, key: str) -> FileBlocks | None:
        return self._files.get(key)

    def confirm(self, key: str, info: FileInfo, serial: int) -> FileBlocks:
        """Note that a request found the file as `info`, and return that version's blocks."""
        with self.lock:
            file = self._files.get(key)
            if file is None or not same_content(file.info, info):
                if file is not None and file.confirmed > serial:  # a later request found another
                    return FileBlocks(info)
                if file is not None:
                    self.release(file)
                file = self._files[key] = FileBlocks(info, shared=True)
            if serial > file.confirmed:
                file.confirmed, file.info = serial, info
            return file

    def find(self, file: FileBlocks, start: int, end: int) -> list[Block]:
        """The live blocks that overlap a span, in order."""
        found, now = [], self._clock()
        with self.lock:
            for block in file.overlapping(start, end):
                if self._entries.get(block, now) <= now or block.filled.maybe_stranded:
                    self.discard(block)
                else:
                    self._entries.move_to_end(block)
                    found.append(block)
        return found

    def add(self, block: Block) -> None:
        """Add a block that no other contains. Call with the lock held."""
        file = block.file
        for other in file.overlapping(block.start, block.end) if file.blocks else ():
            if block.start <= other.start and other.end <= block.end:
                self.discard(other)
        self.hold(block)
        bisect.insort_left(file.blocks, block, key=_END)

    def hold(self, entry: Block | Window) -> None:
        """Count an entry against the budget, and evict others to make room for it."""
        with self.lock:
            if (now := self._clock()) >= self._next_sweep:
                self._sweep(now)
            while self._used + entry.size > self.budget and self._entries:
                oldest, _ = self._entries.popitem(last=False)
                self._used -= oldest.size
                oldest.evict()
                self._counters.evictions += 1
            if not self._entries:  # Ctrl-C may have come between a change and its count
                self._used = 0
            self._entries[entry] = now + self._ttl
            self._used += entry.size

    def discard(self, entry: Block | Window) -> None:
        with self.lock:
            if self._entries.pop(entry, None) is not None:
                self._used -= entry.size
            entry.evict()

    def release(self, file: FileBlocks, before: int | None = None) -> None:
        """Drop a file's blocks: all, or those that end before an offset."""
        with self.lock:
            count = None if before is None else bisect.bisect_right(file.blocks, before, key=_END)
            for block in reversed(file.blocks[:count]):
                self.discard(block)

    def forget(self, key: str) -> None:
        """Stop offering a file's blocks to new reads."""
        with self.lock:
            if (file := self._files.pop(key, None)) is not None:
                self.release(file)

    def forget_tree(self, key: str | None) -> None:
        with self.lock:
            for name in list(self._files):
                if key is None or urls.is_within(name, key):
                    self.forget(name)
