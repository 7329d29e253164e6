"""What `copytree`, `sync` and the move of a directory share."""

import errno
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from keelfs import urls
from keelfs.client.spool import Spool
from keelfs.client.transfer import transfers
from keelfs.client.transfer.failures import Failures
from keelfs.client.transfer.patterns import Selection
from keelfs.client.transfer.transfers import Copy
from keelfs.client.transfer.trees import Entry, OnError, Tree, key_of
from keelfs.errors import os_error
from keelfs.filesystems import FileInfo, Progress

Report = Callable[[str, str], object]


class SyncResult(NamedTuple):
    """What `sync` or `copytree` did."""

    copied: int
    bytes_copied: int
    deleted: int


class TreeCopy:
    """Copies entries from one tree to another, and goes on after those that fail."""

    def __init__(
        self,
        source: Tree,
        target: Tree,
        job: Callable[[FileInfo, str], Copy],
        selection: Selection,
        *,
        dry_run: bool = False,
        progress: Progress | None = None,
        report: Report | None = None,
    ) -> None:
        self.source, self.target, self.selection = source, target, selection
        self.dry_run = dry_run
        self.report = report or (lambda action, url: None)
        self.failures = Failures()
        self.copied = self.bytes_copied = 0
        self._job, self._progress = job, progress

    def listing(self) -> Iterator[Entry]:
        """List the source, but no directory that is excluded."""
        return self.source.entries(enter=self.selection.enters, onerror=self.failures.add)

    def copyable(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        """Leave out what cannot be copied. If it is wanted, that is a failure."""
        wanted = self.selection.takes
        for path, info in self.target.storable(entries, self.failures.add, wanted):
            if info.is_dir or transfers.is_regular(self.source.mount, info):
                yield path, info
            elif wanted(path):
                self.failures.add(transfers.not_regular(info))

    def run(
        self,
        entries: Iterable[Entry],
        *,
        create_root: bool = False,
        on_link: OnError | None = None,
        finished: Callable[[Entry, Copy, FileInfo], object] | None = None,
    ) -> None:
        """Copy entries. A link in their way is replaced, unless `on_link` is there to be told."""
        target, plan = self.target, self._plan(entries, on_link)
        files = (entry for entry in plan if not entry[1].is_dir)
        sizes = (info.size for _, info in plan if not info.is_dir)
        before, total = self.bytes_copied, sum(sizes)
        self.bytes_copied += total
        under_way: dict[str, Entry] = {}

        def jobs() -> Iterator[Copy]:
            for path, info in files:
                under_way[url := target / path] = path, info
                yield self._job(info, url)

        def ended(job: Copy, written: FileInfo | None) -> None:
            entry = under_way.pop(job.url)
            if finished and written:
                finished(entry, job, written)
            self.copied += 1
            self.report("copy", job.url)

        if self.dry_run:
            for job in jobs():
                ended(job, None)
            return
        if create_root and not plan and not self.failures:
            target.mount.makedirs(target.url)
        directories = (entry for entry in plan if entry[1].is_dir)
        self.failures.for_each(self._make, directories, target.mount.backend.parallelism)
        progress = transfers.after(before, self._progress)
        transfers.copy_all(jobs(), total, self.failures, progress, ended)

    def _plan(self, entries: Iterable[Entry], on_link: OnError | None) -> Spool[Entry]:
        source, target, plan = self.source, self.target, Spool(entries)
        real_source, real_target = source.real_name(), target.real_name()
        for path, _ in plan if urls.is_within(real_source, real_target) else ():
            if urls.is_within(urls.join(real_target, path), real_source):
                raise os_error(errno.EINVAL, target / path, "This would be written into the source")
        if self.dry_run and not on_link:
            return plan
        clear = target.past_links(
            plan,
            [key_of(*source)],
            on_link or self.failures.add,
            replace=not on_link,
            # A local writer replaces a link of its own name in one step.
            files_too=target.mount.backend.capabilities.remote,
        )
        return plan if clear is plan else Spool(clear)

    def _make(self, directory: Entry) -> None:
        path, info = directory
        if info.size:
            raise os_error(errno.EINVAL, info.url + "/", "This directory marker holds data")
        self.target.mount.makedirs(self.target / path)
