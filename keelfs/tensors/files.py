"""Open files as the formats see them: ranges of bytes at one version."""

import errno
import io
import resource
import weakref
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol, Self

from keelfs import urls
from keelfs.client import BinaryReadFile, Client, stat_or_none
from keelfs.errors import FormatError, file_changed, is_absence
from keelfs.filesystems.types import Span
from keelfs.tasks import for_each, mutex


class Sink(Protocol):
    """Where a format writes its bytes."""

    def write(self, data: Any, /) -> object:
        """Take all of a contiguous buffer."""


_HEAD_BYTES = 4096
_BLOCK_BYTES = 64 * 1024
_PARALLEL_OPENS = 32
_SMALL_FILE_BYTES = 16 * 2**20
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"


# The local files that keep a descriptor between reads.
_with_descriptor: "weakref.WeakSet[File]" = weakref.WeakSet()


class File:
    """A file that is open for reading, pinned to the version that it had when opened.

    `head` is its first bytes, and all of them once a small file is expected to be read whole.
    Unless `check` is false, a Git LFS pointer is refused.
    """

    def __init__(
        self, client: Client, url: str, *, check: bool = True, version_id: str | None = None
    ) -> None:
        self.url = url
        self.closed = False
        backend = client.backend(url)
        # Caching a job larger than this would cost a copy, and evict itself before any reuse.
        self.cache_room: int = backend.settings.cache_bytes // 2
        self.remote = backend.capabilities.remote
        self.head = b""
        self.client = client
        self._location = url
        handle = client.open(url, "rb", version_id=version_id)
        self._handle: BinaryReadFile | None = handle
        try:
            self.size: int = handle.info.size
            self.version = handle.info.version
            self.head = self.read(0, min(self.size, _HEAD_BYTES))
            if check and self.head.startswith(_LFS_POINTER):
                raise self.error(
                    "this is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`"
                )
        except BaseException:
            self.close()
            raise

    def limit_descriptors(self) -> None:
        """Give up a local file's descriptor if such files hold a quarter of those allowed.

        Each read then opens the same version again. Call this before the file is shared by threads.
        """
        if self._handle is None or self.version is None or urls.scheme_of(self.url) != "file":
            return
        allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        with mutex:
            if allowed == resource.RLIM_INFINITY or len(_with_descriptor) < allowed // 4:
                _with_descriptor.add(self)
                return
        if not urls.split_scheme(self.url)[0]:  # the working directory may change
            self._location = self.client.backend(self.url).key(self.url)
        self._handle.close()
        self._handle = None

    def handle(self) -> AbstractContextManager[BinaryReadFile]:
        """The file object, for the length of a `with` block."""
        if self.closed:
            raise ValueError("I/O operation on closed file")
        if self._handle is None:
            return self.client.open(self._location, "rb", if_version=self.version)
        return nullcontext(self._handle)

    @property
    def fits_cache(self) -> bool:
        """Whether what is streamed from this file is worth keeping."""
        return self.size <= self.cache_room

    def error(self, reason: str) -> FormatError:
        """The error to raise about this file's content."""
        return FormatError(self.url, reason)

    def read(self, start: int, end: int, *, keep: bool = True) -> bytes:
        """Exactly these bytes. Unless `keep`, they are not added to the cache."""
        return self.read_ranges([(start, end)], keep=keep)[0]

    def read_ranges(self, ranges: Sequence[Span], *, keep: bool = True) -> list[bytes]:
        """Exactly these ranges, fetched together."""
        for start, end in ranges:
            if not 0 <= start <= end <= self.size:
                raise self.error(
                    f"truncated or corrupt: it needs bytes {start} to {end}, but has {self.size}"
                )
        if all(end <= len(self.head) for _, end in ranges):
            return [self.head[start:end] for start, end in ranges]
        with self.handle() as handle:
            return handle.read_ranges(ranges, keep=keep)

    def expect_whole_read(self) -> None:
        """Fetch a small remote file now, in place of a round trip for each layer of its headers."""
        if self.remote and self.size <= _SMALL_FILE_BYTES:
            self.head = self.read(0, self.size, keep=self.fits_cache)

    def read_all(self, limit: int) -> bytes:
        """The whole of a file that its format keeps small."""
        if self.size > limit:
            raise self.error(f"it has {self.size} bytes; the limit for such a file is {limit}")
        return self.read(0, self.size)

    def confirm_current(self) -> None:
        """Raise `FileChangedError` unless the URL still leads to this version."""
        now = stat_or_none(self.client, self._location, fresh=True)
        if now is None or now.version != self.version:
            raise file_changed(self.url, "Another save has replaced this one; open it again")

    def close(self) -> None:
        """Release the handle."""
        self.closed = True
        with mutex:
            _with_descriptor.discard(self)
        if self._handle is not None:
            self._handle.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Cursor(io.IOBase):
    """Part of a file as a stream, for parsers that make many small reads.

    It serves them from `known`, pairs of a file offset and the bytes there, and fetches a block
    at a time beyond those. No read allocates more than the part holds.
    """

    def __init__(
        self, file: File, start: int, end: int, known: Sequence[tuple[int, bytes]] = ()
    ) -> None:
        self.file = file
        self.start = start
        self.end = end
        self._position = start
        self._known = [(0, file.head), *known, (0, b"")]

    def bytes_at(self, start: int, end: int) -> bytes:
        """The bytes between two file offsets."""
        for offset, data in self._known:
            if offset <= start and end <= offset + len(data):
                return data[start - offset : end - offset]
        data = self.file.read(start, max(end, min(start + _BLOCK_BYTES, self.end)))
        self._known[-1] = (start, data)
        return data[: end - start]

    def read(self, size: int | None = -1) -> bytes:
        """Up to `size` bytes, or all the rest."""
        start = self._position
        end = self.end if size is None or size < 0 else min(start + size, self.end)
        if end <= start:
            return b""
        self._position = end
        return self.bytes_at(start, end)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = (self.start, self._position, self.end)[whence] + offset
        if position < self.start:
            raise OSError(errno.EINVAL, "Seek before the start", self.file.url)
        self._position = position
        return position - self.start


def open_named(client: Client, index: File | None, locations: Sequence[str]) -> list[File]:
    """Open the files that an index names, side by side: all of them, or none.

    They belong together if the index is still current once they are open, and from then on each
    handle is pinned. One that is missing may have been removed by a later save.
    """
    opened: dict[str, File] = {}

    def open_one(url: str) -> None:
        opened[url] = File(client, url)
        opened[url].limit_descriptors()

    try:
        try:
            for_each(open_one, dict.fromkeys(locations), min(len(locations), _PARALLEL_OPENS))
        except OSError as error:
            if index and is_absence(error):
                index.confirm_current()
            raise
        if index:
            index.confirm_current()
    except BaseException:
        for file in list(opened.values()):
            file.close()
        raise
    return [opened[url] for url in locations]
