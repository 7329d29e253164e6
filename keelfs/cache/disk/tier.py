"""Reads of a backend, served from the disk cache where it has them."""

import errno
import functools
import hashlib
import json
import os
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import NamedTuple

from keelfs import buffers, tasks
from keelfs.cache.disk.store import DiskCache
from keelfs.cache.disk.worker import on_disk
from keelfs.cache.stat_cache import lineage
from keelfs.counters import Counters
from keelfs.errors import os_error
from keelfs.filesystems import BuffersFor, FileInfo, ReadableFileSystem
from keelfs.filesystems.rules import same_content

BLOCK = 2 << 20

# Beyond this many buffers, reading a block's chunks once and scattering them is less work.
_FEW_VIEWS = 8
_PATIENCE = 30  # with a process that is fetching the same entry, and may have been stopped

Fetch = Callable[
    [str, int, int | None, BuffersFor, FileInfo | None, str | None],
    Awaitable[FileInfo | None],
]
_Piece = tuple[int, int, memoryview]
"""A block's number, an offset in that block, and where the bytes from there go."""


class _Block(NamedTuple):
    info: FileInfo
    number: int
    data: memoryview


def _digest(*identity: object) -> str:
    return hashlib.blake2b(json.dumps(identity).encode(), digest_size=20).hexdigest()


def _pieces(position: int, views: Iterable[memoryview]) -> Iterator[_Piece]:
    """Cut consecutive views where blocks end."""
    for view in views:
        while view:
            number, offset = divmod(position, BLOCK)
            yield number, offset, (part := view[: BLOCK - offset])
            view, position = view[len(part) :], position + len(part)


class DiskTier:
    """Keeps blocks by server, file and version, and a record of each file's newest version."""

    def __init__(
        self,
        cache: DiskCache,
        backend: ReadableFileSystem,
        fetch: Fetch,
        stat: Callable[[str], Awaitable[FileInfo]],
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
        self._recent_mark = functools.lru_cache(256)(self._mark)

    def _name(self, url: str, *details: object) -> str:
        return _digest(self._backend.store_id(url), self._backend.key(url), *details)

    def _block_name(self, info: FileInfo, number: int) -> str:
        return self._name(info.url, info.version, info.size, BLOCK, number)

    # Records.

    def _mark(self, tree: str, second: int = 0) -> bytes | None:
        return self.cache.read_small(_digest("tree", tree))

    def _record_name(self, url: str, *, exact: bool = True) -> str:
        """It includes the marks of the trees around the file, so a new mark hides old records.

        Unless `exact`, marks may be a second old. That does for a record that is not believed.
        """
        read, second = self._mark if exact else self._recent_mark, int(time.monotonic())
        marks = (read(tree, second) for tree in ("", *lineage(self._backend.key(url))))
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

    async def trusted(self, url: str) -> FileInfo | None:
        """The recorded description, where the settings allow it to stand for the server's."""
        if not self._trusts_record(url):
            return None
        return await on_disk(lambda: self._recorded(url, self._record_name(url)))

    def forget(self, url: str) -> None:
        self.cache.discard(self._record_name(url))

    def forget_tree(self, url: str | None) -> None:
        """Hide the records at and below a URL, or all, from every process. Blocks stay usable."""
        tree = "" if url is None else self._backend.key(url).removesuffix("/")
        name, mark = _digest("tree", tree), os.urandom(8)
        self.cache.store(name, memoryview(mark))
        self._recent_mark.cache_clear()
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
        info, block = (pinned._replace(url=url), None) if pinned else await self._newest(url, start)
        if unless_version is not None and info.version == unless_version:
            return None
        span, views = range(info.size)[start:end], buffers_for(info)
        whole = [buffers.scratch(len(span))] if len(views) > _FEW_VIEWS else views
        if span:
            await self._fill(info, deque(_pieces(span.start, whole)), len(span), block)
        if whole is not views:
            buffers.scatter(whole[0], views)
        return info

    async def _newest(self, url: str, start: int) -> tuple[FileInfo, _Block | None]:
        name, recorded, believed = "", None, self._trusts_record(url)

        def read_record() -> str | None:
            nonlocal name, recorded
            # Named before asking, so that a change meanwhile hides the answer.
            name = name or self._record_name(url, exact=believed)
            recorded = self._recorded(url, name)
            return name if recorded is None and start >= 0 else None

        with ExitStack() as lock:
            if await self._read_or_lock(read_record, 0, lock):
                # One round trip brings the description and the first block.
                block = await self._download(url, start // BLOCK, None, lock, name)
                return block.info, block
        if recorded is not None and believed and self._trusts_record(url):
            return recorded, None
        try:
            info = await self._stat(url)
        except FileNotFoundError:
            await on_disk(lambda: self.forget(url))
            raise
        if info.is_dir:
            raise os_error(errno.EISDIR, url)
        if recorded is None or not same_content(recorded, info):
            await on_disk(lambda: self.record(info, name))
        return info, None

    async def _fill(
        self, info: FileInfo, pieces: deque[_Piece], size: int, block: _Block | None
    ) -> None:
        def read_pieces() -> str | None:
            while pieces:
                tasks.check_cancelled()
                number, offset, view = pieces[0]
                name, rest = self._block_name(info, number), info.size - number * BLOCK
                if not self.cache.read_into(name, min(rest, BLOCK), offset, view):
                    return name
                self._counters.disk_hits += 1
                pieces.popleft()
            return None

        while pieces:
            if block and block.number == pieces[0][0]:
                _, offset, view = pieces.popleft()
                view[:] = block.data[offset : offset + len(view)]
                continue
            with ExitStack() as lock:
                if await self._read_or_lock(read_pieces, size, lock):
                    block = await self._download(info.url, pieces[0][0], info, lock)

    async def _read_or_lock(
        self, read: Callable[[], str | None], size: int, lock: ExitStack
    ) -> bool:
        """Call `read`, which names the entry that it lacks, if any; tell whether it does.

        That entry's lock is then in `lock`, so that others wait instead of fetching it too.
        """
        # The first job locks nothing: Ctrl-C on the caller's thread may leave it with no owner.
        if not (name := await on_disk(read, size)):
            return False

        def attempt(patience: float = 0) -> bool | None:
            nonlocal name
            locked = None
            while name and name != locked:
                lock.close()
                if lock.enter_context(self.cache.lock(name, patience)) is None and not patience:
                    return None
                locked, name = name, read()
            return name is not None

        lacks = await on_disk(attempt, size)
        return bool(await tasks.in_thread(attempt, _PATIENCE) if lacks is None else lacks)

    async def _download(
        self, url: str, number: int, pinned: FileInfo | None, lock: ExitStack, record_name: str = ""
    ) -> _Block:
        """Fetch a block, store it and perhaps the file's record, and release the lock."""
        start, data = number * BLOCK, memoryview(b"")

        def buffers_for(info: FileInfo) -> list[memoryview]:
            nonlocal data
            return [data := buffers.scratch(len(range(info.size)[start : start + BLOCK]))]

        def store(info: FileInfo) -> _Block:
            with lock:
                if info.version is not None and data:
                    self.cache.store(self._block_name(info, number), data)
                if record_name:
                    self.record(info, record_name)
            return _Block(info, number, data)

        self._counters.disk_misses += 1
        info = await self._fetch(url, start, start + BLOCK, buffers_for, pinned, None)
        assert info is not None
        return await on_disk(functools.partial(store, info), len(data))
