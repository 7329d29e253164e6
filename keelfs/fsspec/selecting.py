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
from keelfs.client.trees import OnError
from keelfs.errors import is_absence, os_error
from keelfs.filesystems import FileInfo
from keelfs.urls import without_slash

AT_ONCE = 32


def check_depth(maxdepth: int | None) -> None:
    if maxdepth is not None and maxdepth < 1:
        raise ValueError("maxdepth must be at least 1")


def directory(url: str) -> FileInfo:
    return FileInfo(without_slash(url), 0, 0, True, None)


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


def tree(
    client: Client,
    url: str,
    maxdepth: int | None,
    *,
    directories: bool = True,
    onerror: OnError | None = None,
) -> list[FileInfo]:
    """A directory and what it holds, or a file, or nothing."""
    try:
        found = list(client.find(url, directories=directories, maxdepth=maxdepth, onerror=onerror))
    except NotADirectoryError:
        return list(filter(None, look_at(client, [url])))
    except OSError as error:
        if is_absence(error):
            return []
        raise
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
    onerror: OnError | None = None,
) -> list[FileInfo]:
    """Describe all that the names stand for, sorted. That it is nothing at all is an error."""
    check_depth(maxdepth)
    if not names:
        return []
    forget_listings(client, names[0])
    backend, literal = client.backend(names[0]), [name for name in names if name not in patterns]
    found = [info for pattern in patterns for info in matches(client, pattern, maxdepth)]

    def trees(tops: list[str], depth: int | None) -> Iterable[list[FileInfo]]:
        limit = min(backend.parallelism, AT_ONCE, len(tops) or 1)
        return tasks.parallel_map(
            lambda top: tree(client, top, depth, onerror=onerror), tops, limit
        )

    if recursive and maxdepth != 1:
        tops = [info.url for info in found if info.is_dir and not backend.is_link(info.url)]
        for entries in trees(tops, maxdepth - 1) if maxdepth else trees([*outermost(tops)], None):
            found += entries
    alone = ([info] if info else [] for info in ([] if recursive else look_at(client, literal)))
    for name, entries in zip(
        literal, trees(literal, maxdepth) if recursive else alone, strict=True
    ):
        if not entries and not missing_ok:
            raise os_error(errno.ENOENT, name)
        found += entries
    if not found:
        raise os_error(errno.ENOENT, names[0])
    unique = {(i.url, i.is_dir): i for i in (directory(i.url) if i.is_dir else i for i in found)}
    return [unique[key] for key in sorted(unique)]
