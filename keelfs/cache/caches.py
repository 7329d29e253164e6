"""The in-memory caches of one client."""

import weakref

from keelfs.cache.block_cache import BlockCache
from keelfs.cache.stat_cache import StatCache
from keelfs.counters import Counters
from keelfs.filesystems import FileSystem
from keelfs.settings import Settings


class Caches:
    """The tables that all of a client's backends share."""

    def __init__(self, settings: Settings, parent: "Caches | None" = None) -> None:
        """`parent` is what the client used before. Files that it has open still write there."""
        self.counters = Counters()
        self._make_tables(settings)
        self.users: set[type[FileSystem]] = set()
        """The kinds of backend that may have entries."""
        self.descendants: weakref.WeakSet[Caches] = weakref.WeakSet()
        self._ancestry: list[weakref.WeakSet[Caches]] = []
        if parent is not None:
            self._ancestry = [*parent._ancestry, parent.descendants]
        for descendants in self._ancestry:
            descendants.add(self)

    def _make_tables(self, settings: Settings) -> None:
        clock, counters = settings.now, self.counters
        self.stat_cache = StatCache(settings.stat_entries, clock, counters)
        self.blocks = BlockCache(settings.cache_bytes, settings.block_ttl, clock, counters)

    def restart(self, settings: Settings) -> None:
        """Start empty, under new settings. Files that are open use the new tables too."""
        blocks = self.blocks
        self._make_tables(settings)
        blocks.forget_tree(None)

    def forget_tree(self, key: str | None) -> None:
        self.stat_cache.changed_tree(key)
        self.blocks.forget_tree(key)
