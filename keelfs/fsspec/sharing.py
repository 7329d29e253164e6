"""Readers on which several threads each call `seek` and then `read`, with no lock, as DuckDB does.

A file has one position, so that one thread can seek and another read. But a read goes back to
where its own thread last sought, if another thread has moved the position in between.
"""

import functools
import os
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from keelfs.client.read_files import DirectReadFile, ReadFile
from keelfs.fsspec.files import RangeFile
from keelfs.fsspec.filesystem import KeelFileSystem
from keelfs.tasks import locks

_READS = ("read", "read1", "readinto", "readinto1", "readline", "peek")
# A shorter read gains more from the file's window than from running beside others.
_WORTH_A_REQUEST = 16 << 10


def _is_running(thread: int, caller: FrameType | None) -> bool:
    frame = sys._current_frames().get(thread) if caller else None
    while frame is not None and frame is not caller:
        frame = frame.f_back
    return frame is caller


class _Seeks:
    """The seeks on one file that no read has followed yet."""

    def __init__(self) -> None:
        self.lock = locks.RLock()
        self.generation = locks.generation
        self.main_thread = threading.main_thread().ident
        # By thread: the position, and the function that sought, if it may be a pool's job.
        self.pending: dict[int, tuple[int, FrameType | None]] = {}
        self.last_mover = 0
        self.reading = False
        """Whether a read is under way. What it calls on the file is its own business."""
        self.overlapped = False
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


def _seeks_of(file: Any) -> _Seeks:
    seeks: _Seeks | None = file._seeks
    if seeks is None or seeks.generation != locks.generation:  # a fork leaves the threads behind
        with locks.mutex:
            if file._seeks is seeks:
                file._seeks = _Seeks()
            seeks = file._seeks
    return seeks


@functools.cache
def _shared_class(kind: Any) -> type:
    """The class for a file of this kind.

    A seek changes it for one that watches reads, and a read that follows no seek changes it
    back. So reading straight through costs nothing more.
    """

    def seek(self: Any, offset: int, whence: int = os.SEEK_SET) -> int:
        seeks, thread = _seeks_of(self), threading.get_ident()
        if seeks.reading and seeks.last_mover != thread:
            seeks.overlapped = True
        with seeks.lock:
            if whence == os.SEEK_CUR and (start := seeks.displaced(thread)) is not None:
                kind.seek(self, start)
            position: int = kind.seek(self, offset, whence)
            if not seeks.reading:
                caller = None if thread == seeks.main_thread else sys._getframe().f_back
                seeks.pending[thread], seeks.last_mover = (position, caller), thread
                if type(self) is shared:
                    self.__class__ = watching
            return position

    def tell(self: Any) -> int:
        seeks = _seeks_of(self)
        with seeks.lock:
            position = seeks.displaced(threading.get_ident())
            return int(kind.tell(self)) if position is None else position

    def close(self: Any) -> None:
        self._seeks = None
        kind.close(self)

    def watched(read: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(read)
        def method(self: Any, *args: Any, **options: Any) -> Any:
            seeks, thread = _seeks_of(self), threading.get_ident()
            with seeks.lock:
                if seeks.reading:
                    return read(self, *args, **options)
                try:
                    seeks.reading = True
                    if seeks.last_mover != thread:
                        if (position := seeks.displaced(thread)) is not None:
                            kind.seek(self, position)
                        seeks.last_mover = thread
                    if seeks.pending.pop(thread, None) is None:
                        seeks.pending.clear()
                        self.__class__ = shared
                    return read(self, *args, **options)
                finally:
                    seeks.reading = False

        return method

    def read_side_by_side(self: Any, size: int | None = -1) -> Any:
        """Once threads have had to queue, none holds the lock while it waits for the server."""
        if size is None or size < _WORTH_A_REQUEST:
            return reads["read"](self, size)
        seeks = _seeks_of(self)
        if not seeks.overlapped or threading.get_ident() not in seeks.pending:
            return reads["read"](self, size)
        with seeks.lock:
            start = self.seek(0, os.SEEK_CUR)
            end = self.seek(max(min(start + size, self.info.size), start))
            seeks.pending.pop(threading.get_ident(), None)
        try:
            return self.read_ranges([(start, end)])[0]
        except BaseException:
            self.seek(start)  # a read that is tried again must not skip bytes
            raise

    common = {"__module__": kind.__module__, "__doc__": kind.__doc__}
    shared = type(kind.__name__, (kind,), common | {"_seeks": None, "seek": seek})
    reads = {name: watched(getattr(kind, name)) for name in _READS if hasattr(kind, name)}
    body = common | reads | {"tell": tell, "close": close}
    if issubclass(kind, ReadFile):
        body["read"] = read_side_by_side
    watching = type(kind.__name__, (shared,), body)
    return shared


def _share(file: Any) -> Any:
    if isinstance(file, ReadFile | DirectReadFile | RangeFile):
        kind: Any = type(file)
        file.__class__ = _shared_class(kind)
    return file


class SharingFileSystem(KeelFileSystem):
    """A filesystem whose binary readers threads may share."""

    @functools.wraps(KeelFileSystem.open)
    def open(self, *args: Any, **options: Any) -> Any:
        return _share(super().open(*args, **options))

    def _open(self, *args: Any, **options: Any) -> Any:
        return _share(super()._open(*args, **options))
