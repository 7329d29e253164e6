"""What a name, a pattern or a list of them stands for. None of this answers from a cache."""

import errno
from collections.abc import Iterable, Iterator

from keelfs import tasks, urls
from keelfs.client.globbing import is_pattern
from keelfs.client.listing import Listing, check_depth, forget_listings
from keelfs.client.transfer.trees import OnError
from keelfs.errors import is_absence, os_error
from keelfs.filesystems import FileInfo
from keelfs.urls import without_slash

AT_ONCE = 32


def look_at(client: Listing, names: Iterable[str]) -> list[FileInfo | None]:
    """Describe each name as it is now, in parallel; None where nothing is."""
    answers = client.stat_many(names, fresh=True, return_exceptions=True)
    for answer in answers:
        if isinstance(answer, OSError) and not is_absence(answer):
            raise answer
    return [None if isinstance(answer, OSError) else answer for answer in answers]


def patterns_among(client: Listing, names: Iterable[str]) -> set[str]:
    """Return the names to be taken as patterns. One that exists as it is written is not.

    Only a name with `*`, `?` or `[...]` costs a request.
    """
    candidates = list(filter(is_pattern, names))
    found = zip(candidates, look_at(client, candidates) if candidates else [], strict=True)
    return {name for name, info in found if not info and not client.backend(name).is_link(name)}


def unfollowed(client: Listing, info: FileInfo) -> FileInfo:
    """Describe a link to a directory as a file, which is how it is deleted or moved."""
    name = without_slash(info.url)
    if info.is_dir and client.backend(name).is_link(name):
        return FileInfo(name, 0, 0, False, None)
    return info


def existing(client: Listing, names: list[str]) -> list[FileInfo]:
    """Describe those of the names that exist. A link is a file, wherever it leads."""
    return [
        unfollowed(client, info) if info else FileInfo(name, 0, 0, False, None)
        for name, info in zip(names, look_at(client, names), strict=True)
        if info or client.backend(name).is_link(name)
    ]


def takes_entries(client: Listing, url: str) -> bool:
    """Tell whether a destination is a directory to put things in."""
    try:
        # With the slash first: that is one request, and mostly the only one.
        described = (look_at(client, [name])[0] for name in (url + "/", url))
        return url.endswith("/") or all(info and info.is_dir for info in described)
    except PermissionError:  # writing may be allowed where listing is not
        return False


def directory(url: str) -> FileInfo:
    return FileInfo(without_slash(url), 0, 0, True, None)


def matches(client: Listing, pattern: str, maxdepth: int | None) -> list[FileInfo]:
    """As `Client.glob_entries`, but a final `**` also matches the directory that it starts in."""
    found = client.glob_entries(pattern)
    head = without_slash(pattern).removesuffix("**")
    if head.endswith("/") and head != without_slash(pattern):
        certain = found and not is_pattern(head)
        found += [directory(head)] if certain else client.glob_entries(head)
    if maxdepth is not None and (deep := pattern.find("/**")) >= 0:
        most = pattern.count("/", 0, deep) + maxdepth
        found = [info for info in found if without_slash(info.url).count("/") <= most]
    named = (info._replace(url=without_slash(info.url)) if info.is_dir else info for info in found)
    return sorted(set(named))


def tree(
    client: Listing,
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
    client: Listing,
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
    plain = (directory(i.url)._replace(size=i.size) if i.is_dir else i for i in found)
    unique = {(info.url, info.is_dir): info for info in plain}
    return [unique[key] for key in sorted(unique)]


def expand(
    client: Listing,
    names: list[str],
    patterns: set[str],
    deep: bool,
    maxdepth: int | None,
    empty_ok: bool,
) -> list[FileInfo]:
    """Describe what the patterns match, and if `deep`, all that is at or below the names."""
    wanted = names if deep else sorted(patterns)
    try:
        return select(client, wanted, patterns, recursive=deep, maxdepth=maxdepth)
    except OSError as error:
        if empty_ok and is_absence(error):
            return []
        raise
