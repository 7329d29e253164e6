"""Where each file of a `get`, `put`, `copy` or `mv` goes, by fsspec's rules."""

import errno
from typing import NamedTuple

from fsspec.utils import other_paths

from keelfs import tasks, urls
from keelfs.client import Client, look_at, patterns_among, place
from keelfs.client.copying import Pair
from keelfs.client.trees import OnError, enclosing
from keelfs.errors import os_error
from keelfs.filesystems import FileInfo
from keelfs.fsspec import selecting


class Names(NamedTuple):
    """One side of a transfer: URLs with their final slashes, and whether they came as a list."""

    urls: list[str]
    several: bool


def takes_entries(client: Client, url: str) -> bool:
    """Whether a destination is a directory to put things in."""
    try:
        # With the slash first: that is one request, and mostly the only one.
        described = (look_at(client, [name])[0] for name in (url + "/", url))
        return url.endswith("/") or all(info and info.is_dir for info in described)
    except PermissionError:  # writing may be allowed where listing is not
        return False


def plan(
    client: Client,
    sources: Names,
    targets: Names,
    onerror: OnError,
    *,
    recursive: bool,
    maxdepth: int | None,
    missing_ok: bool = False,
) -> list[Pair]:
    """Pair each source with its destination, and report those that can have none."""

    def select(names: list[str], patterns: set[str]) -> list[FileInfo]:
        return selecting.select(
            client,
            names,
            patterns,
            recursive=recursive,
            maxdepth=maxdepth,
            missing_ok=missing_ok,
            onerror=onerror,
        )

    def placed(root: str, found: list[FileInfo], tails: list[str]) -> list[Pair]:
        """Each tail is empty, or a slash and a path inside `root`."""
        if not client.backend(root).capabilities.flat:  # as in fsspec, `a//b` becomes `a/b`
            tails = ["".join(f"/{name}" for name in tail.split("/") if name) for tail in tails]
        both = list(zip(tails, found, strict=True))
        paths = [(tail[1:], info) for tail, info in both if tail]
        below = place(client, root, paths, onerror, links="refuse" if recursive else "follow")
        return [(info, urls.without_slash(root)) for tail, info in both if not tail] + below

    if sources.several and targets.several:
        pairs = []
        for name, url, info in zip(
            sources.urls, targets.urls, look_at(client, sources.urls), strict=True
        ):
            if info:
                pairs.append((info, urls.without_slash(url)))
            elif not missing_ok:
                raise os_error(errno.ENOENT, name)
        listed = {urls.without_slash(info.url) for info, _ in pairs}
        for top, root in [pair for pair in pairs if recursive and pair[0].is_dir]:
            start = urls.as_directory(top.url)
            # A source that is listed itself has a destination of its own.
            apart = {url for url in listed if url.startswith(start)}
            found = [info for info in select([start], set())[1:] if not enclosing(info.url, apart)]
            pairs += placed(root, found, [info.url[len(start) - 1 :] for info in found])
        return pairs
    alone = not sources.several and not targets.several
    into = tasks.in_thread(lambda: alone and takes_entries(client, targets.urls[0]))
    try:
        found = select(sources.urls, patterns := patterns_among(client, sources.urls))
        is_directory = into.result()
    finally:
        tasks.stop([into])
    if not sources.several and (not recursive or maxdepth is not None):
        found = [info for info in found if not info.is_dir]
    if not found:
        return []
    if targets.several:
        return list(zip(found, targets.urls, strict=True))
    keeps_name = len(found) == 1 if patterns else is_directory and sources.urls[0][-1] != "/"
    tails = other_paths([info.url for info in found], "", keeps_name, flatten=sources.several)
    return placed(targets.urls[0], found, tails)
