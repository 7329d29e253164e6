"""Where each file of a `get`, `put`, `copy` or `mv` goes, by fsspec's rules."""

import errno
import os
from typing import NamedTuple

from fsspec.utils import other_paths

from keelfs import tasks, urls
from keelfs.client import Client
from keelfs.errors import os_error, redact
from keelfs.filesystems import FileInfo
from keelfs.fsspec import selecting

Pair = tuple[FileInfo, str]


class Names(NamedTuple):
    """One side of a transfer: URLs with their final slashes, and whether they came as a list."""

    urls: list[str]
    several: bool


def takes_entries(client: Client, url: str) -> bool:
    """Whether a destination is a directory to put things in."""
    if url.endswith("/"):
        return True
    try:
        # With the slash first: that is one request, and mostly the only one.
        if not selecting.look_at(client, [url + "/"])[0]:
            return False
        info = selecting.look_at(client, [url])[0]
    except PermissionError:  # writing may be allowed where listing is not
        return False
    return info is not None and info.is_dir


def plan(
    client: Client,
    sources: Names,
    targets: Names,
    *,
    recursive: bool,
    maxdepth: int | None,
    missing_ok: bool,
) -> list[Pair]:
    """Pair each source with its destination. Every name is checked before anything is written."""
    if sources.several and targets.several:
        answers = selecting.look_at(client, sources.urls)
        for name, info in zip(sources.urls, answers, strict=True):
            if info is None and not missing_ok:
                raise os_error(errno.ENOENT, name)
        named = zip(answers, map(selecting.without_slash, targets.urls), strict=True)
        return _checked(client, [(info, url) for info, url in named if info])
    if not sources.urls:
        return []
    alone = not sources.several and not targets.several
    into = tasks.in_thread(takes_entries, client, targets.urls[0]) if alone else None
    try:
        patterns = selecting.patterns_among(client, sources.urls)
        found = selecting.select(
            client,
            sources.urls,
            patterns,
            recursive=recursive,
            maxdepth=maxdepth,
            missing_ok=missing_ok,
        )
        is_directory = into is not None and into.result()
    finally:
        tasks.stop([into] if into else [])
    if not sources.several and (not recursive or maxdepth is not None):
        found = [info for info in found if not info.is_dir]
    if not found:
        return []
    if targets.several:
        return _checked(client, list(zip(found, targets.urls, strict=True)))
    keeps_name = len(found) == 1 if patterns else is_directory and sources.urls[0][-1] != "/"
    # Each is empty, or a slash and a path inside the destination.
    tails = other_paths([info.url for info in found], "", keeps_name, flatten=sources.several)
    root = targets.urls[0]
    literal = client.backend(root).capabilities.flat
    pairs = []
    for info, tail in zip(found, tails, strict=True):
        if not literal and ("\0" in tail or {".", ".."} & set(tail.split("/"))):
            reason = f"This name cannot be stored under {urls.as_directory(root)!r}"
            raise os_error(errno.EINVAL, info.url, redact(reason))
        pairs.append((info, urls.join(root, tail[1:]) if tail else selecting.without_slash(root)))
    return _checked(client, pairs)


def _checked(client: Client, pairs: list[Pair]) -> list[Pair]:
    """Refuse two files with one destination, where the last to land would win."""
    literal = not pairs or client.backend(pairs[0][1]).capabilities.flat
    taken: dict[str, str] = {}
    for info, url in pairs:
        name = url if literal else os.path.normpath(url)
        if not info.is_dir and taken.setdefault(name, info.url) != info.url:
            reason = f"Both {taken[name]!r} and {info.url!r} would be written here"
            raise os_error(errno.EINVAL, url, redact(reason))
    return pairs
