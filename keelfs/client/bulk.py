"""Deleting or moving many files and directories, and going on after those that cannot be."""

import contextlib
import errno
from collections.abc import Callable, Iterable

from keelfs import tasks, urls
from keelfs.client import placing, selecting
from keelfs.client.client import Client
from keelfs.client.transfer.batch import Report
from keelfs.client.transfer.failures import Failures
from keelfs.client.transfer.tree_copy import copy_directory
from keelfs.client.transfer.trees import Pair, enclosing, remove_if_empty
from keelfs.errors import invalid_url, os_error
from keelfs.filesystems import FileInfo, Progress

_BATCH = 1000
_AT_ONCE = 8
_NEEDS_RECURSIVE = "Moving a directory needs recursive=True"


def refuse_all_buckets(names: Iterable[str]) -> None:
    """Refuse what `f"{bucket}/*"` becomes when the variable is empty."""
    for name in names:
        bucket = urls.split_scheme(name)[1].partition("/")[0]
        if urls.scheme_of(name) in ("s3", "gs", "az") and not bucket.strip("*"):
            raise invalid_url(name, "To delete or move, name a bucket; this stands for all of them")


def remove_all(
    client: Client,
    found: list[FileInfo],
    *,
    report: Report | None = None,
    parts: Callable[[], Progress | None] = lambda: None,
) -> None:
    """Delete files and whole directories. `parts` makes a `progress` for each part of the work."""
    files = list(dict.fromkeys(info.url for info in found if not info.is_dir))
    directories = {info.url for info in found if info.is_dir}
    prefixes = {url for url in directories if client.backend(url).capabilities.flat}

    def remove_files(start: int) -> None:
        batch = files[start : start + _BATCH]
        try:
            client.remove_many(batch)
        except OSError as error:  # it stops at the first failure, and names only that one
            if len(batch) == 1:
                return failures.add_attempt(error)
            failures.for_each(client.remove_many, ([url] for url in batch), _AT_ONCE)
        if progress := parts():
            progress(len(batch), len(batch))

    def remove_tree(url: str) -> None:
        with contextlib.suppress(FileNotFoundError):  # a prefix goes with its last file
            client.rmtree(url, progress=parts(), report=report)

    with Failures() as failures:
        starts = range(0, len(files), _BATCH)
        tasks.for_each(remove_files, starts, min(_AT_ONCE, len(starts) or 1))
        failures.for_each(remove_tree, selecting.outermost(prefixes), selecting.AT_ONCE)
        # One by one and the deepest first, since `d/link/e` and `d/../e` lie outside `d`.
        failures.for_each(remove_tree, sorted(directories - prefixes, reverse=True), 1)


def remove_named(
    client: Client,
    names: list[str],
    recursive: bool,
    maxdepth: int | None,
    check: Callable[[str], object],
    rmdir: Callable[[str], object],
    store: str | None,
) -> set[str]:
    """Delete what names and patterns stand for, once `check` has passed each directory.

    Unless `recursive`, a named directory is left to `rmdir`. Returns the URLs of the files. In a
    `store`, such as `s3://`, a directory exists only while it holds something, and those that went
    with the files are returned too.
    """
    refuse_all_buckets(names)
    patterns = selecting.patterns_among(client, names)
    named = _to_remove(client, [name for name in names if name not in patterns], recursive, store)
    to_depth = recursive and maxdepth is not None
    tops = [*patterns, *(info.url for info in named if info.is_dir and to_depth)]
    found = selecting.expand(client, tops, patterns, to_depth, maxdepth, bool(named))
    found = named + [selecting.unfollowed(client, info) for info in found]
    if names and not found:
        raise os_error(errno.ENOENT, names[0])
    directories = [info.url for info in (found if recursive else named) if info.is_dir]
    for url in directories if recursive else ():
        check(url)
    files = {info.url for info in found if not info.is_dir}
    whole = [info for info in found if not info.is_dir or (recursive and not to_depth)]
    remove_all(client, whole, report=lambda action, url: files.add(url))
    for url in sorted(directories if to_depth or not recursive else [], reverse=True):
        if recursive or (store and urls.parent(url) != store):
            remove_if_empty(client._writable(url), urls.as_directory(url))
        else:
            rmdir(url)
    roots = set(map(urls.without_slash, directories)) if recursive else ()
    for url in list(files) if store else ():
        while enclosing(url := urls.parent(url), roots) and urls.parent(url) != store:
            files.add(url)
    return files


def _to_remove(
    client: Client, names: list[str], recursive: bool, store: str | None
) -> list[FileInfo]:
    if store and not recursive:
        # A store deletes a missing key without complaint, so nothing needs looking up.
        return [FileInfo(u, 0, 0, u[-1] == "/" or urls.parent(u) == store, None) for u in names]
    found = selecting.existing(client, names)
    if store:  # a name may be both a key and a prefix
        return found + [selecting.directory(info.url) for info in found]
    there = {info.url + slash for info in found for slash in ("", "/")}
    for name in () if recursive else set(names) - there:
        raise os_error(errno.ENOENT, name)
    return found


def move_whole(client: Client, source: str, target: str, recursive: bool) -> bool:
    """Move a file or a directory as `mv` does. Return False if that takes `move_all`."""
    if not (found := selecting.existing(client, [source])):
        return False  # it may be a pattern
    info = found[0]
    if info.is_dir and not recursive:
        raise os_error(errno.EISDIR, source, _NEEDS_RECURSIVE)
    into = not source.endswith("/") and selecting.takes_entries(client, target)
    target = urls.join(target, info.name) if into else urls.without_slash(target)
    try:
        client.rename_many([(info, target)], overwrite=True)
    except OSError as error:
        if info.is_dir and error.errno in (errno.ENOTEMPTY, errno.EEXIST):
            return False  # the two are merged, file by file
        raise
    return True


def move_all(client: Client, pairs: list[Pair], failures: Failures, *, recursive: bool) -> None:
    """Move listed entries one by one, so that a directory merges with any that is there."""
    pairs = [(selecting.unfollowed(client, info), url) for info, url in pairs if info.url != url]
    # What a link leads to stays where it is.
    links = {info.url for info, _ in pairs if client.backend(info.url).is_link(info.url)}
    pairs = [pair for pair in pairs if not enclosing(pair[0].url.rpartition("/")[0], links)]
    directories = [info.url for info, _ in pairs if info.is_dir]
    for url in () if recursive else directories:
        raise os_error(errno.EISDIR, url, _NEEDS_RECURSIVE)
    files = placing.make_directories(client, pairs, failures)
    if directories and client.backend(directories[0]).capabilities.flat:
        parents = {urls.parent(info.url) for info, _ in pairs}
        markers = ((i, url) for i, url in pairs if i.is_dir and (i.size or i.url not in parents))
        failures.for_each(lambda p: copy_directory(client._writable(p[1]), *p), markers, _AT_ONCE)
    if failures:  # so nothing is to be deleted
        return client.copy_many(files, overwrite=True)
    client.rename_many(files, overwrite=True)
    for url in sorted(map(urls.as_directory, directories), reverse=True):
        remove_if_empty(client._writable(url), url)
