"""Reads of a backend, served from the disk cache where it has them."""

import errno
import hashlib
import json
import os
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from keelfs import buffers, tasks
from keelfs.cache.disk.store import DiskCache
from keelfs.cache.stat_cache import lineage
from keelfs.counters import Counters
from keelfs.errors import os_error
from keelfs.filesystems import BuffersFor, FileInfo, ReadableFileSystem
from keelfs.filesystems.rules import same_content

BLOCK = 2 << 20

# Beyond this many buffers, reading a block's chunks once and scattering them is less work.
_FEW_VIEWS = 8

Fetch = Callable[
    [str, int, int | None, BuffersFor, FileInfo | None, str | None],
    Coroutine[Any, Any, FileInfo | None],
]


def _digest(*identity: object) -> str:
    return hashlib.blake2b(json.dumps(identity).encode(), digest_size=20).hexdigest()


class DiskTier:
    """Keeps blocks by server, file and version, and a record of each file's newest version."""

    def __init__(
        self,
        cache: DiskCache,
        backend: ReadableFileSystem,
        fetch: Fetch,
        stat: Callable[[str], FileInfo],
        trusts_record: Callable[[str], bool],
        counters: Counters,
    ) -> None:
        self.cache = cache
        self.directory = cache.directory
        self._backend = backend
        self._fetch = fetch
        self._stat = stat
        self._trusts_record = trusts_record
        self._counters = counters

    def _name(self, url: str, *details: object) -> str:
        return _digest(self._backend.store_id(url), self._backend.key(url), *details)

    def _block_name(self, info: FileInfo, number: int) -> str:
        return self._name(info.url, info.version, info.size, BLOCK, number)

    # Records.

    def _record_name(self, url: str) -> str:
        """It includes the marks of the trees around the file, so a new mark hides old records."""
        trees = ("", *lineage(self._backend.key(url)))
        marks = (self.cache.read_small(_digest("tree", tree)) for tree in trees)
        return self._name(url, *(mark.hex() for mark in marks if mark))

    def _recorded(self, url: str, name: str) -> FileInfo | None:
        if (record := self.cache.read_small(name)) is None:
            return None
        size, mtime_ns, version = json.loads(record)
        return FileInfo(url, size, mtime_ns, False, version)

    def record(self, info: FileInfo, name: str | None = None) -> None:
        if info.version is not None:
            record = json.dumps([info.size, info.mtime_ns, info.version]).encode()
            self.cache.store(name or self._record_name(info.url), memoryview(record))

    def trusted(self, url: str) -> FileInfo | None:
        """The recorded description, where the settings allow it to stand for the server's."""
        return self._recorded(url, self._record_name(url)) if self._trusts_record(url) else None

    def forget(self, url: str) -> None:
        self.cache.discard(self._record_name(url))

    def forget_tree(self, url: str | None) -> None:
        """Hide the records at and below a URL, or all, from every process. Blocks stay usable."""
        tree = "" if url is None else self._backend.key(url).removesuffix("/")
        name, mark = _digest("tree", tree), os.urandom(8)
        self.cache.store(name, memoryview(mark))
        if self.cache.read_small(name) != mark:  # the disk is full
            self._trusts_record = lambda url: False

    # Reading.

    async def fetch(
        self,
        url: str,
        start: int,
        end: int | None,
        buffers_for: BuffersFor,
        pinned: FileInfo | None,
        unless_version: str | None,
    ) -> FileInfo | None:
        """As `FileSystem.fetch`."""

        def read() -> FileInfo | None:
            at_hand: dict[int, memoryview] = {}
            info = pinned._replace(url=url) if pinned else self._newest(url, start, at_hand)
            if unless_version is not None and info.version == unless_version:
                return None
            first, last, _ = slice(start, end).indices(info.size)
            views = buffers_for(info)
            if last > first:
                self._fill_views(info, first, last - first, views, at_hand)
            return info

        return await tasks.in_thread(read)

    def _newest(self, url: str, start: int, at_hand: dict[int, memoryview]) -> FileInfo:
        name = self._record_name(url)  # before asking, so that a change meanwhile hides the answer
        recorded = self._recorded(url, name)
        if recorded is None and start >= 0:
            with self.cache.lock(name):
                if (recorded := self._recorded(url, name)) is None:
                    # One round trip brings the description and the first block.
                    info = self._download(url, start // BLOCK, None, at_hand)
                    self.record(info, name)
                    return info
        if recorded is not None and self._trusts_record(url):
            return recorded
        try:
            info = self._stat(url)
        except FileNotFoundError:
            self.forget(url)
            raise
        if info.is_dir:
            raise os_error(errno.EISDIR, url)
        if recorded is None or not same_content(recorded, info):
            self.record(info, name)
        return info

    def _download(
        self, url: str, number: int, pinned: FileInfo | None, at_hand: dict[int, memoryview]
    ) -> FileInfo:
        start = number * BLOCK
        at_hand.clear()

        def buffers_for(info: FileInfo) -> list[memoryview]:
            at_hand[number] = buffers.scratch(min(max(info.size - start, 0), BLOCK))
            return [at_hand[number]]

        self._counters.disk_misses += 1
        info = tasks.run(self._fetch(url, start, start + BLOCK, buffers_for, pinned, None))
        assert info is not None
        if info.version is not None and at_hand[number]:
            self.cache.store(self._block_name(info, number), at_hand[number])
        return info

    def _fill_views(
        self,
        info: FileInfo,
        offset: int,
        size: int,
        views: Sequence[memoryview],
        at_hand: dict[int, memoryview],
    ) -> None:
        whole = [buffers.scratch(size)] if len(views) > _FEW_VIEWS else views
        for view in whole:
            while view:
                number, within = divmod(offset, BLOCK)
                part, view = view[: BLOCK - within], view[BLOCK - within :]
                self._fill(info, number, within, part, at_hand)
                offset += len(part)
        if whole is not views:
            buffers.scatter(whole[0], views)

    def _fill(
        self,
        info: FileInfo,
        number: int,
        within: int,
        view: memoryview,
        at_hand: dict[int, memoryview],
    ) -> None:
        tasks.check_cancelled()
        if number not in at_hand:
            name, size = self._block_name(info, number), min(info.size - number * BLOCK, BLOCK)
            found = self.cache.read_into(name, size, within, view)
            if not found:
                with self.cache.lock(name):
                    if not (found := self.cache.read_into(name, size, within, view)):
                        self._download(info.url, number, info, at_hand)
            if found:
                self._counters.disk_hits += 1
                return
        view[:] = at_hand[number][within : within + len(view)]
