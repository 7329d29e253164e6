"""Pairing sources with destinations, so that no copy lands outside its tree or on another."""

import errno

from keelfs import urls
from keelfs.client import selecting
from keelfs.client.listing import Listing
from keelfs.client.routing import Routing
from keelfs.client.transfer.failures import Failures
from keelfs.client.transfer.trees import OnError, Pair, Tree, enclosing, key_of, refuse, storable
from keelfs.client.writing import Writing
from keelfs.errors import os_error, redact
from keelfs.filesystems import FileInfo
from keelfs.filesystems.types import version_id_of


def distinct(client: Routing, pairs: list[Pair], onerror: OnError = refuse) -> list[Pair]:
    """Leave out repeats, and report the pairs whose result would depend on which lands first."""
    if len(pairs) < 2:
        return pairs

    def key(url: str, version_id: str | None = None) -> str:
        return key_of(client._mount_at(url, version_id), url)

    keys = [(key(info.url, version_id_of(info)), key(url)) for info, url in pairs]
    sources = {source for source, _ in keys}
    taken: dict[str, tuple[str, str]] = {}
    kept = []
    for (info, url), (source, target) in zip(pairs, keys, strict=True):
        if target in sources and target != source:
            onerror(os_error(errno.EINVAL, url, "This is both a source and a destination"))
        elif target not in taken or url.endswith("/"):  # directories may be poured into one
            taken[target] = source, info.url
            kept.append((info, url))
        elif taken[target][0] != source:
            reason = f"Both {taken[target][1]!r} and {info.url!r} would be written here"
            onerror(os_error(errno.EINVAL, url, redact(reason)))
    return kept


def place_tails(
    client: Routing,
    root: str,
    found: list[FileInfo],
    tails: list[str],
    onerror: OnError,
    deep: bool,
) -> list[Pair]:
    """Pair sources with their URLs at or below `root`, and report those that have none.

    Each tail is empty for `root` itself, or a slash and a path below it. If `deep`, a link below
    `root` that a copy would be written through is reported too.
    """
    tree = Tree(client._mount(root), root)
    if not (flat := tree.mount.backend.capabilities.flat):  # the key `a//b` becomes the file `a/b`
        tails = ["".join(f"/{name}" for name in tail.split("/") if name) for tail in tails]
    both = list(zip(tails, found, strict=True))
    paths = sorted((urls.as_directory(t[1:]) if i.is_dir else t[1:], i) for t, i in both if t)
    entries = paths if flat else list(storable(paths, onerror))
    if deep:
        sources = (key_of(client._mount(info.url), info.url) for _, info in paths)
        entries = list(tree.past_links(entries, sources, onerror, replace=False, files_too=True))
    whole = [(info, urls.without_slash(root)) for tail, info in both if not tail]
    return whole + [(info, urls.without_slash(tree / path)) for path, info in entries]


def with_contents(
    client: Listing, pairs: list[Pair], maxdepth: int | None, onerror: OnError
) -> list[Pair]:
    """Add what the directories among the sources hold, unless that is a source of its own."""
    listed, inner = {urls.without_slash(info.url) for info, _ in pairs}, []
    for top, root in (pair for pair in pairs if pair[0].is_dir):
        start = urls.as_directory(top.url)
        apart = {url for url in listed if url.startswith(start)}
        found = selecting.select(
            client, [start], set(), recursive=True, maxdepth=maxdepth, onerror=onerror
        )
        found = [info for info in found[1:] if not enclosing(info.url, apart)]
        tails = [info.url[len(start) - 1 :] for info in found]
        inner += place_tails(client, root, found, tails, onerror, True)
    return pairs + inner


def paired(
    client: Listing, sources: list[str], targets: list[str], *, missing_ok: bool
) -> list[Pair]:
    """Describe each source, and pair it with the destination at its place in the other list."""
    found = list(zip(selecting.look_at(client, sources), sources, targets, strict=True))
    for name in (name for info, name, _ in found if not info and not missing_ok):
        raise os_error(errno.ENOENT, name)
    return [(info, urls.without_slash(url)) for info, _, url in found if info]


def make_directories(client: Writing, pairs: list[Pair], failures: Failures) -> list[Pair]:
    """Check the pairs, make their directories unless in a store, and return the files."""
    files = distinct(client, [pair for pair in pairs if not pair[0].is_dir])
    if not pairs or client.backend(pairs[0][1]).capabilities.flat:
        return files
    failures.for_each(client.makedirs, (url for info, url in pairs if info.is_dir), 1)
    # In a store, some tools mark a directory with an empty key of its name.
    from_store = client.backend(pairs[0][0].url).capabilities.flat
    parents = {urls.parent(url) for _, url in pairs} if from_store else ()
    return [(info, url) for info, url in files if info.size or url not in parents]
