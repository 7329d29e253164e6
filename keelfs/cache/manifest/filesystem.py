"""A backend that knows its files from a manifest, and reads only the versions recorded there."""

import errno
import itertools
from collections.abc import Iterator
from typing import Any

from keelfs import urls
from keelfs.cache.manifest.table import Table, encode
from keelfs.counters import Counters
from keelfs.errors import file_changed, is_absence, os_error
from keelfs.filesystems import BuffersFor, DirectFile, FileInfo, FileSystem
from keelfs.filesystems.rules import same_content

_CHANGED = "The file is no longer as its manifest recorded it"
_LONGEST_RUN = 4096
_WORTH_SKIPPING = 8
# The base class has defaults for these methods, which `__getattr__` therefore never sees.
_INNER_METHODS = """at_version content_hash describe key resolve sign store_id streams_for
    version_lag versions width"""


class ManifestFileSystem(FileSystem):
    """Only reads reach the backend that it wraps."""

    counts_requests = True

    def __init__(self, inner: FileSystem, table: Table) -> None:
        super().__init__(inner.settings)
        self.capabilities = inner.capabilities._replace(writable=False, listable=True)
        self.reads_describe = inner.reads_describe
        self._inner, self._table = inner, table
        self._root = urls.as_directory(inner.key(table.url))
        self._per_call = 0 if inner.counts_requests else 1
        for name in _INNER_METHODS.split():
            setattr(self, name, getattr(inner, name))

    # Looking.

    def _name(self, url: str) -> str:
        key = self._inner.key(url)
        if not urls.as_directory(key).startswith(self._root):
            raise os_error(errno.ENOENT, url)
        return key[len(self._root) :]

    def stat(self, url: str) -> FileInfo:
        if (index := self._table.find(name := self._name(url))) is not None:
            return self._table.describe(index, url)
        if name and not self._table.starting_with(urls.as_directory(name)):
            raise os_error(errno.ENOENT, url, "No such file or directory in the manifest")
        return FileInfo(url, 0, 0, True, None)

    async def stat_async(self, url: str) -> FileInfo:
        return self.stat(url)

    def scandir(self, url: str) -> Iterator[FileInfo]:
        return self.search(url)

    def scandir_prefix(self, url: str, prefix: str) -> Iterator[FileInfo]:
        return self.search(url, prefix)

    def tree(self, url: str, *, follow_links: bool = False) -> Iterator[FileInfo]:
        return self.search(url, deep=True)

    def search(
        self, url: str, start: str = "", part: str = "", *, deep: bool = False
    ) -> Iterator[FileInfo]:
        """List the entries whose names begin with `start`. Those without `part` may be left out."""
        for first, keys in self._runs(url, start, part, deep):
            for index, key in enumerate(keys, first):
                if key[-1] == "/":
                    yield FileInfo(urls.without_slash(key), 0, 0, True, None)
                else:
                    yield self._table.describe(index, key)

    def keys(
        self, url: str, start: str = "", part: str = "", *, deep: bool = False
    ) -> Iterator[str]:
        """As `search`, but only the URLs, with a final slash for a directory."""
        return itertools.chain.from_iterable(keys for _, keys in self._runs(url, start, part, deep))

    def _runs(self, url: str, start: str, part: str, deep: bool) -> Iterator[tuple[int, list[str]]]:
        """Neighbouring keys, and the index of the first. Runs grow while little is skipped."""
        table, base, wanted = self._table, urls.as_directory(url), encode(part)
        skip = len(directory := self._name(base))
        if not (span := table.starting_with(directory + start)) and not self.find_entry(base):
            self.stat(urls.without_slash(url))
            raise os_error(errno.ENOTDIR, url)
        index, end, count = span.start, span.stop, 1
        while (first := table.next_holding(wanted, index, end) if part else index) < end:
            count = min(2 * count, _LONGEST_RUN) if first - index < _WORTH_SKIPPING else 1
            names = table.names(first, index := min(first + count, end), directory)
            for place, name in enumerate(() if deep else names):
                if slash := name.find("/", skip) + 1:
                    names[place:] = [name[:slash]]
                    index, count = table.after(name[:slash], first + place), 1
                    break
            yield first, [base + name[skip:] for name in names]

    # Reading.

    def recorded(self, url: str, version: str | None = None) -> FileInfo:
        """Describe the version of a file that may be read, which must be `version` if given."""
        if (info := self.stat(url)).is_dir:
            raise os_error(errno.EISDIR, url)
        if version not in (None, info.version):
            raise file_changed(url)
        return info

    def open_direct(self, url: str) -> DirectFile | None:
        info = self.recorded(url)
        try:
            file = self._inner.open_direct(url)
        except OSError as error:
            if is_absence(error) and info.version:  # a link that leads nowhere has no version
                raise file_changed(url, _CHANGED) from None
            raise
        if file and not same_content(file.info, info):
            file.close()
            raise file_changed(url, _CHANGED)
        return file

    def read_into(self, url: str, offset: int, buffer: memoryview, version: str | None) -> int:
        return self._inner.read_into(url, offset, buffer, self.recorded(url, version).version)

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
        info = pinned or self.recorded(url)
        self.counters.requests += self._per_call
        self.counters.bytes_read += len(range(info.size)[start:end]) * self._per_call
        # Without a version to make the read depend on, only size and time can tell a change.
        if info.version is None and not same_content(await self._inner.stat_async(url), info):
            raise file_changed(url, _CHANGED)
        return await self._inner.fetch(
            url, start, end, buffers_for, pinned=info, unless_version=unless_version
        )

    # The rest is the inner backend's.

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def count_in(self, counters: Counters) -> None:
        self.counters = counters
        self._inner.count_in(counters)

    @property
    def parallelism(self) -> int:
        return self._inner.parallelism

    @property
    def streams(self) -> int:
        return self._inner.streams
