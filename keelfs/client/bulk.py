"""Deleting or moving many files and directories, and going on after those that cannot be."""

import contextlib
import errno
from collections.abc import Callable, Iterable

from keelfs import tasks, urls
from keelfs.client import placing, selecting
from keelfs.client.client import Client
from keelfs.client.transfer.failures import Failures
from keelfs.client.transfer.tree_copy import Report
from keelfs.client.transfer.trees import enclosing
from keelfs.errors import invalid_url, is_absence, os_error
from keelfs.filesystems import FileInfo, Progress

_BATCH = 1000
_AT_ONCE = 8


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


def remove_if_empty(client: Client, directories: Iterable[str]) -> None:
    """Delete those of the directories that are empty, the deepest first. A bucket stays."""
    for url in sorted(map(urls.as_directory, directories), reverse=True):
        try:
            client.rmdir(url)
        except OSError as error:
            is_bucket = error.errno == errno.EPERM and client.backend(url).capabilities.flat
            if error.errno != errno.ENOTEMPTY and not is_absence(error) and not is_bucket:
                raise


def move_all(
    client: Client, pairs: list[placing.Pair], failures: Failures, *, recursive: bool
) -> None:
    """Move listed entries one by one, so that a directory merges with any that is there."""
    pairs = [(selecting.unfollowed(client, info), url) for info, url in pairs if info.url != url]
    # What a link leads to stays where it is.
    links = {info.url for info, _ in pairs if client.backend(info.url).is_link(info.url)}
    pairs = [pair for pair in pairs if not enclosing(pair[0].url.rpartition("/")[0], links)]
    directories = [info.url for info, _ in pairs if info.is_dir]
    for url in () if recursive else directories:
        raise os_error(errno.EISDIR, url, "Moving a directory needs recursive=True")
    files = placing.make_directories(client, pairs, failures)
    if failures:  # so nothing is to be deleted
        return client.copy_many(files, overwrite=True)
    client.rename_many(files, overwrite=True)
    remove_if_empty(client, directories)
