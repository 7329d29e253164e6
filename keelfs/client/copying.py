"""The calls that copy."""

import errno
import itertools
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from keelfs import tasks, urls
from keelfs.client import transfers
from keelfs.client.differences import compare
from keelfs.client.routing import Routing
from keelfs.client.spool import Spool
from keelfs.client.transfers import Copy
from keelfs.client.trees import (
    Entry,
    Namesakes,
    Obstacles,
    Selection,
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
        """Copy what a directory holds into another, which may exist. Links are followed.

        A file that is there already is an error, and nothing is copied, unless `skip_existing`
        leaves it or `overwrite` replaces it.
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
            elif info is not None:
                plan.append((path, info))
        size = self._measure(plan, source, target)
        self._copy_entries(plan, size, target, overwrite, progress)
        return size

    def sync(
        self,
        src: URL,
        dst: URL,
        *,
        delete: bool = False,
        checksum: bool = False,
        include: Sequence[str] = (),
        exclude: Sequence[str] = (),
        dry_run: bool = False,
        progress: Progress | None = None,
        report: Report | None = None,
    ) -> SyncResult:
        """Copy the files that `dst` lacks, has at another size, or has older than `src`.

        `checksum` compares contents instead of times. `delete` removes what `src` does not have:
        last of all, unless a copy needs its name. `include` and `exclude` are patterns; files
        that they rule out are neither copied nor deleted. `report` is told `("copy", url)` or
        `("delete", url)` for each file.
        """
        source, target = self._trees(src, dst)
        if delete and urls.is_within(source.real_name(), target.real_name()):
            raise os_error(errno.EINVAL, target.url, "Deleting here would delete the source")
        selection = Selection(
            *([each] if isinstance(each, str) else each for each in (include, exclude))
        )
        difference = compare(source, target, selection, checksum=checksum, delete=delete)
        report = report or (lambda action, url: None)
        size = self._measure(difference.copies, source, target)
        if dry_run:
            for path, info in difference.copies:
                if not info.is_dir:
                    report("copy", target.place_for(path, info))
        else:
            difference.obstacles.carry_out(target)
            self._copy_entries(
                difference.copies,
                size,
                target,
                True,
                progress,
                report=report,
                create_root=not difference.target_exists,
            )
            difference.extras.carry_out(target)
        deleted = (difference.obstacles.files, difference.extras.files)
        for info in itertools.chain(*deleted):
            report("delete", info.url)
        return size._replace(deleted=sum(files.count for files in deleted))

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
        report: Report | None = None,
    ) -> None:
        directories = (target.place_for(path, info) for path, info in plan if info.is_dir)
        mount = target.mount
        tasks.for_each(
            lambda url: mount.change(url, mount.backend.makedirs),
            [target.url] if create_root and not plan.count else directories,
            mount.backend.parallelism,
        )
        jobs = (
            self._job(info, target.place_for(path, info), overwrite, durable)
            for path, info in plan
            if not info.is_dir
        )
        finished = (lambda job, _: report("copy", job.url)) if report else None
        transfers.copy_all(jobs, size.bytes_copied, progress, finished)
