"""Directories that exist in this process only, for a face that writes no marker objects.

One ends with the client's first change at or below its name. From then on the backend decides.
"""

import weakref

import cachetools

from keelfs import tasks, urls
from keelfs.cache.stat_cache import StatCache
from keelfs.client.routing import Routing

_MOST = 4096

# For the clients that share a stat cache: when each directory was made.
_made: "weakref.WeakKeyDictionary[StatCache, cachetools.LRUCache[str, int]]"
_made = weakref.WeakKeyDictionary()


def add(client: Routing, url: str) -> None:
    stats = client._caches.stat_cache
    with tasks.mutex:
        _made.setdefault(stats, cachetools.LRUCache(_MOST))[url] = stats.ticket().serial


def contains(client: Routing, url: str) -> bool:
    stats = client._caches.stat_cache
    with tasks.mutex:
        return stats in _made and stats.last_change(url) < _made[stats].get(url, 0)


def remove(client: Routing, top: str) -> bool:
    """Forget those at or below `top`, and tell whether there were any."""
    with tasks.mutex:
        made = _made.get(client._caches.stat_cache) or cachetools.LRUCache(0)
        inside = [url for url in made if urls.is_within(url, top) and contains(client, url)]
        for url in inside:
            del made[url]
    return bool(inside)
