"""File objects for reading."""

import errno
import io
import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from keelfs import buffers, tasks, urls
from keelfs.buffers import Buffer
from keelfs.client.routing import Routing
from keelfs.errors import os_error, redact
from keelfs.filesystems import DirectFile, FileInfo, Progress
from keelfs.filesystems.types import version_id_of
from keelfs.reading import Snapshot, ranges
from keelfs.reading.parquet import ColumnPrefetcher
from keelfs.reading.ranges import Range
from keelfs.reading.snapshot import SMALLEST_WINDOW, STEP

# A read that jumps fetches whole multiples of this.
_ALIGNMENT = 64 << 10
_DIRECT_BUFFER = 32 << 10


def views_of(into: Iterable[Buffer] | None) -> list[memoryview] | None:
    return None if into is None else [buffers.writable_view(buffer) for buffer in into]


def read_direct(
    file: DirectFile,
    wanted: Sequence[Range],
    into: list[memoryview] | None,
    progress: Progress | None,
) -> list[bytes]:
    spans = ranges.resolve(wanted, file.info.size)
    results = []
    if into is None:
        into = []
        for start, end in spans:
            data, view = buffers.new_bytes(end - start)
            results.append(data)
            into.append(view)
    ranges.check_fit(spans, into, file.info.url)
    file.read_spans_into(spans, into, progress)
    file.check_unchanged()
    return results


class Reader:
    """What all readers have. One pickles as the call that opens its version, and its position."""

    mode = "rb"
    info: FileInfo
    """The file as it is stored."""
    _client: Routing
    _options: Mapping[str, Any] = {}

    @property
    def name(self) -> str:
        """The URL."""
        return self.info.url

    def _check_open(self: Any) -> None:
        if self.closed:
            raise ValueError("I/O operation on closed file")

    def _stand_on(self, file: "Reader", **options: Any) -> None:
        """Become the layer that these options of `open` put on top of `file`."""
        self.info, self._client = file.info, file._client
        self._options = {**file._options, **options}

    def __reduce_ex__(self: Any, protocol: object) -> tuple[Any, ...]:
        url = self.name
        if not urls.split_scheme(url)[0]:  # another process may have another working directory
            url = self._client.backend(url).key(url)
        version = {"if_version": self.info.version, "version_id": version_id_of(self.info)}
        reopen = operator.methodcaller("open", url, self.mode, **version, **self._options)
        return reopen, (self._client,), self.tell()

    def __setstate__(self: Any, position: int) -> None:
        self.seek(position)


class DirectReadFile(Reader, io.BufferedReader):
    """A binary file that needs no cache: the built-in reader, plus what `ReadFile` adds."""

    def __init__(self, file: DirectFile, client: Routing) -> None:
        raw: Any = file
        super().__init__(raw, _DIRECT_BUFFER)
        self.info, self._file, self._client = file.info, file, client

    def read_ranges(
        self,
        wanted: Iterable[Range],
        into: Iterable[Buffer] | None = None,
        progress: Progress | None = None,
        *,
        keep: bool = True,
    ) -> list[bytes]:
        """As `ReadFile.read_ranges`."""
        self._check_open()
        return read_direct(self._file, list(wanted), views_of(into), progress)


class ReadFile(Reader, io.BufferedIOBase):
    """A binary file behind the cache. It holds one small window, which the cache may empty."""

    def __init__(self, snapshot: Snapshot, head: bytes, client: Routing) -> None:
        self.prefetcher: ColumnPrefetcher | None = None
        self.info = snapshot.info
        self._snapshot = snapshot
        self._client = client
        # The position is the window's own plus `_origin`, and may lie past the window's end.
        self._window = io.BytesIO(head)
        self._origin = 0
        self._window_end = len(head)
        # The run of consecutive reads: where it began, and how often it has left the window.
        self._run_start = 0
        self._run_length = 1
        self._reading_ahead = False
        self._locked = tasks.PerProcess(tasks.RLock).get
        snapshot.hold(self._window, len(head))

    @property
    def window_size(self) -> int:
        """How much a buffer on top of this file may hold: less, the more files are open."""
        return self._snapshot.window_size

    def readable(self) -> bool:
        self._check_open()
        return True

    seekable = readable

    def _position(self) -> int:
        return self._origin + self._window.tell()

    def tell(self) -> int:
        with self._locked():
            return self._position()

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        with self._locked():
            position = operator.index(offset)
            if whence != os.SEEK_SET:
                if whence not in (os.SEEK_CUR, os.SEEK_END):
                    raise ValueError(f"whence value {whence} unsupported")
                position += self._position() if whence == os.SEEK_CUR else self.info.size
            if position < 0:
                raise os_error(errno.EINVAL, self.name, "Negative seek position")
            self._move(position)
            return position

    def _move(self, position: int) -> None:
        if position >= self._origin:
            self._window.seek(position - self._origin)
        else:
            self._check_open()
            self._set_window(position, b"")
            self._window_end = -1

    def _set_window(self, origin: int, data: bytes, offset: int = 0) -> None:
        window = io.BytesIO(data)
        window.seek(offset)
        self._window, self._origin, self._window_end = window, origin, origin + len(data)
        self._snapshot.hold(window, len(data))

    def _note_read(self, position: int, end: int, step: int = STEP) -> bool:
        """Tell whether a read past the window goes on from the last, and fetch ahead if so."""
        gap_allowed = max(_ALIGNMENT, min((self._window_end - self._run_start) // 16, STEP))
        if self._window_end < 0 or position - self._window_end > gap_allowed:
            self._run_start, self._run_length, self._reading_ahead = position, 0, False
            self._snapshot.stop_reading_ahead()
            return False
        self._run_length += 1
        # Two adjacent reads are no sign of a stream: columns and archive members come in pairs.
        if self._run_length < 2 or position - self._run_start < 2 * _ALIGNMENT:
            return False
        self._snapshot.read_ahead(self._run_start, position, max(end, position + step))
        self._reading_ahead = True
        return True

    def _refill(self, wanted: int) -> bool:
        """Move the window to the position, where it has nothing. False at the end of the file."""
        position = self._position()
        if position >= self.info.size:
            return False
        step = self._snapshot.window_size
        if self._note_read(position, position + wanted, step):
            start, end = position, position + step
        else:
            alignment = min(step, _ALIGNMENT)
            start, end = position - position % alignment, position + wanted
            end += -end % alignment
        if data := self._snapshot.peek(position, end):
            self._set_window(position, data)
        else:
            self._set_window(start, self._snapshot.read([(start, end)])[0], position - start)
        return True

    def _read_large(self, size: int, view: memoryview | None) -> bytes:
        """Read around the window, straight into the result."""
        position = self._position()
        end = position + size
        self._note_read(max(position, min(self._window_end, end)), end)
        data = self._snapshot.read(
            [(position, end)], None if view is None else [view], keep=self._snapshot.shared
        )[0]
        self._set_window(end, b"")
        return data

    def _read_column(self, size: int) -> bytes:
        """Read exactly these bytes: their neighbours belong to columns that may not be wanted."""
        start = self._position()
        data = self._snapshot.read([(start, start + size)])[0]
        self._move(start + size)
        return data

    def _available(self, size: int | None) -> tuple[int, bool]:
        """How much a read will get, and whether it is too large to go through the window."""
        position = self._position()
        left = max(self.info.size - position, 0)
        size = left if size is None or size < 0 else min(operator.index(size), left)
        if size <= SMALLEST_WINDOW or position + size <= self._window_end:
            return size, False
        return size, size > min(2 * _ALIGNMENT, self._snapshot.window_size)

    def read(self, size: int | None = -1) -> bytes:
        with self._locked():
            if self.prefetcher and self.prefetcher.note_read(self._position(), size or 0):
                return self._read_column(size or 0)
            window = self._window
            left = self._window_end - self._origin - window.tell()
            if size is not None and 0 < size <= left and (data := window.read(size)):
                return data
            size, large = self._available(size)
            if large:
                return self._read_large(size, None)
            began = self._position()
            data = window.read(size)
            try:
                while len(data) < size and self._refill(size - len(data)):
                    data += self._window.read(size - len(data))
            except BaseException:
                self._move(began)  # a read that is tried again must not skip bytes
                raise
            return data

    def readinto(self, buffer: Buffer) -> int:
        view = buffers.writable_view(buffer)
        with self._locked():
            size, large = self._available(len(view))
            if large:
                self._read_large(size, view[:size])
            else:
                view[:size] = self.read(size)
            return size

    def read1(self, size: int | None = -1) -> bytes:
        """Read what is at hand, or on its way because the file is being read straight through."""
        with self._locked():
            if self._reading_ahead and size is not None and size > STEP:
                return self.read(size)
            data = self._window.read(size)
            while not data and size != 0 and self._refill(1):
                data = self._window.read(size)
            return data

    def peek(self, size: int = 0) -> bytes:
        """Return some of the next bytes without moving the position."""
        with self._locked():
            data = self.read1(min(max(size, io.DEFAULT_BUFFER_SIZE), STEP))
            self._window.seek(-len(data), os.SEEK_CUR)
            return data

    def readline(self, size: int | None = -1) -> bytes:
        with self._locked():
            line = self._window.readline(size)
            if line.endswith(b"\n"):
                return line
            pieces = [line]
            began = self._position() - len(line)
            left = self.info.size if size is None or size < 0 else int(size) - len(line)
            try:
                while left and not pieces[-1].endswith(b"\n") and self._refill(1):
                    pieces.append(self._window.readline(left))
                    left -= len(pieces[-1])
            except BaseException:
                self._move(began)
                raise
            return b"".join(pieces)

    def read_ranges(
        self,
        wanted: Iterable[Range],
        into: Iterable[Buffer] | None = None,
        progress: Progress | None = None,
        *,
        keep: bool = True,
    ) -> list[bytes]:
        """As `Client.read_ranges`, at this file's version. The position does not move.

        Unless `keep`, nothing is added to the cache.
        """
        self._check_open()
        results = self._snapshot.read(
            list(wanted), views_of(into), progress, keep=keep and self._snapshot.shared
        )
        return results if into is None else []

    def close(self) -> None:
        if not self.closed:
            if self.prefetcher:
                self.prefetcher.close()
            self._snapshot.close()
            self._window.close()
            super().close()

    def __repr__(self) -> str:
        return f"<keelfs.ReadFile {redact(self.name)!r}>"


class TextReadFile(Reader, io.TextIOWrapper):
    """A text file for reading."""

    mode = "r"

    def __init__(self, file: Any, **text: Any) -> None:
        super().__init__(file, **text)
        self._stand_on(file, **text)
