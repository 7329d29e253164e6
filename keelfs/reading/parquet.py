"""Fetching Parquet columns ahead.

pyarrow reads a Python file one range at a time, so each column of each row group would cost a
round trip. The footer says where the same columns lie in the row groups that follow.
"""

import bisect
import importlib
import itertools
import sys
from typing import Any

from keelfs import tasks
from keelfs.filesystems.types import Span
from keelfs.reading.snapshot import Snapshot

_MAGIC = b"PAR1"
_MOST_AHEAD = 32 << 20
_MOST_CHUNKS_AHEAD = 128
_GROUPS_BEHIND = 8
_LARGEST_FOOTER = 16 << 20
_SMALLEST_READ = 1 << 10
_SMALLEST_FILE = 1 << 20


class _Columns:
    """Which columns a reader takes, and how far they have been fetched."""

    def __init__(self, footer: Any) -> None:
        self._footer = footer
        self._groups = range(footer.num_row_groups)
        self._first_read_in: dict[int, int] = {}
        self._fetched: set[tuple[int, int]] = set()

    def _chunk(self, group: int, column: int) -> Span:
        chunk = self._footer.row_group(group).column(column)
        start = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
        return start, start + chunk.total_compressed_size

    def after_reading(self, start: int, end: int, allowance: int) -> list[Span]:
        """Note a read, and return the chunks that are now worth fetching."""
        group = bisect.bisect(self._groups, start, key=lambda each: self._chunk(each, 0)[0]) - 1
        if group < 0:
            return []
        columns = range(self._footer.num_columns)
        first, last = (
            bisect.bisect_left(columns, offset, key=lambda each: self._chunk(group, each)[0])
            for offset in (start, end)
        )
        read = columns[first:last]
        self._fetched.update((group, column) for column in read)
        # One row group proves nothing: many readers are given just one each.
        if {self._first_read_in.setdefault(column, group) for column in read} <= {group}:
            return []
        # pyarrow's threads take neighbouring row groups in any order.
        lowest = max(min(self._first_read_in.values()), group - _GROUPS_BEHIND)
        order = itertools.chain(self._groups[group:], self._groups[lowest:group])
        chunks = ((each, column) for each in order for column in self._first_read_in)
        wanted = []
        for chunk in itertools.islice(chunks, _MOST_CHUNKS_AHEAD):
            span = self._chunk(*chunk)
            if (allowance := allowance - (span[1] - span[0])) < 0:
                break
            if chunk not in self._fetched:
                self._fetched.add(chunk)
                wanted.append(span)
        return wanted


class ColumnPrefetcher:
    """Once a reader has jumped to a column in two row groups, fetches it in the others."""

    def __init__(self, snapshot: Snapshot, cache_bytes: int) -> None:
        self._snapshot = snapshot
        self._allowance = min(cache_bytes // 8, _MOST_AHEAD)
        self._columns: _Columns | None = None
        self._planning = tasks.PerProcess(tasks.RLock)
        self._last_end = 0
        self.jobs: list[tasks.Future[None]] = []

    @staticmethod
    def suits(snapshot: Snapshot, head: bytes) -> bool:
        """Whether this is a large Parquet file whose blocks the cache keeps."""
        return head.startswith(_MAGIC) and snapshot.shared and snapshot.info.size >= _SMALLEST_FILE

    def note_read(self, start: int, size: int) -> bool:
        """Tell whether a read looks like one of a column, and fetch ahead if so."""
        jumped, self._last_end = start != self._last_end, start + size
        if not jumped or not _SMALLEST_READ <= size < self._snapshot.info.size - start:
            return False
        # pyarrow parses the footer, but is too large to import just for that.
        if "pyarrow.parquet" not in sys.modules and "pyarrow.dataset" not in sys.modules:
            return False
        self.jobs = [job for job in self.jobs if not job.done]
        self.jobs.append(tasks.in_thread(self._fetch_ahead, start, start + size))
        return True

    def _fetch_ahead(self, start: int, end: int) -> None:
        """A failure here is dropped: the read that needs the bytes meets it again, and reports."""
        with self._planning.get():
            if not self._allowance:
                return
            if self._columns is None:
                allowance, self._allowance = self._allowance, 0  # a bad footer is tried once
                self._columns = _Columns(self._footer())
                self._allowance = allowance
            spans = self._columns.after_reading(start, end, self._allowance)
        if spans:
            self._snapshot.read(spans)

    def _footer(self) -> Any:
        pyarrow, parquet = map(importlib.import_module, ("pyarrow", "pyarrow.parquet"))
        length = int.from_bytes(self._snapshot.read([(-8, -4)])[0], "little")
        if length > _LARGEST_FOOTER:
            raise ValueError("The footer is too large to be read twice")
        footer = _MAGIC + self._snapshot.read([(-8 - length, None)])[0]
        return parquet.read_metadata(pyarrow.BufferReader(footer))

    def close(self) -> None:
        for job in self.jobs:
            job.cancel()
