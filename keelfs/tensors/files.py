"""Open files as the formats see them: ranges of bytes at one version."""

import errno
import io
import resource
import weakref
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from typing import Any, Self, TypeVar

from keelfs import urls
from keelfs.client import BinaryReadFile, Client, stat_or_none
from keelfs.errors import FormatError, file_changed
from keelfs.filesystems.types import Span
from keelfs.tasks import for_each, mutex

T = TypeVar("T")

_HEAD_BYTES = 4096
_BLOCK_BYTES = 64 * 1024
_SMALL_FILE_BYTES = 16 * 2**20

# The local files that keep a descriptor between reads.
_with_descriptor: "weakref.WeakSet[File]" = weakref.WeakSet()


class File:
    """A file that is open for reading, pinned to the version that it had when opened.

    `head` is its first bytes. For a small remote file that will be read `whole` it is all of them,
    which saves a round trip for each layer of headers.
    """

    _handle: BinaryReadFile | None = None
    closed = False
    head = b""

    def __init__(
        self, client: Client, url: str, *, whole: bool = False, version_id: str | None = None
    ) -> None:
        self.client = client
        self.url = url
        self._version_id = version_id
        backend = client.backend(url)
        # The working directory may change before the file is opened again.
        self._location = url if urls.split_scheme(url)[0] else backend.key(url)
        # Caching a job larger than this would cost a copy, and evict itself before any reuse.
        self.cache_room: int = backend.settings.cache_bytes // 2
        with ExitStack() as stack:
            handle = client.open(url, "rb", version_id=version_id)
            stack.callback(handle.close)
            self.size: int = handle.info.size
            self.version = handle.info.version
            self.fits_cache = self.size <= self.cache_room
            whole = whole and backend.capabilities.remote and self.size <= _SMALL_FILE_BYTES
            span = 0, self.size if whole else _HEAD_BYTES
            self.head = handle.read_ranges([span], keep=self.fits_cache or not whole)[0]
            if self._keep(handle):
                stack.pop_all()

    def _keep(self, handle: BinaryReadFile) -> bool:
        """Keep it for later reads, unless local files hold a quarter of the descriptors allowed."""
        allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        with mutex:
            if self._handle is not None:  # another thread was first
                return False
            if self.version and urls.scheme_of(self.url) == "file":
                if allowed != resource.RLIM_INFINITY and len(_with_descriptor) >= allowed // 4:
                    return False
                _with_descriptor.add(self)
            self._handle = handle
            return True

    def handle(self) -> AbstractContextManager[BinaryReadFile]:
        """The file object, for the length of a `with` block."""
        if self.closed:
            raise ValueError("I/O operation on closed file")
        if self._handle is not None:
            return nullcontext(self._handle)
        handle = self.client.open(
            self._location, "rb", if_version=self.version, version_id=self._version_id
        )
        return nullcontext(handle) if self._keep(handle) else closing(handle)

    @property
    def is_lfs_pointer(self) -> bool:
        return self.head.startswith(b"version https://git-lfs.github.com/spec/")

    def error(self, reason: str) -> FormatError:
        if self.is_lfs_pointer:  # that is the cause, whatever a format has tripped over
            reason = (
                "this is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`"
            )
        return FormatError(self.url, reason)

    def read(self, start: int, end: int, *, keep: bool = True) -> bytes:
        """Exactly these bytes. Unless `keep`, they are not added to the cache."""
        return self.read_ranges([(start, end)], keep=keep)[0]

    def read_ranges(self, ranges: Sequence[Span], *, keep: bool = True) -> list[bytes]:
        for start, end in ranges:
            if not 0 <= start <= end <= self.size:
                raise self.error(
                    f"truncated or corrupt: it needs bytes {start} to {end}, but has {self.size}"
                )
        if all(end <= len(self.head) for _, end in ranges):
            return [self.head[start:end] for start, end in ranges]
        with self.handle() as handle:
            return handle.read_ranges(ranges, keep=keep)

    def read_all(self, limit: int) -> bytes:
        if self.size > limit:
            raise self.error(f"it has {self.size} bytes; the limit for such a file is {limit}")
        return self.read(0, self.size)

    def confirm_current(self) -> None:
        """Raise `FileChangedError` unless the URL still leads to this version."""
        now = stat_or_none(self.client, self._location, fresh=True)
        if now is None or now.version != self.version:
            raise file_changed(self.url, "Another save has replaced this one; open it again")

    def close(self) -> None:
        self.closed = True
        with mutex:
            _with_descriptor.discard(self)
        if self._handle is not None:
            self._handle.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        # A copy opens it when needed: unpickling would open a thousand files in a row.
        return vars(self) | {"_handle": None, "head": b""}


class Cursor(io.IOBase):
    """Part of a file as a stream, for parsers that make many small reads.

    It serves them from `known`, pairs of a file offset and the bytes there, and fetches a block
    at a time beyond those. No read allocates more than the part holds.
    """

    def __init__(
        self, file: File, start: int, end: int, known: Sequence[tuple[int, bytes]] = ()
    ) -> None:
        self.file = file
        self.start = self._position = start
        self.end = end
        self._known = [(0, file.head), *known, (0, b"")]

    def bytes_at(self, start: int, end: int) -> bytes:
        """The bytes between two file offsets."""
        for offset, data in self._known:
            if offset <= start and end <= offset + len(data):
                return data[start - offset : end - offset]
        data = self.file.read(start, max(end, min(start + _BLOCK_BYTES, self.end)))
        self._known[-1] = (start, data)
        return data[: end - start]

    def read(self, size: int = -1) -> bytes:
        start = self._position
        end = self.end if size < 0 else min(start + size, self.end)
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


def open_all(
    client: Client,
    index: File | None,
    locations: Collection[str],
    read: Callable[[File], T],
    width: int = 32,
) -> dict[str, T]:
    """Open files side by side, all or none, and give what `read` makes of each.

    Files that an `index` names belong together if it is still current once they are open, and from
    then on each is pinned. One that is missing or unreadable may be the work of a later save.
    """
    found: dict[str, T] = {}
    with ExitStack() as stack:

        def open_one(url: str) -> None:
            found[url] = read(stack.enter_context(File(client, url)))

        try:
            for_each(open_one, dict.fromkeys(locations), min(len(locations), width))
        except (FileNotFoundError, NotADirectoryError, FormatError):
            if index:
                index.confirm_current()
            raise
        if index:
            index.confirm_current()
        stack.pop_all()
    return found
