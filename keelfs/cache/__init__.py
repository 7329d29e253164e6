"""Storage and freshness: the stat, block and disk caches, and the `Mount` that keeps them true."""

from keelfs.cache.caches import Caches
from keelfs.cache.mount import Mount

__all__ = ["Caches", "Mount"]
