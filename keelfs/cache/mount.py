"""A backend with the caches in front of it. Every change to a backend goes through here."""

import copy
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from keelfs import tasks, urls
from keelfs.cache.block_cache import FileBlocks
from keelfs.cache.caches import Caches
from keelfs.cache.manifest.filesystem import ManifestFileSystem
from keelfs.cache.stat_cache import Ticket
from keelfs.errors import redact
from keelfs.filesystems import (
    BuffersFor,
    FileInfo,
    FileSystem,
    ReadableFileSystem,
    WriteOptions,
    Writer,
)
from keelfs.filesystems.rules import tree_order
from keelfs.settings import Settings

if TYPE_CHECKING:
    from keelfs.cache.disk import DiskCache, DiskTier

T = TypeVar("T", FileInfo, FileInfo | None)


class Mount:
    """Answers from the caches where it may, counts the calls, and invalidates after each change."""

    def __init__(
        self, backend: FileSystem, settings: Settings, caches: Caches, serves: Callable[[str], bool]
    ) -> None:
        """`serves` tells the URLs that have these settings from those under another prefix."""
        self._serves = serves
        self._backend = backend
        self.backend: ReadableFileSystem = backend
        """Its type cannot change files, so the type checker rejects a write that bypasses us."""
        self.manifest = backend if isinstance(backend, ManifestFileSystem) else None
        self.settings = settings
        self.caches = caches
        self.counters = caches.counters
        self.enabled = backend.capabilities.remote if settings.cache is None else settings.cache
        self._counts_calls = 0 if backend.counts_requests else 1
        backend.count_in(caches.counters)
        if self.enabled:
            caches.users.add(type(backend))
        self._created = caches.stat_cache.ticket().serial
        self.disk = self._open_disk() if self.enabled else None
        self.fetch = self.disk.fetch if self.disk else self._fetch
        """As `FileSystem.fetch`, with every argument given by position."""
        self.reads_describe = backend.reads_describe and self.disk is None

    def _open_disk(self, cache: "DiskCache | None" = None) -> "DiskTier | None":
        if not self.settings.cache_dir or not self.backend.capabilities.versions:
            return None
        from keelfs.cache.disk import DiskCache, DiskTier

        cache = cache or DiskCache(self.settings.cache_dir, self.settings.cache_dir_bytes)
        return DiskTier(
            cache, self.backend, self._fetch, self._ask, self._unchanging, self.counters
        )

    def at_version(self, url: str, version_id: str) -> "Mount":
        """A mount that reads one of the file's versions, and caches it under a key of its own."""
        if not isinstance(version_id, str):
            raise TypeError(f"A version_id is a string, not {type(version_id).__name__}")
        if not (version_id and version_id.isprintable()):
            raise ValueError(f"Invalid version_id {version_id!r}")
        mount = copy.copy(self)
        mount.backend = mount._backend = self._backend.at_version(url, version_id)
        mount.manifest = None
        # A version may be deleted, and `null` replaced, and no change of ours names this key.
        always_ask: dict[str, Any] = {"stat_ttl": 0, "missing_ttl": 0, "immutable": False}
        mount.settings = dataclasses.replace(self.settings, **always_ask)
        mount.disk = self.disk and mount._open_disk(self.disk.cache)
        mount.fetch = mount.disk.fetch if mount.disk else mount._fetch
        return mount

    def copying_to(self, url: str) -> "Mount":
        """The mount to read from. What is copied into the disk cache need not be in it twice."""
        if self.disk is None or not url.startswith(self.disk.directory):
            return self
        mount = copy.copy(self)
        mount.disk, mount.fetch = None, self._fetch
        return mount

    def _unchanging(self, url: str) -> bool:
        """Whether the file is declared immutable, and we have not changed it ourselves."""
        last_change = self.caches.stat_cache.last_change
        return self.settings.immutable and last_change(self.backend.key(url)) < self._created

    def count_request(self) -> None:
        self.counters.requests += self._counts_calls

    def count_read(self, size: int) -> None:
        self.counters.bytes_read += size * self._counts_calls

    # Looking.

    def stat(self, url: str, fresh: bool = False) -> FileInfo:
        if not self.enabled:
            self.counters.requests += self._counts_calls  # a call would show in a stat's time
            return self.backend.stat(url)
        try:
            info = None if fresh else self.caches.stat_cache.get(self.backend.key(url))
        except OSError as absence:
            absence.filename = redact(url)  # it may have been asked for under another spelling
            raise
        if info is None:
            return tasks.run(self.stat_async(url, fresh))
        return info if info.url == url else info._replace(url=url)

    def cached_stat(self, url: str) -> FileInfo | None:
        """Return the cached description, raise the cached absence, or return None."""
        info = self.caches.stat_cache.get(self.backend.key(url)) if self.enabled else None
        return info if info is None or info.url == url else info._replace(url=url)

    async def stat_async(self, url: str, fresh: bool = False) -> FileInfo:
        if not self.enabled:
            return await self._ask(url)
        key, stats, settings = self.backend.key(url), self.caches.stat_cache, self.settings
        try:
            if fresh:
                ticket = stats.ticket()
                info = await stats.refresh(key, lambda: self._ask(url), settings, ticket)
            else:
                info = await stats.load(key, lambda: self._recall(url), settings)
        except (FileNotFoundError, NotADirectoryError) as absence:
            absence.filename = redact(url)
            raise
        return info if info.url == url else info._replace(url=url)

    async def _recall(self, url: str) -> FileInfo:
        if self.disk and (info := await self.disk.trusted(url)):
            return info
        return await self._ask(url)

    async def _ask(self, url: str) -> FileInfo:
        self.count_request()
        return await self.backend.stat_async(url)

    def scandir(self, url: str, prefix: str = "") -> list[FileInfo]:
        """The entries whose names start with `prefix`, sorted."""
        ttl = self.settings.listing_ttl if self.enabled else 0
        stats, directory = self.caches.stat_cache, urls.as_directory(url)
        if ttl and (named := stats.listing(self.backend.key(url))) is not None:
            matching = (info for info in named if info.url.startswith(prefix))
            return [info._replace(url=directory + info.url) for info in matching]
        ticket = stats.ticket()
        entries = sorted(self._list(lambda: self.backend.scandir_prefix(url, prefix)))
        if ttl and not prefix:
            named = [info._replace(url=info.url[len(directory) :]) for info in entries]
            stats.store_listing(self.backend.key(url), named, ticket, ttl)
        return entries

    def tree(self, url: str) -> Iterable[FileInfo]:
        return self._list(lambda: self.backend.tree(url))

    def _list(self, start: Callable[[], Iterable[FileInfo]]) -> Iterable[FileInfo]:
        self.count_request()
        if not self.enabled or not self.settings.stat_ttl:
            return start()
        ticket = self.caches.stat_cache.ticket()
        return self._caching(iter(start()), ticket)

    def _caching(self, entries: Iterator[FileInfo], ticket: Ticket) -> Iterator[FileInfo]:
        key, stats, ttl = self.backend.key, self.caches.stat_cache, self.settings.stat_ttl
        flat = self.backend.capabilities.flat
        # One long listing must not evict everything else.
        for _, info in zip(range(stats.capacity // 4), entries, strict=False):
            if self._serves(info.url):
                # Where a key may share a directory's name, only `name/` is surely the directory.
                stats.store(key(tree_order(info) if flat else info.url), info, ticket, ttl)
            yield info
        yield from entries

    # Reading.

    async def _fetch(
        self,
        url: str,
        start: int,
        end: int | None,
        buffers_for: BuffersFor,
        pinned: FileInfo | None,
        unless_version: str | None,
    ) -> FileInfo | None:
        info = await self.backend.fetch(
            url, start, end, buffers_for, pinned=pinned, unless_version=unless_version
        )
        if self._counts_calls:
            self.count_request()
            self.count_read(len(range(info.size)[start:end]) if info else 0)
        return info

    def observed(
        self, key: str, info: FileInfo, ticket: Ticket, *, described: bool = True
    ) -> FileBlocks:
        """Note what a read found, and return the blocks of that version.

        Unless `described`, only the content was confirmed, and `info` may have an old time.
        """
        if not self.enabled:
            return FileBlocks(info)
        # In this order, so that after a restart no new block is judged by the old stat cache.
        blocks, stats = self.caches.blocks, self.caches.stat_cache
        if described:
            stats.store(key, info, ticket, self.settings.stat_ttl)
        elif not stats.agrees(key, info):
            stats.store(key, info, ticket, 0)
        # A change is recorded before it takes this lock, so it is seen here or undoes this.
        with blocks.lock:
            if info.version is None or stats.changed_since(key, ticket.serial):
                return FileBlocks(info)
            return blocks.confirm(key, info, ticket.serial)

    def outdated(self, url: str) -> None:
        """Note that someone else has changed the file."""
        if self.enabled:
            key = self.backend.key(url)
            self.caches.stat_cache.drop(key)
            self.caches.blocks.forget(key)
            if self.disk:
                self.disk.forget(url)

    # Writing files.

    def put(self, url: str, data: memoryview, options: WriteOptions) -> FileInfo:
        """Write a whole file."""
        tasks.check_cancelled()
        info = self._publish(url, lambda: self._backend.put(url, data, options))
        self.counters.bytes_written += len(data) * self._counts_calls
        return info

    async def put_async(self, url: str, data: memoryview, options: WriteOptions) -> FileInfo:
        if not self.reads_describe:  # the backend or the disk cache may block
            return await tasks.in_thread(self.put, url, data, options)
        self.count_request()
        ticket, info = self.caches.stat_cache.ticket(), None
        try:
            info = await self._backend.put_async(url, data, options)
            return info
        finally:
            self.invalidate(url, written=info and (info, ticket))

    def create(self, url: str, options: WriteOptions) -> Writer:
        return _MountedWriter(self, url, self._backend.create(url, options), appends=False)

    def append(self, url: str, options: WriteOptions) -> Writer:
        return _MountedWriter(self, url, self._backend.append(url, options), appends=True)

    def copy(
        self, source: FileInfo, url: str, options: WriteOptions, progress: Callable[[int], object]
    ) -> FileInfo | None:
        """Copy within the backend, or return None if it cannot."""
        return self._publish(url, lambda: self._backend.copy(source, url, options, progress))

    def _publish(self, url: str, commit: Callable[[], T]) -> T:
        self.count_request()
        ticket, info = self.caches.stat_cache.ticket(), None
        try:
            info = outcome = commit()
            return outcome
        finally:
            self.invalidate(url, written=info and (info, ticket))

    # Changing names.

    def rename(self, origin: "Mount", source: FileInfo, url: str, options: WriteOptions) -> bool:
        """Move within the backend in one step, or return False if it cannot."""
        try:
            if moved := self._backend.rename(source.url, url, options):
                self.count_request()
            return moved
        finally:
            origin.invalidate(source.url, tree=source.is_dir)
            self.invalidate(url, tree=source.is_dir)

    def mkdir(self, url: str) -> None:
        self._change(url, self._backend.mkdir)

    def makedirs(self, url: str) -> None:
        self._change(url, self._backend.makedirs)

    def rmdir(self, url: str) -> None:
        self._change(url, self._backend.rmdir)

    def create_bucket(self, url: str, region: str | None) -> None:
        self._change(url, lambda _: self._backend.create_bucket(url, region), tree=True)

    def remove_bucket(self, url: str) -> None:
        self._change(url, self._backend.remove_bucket, tree=True)

    def remove(self, url: str) -> None:
        self._change(url, self._backend.remove)

    def remove_many(self, targets: Iterable[FileInfo], below: str | None = None) -> None:
        """Delete files. Unless all lie `below` one directory, `targets` is gone through twice."""
        if below is not None:
            return self._change(below, lambda _: self._backend.remove_many(targets), tree=True)
        self.count_request()
        try:
            self._backend.remove_many(targets)
        finally:
            for target in targets:
                self.invalidate(target.url)

    def rmtree(
        self, url: str, watch: Callable[[Iterable[FileInfo]], Iterable[FileInfo]] | None = None
    ) -> None:
        """Delete a directory. Its listing passes through `watch`, unless the backend needs none."""
        backend = self._backend
        if watch is None or type(backend).rmtree is not FileSystem.rmtree:
            return self._change(url, backend.rmtree, tree=True)
        listing = backend.tree_to_delete
        self._change(url, lambda _: backend.remove_listed(url, watch(listing(url))), tree=True)

    def clean(self, url: str, before: float) -> int:
        return self._backend.clean(url, before)  # nothing that is cached shows unfinished writes

    def _change(self, url: str, action: Callable[[str], object], *, tree: bool = False) -> None:
        self.count_request()
        try:
            action(url)
        finally:  # a change that failed may have happened all the same
            self.invalidate(url, tree=tree)

    def invalidate(
        self, url: str, *, tree: bool = False, written: tuple[FileInfo, Ticket] | None = None
    ) -> None:
        """Forget a name or a whole tree, and refuse the answers about it that are under way.

        `written` is the new file, and when its write began.
        """
        caches = self.caches
        if self.disk:
            (self.disk.forget_tree if tree else self.disk.forget)(url)
        if caches.descendants:
            for descendant in list(caches.descendants):
                descendant.forget_tree(self.backend.key(url))
        # Not just `enabled`: the cache may be on under a prefix above or below this one.
        if type(self.backend) not in caches.users:
            return
        key = self.backend.key(url)
        if tree:
            return caches.forget_tree(key)
        if written and self.enabled:
            caches.stat_cache.wrote(key, *written, self.settings.stat_ttl)
        else:
            caches.stat_cache.changed(key)
        caches.blocks.forget(key)


class _MountedWriter(Writer):
    """A backend's writer, which tells the mount when its bytes show."""

    def __init__(self, mount: Mount, url: str, writer: Writer, *, appends: bool) -> None:
        self.seekable = writer.seekable
        self.in_place = writer.in_place
        self._mount = mount
        self._url = url
        self._writer = writer
        self._shows_at_once = appends or writer.in_place

    def write(self, data: memoryview) -> None:
        self._writer.write(data)
        self._mount.counters.bytes_written += len(data) * self._mount._counts_calls
        if self._shows_at_once:
            self._mount.invalidate(self._url)

    def commit(self) -> FileInfo:
        return self._mount._publish(self._url, self._writer.commit)

    def abort(self) -> None:
        self._writer.abort()

    def seek(self, position: int) -> None:
        self._writer.seek(position)
