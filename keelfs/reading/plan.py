"""Where each byte of a read comes from, and where it lands."""

import bisect
from collections.abc import Sequence

from keelfs import allocation, buffers, tasks
from keelfs.cache.block_cache import BLOCK_OVERHEAD, Block, BlockCache, FileBlocks, Filling
from keelfs.counters import Counters
from keelfs.filesystems.types import Span
from keelfs.reading import ranges

# A read of more spans is not cached: they are tiny, and would each cost a block.
_MAX_KEPT_SPANS = 4096
# A read that ends resumes those that wait for its blocks, by recursion. This bounds the stack.
_MAX_DEPTH = 16
_WORTH_POPULATING = 128 << 10


class Layout:
    """Buffers that are waiting for bytes, by their place in the file. None overlap."""

    def __init__(self) -> None:
        self.spans: list[Span] = []
        self.views: list[memoryview] = []

    def add(self, start: int, view: memoryview) -> None:
        self.spans.append((start, start + len(view)))
        self.views.append(view)

    def buffers(self, start: int, end: int) -> list[memoryview]:
        """Consecutive buffers for a request's bytes."""
        found = []
        # For bytes that are fetched only to save a request. The disk cache checks what it has
        # read, so no two requests may share this.
        waste = None
        index = bisect.bisect_right(self.spans, start, key=ranges.END)
        while start < end:
            first, last = self.spans[index] if index < len(self.spans) else (end, end)
            if first > start:
                waste = waste or buffers.new_bytes(min(end - start, ranges.LARGE_GAP))[1]
                found.append(waste[: min(first, end) - start])
            else:
                view = self.views[index]
                whole = first == start and last <= end
                found.append(view if whole else view[start - first : end - first])
                index += 1
            start += len(found[-1])
        return found


class Plan:
    """Downloads go straight into the results. A `bytes` result then serves as the cached block."""

    def __init__(
        self,
        cache: BlockCache,
        file: FileBlocks,
        spans: Sequence[Span],
        into: Sequence[memoryview] | None,
        counters: Counters,
        *,
        keep: bool,
    ) -> None:
        self.file = file
        self.results: list[bytes] = [b""] * len(spans)
        self.missing = Layout()
        self.total = sum(end - start for start, end in spans)
        self._cache = cache
        self.borrows: list[tuple[Block, int, memoryview]] = []
        """The cached blocks to copy from: each with an offset in the file, and where that goes."""
        self._repeats: list[tuple[memoryview, memoryview]] = []
        self._duplicates: list[tuple[memoryview, memoryview]] = []
        self._added: list[Block] = []
        self._filled = Filling()
        # The caller's own buffers have to be copied to be kept, which is worth less.
        room = cache.budget if into is None else cache.budget // 2
        cost = self.total + BLOCK_OVERHEAD * len(spans)
        self._keep = keep and cost <= room and len(spans) <= _MAX_KEPT_SPANS
        try:
            with cache.lock:
                self._lay_out(spans, into, counters)
        except BaseException:
            self.abandon()
            raise

    def _lay_out(
        self, spans: Sequence[Span], into: Sequence[memoryview] | None, counters: Counters
    ) -> None:
        # Of the spans so far, the one that reaches furthest into the file.
        reach_start, reach, reach_view = 0, 0, memoryview(b"")
        for index in sorted(range(len(spans)), key=spans.__getitem__):
            start, end = spans[index]
            if start == end:
                continue
            fresh = max(start, reach)
            blocks = self._cache.find(self.file, fresh, end) if self.file.blocks else []
            whole = (
                blocks[0] if blocks and (blocks[0].start, blocks[0].end) == (start, end) else None
            )
            data = None
            if into is not None:
                view = into[index]
            elif whole is not None and whole.filled.done:
                self.results[index] = whole.data
                counters.block_hits += 1
                continue
            else:
                data, view = buffers.new_bytes(end - start)
                self.results[index] = data
            if start < reach:  # it overlaps an earlier span, which is fetched only once
                source = reach_view[start - reach_start : end - reach_start]
                self._repeats.append((source, view[: len(source)]))
            if end <= reach:
                continue
            reach_start, reach, reach_view = start, end, view
            gaps = self._borrow(blocks, start, fresh, view)
            if not gaps:
                counters.block_hits += 1
                continue
            counters.block_misses += 1
            for offset, gap in gaps:
                if self._keep and data is None:
                    # The block is filled first: the caller may be using its buffer for more.
                    kept, kept_view = buffers.new_bytes(len(gap))
                    self.missing.add(offset, kept_view)
                    self._duplicates.append((kept_view, gap))
                    self._offer(offset, kept)
                else:
                    self.missing.add(offset, gap)
            if self._keep and data is not None:
                self._offer(start, data)

    def _borrow(
        self, blocks: list[Block], origin: int, position: int, view: memoryview
    ) -> list[tuple[int, memoryview]]:
        """Have the blocks fill what they can of `view`, from `position` on; return the gaps."""
        gaps = []
        for block in blocks:
            if not block.filled.done:
                if block.filled.depth >= _MAX_DEPTH:
                    self._keep = False  # the cache has these bytes coming already
                    continue
                self._filled.depth = max(self._filled.depth, block.filled.depth + 1)
            if block.start > position:
                gaps.append((position, view[position - origin : block.start - origin]))
                position = block.start
            if part := view[position - origin : block.end - origin]:
                self.borrows.append((block, position, part))
                position += len(part)
        if rest := view[position - origin :]:
            gaps.append((position, rest))
        return gaps

    def _offer(self, start: int, data: bytes) -> None:
        """Put a block in the cache before it is filled, so that other readers wait for it."""
        self._added.append(Block(self.file, start, data, self._filled))
        self._cache.add(self._added[-1])

    def populate(self) -> None:
        """Fault the memory in, from the end: the downloads begin at the start."""
        views = [*reversed(self.missing.views), *(copy for _, copy in self._duplicates)]
        for _ in allocation.populate([view for view in views if len(view) >= _WORTH_POPULATING]):
            tasks.check_cancelled()

    async def copy_from_cache(self) -> Layout:
        """Copy what other reads fetched. Return the buffers whose reads failed."""
        lost = Layout()
        for block, start, view in self.borrows:
            if not block.filled.done:
                await tasks.follow(block.filled)
            if block.filled.error is None:
                offset = start - block.start
                view[:] = memoryview(block.data)[offset : offset + len(view)]
            else:
                lost.add(start, view)
        return lost

    def conclude(self) -> list[bytes]:
        for source, target in self._duplicates + self._repeats:
            target[:] = source
        self._filled.finish(None)
        return self.results

    def abandon(self) -> None:
        if not self._filled.done:
            for block in self._added:
                self._cache.discard(block)
            self._filled.fail(tasks.Cancelled())
