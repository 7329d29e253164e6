"""Where each file of a `get`, `put`, `copy` or `mv` goes, by fsspec's rules."""

import errno
import os
from collections.abc import Callable
from typing import NamedTuple

from fsspec.utils import other_paths

from keelfs import tasks, urls
from keelfs.client import Client, forget_listings
from keelfs.client.trees import check_storable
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
        named = zip(answers, map(urls.without_slash, targets.urls), strict=True)
        pairs = [(info, url) for info, url in named if info]
        return _checked(client, pairs + _contents(client, pairs, maxdepth) if recursive else pairs)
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
    pairs = _placed(client, found, tails, targets.urls[0])
    if recursive:
        _refuse_links(client, pairs, targets.urls[0])
    return _checked(client, pairs)


def _placed(client: Client, found: list[FileInfo], tails: list[str], root: str) -> list[Pair]:
    literal = client.backend(root).capabilities.flat
    pairs = []
    for info, tail in zip(found, tails, strict=True):
        if not literal:
            check_storable(root, filter(None, tail.split("/")), info)
        pairs.append((info, urls.join(root, tail[1:]) if tail else urls.without_slash(root)))
    return pairs


def _refuse_links(client: Client, pairs: list[Pair], root: str) -> None:
    """A tree that is written through a link below `root` would overwrite some other tree."""
    backend, checked = client.backend(root), set()
    for _, url in [] if backend.capabilities.flat else pairs:
        while len(url) > len(urls.as_directory(root)) and url not in checked:
            if backend.is_link(url):
                reason = "A link is in the way, and is not written through"
                raise os_error(errno.EEXIST, url, reason)
            checked.add(url)
            url = urls.parent(url)


def _contents(client: Client, pairs: list[Pair], maxdepth: int | None) -> list[Pair]:
    """Pair what the directories among the sources hold with places in their destinations."""
    selecting.check_depth(maxdepth)
    listed = {info.url for info, _ in pairs}
    inner = []
    for top, root in pairs:
        if top.is_dir:
            forget_listings(client, top.url)
            found = selecting.below(client, top.url, maxdepth, directories=True)
            # A source that is listed itself has a destination of its own.
            apart = tuple(info.url + "/" for info in found if info.is_dir and info.url in listed)
            found = [i for i in found if i.url not in listed and not i.url.startswith(apart)]
            slash = len(urls.as_directory(top.url)) - 1
            placed = _placed(client, found, [info.url[slash:] for info in found], root)
            _refuse_links(client, placed, root)
            inner += placed
    return inner


def _one_spelling(client: Client, url: str) -> Callable[[str], str]:
    """How to compare the names on the side that `url` is on."""
    return str if client.backend(url).capabilities.flat else os.path.normpath


def refuse_chains(client: Client, pairs: list[Pair]) -> None:
    """Files go side by side, so the result of `a -> b, b -> c` would be down to chance."""
    if files := [(info.url, url) for info, url in pairs if not info.is_dir]:
        as_source, as_target = (_one_spelling(client, url) for url in files[0])
        sources = {as_source(source) for source, _ in files}
        for _, url in files:
            if as_target(url) in sources:
                raise os_error(errno.EINVAL, url, "This file is both a source and a destination")


def _checked(client: Client, pairs: list[Pair]) -> list[Pair]:
    """Refuse two files with one destination, where the last to land would win."""
    spell = _one_spelling(client, pairs[0][1]) if pairs else str
    taken: dict[str, str] = {}
    for info, url in pairs:
        name = spell(url)
        if not info.is_dir and taken.setdefault(name, info.url) != info.url:
            reason = f"Both {taken[name]!r} and {info.url!r} would be written here"
            raise os_error(errno.EINVAL, url, redact(reason))
    return pairs
