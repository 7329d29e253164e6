"""Fetching Parquet columns ahead.

pyarrow reads a Python file one range at a time, so each column of each row group would cost a
round trip. The footer says where the same columns lie in the row groups that follow.
"""

import bisect
import importlib
import itertools
import sys
import threading
from typing import Any

from keelfs import tasks
from keelfs.client import Client
from keelfs.client.read_files import ReadFile
from keelfs.filesystems.types import Span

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


class ParquetReadFile(ReadFile):
    """A reader that, once it has jumped to a column twice, fetches that column ahead."""

    _allowance: int
    _columns: _Columns | None
    _jobs: list[tasks.Future[None]]
    _planning: threading.Lock
    _last_end = 0

    @classmethod
    def adopt_if_useful(cls, file: Any, client: Client) -> None:
        """Change the class of a remote Parquet file, if pyarrow is there to read its footer."""
        if "pyarrow.parquet" not in sys.modules and "pyarrow.dataset" not in sys.modules:
            return
        large = file.info.size >= _SMALLEST_FILE
        if large and file._snapshot.shared and file.peek(4).startswith(_MAGIC):
            file.__class__ = cls
            file._allowance = min(client.settings().cache_bytes // 8, _MOST_AHEAD)
            file._columns, file._jobs, file._planning = None, [], threading.Lock()

    def read(self, size: int | None = -1) -> bytes:
        with self._locked():
            start = self._position()
            jumped = start != self._last_end
            if not jumped or size is None or not _SMALLEST_READ <= size < self.info.size - start:
                data = super().read(size)
            else:
                self._jobs = [job for job in self._jobs if not job.done]
                self._jobs.append(tasks.in_thread(self._fetch_ahead, start, start + size))
                data = self.read_ranges([(start, start + size)])[0]
                self._move(start + size)
            self._last_end = start + len(data)
            return data

    def _fetch_ahead(self, start: int, end: int) -> None:
        """A failure here is dropped: the read that needs the bytes meets it again, and reports."""
        with self._planning:
            if not self._allowance:
                return
            if self._columns is None:
                allowance, self._allowance = self._allowance, 0  # a bad footer is tried once
                self._columns = _Columns(self._footer())
                self._allowance = allowance
            spans = self._columns.after_reading(start, end, self._allowance)
        if spans:
            self.read_ranges(spans)

    def _footer(self) -> Any:
        pyarrow, parquet = map(importlib.import_module, ("pyarrow", "pyarrow.parquet"))
        length = int.from_bytes(self.read_ranges([(-8, -4)])[0], "little")
        if length > _LARGEST_FOOTER:
            raise ValueError("The footer is too large to be read twice")
        footer = _MAGIC + self.read_ranges([(-8 - length, None)])[0]
        return parquet.read_metadata(pyarrow.BufferReader(footer))

    def close(self) -> None:
        for job in self._jobs:
            job.cancel()
        super().close()
