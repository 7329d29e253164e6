"""The backend contract: five required operations, and defaults built from them."""

import abc
import errno
import itertools
import os
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias

from keelfs import buffers, tasks, urls
from keelfs.counters import Counters
from keelfs.errors import FileChangedError, file_changed, is_absence, os_error
from keelfs.filesystems.rules import check_condition, tree_order, write_all
from keelfs.filesystems.spool import SpooledWriter
from keelfs.filesystems.types import (
    Capabilities,
    DirectFile,
    FileInfo,
    Version,
    WriteOptions,
    Writer,
)
from keelfs.settings import Settings
from keelfs.tasks.futures import pause

INTERFACE_VERSION = (1, 0)

BuffersFor: TypeAlias = Callable[[FileInfo], Sequence[memoryview]]

_COPY_STEP = 8 << 20
_NO_VERSIONS = "This filesystem keeps no old versions"
_MAX_RACES = 200
_jitter = random.SystemRandom()  # leaves the program's generator alone, and differs after a fork


def tick_of(time_ns: int) -> float:
    """The seconds between the steps of the clock that gave a file this time, at most."""
    # Even a kernel that shows nanoseconds moves its clock for files only every few milliseconds.
    return 0.02 if time_ns % 10**9 else 1.0


class ReadableFileSystem(abc.ABC):
    """The calls of a `FileSystem` that change no file."""

    capabilities = Capabilities()
    counts_requests = False
    """Whether the backend adds to `counters` itself; otherwise each call counts as a request."""
    reads_describe = False
    """Whether `fetch` learns size and version from the read itself, with no call before it."""
    takes_content_type = False
    """Whether files have a media type, which `WriteOptions.content_type` sets."""
    settings_class: type[Settings] | None = None
    """A plugin's own settings: a frozen dataclass, of which `settings` is then an instance."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.counters = Counters()

    def count_in(self, counters: Counters) -> None:
        """Add to a client's counters from now on."""
        self.counters = counters

    # Required.

    @abc.abstractmethod
    def stat(self, url: str) -> FileInfo:
        """Describe a file or a directory, or raise `FileNotFoundError`."""

    @abc.abstractmethod
    def scandir(self, url: str) -> Iterable[FileInfo]:
        """Describe the entries of a directory, in any order."""

    @abc.abstractmethod
    def read_into(self, url: str, offset: int, buffer: memoryview, version: str | None) -> int:
        """Fill `buffer` from `offset`, stopping only at the end of the file; return the count.

        Raise `FileChangedError` if `version` is given and is not the file's.
        """

    # Names.

    def path(self, url: str) -> str:
        """Return the URL without its `scheme://`."""
        return urls.split_scheme(url)[1]

    def key(self, url: str) -> str:
        """Return one spelling for all URLs of a file, without I/O. The caches use it."""
        scheme, path = urls.split_scheme(url)
        return scheme.lower() + path

    def resolve(self, url: str) -> str:
        """As `key`, but following links."""
        return self.key(url)

    def pin(self, url: str) -> str:
        """Return a URL where the files below `url` stay as they are now, or else `url` itself."""
        return url

    def is_link(self, url: str) -> bool:
        """Tell whether `url` is a symbolic link."""
        return False

    def store_id(self, url: str) -> str:
        """Name the server that holds `url`, for caches that outlive the process."""
        settings = self.settings
        own = settings.within("store") if self.settings_class else settings.backend_options
        return repr(sorted((own or {}).items()))

    def version_lag(self, info: FileInfo) -> float:
        """Return for how many seconds after a write the next may leave the version as it is.

        That happens where the version is made of the file's time, or that time has to serve as one.
        """
        if info.version is not None and not (info.mtime_ns and str(info.mtime_ns) in info.version):
            return 0.0
        step = self.capabilities.mtime_resolution_ns
        return max(tick_of(info.mtime_ns), 0 if info.mtime_ns % step else step / 10**9)

    # Reading.

    async def stat_async(self, url: str) -> FileInfo:
        """As `stat`, without blocking. A backend with an engine of its own needs no thread."""
        return await tasks.in_thread(self.stat, url)

    def open_direct(self, url: str) -> DirectFile | None:
        """Open a file that is best read with no planning or cache; None if there is no such way."""
        return None

    async def fetch(
        self,
        url: str,
        start: int,
        end: int | None,
        buffers_for: BuffersFor,
        *,
        pinned: FileInfo | None = None,
        unless_version: str | None = None,
    ) -> FileInfo | None:
        """Read `[start:end]` of one version of a file, and return that version's description.

        A negative `start`, with no `end`, counts from the end. As soon as the description is
        known, `buffers_for` turns it into consecutive buffers as long as the bytes that exist.
        With `pinned`, raise `FileChangedError` if the file is no longer that one. If the file
        is at `unless_version`, read nothing and return None.
        """
        info = pinned or await tasks.in_thread(self.stat, url)
        if info.is_dir:
            raise os_error(errno.EISDIR, url)
        if unless_version is not None and info.version == unless_version:
            return None
        first, last, _ = slice(start, end).indices(info.size)
        views = buffers_for(info)
        if last > first:
            await tasks.in_thread(self._fill, url, info, first, last - first, views)
        return info

    def _fill(
        self, url: str, info: FileInfo, offset: int, size: int, views: Sequence[memoryview]
    ) -> None:
        whole = views[0] if len(views) == 1 else buffers.scratch(size)
        try:
            count = self.read_into(url, offset, whole, info.version)
        except FileNotFoundError:
            raise file_changed(url, "The file has been deleted") from None
        if count != size:
            raise file_changed(url, "The file has become shorter")
        if len(views) > 1:
            buffers.scatter(whole, views)

    # Listing.

    def names(self, url: str) -> tuple[list[str], list[str]] | None:
        """Return the names of a directory's subdirectories and files, if cheaper than `scandir`."""
        return None

    def scandir_prefix(self, url: str, prefix: str) -> Iterable[FileInfo]:
        """As `scandir`, for the entries whose names start with `prefix`."""
        start = urls.as_directory(url) + prefix
        return (info for info in self.scandir(url) if info.url.startswith(start))

    def tree(self, url: str, *, follow_links: bool = False) -> Iterator[FileInfo]:
        """Describe all files and directories below `url`, sorted by `tree_order`.

        A directory that exists only because of what it holds may be left out.
        """
        return self.descend(url, follow_links, lambda info: True, None)

    def descend(
        self,
        url: str,
        follow_links: bool,
        enter: Callable[[FileInfo], bool],
        onerror: Callable[[OSError], object] | None,
    ) -> Iterator[FileInfo]:
        """The default `tree`. It lists only the directories that `enter` accepts.

        With `onerror`, one that cannot be listed is reported and left out.
        """
        # What is still to come, last first, with the real names of the directories above it.
        pending: list[tuple[FileInfo, tuple[str, ...]]] = []

        def push(directory: str, real: str, above: tuple[str, ...]) -> None:
            if (real := urls.as_directory(real)) in above and follow_links:
                raise os_error(errno.ELOOP, directory)
            entries = sorted(self.scandir(directory), key=tree_order)
            pending.extend(zip(reversed(entries), itertools.repeat((*above, real))))

        push(url, self.resolve(url) if follow_links else "", ())
        while pending:
            info, above = pending.pop()
            linked = info.is_dir and self.is_link(info.url)
            if info.is_dir and (follow_links or not linked) and enter(info):
                try:
                    # Resolving takes a call for each level, and only a link needs it.
                    real = self.resolve(info.url) if linked else above[-1] + info.name
                    push(info.url, real, above)
                except FileNotFoundError:  # deleted since its parent was listed
                    continue
                except OSError as error:
                    if onerror is None:
                        raise
                    onerror(error)
                    continue
            yield info

    # Old versions.

    def versions(self, url: str) -> Iterable[Version]:
        """Describe a file's versions, newest first; with a final slash, each file's below it."""
        raise os_error(errno.ENOTSUP, url, _NO_VERSIONS)

    def at_version(self, url: str, version_id: str) -> "FileSystem":
        """Return a backend that reads `url` at that version, without I/O.

        It is not writable, its `stat` returns a `Version`, and its `key` includes the id.
        """
        raise os_error(errno.ENOTSUP, url, _NO_VERSIONS)

    # The rest.

    def decides_conditions(self, url: str) -> bool:
        """Tell whether `overwrite=False` and `if_version` work at `url`. This may ask a server."""
        return self.capabilities.conditional_writes

    def describe(self, url: str) -> Iterator[tuple[str, str]]:
        """Yield facts for `keelfs doctor`, such as where the credentials came from. No secrets."""
        return iter(())

    def content_hash(self, info: FileInfo) -> str | None:
        """Return what may be the content's MD5, or S3's hash of parts. `sync` trusts a match."""
        return None

    def sign(self, url: str, seconds: int, method: str) -> str:
        """Return an HTTP URL that gives access to the file without credentials."""
        raise os_error(errno.ENOTSUP, url, "This filesystem cannot sign URLs")

    def find_entry(self, url: str) -> FileInfo | None:
        """As `stat`, but None if nothing is there."""
        try:
            return self.stat(url)
        except OSError as error:
            if is_absence(error):
                return None
            raise

    @property
    def parallelism(self) -> int:
        """How many calls are worth making at once."""
        return self.settings.concurrency if self.capabilities.remote else 1

    def width(self, count: int) -> int:
        """How many of a batch of small calls are worth making at once."""
        return self.parallelism

    @property
    def streams(self) -> int:
        """How many large transfers are worth running at once."""
        return min(self.parallelism, 8 * (os.cpu_count() or 1))

    def streams_for(self, size: int) -> int:
        """How many of them are worth running for a read of so many bytes."""
        return self.streams


class FileSystem(ReadableFileSystem):
    """A storage backend.

    Implement `stat`, `scandir` and `read_into`; a writable backend adds `create` and `remove`.
    Every method takes whole URLs, may be called from several threads at once, and fails with
    the built-in `OSError` kinds. The URLs that it returns start with the URL that it was given.
    """

    # Required of a writable backend.

    def create(self, url: str, options: WriteOptions) -> Writer:
        """Start writing a file. Missing parents are created."""
        raise os_error(errno.EROFS, url)

    def remove(self, url: str) -> None:
        """Delete a file, or raise `FileNotFoundError`."""
        raise os_error(errno.EROFS, url)

    # Writing.

    def put(self, url: str, data: memoryview, options: WriteOptions) -> FileInfo:
        """Write a whole file."""
        return write_all(self.create(url, options), [data])

    async def put_async(self, url: str, data: memoryview, options: WriteOptions) -> FileInfo:
        """As `put`, without blocking."""
        return await tasks.in_thread(self.put, url, data, options)

    def append(self, url: str, options: WriteOptions) -> Writer:
        """Start adding to the end of a file, which need not exist."""
        if not self.capabilities.conditional_writes:
            reason = "This filesystem has no conditional writes, so an append could be lost"
            raise os_error(errno.ENOTSUP, url, reason)
        # The new bytes are kept until they have landed, so that a lost race can be run again.
        return SpooledWriter(url, lambda new: self._publish_append(url, options, new))

    def _publish_append(self, url: str, options: WriteOptions, new: SpooledWriter) -> FileInfo:
        sized = options._replace(size_hint=new.size, caller_retries=True)
        for race in range(_MAX_RACES):
            try:
                try:
                    old = self.file_to_extend(url, options)
                except PermissionError:
                    # A bucket that cannot be listed says this of a missing file. Creating it tells.
                    if race or options.if_version is not None:
                        raise
                    old = None
                check_condition(url, old, options)
                if old is None:
                    writer = self.create(url, sized._replace(overwrite=False))
                elif not new.size:
                    return old
                else:
                    writer = self.extend(old, sized._replace(if_version=old.version))
                return write_all(writer, new.chunks())
            except (FileChangedError, FileExistsError, BlockingIOError):
                if options.if_version is not None:
                    raise
                pause(_jitter.uniform(0, min(0.002 * 2**race, 0.25)))
        raise os_error(errno.EBUSY, url, "Nothing was appended: the file keeps changing")

    def file_to_extend(self, url: str, options: WriteOptions) -> FileInfo | None:
        """Describe the file that an append would add to; None if it would create one."""
        old = self.find_entry(url)
        if old and old.is_dir and not self.capabilities.flat:
            raise os_error(errno.EISDIR, url)
        return None if old is None or old.is_dir else old

    def extend(self, old: FileInfo, options: WriteOptions) -> Writer:
        """Start writing a file that begins with the content of `old`."""
        return self.prefill(self.create(old.url, options), old)

    def prefill(self, writer: Writer, old: FileInfo, start: int = 0) -> Writer:
        """Write the content of `old`, from `start` on, to `writer`."""
        try:
            step = buffers.scratch(min(old.size, _COPY_STEP))
            for offset in range(start, old.size, _COPY_STEP):
                view = step[: old.size - offset]
                self._fill(old.url, old, offset, len(view), [view])
                writer.write(view)
        except BaseException:
            writer.abort()
            raise
        return writer

    def copy(
        self, source: FileInfo, url: str, options: WriteOptions, progress: Callable[[int], object]
    ) -> FileInfo | None:
        """Copy a file within this backend, reporting each step's bytes to `progress`.

        Return None to have the client stream it.
        """
        return None

    def rename(self, source: str, url: str, options: WriteOptions) -> bool:
        """Move a file or a directory in one step. Return False to have it copied and deleted."""
        return False

    # Directories and deleting.

    def mkdir(self, url: str) -> None:
        """As `os.mkdir`. Where directories exist only through their files, this just checks."""
        if self.find_entry(url):
            raise os_error(errno.EEXIST, url)

    def makedirs(self, url: str) -> None:
        """As `os.makedirs` with `exist_ok=True`."""
        missing = []
        while not (info := self.find_entry(url)) and self.capabilities.directories:
            missing.append(url)
            if url == (url := urls.parent(url)):
                break
        if info and not info.is_dir:
            raise os_error(errno.EEXIST, url)
        for directory in reversed(missing):
            try:
                self.mkdir(directory)
            except FileExistsError:
                if not self.stat(directory).is_dir:
                    raise

    def rmdir(self, url: str) -> None:
        """As `os.rmdir`."""
        for _ in self.scandir(url):
            raise os_error(errno.ENOTEMPTY, url)

    def remove_many(self, targets: Iterable[FileInfo]) -> None:
        """Delete files. One that is gone already counts as deleted."""

        def remove(info: FileInfo) -> None:
            try:
                self.remove(info.url)
            except OSError as error:
                if not is_absence(error):
                    raise

        tasks.for_each(remove, targets, self.parallelism)

    def rmtree(self, url: str) -> None:
        """As `shutil.rmtree`."""
        self.remove_listed(url, self.tree_to_delete(url))

    def tree_to_delete(self, url: str) -> Iterator[FileInfo]:
        """As `tree`, in any order that `remove_listed` can work with."""
        return self.tree(url)

    def remove_listed(self, url: str, listed: Iterable[FileInfo]) -> None:
        """Delete a directory, given what `tree_to_delete` yields for it."""
        directories = [url]

        def files() -> Iterator[FileInfo]:
            for info in listed:
                if info.is_dir and not self.is_link(info.url):
                    directories.append(info.url)
                else:
                    yield info

        self.remove_many(files())
        for directory in reversed(directories):
            if self.capabilities.directories and self.find_entry(urls.as_directory(directory)):
                self.rmdir(directory)

    def create_bucket(self, url: str, region: str | None = None) -> None:
        """Create the bucket that `url` names."""
        raise os_error(errno.ENOTSUP, url, "This filesystem cannot create buckets")

    def remove_bucket(self, url: str) -> None:
        """Delete the bucket that `url` names, which must be empty."""
        raise os_error(errno.ENOTSUP, url, "This filesystem cannot delete buckets")

    def clean(self, url: str, before: float) -> int:
        """Discard unfinished writes below `url` that are older than a Unix time; count them."""
        return 0
