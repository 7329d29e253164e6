"""A ranged GET that lands in the caller's buffers, and resumes where it was cut."""

import re
from collections.abc import Sequence

from keelfs.http.limits import LARGE
from keelfs.http.sinks import BufferSink, Sink
from keelfs.http.transfer import Failure, Transfer

_FIRST_BYTE = re.compile(r"bytes (\d+)-")
# A server that drips a few bytes and then stalls must not be asked for ever.
_PROGRESS_DESPITE_STALL = 64 << 10


class Download:
    """The bytes `[start:end]` of a file, across all attempts. The caller checks the version."""

    def __init__(self, start: int, end: int | None, size: int | None) -> None:
        """A negative `start`, with no `end`, counts from the end. `size` is the file's."""
        self._start, self.end, self._size = start, end, size
        self._sink: BufferSink | None = None
        self._counted = 0
        self._reached = max(start, 0)

    @property
    def position(self) -> int:
        """Where the bytes that are missing begin."""
        if self._sink is None or self.end is None:
            return self._start
        return self.end - self._sink.missing

    @property
    def placed(self) -> bool:
        return self._sink is not None

    @property
    def complete(self) -> bool:
        return self._sink is not None and not self._sink.missing

    @property
    def range_header(self) -> str:
        if (first := self.position) < 0:
            return f"bytes={first}"
        return f"bytes={first}-{'' if self.end is None else max(self.end - 1, first)}"

    @property
    def length(self) -> int | None:
        """How much the next reply will hold; None if that may be much or little."""
        if self._size is not None:
            return len(range(self._size)[self.position : self.end])
        most = -self._start if self.end is None else self.end - self._start
        return most if 0 < most <= LARGE else None

    def place(self, size: int, views: Sequence[memoryview]) -> None:
        """Give the file's size, and consecutive buffers for the bytes of the range that exist."""
        start, end, _ = slice(self._start, self.end).indices(size)
        self._reached, self.end, self._size = start, max(start, end), size
        self._sink = BufferSink(views)

    def sink_from(self, offset: int) -> Sink:
        """The sink for a body that begins at an offset of the file, not past `position`."""
        assert self._sink is not None
        self._sink.skip = self.position - offset
        return self._sink

    @staticmethod
    def offset_of(transfer: Transfer) -> int | None:
        """Where in the file a reply's body begins. A server may ignore the range."""
        sent = _FIRST_BYTE.match(transfer.headers.get("content-range", ""))
        return int(sent[1]) if sent else 0 if transfer.status == 200 else None

    def progressed(self, transfer: Transfer) -> bool:
        """Tell whether an attempt that has just ended got further than those before it."""
        least = _PROGRESS_DESPITE_STALL if transfer.failure is Failure.STALLED else 0
        before, self._reached = self._reached, max(self.position, self._reached)
        return self._reached - before > least

    def newly_received(self) -> int:
        """Count the bytes that have arrived since the last call."""
        before, self._counted = self._counted, self._sink.size if self._sink else 0
        return self._counted - before
