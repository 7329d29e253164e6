"""A backend with the caches in front of it."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, TypeVar

from keelfs import tasks, urls
from keelfs.cache.blocks import BlockCache, FileBlocks
from keelfs.cache.ranges import Probe
from keelfs.cache.stats import MAX_ENTRIES, StatCache, Ticket
from keelfs.counters import Counters
from keelfs.errors import redact
from keelfs.filesystems import BuffersFor, FileInfo, FileSystem, WriteOptions
from keelfs.filesystems.rules import tree_order
from keelfs.settings import Settings
from keelfs.tasks import mutex

if TYPE_CHECKING:
    from keelfs.cache.disk import DiskTier

T = TypeVar("T", FileInfo, FileInfo | None)

# One long listing must not flush everything else.
_MAX_FILLED_BY_LISTING = MAX_ENTRIES // 4


class Caches:
    """The tables that all of a client's backends share."""

    def __init__(self, settings: Settings) -> None:
        self.counters = Counters()
        self._make_tables(settings)
        self.users: set[type[FileSystem]] = set()
        """The kinds of backend that may have entries."""

    def _make_tables(self, settings: Settings) -> None:
        clock, counters = settings.now, self.counters
        self.stat_cache = StatCache(clock, counters)
        self.blocks = BlockCache(settings.cache_bytes, settings.block_ttl, clock, counters)

    def restart(self, settings: Settings) -> None:
        """Start empty, under new settings. Files that are open use the new tables too."""
        with mutex:
            self.forget_tree(None)
            self._make_tables(settings)

    def forget_tree(self, key: str | None) -> None:
        with mutex:
            self.stat_cache.changed_tree(key)
            self.blocks.forget_tree(key)


class CachedFileSystem:
    """Answers from the caches where it may, and keeps them true to the changes made through it."""

    def __init__(
        self, backend: FileSystem, settings: Settings, caches: Caches, serves: Callable[[str], bool]
    ) -> None:
        """`serves` tells the URLs that have these settings from those under another prefix."""
        self._serves = serves
        self.backend = backend
        self.settings = settings
        self.caches = caches
        self.counters = caches.counters
        self.enabled = backend.capabilities.remote if settings.cache is None else settings.cache
        self.read_flights: dict[tuple[str, Probe], tuple[int, tasks.Future[None]]] = {}
        self._per_call = 0 if backend.counts_requests else 1
        backend.count_in(caches.counters)
        if self.enabled:
            caches.users.add(type(backend))
        self._born = caches.stat_cache.ticket().serial
        self.disk = self._open_disk() if self.enabled else None
        self.fetch = self.disk.fetch if self.disk else self._fetch
        self.reads_describe = backend.reads_describe and self.disk is None

    def _open_disk(self) -> "DiskTier | None":
        if not self.settings.cache_dir or not self.backend.capabilities.versions:
            return None
        from keelfs.cache.disk import DiskCache, DiskTier

        cache = DiskCache(self.settings.cache_dir, self.settings.cache_dir_bytes)
        return DiskTier(
            cache, self.backend, self._fetch, self._ask, self._unchanging, self.counters
        )

    def _unchanging(self, url: str) -> bool:
        """Whether the file is declared immutable, and we have not changed it ourselves."""
        if not self.settings.immutable:
            return False
        key = self.backend.key(url)
        with mutex:
            return self.caches.stat_cache.last_change(key) < self._born

    def count_request(self) -> None:
        self.counters.requests += self._per_call

    def count_bytes(self, *, read: int = 0, written: int = 0) -> None:
        self.counters.bytes_read += read * self._per_call
        self.counters.bytes_written += written * self._per_call

    # Looking.

    def stat(self, url: str, fresh: bool = False) -> FileInfo:
        if not self.enabled:
            return self._ask(url)
        try:
            info = None if fresh else self.caches.stat_cache.get(self.backend.key(url))
        except OSError as absence:
            absence.filename = redact(url)
            raise
        if info is None:
            return tasks.run(self.stat_async(url, fresh))
        return info if info.url == url else info._replace(url=url)

    async def stat_async(self, url: str, fresh: bool = False) -> FileInfo:
        if not self.enabled:
            return await self._ask_async(url)
        key, stats, settings = self.backend.key(url), self.caches.stat_cache, self.settings
        try:
            if fresh:
                ticket = stats.ticket()
                info = await stats.refresh(key, lambda: self._ask_async(url), settings, ticket)
            else:
                info = await stats.load(key, lambda: self._recall(url), settings)
        except (FileNotFoundError, NotADirectoryError) as error:
            error.filename = redact(url)  # it may have been asked for under another spelling
            raise
        return info if info.url == url else info._replace(url=url)

    def cached_stat(self, url: str) -> FileInfo | None:
        info = self.caches.stat_cache.get(self.backend.key(url)) if self.enabled else None
        return info if info is None or info.url == url else info._replace(url=url)

    async def _recall(self, url: str) -> FileInfo:
        if (
            self.disk
            and self.settings.immutable
            and (info := await tasks.in_thread(self.disk.trusted, url))
        ):
            return info
        return await self._ask_async(url)

    async def _ask_async(self, url: str) -> FileInfo:
        self.count_request()
        return await self.backend.stat_async(url)

    def _ask(self, url: str) -> FileInfo:
        self.count_request()
        return self.backend.stat(url)

    def scandir(self, url: str, prefix: str = "") -> list[FileInfo]:
        """The entries whose names start with `prefix`, sorted."""
        ttl = self.settings.listing_ttl
        if not self.enabled or not ttl:
            return sorted(self._list(lambda: self.backend.scandir_prefix(url, prefix)))
        key, stats = self.backend.key(url), self.caches.stat_cache
        directory = urls.as_directory(url)
        if (named := stats.listing(key)) is None:
            ticket = stats.ticket()
            entries = sorted(self._list(lambda: self.backend.scandir_prefix(url, prefix)))
            if not prefix:
                named = [info._replace(url=info.url[len(directory) :]) for info in entries]
                stats.store_listing(key, named, ticket, ttl)
            return entries
        return [
            info._replace(url=directory + info.url) for info in named if info.url.startswith(prefix)
        ]

    def tree(self, url: str) -> Iterable[FileInfo]:
        return self._list(lambda: self.backend.tree(url))

    def _list(self, start: Callable[[], Iterable[FileInfo]]) -> Iterable[FileInfo]:
        self.count_request()
        if not self.enabled or not self.settings.stat_ttl:
            return start()
        ticket = self.caches.stat_cache.ticket()
        return self._filling(iter(start()), ticket)

    def _filling(self, entries: Iterator[FileInfo], ticket: Ticket) -> Iterator[FileInfo]:
        key, store, ttl = self.backend.key, self.caches.stat_cache.store, self.settings.stat_ttl
        flat = self.backend.capabilities.flat
        for _, info in zip(range(_MAX_FILLED_BY_LISTING), entries, strict=False):
            if self._serves(info.url):
                # Where a key may share a directory's name, only `name/` is surely the directory.
                store(key(tree_order(info) if flat else info.url), info, ticket, ttl)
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
        self.count_request()
        info = await self.backend.fetch(
            url, start, end, buffers_for, pinned=pinned, unless_version=unless_version
        )
        if info is not None:
            self.count_bytes(read=len(range(info.size)[start:end]))
        return info

    def observed(
        self, url: str, info: FileInfo, ticket: Ticket, *, described: bool = True
    ) -> FileBlocks:
        """Note what a read found, and return the blocks of that version.

        Unless `described`, only the content was confirmed. It may have been written again.
        """
        if self.enabled:
            key, caches = self.backend.key(url), self.caches
            with mutex:
                if described:
                    caches.stat_cache.store(key, info, ticket, self.settings.stat_ttl)
                elif not caches.stat_cache.agrees(key, info):
                    caches.stat_cache.store(key, info, ticket, 0)
                if info.version is not None and not caches.stat_cache.changed_since(
                    key, ticket.serial
                ):
                    return caches.blocks.confirm(key, info, ticket.serial)
        return FileBlocks(info)

    def outdated(self, url: str) -> None:
        """Note that the file is not as the caches have it."""
        if self.enabled:
            key = self.backend.key(url)
            with mutex:
                self.caches.stat_cache.drop(key)
                self.caches.blocks.forget(key)
            if self.disk:
                self.disk.forget(url)

    # Changing.

    def write(self, url: str, commit: Callable[[], T]) -> T:
        """Run an action that publishes a file, and returns its description if it did."""
        self.count_request()
        ticket, info = self.caches.stat_cache.ticket(), None
        try:
            info = outcome = commit()
            return outcome
        finally:
            self._written(url, ticket, info)
            if self.disk:
                self.disk.forget(url)

    def put(self, url: str, data: memoryview, options: WriteOptions) -> FileInfo:
        """Write a whole file."""
        tasks.check_cancelled()
        info = self.write(url, lambda: self.backend.put(url, data, options))
        self.count_bytes(written=len(data))
        return info

    async def put_async(self, url: str, data: memoryview, options: WriteOptions) -> FileInfo:
        if not self.reads_describe:  # the backend or the disk cache may block
            return await tasks.in_thread(self.put, url, data, options)
        self.count_request()
        ticket, info = self.caches.stat_cache.ticket(), None
        try:
            info = await self.backend.put_async(url, data, options)
            return info
        finally:
            self._written(url, ticket, info)

    def _written(self, url: str, ticket: Ticket, info: FileInfo | None) -> None:
        key = self.backend.key(url) if self.enabled else ""
        with mutex:
            stats = self.caches.stat_cache
            # With two writes at once, the order of the replies is not that of the writes.
            alone = self.enabled and not stats.changed_since(key, ticket.serial)
            self._forget(url, tree=False)
            if info is not None and alone:
                after = ticket._replace(serial=stats.ticket().serial)
                stats.store(key, info, after, self.settings.stat_ttl)

    def changed(self, url: str, *, tree: bool = False) -> None:
        """Note a change of our own, whether or not it is known to have happened."""
        if self.disk:
            (self.disk.forget_tree if tree else self.disk.forget)(url)
        self._forget(url, tree=tree)

    def _forget(self, url: str, *, tree: bool) -> None:
        # Not just `enabled`: the cache may be on under a prefix above or below this one.
        if type(self.backend) in self.caches.users:
            key = self.backend.key(url)
            with mutex:
                if tree:
                    self.caches.forget_tree(key)
                else:
                    self.caches.stat_cache.changed(key)
                    self.caches.blocks.forget(key)

    def change(self, url: str, action: Callable[[str], object], *, tree: bool = False) -> None:
        """Run `action(url)`, which changes that name, or all below it."""
        self.count_request()
        try:
            action(url)
        finally:
            self.changed(url, tree=tree)
