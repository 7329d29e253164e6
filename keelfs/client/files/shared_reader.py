"""A reader on which several threads each call `seek` and then `read` with no lock, as DuckDB does.

It has one position, so that one thread can seek and another read. But a read goes back to where
its own thread last sought, if another thread has moved the position in between.
"""

import io
import itertools
import operator
import os
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from keelfs import tasks
from keelfs.client.files.read_files import ReadFile

# A shorter read gains more from the file's buffer than from running beside others.
_WORTH_A_REQUEST = 16 << 10


def _is_running(thread: int, caller: FrameType | None) -> bool:
    frame = sys._current_frames().get(thread) if caller else None
    while frame is not None and frame is not caller:
        frame = frame.f_back
    return frame is caller


class _Seeks:
    """The seeks on one file that no read has followed yet."""

    def __init__(self) -> None:
        self.lock = tasks.RLock()
        # By thread: the position, and the function that sought, if it may be a pool's job.
        self.pending: dict[int, tuple[int, FrameType | None]] = {}
        self.last_mover = 0
        self.reading = False
        self.contended = False
        """Whether a seek has ever had to wait for another thread's read."""

    def displaced(self, thread: int) -> int | None:
        """Where a thread sought, if it has to go back there."""
        if self.last_mover == thread or thread not in self.pending:
            return None
        # A pool runs one program's calls on any thread: a seek whose job is over is for them all.
        for each in (thread, self.last_mover):
            if each in self.pending and not _is_running(each, self.pending[each][1]):
                return None
        return self.pending[thread][0]


def _reading(name: str) -> Callable[..., Any]:
    def method(self: "SharedReadFile", *args: Any, **options: Any) -> Any:
        read, seeks = getattr(self.stream, name), self._seeks()
        if not seeks.pending:
            return read(*args, **options)
        with seeks.lock:
            self._begin_read(seeks)
            try:
                seeks.reading = True
                return read(*args, **options)
            finally:
                seeks.reading = False

    return method


class SharedReadFile(io.BufferedIOBase):
    """Wraps a seekable binary reader."""

    mode = "rb"
    closed: Any = property(operator.attrgetter("stream.closed"))
    readable: Any = property(operator.attrgetter("stream.readable"))
    seekable: Any = property(operator.attrgetter("stream.seekable"))
    fileno: Any = property(operator.attrgetter("stream.fileno"))

    def __init__(self, stream: Any) -> None:
        self.stream = stream
        self._seeks = tasks.PerProcess(_Seeks).get  # a fork leaves the other threads behind

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        seeks, thread = self._seeks(), threading.get_ident()
        if seeks.reading:
            seeks.contended = True
        with seeks.lock:
            if whence == os.SEEK_CUR and (start := seeks.displaced(thread)) is not None:
                self.stream.seek(start)
            position: int = self.stream.seek(int(offset), whence)
            caller = None if thread == threading.main_thread().ident else sys._getframe().f_back
            seeks.pending[thread], seeks.last_mover = (position, caller), thread
            return position

    def tell(self) -> int:
        with (seeks := self._seeks()).lock:
            position = seeks.displaced(threading.get_ident())
            return int(self.stream.tell()) if position is None else position

    def _begin_read(self, seeks: _Seeks) -> None:
        """Go to where this thread's read begins. With no seek of its own, it follows the last."""
        if (position := seeks.displaced(thread := threading.get_ident())) is not None:
            self.stream.seek(position)
        seeks.last_mover = thread
        if seeks.pending.pop(thread, None) is None:
            seeks.pending.clear()

    def read(self, length: int | None = -1) -> Any:
        seeks, stream = self._seeks(), self.stream
        if not seeks.pending:
            return stream.read(length)
        size = -1 if length is None else length
        if not seeks.contended or size < _WORTH_A_REQUEST or not isinstance(stream, ReadFile):
            return self._read_in_turn(size)
        # Once threads have had to queue, none holds the lock while it waits for the server.
        with seeks.lock:
            self._begin_read(seeks)
            start = stream.tell()
            end = stream.seek(max(min(start + size, stream.info.size), start))
        try:
            return stream.read_ranges([(start, end)])[0]
        except BaseException:
            self.seek(start)  # a read that is tried again must not skip bytes
            raise

    _read_in_turn = _reading("read")
    read1 = _reading("read1")
    readinto = _reading("readinto")
    readinto1 = _reading("readinto1")
    readline = _reading("readline")
    readlines = _reading("readlines")
    peek = _reading("peek")

    def __iter__(self) -> Iterator[bytes]:
        self._read_in_turn(0)
        # Chained, or a `break` in the caller's loop would close the stream.
        yield from itertools.chain(self.stream)

    def close(self) -> None:
        self._seeks().pending.clear()
        self.stream.close()
