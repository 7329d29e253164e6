"""Which files a path, a pattern or a list of them stands for, by fsspec's rules.

All of it works on keelfs URLs, and none of it answers from a cache.
"""

import errno
from collections.abc import Iterable, Iterator
from glob import has_magic

from keelfs import tasks, urls
from keelfs.client import Client, forget_listings
from keelfs.client import look_at as look_at
from keelfs.client import patterns_among as patterns_among
from keelfs.errors import is_absence, os_error
from keelfs.filesystems import FileInfo
from keelfs.urls import without_slash

_LISTED_AT_ONCE = 32


def check_depth(maxdepth: int | None) -> None:
    if maxdepth is not None and maxdepth < 1:
        raise ValueError("maxdepth must be at least 1")


def directory(url: str) -> FileInfo:
    return FileInfo(without_slash(url), 0, 0, True, None)


def width(client: Client, url: str, count: int) -> int:
    """How many of `count` listings to make at once."""
    return max(min(client.backend(url).parallelism, _LISTED_AT_ONCE, count), 1)


def matches(client: Client, pattern: str, maxdepth: int | None) -> list[FileInfo]:
    """As `Client.glob_entries`, but a final `**` also matches the directory that it starts in."""
    found = client.glob_entries(pattern)
    head = without_slash(pattern).removesuffix("**")
    if head.endswith("/") and head != without_slash(pattern):
        certain = found and not has_magic(head)
        found += [directory(head)] if certain else client.glob_entries(head)
    if maxdepth is not None and (deep := pattern.find("/**")) >= 0:
        most = pattern.count("/", 0, deep) + maxdepth
        found = [info for info in found if without_slash(info.url).count("/") <= most]
    named = (info._replace(url=without_slash(info.url)) if info.is_dir else info for info in found)
    return sorted(set(named))


def below(client: Client, url: str, maxdepth: int | None, *, directories: bool) -> list[FileInfo]:
    """What a directory holds, down to a depth."""
    if maxdepth is None:
        return list(client.find(url, directories=directories))

    def scan(name: str) -> list[FileInfo]:
        try:
            return client.scandir(name)
        except FileNotFoundError:  # deleted since its parent was listed
            return []

    found = list(level := client.scandir(url))
    is_link = client.backend(url).is_link
    for _ in range(maxdepth - 1):
        inner = [info.url for info in level if info.is_dir and not is_link(info.url)]
        listings = tasks.parallel_map(scan, inner, width(client, url, len(inner)))
        if not (level := [info for listing in listings for info in listing]):
            break
        found += level
    return found if directories else [info for info in found if not info.is_dir]


def tree(
    client: Client, url: str, maxdepth: int | None, *, directories: bool = True
) -> list[FileInfo]:
    """A directory and what it holds, or a file, or nothing."""
    try:
        found = below(client, url, maxdepth, directories=directories)
    except OSError as error:
        if not is_absence(error):
            raise
        if isinstance(error, NotADirectoryError):
            return list(filter(None, look_at(client, [url])))
        return []
    return [directory(url), *found] if directories else found


def outermost(directories: Iterable[str]) -> Iterator[str]:
    """Leave out each directory that lies in another."""
    last = None
    for url in sorted(map(urls.as_directory, directories)):
        if last is None or not url.startswith(last):
            yield (last := url)


def select(
    client: Client,
    names: list[str],
    patterns: set[str],
    *,
    recursive: bool,
    maxdepth: int | None,
    missing_ok: bool = True,
) -> list[FileInfo]:
    """Describe all that the names stand for, sorted. That it is nothing at all is an error."""
    check_depth(maxdepth)
    if not names:
        return []
    forget_listings(client, names[0])
    literal = [name for name in names if name not in patterns]
    found = [info for pattern in patterns for info in matches(client, pattern, maxdepth)]

    def trees(tops: list[str], depth: int | None) -> Iterator[list[FileInfo]]:
        limit = width(client, names[0], len(tops))
        return tasks.parallel_map(lambda top: tree(client, top, depth), tops, limit)

    if recursive and maxdepth != 1:
        is_link = client.backend(names[0]).is_link
        tops = [info.url for info in found if info.is_dir and not is_link(info.url)]
        inner = trees(tops, maxdepth - 1) if maxdepth else trees(list(outermost(tops)), None)
        found += [info for entries in inner for info in entries]
    answers = (
        trees(literal, maxdepth)
        if recursive
        else ([info] if info else [] for info in look_at(client, literal))
    )
    for name, entries in zip(literal, answers, strict=True):
        if not entries and not missing_ok:
            raise os_error(errno.ENOENT, name)
        found += entries
    if not found:
        raise os_error(errno.ENOENT, names[0])
    unique = {
        (info.url, info.is_dir): info
        for info in (directory(info.url) if info.is_dir else info for info in found)
    }
    return [unique[key] for key in sorted(unique)]
