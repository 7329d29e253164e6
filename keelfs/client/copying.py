"""The calls that copy."""

import errno
import itertools
import operator
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from keelfs import tasks, urls
from keelfs.cache import Mount
from keelfs.client import transfers
from keelfs.client.differences import Comparer, Deletions, Difference
from keelfs.client.patterns import Patterns, Selection
from keelfs.client.record import Record
from keelfs.client.routing import Routing
from keelfs.client.spool import Spool
from keelfs.client.transfers import Copy
from keelfs.client.trees import (
    Entry,
    Namesakes,
    Obstacles,
    SyncResult,
    Tree,
    in_the_way,
    pair_up,
    without_implied,
)
from keelfs.errors import os_error
from keelfs.filesystems import FileInfo, Progress, WriteOptions
from keelfs.urls import URL, to_url

Report = Callable[[str, str], object]
Pair = tuple[URL | FileInfo, URL] | tuple[URL | FileInfo, URL, Mapping[str, Any]]


class Copying(Routing):
    """The part of `Client` that copies. It decides nothing from a cached answer."""

    def _job(self, source: FileInfo, url: str, overwrite: bool, durable: bool = False) -> Copy:
        target = self._writable(url)
        options = WriteOptions(overwrite, durable=durable or target.settings.durable)
        return Copy(self._mount(source.url), source, target, url, options)

    def _file_job(self, source: URL | FileInfo, dst: URL, overwrite: bool) -> Copy:
        if not isinstance(source, FileInfo):
            source = self._mount(src := to_url(source)).stat(src, fresh=True)
        src, dst = source.url, to_url(dst)
        job = self._job(source, dst, overwrite)
        if job.source.is_dir:
            raise os_error(errno.EISDIR, src)
        if overwrite and job.origin.backend.resolve(src) == job.target.backend.resolve(dst):
            raise os_error(
                errno.EINVAL, dst, "Cannot copy a file onto itself", shutil.SameFileError
            )
        check_not_below(job)
        return job

    def copy(
        self, src: URL, dst: URL, *, overwrite: bool = False, progress: Progress | None = None
    ) -> None:
        """Copy a file between any two backends, on the server where that can be done."""
        job = self._file_job(src, dst, overwrite)
        if progress is None:
            transfers.copy_file(job, lambda count: None)
        else:
            transfers.copy_all([job], job.source.size, progress)

    def copy_many(
        self,
        pairs: Iterable[Pair],
        *,
        overwrite: bool = False,
        progress: Progress | None = None,
        finished: Callable[[str], object] | None = None,
        write_args: Mapping[str, Any] | None = None,
    ) -> None:
        """Copy `(src, dst)` pairs in parallel. Every source is found before anything is copied.

        A `src` may be a `FileInfo` from a listing, which saves a request. `finished` is told
        each `dst` once it is written. A third item adds `write_args` for that pair alone.
        """

        def plan(pair: Pair) -> Copy:
            job = self._file_job(pair[0], pair[1], overwrite)
            extra = {**(write_args or {}), **pair[2]} if len(pair) == 3 else write_args
            if not extra:
                return job
            self._prepare_write(job.url, WriteOptions(write_args=extra))  # may refuse
            return job._replace(options=job.options._replace(write_args=extra))

        pairs = list(pairs)
        unknown = (to_url(src) for src, *_ in pairs if not isinstance(src, FileInfo))
        limit = max((self._mount(src).backend.parallelism for src in unknown), default=1)
        jobs = list(tasks.parallel_map(plan, pairs, limit))
        total = sum(job.source.size for job in jobs)
        transfers.copy_all(
            jobs, total, progress, (lambda job, _: finished(job.url)) if finished else None
        )

    def copytree(
        self,
        src: URL,
        dst: URL,
        *,
        overwrite: bool = False,
        skip_existing: bool = False,
        progress: Progress | None = None,
    ) -> SyncResult:
        """Copy what a directory holds into another, which may exist.

        A file that is there already is an error, and nothing is copied, unless `skip_existing`
        leaves it or `overwrite` replaces it. Links are followed in `src`, and never written
        through in `dst`: one that is in the way is an error too, unless `overwrite` replaces it.
        """
        source, target = self._trees(src, dst)
        plan: Spool[Entry] = Spool()
        overwrite = overwrite and not skip_existing
        existing, obstacles = () if overwrite else target.entries_if_any(), Obstacles(target)
        for path, info, other in pair_up(without_implied(source.entries()), existing):
            if obstacle := obstacles.at(path, info, other):
                raise in_the_way(obstacle)
            if info is not None and other is not None and not other.is_dir:
                if not skip_existing:
                    raise os_error(errno.EEXIST, other.url)
            elif info is not None and other is None:
                plan.append((path, info))
        size = self._measure(plan, source, target)
        links = _links_to_replace(plan, source, target)
        for link in () if overwrite else links.files:
            raise os_error(
                errno.EEXIST, link.url, "A link is in the way, and is not written through"
            )
        links.carry_out(target)
        self._copy_entries(plan, size, target, overwrite, progress)
        return size

    def sync(
        self,
        src: URL,
        dst: URL,
        *,
        delete: bool = False,
        checksum: bool = False,
        include: Patterns = (),
        exclude: Patterns = (),
        dry_run: bool = False,
        progress: Progress | None = None,
        report: Report | None = None,
    ) -> SyncResult:
        """Make `dst` hold the bytes of `src`, copying only the files that differ.

        Files that an earlier run found equal are not read again while both keep their versions,
        unless `checksum`. `delete` removes what `src` does not have: last of all, unless a copy
        needs its name. `include` and `exclude` are patterns; files that they rule out are neither
        copied nor deleted. `report` is told `("copy", url)` or `("delete", url)` for each file.
        """
        source, target = self._trees(src, dst)
        if delete and (
            urls.is_within(source.real_name(), target.real_name())
            or _reached_by(source, target.mount, target.url)
        ):
            raise os_error(errno.EINVAL, target.url, "Deleting here would delete the source")
        selection = Selection(
            include, exclude, (source.url, target.url), lambda url: self.backend(url).resolve(url)
        )
        report = report or (lambda action, url: None)
        total, first = SyncResult(0, 0, 0), True

        def advance(done: int, size: int) -> None:
            if progress:
                progress(total.bytes_copied + done, total.bytes_copied + size)

        while True:
            record = Record(source, target)
            comparer = Comparer(source, target, selection, record, checksum=checksum, delete=delete)
            comparer.list_both()
            try:
                difference = comparer.difference()
                step = self._apply(difference, source, target, record, dry_run, advance, report)
            except BaseException:
                record.save(hurry=True)
                raise
            record.save()
            total = SyncResult(*map(operator.add, total, step))
            # A link that was right may lead to something that has just been changed.
            doubt = difference.keeps_links and (first or difference.replaces_links)
            if dry_run or difference.is_empty or not doubt:
                return total
            first = False

    def _apply(
        self,
        difference: Difference,
        source: Tree,
        target: Tree,
        record: Record,
        dry_run: bool,
        progress: Progress,
        report: Report,
    ) -> SyncResult:
        copies = difference.copies
        size = self._measure(copies, source, target)
        links = _links_to_replace(copies, source, target)

        def finished(entry: Entry, job: Copy, written: FileInfo) -> None:
            record.add(entry[0], job.source, written, settled=job.source == entry[1])
            record.saw(None, written)
            report("copy", job.url)

        files = ((path, info) for path, info in copies if not info.is_dir)
        if dry_run:
            for path, info in files:
                report("copy", target.place_for(path, info))
        else:
            for _, info in files:
                record.saw(info, None)
            record.settle()
            difference.obstacles.carry_out(target)
            links.carry_out(target)
            create_root = not difference.target_exists
            self._copy_entries(
                copies, size, target, True, progress, create_root=create_root, finished=finished
            )
            difference.extras.carry_out(target)
        deleted = (difference.obstacles.files, difference.extras.files)
        for info in itertools.chain(*deleted):
            report("delete", info.url)
        return size._replace(deleted=sum(each.count for each in deleted))

    def _trees(self, src: URL, dst: URL) -> tuple[Tree, Tree]:
        src, dst = to_url(src), to_url(dst)
        source, target = Tree(self._mount(src), src), Tree(self._writable(dst), dst)
        if urls.is_within(target.real_name(), source.real_name()):
            raise os_error(errno.EINVAL, dst, "Cannot copy or move a directory into itself")
        return source, target

    def _measure(self, plan: Spool[Entry], source: Tree, target: Tree) -> SyncResult:
        """Check every name before anything is written; count the files and their bytes."""
        real_source, real_target = source.real_name(), target.real_name()
        nested = urls.is_within(real_source, real_target)
        namesakes, flat = Namesakes(), target.mount.backend.capabilities.flat
        count = total = 0
        for path, info in plan:
            url = target.place_for(path, info)
            if nested and urls.is_within(urls.join(real_target, path), real_source):
                raise os_error(errno.EINVAL, url, "This would be written into the source")
            if not flat and (file := namesakes.file_above(path)):
                reason = "A file and a directory share this name, which the target does not allow"
                raise os_error(errno.EINVAL, file.url, reason)
            if info.is_dir and info.size:
                raise os_error(errno.EINVAL, info.url + "/", "This directory marker holds data")
            if not info.is_dir:
                transfers.check_regular(source.mount, info)
                count, total = count + 1, total + info.size
                if not flat:
                    namesakes.add(path, info)
        return SyncResult(count, total, 0)

    def _copy_entries(
        self,
        plan: Spool[Entry],
        size: SyncResult,
        target: Tree,
        overwrite: bool,
        progress: Progress | None,
        *,
        durable: bool = False,
        create_root: bool = True,
        finished: Callable[[Entry, Copy, FileInfo], object] | None = None,
    ) -> None:
        directories = (target.place_for(path, info) for path, info in plan if info.is_dir)
        mount = target.mount
        tasks.for_each(
            mount.makedirs,
            [target.url] if create_root and not plan.count else directories,
            mount.backend.parallelism,
        )
        under_way: dict[str, Entry] = {}

        def jobs() -> Iterator[Copy]:
            for path, info in plan:
                if not info.is_dir:
                    job = self._job(info, target.place_for(path, info), overwrite, durable)
                    under_way[job.url] = path, info
                    yield job._replace(options=job.options._replace(follow_symlinks=False))

        def ended(job: Copy, written: FileInfo) -> None:
            entry = under_way.pop(job.url)
            if finished:
                finished(entry, job, written)

        transfers.copy_all(jobs(), size.bytes_copied, progress, ended)


def check_not_below(job: Copy) -> None:
    """Refuse to copy `a` to `a/b`, unless the store has shown that it can hold both.

    S3 servers that keep real directories would lose the file and its copy.
    """
    origin, target, directory = job.origin.backend, job.target.backend, job.source.url + "/"
    if (
        target.key(job.url).startswith(origin.key(job.source.url) + "/")
        and origin.store_id(job.source.url) == target.store_id(job.url)
        and not origin.find_entry(directory)
    ):
        raise os_error(errno.ENOTDIR, job.url, "The source is a file, and cannot hold its copy")


def _reached_by(source: Tree, mount: Mount, url: str) -> bool:
    """Whether the source's own name passes through `url`, wherever links lead from there."""
    return urls.is_within(source.mount.backend.key(source.url), mount.backend.key(url))


def _links_to_replace(plan: Iterable[Entry], source: Tree, target: Tree) -> Deletions:
    links = Deletions()
    for link in target.links_in_the_way(plan):
        if _reached_by(source, target.mount, link.url):
            raise os_error(errno.EINVAL, link.url, "The source is reached by this link")
        links.add(link, is_link=True)
    return links
