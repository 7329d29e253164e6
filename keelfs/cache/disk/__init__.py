"""The disk tier: blocks that all of a user's processes share, and that outlive them."""

from keelfs.cache.disk.store import DiskCache, Usage
from keelfs.cache.disk.tier import DiskTier

__all__ = ["DiskCache", "DiskTier", "Usage"]
