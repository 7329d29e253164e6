"""The stat cache and the block cache. They wrap any backend, and know none."""

from keelfs.cache.cached import CachedFileSystem, Caches
from keelfs.cache.snapshot import Snapshot

__all__ = ["CachedFileSystem", "Caches", "Snapshot"]
