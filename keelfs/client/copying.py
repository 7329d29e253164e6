"""The calls that copy and move."""

import errno
import shutil
from collections.abc import Callable, Iterable, Sequence

from keelfs import tasks, urls
from keelfs.client import transfers
from keelfs.client.differences import compare, delete_moved
from keelfs.client.routing import Routing
from keelfs.client.spool import Spool
from keelfs.client.transfers import Copy
from keelfs.client.trees import Entry, Selection, SyncResult, Tree, pair_up, without_implied
from keelfs.errors import file_changed, os_error
from keelfs.filesystems import FileInfo, Progress, WriteOptions
from keelfs.filesystems.rules import check_condition, same_content
from keelfs.urls import URL, to_url

Report = Callable[[str, str], object]


class Copying(Routing):
    """The part of `Client` that copies. It decides nothing from a cached answer."""

    def _job(self, source: FileInfo, url: str, overwrite: bool, durable: bool = False) -> Copy:
        target = self._writable(url)
        options = WriteOptions(overwrite, durable=durable or target.settings.durable)
        return Copy(self._mount(source.url), source, target, url, options)

    def _file_job(self, src: URL, dst: URL, overwrite: bool) -> Copy:
        src, dst = to_url(src), to_url(dst)
        job = self._job(self._mount(src).stat(src, fresh=True), dst, overwrite)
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
        pairs: Iterable[tuple[URL, URL]],
        *,
        overwrite: bool = False,
        progress: Progress | None = None,
    ) -> None:
        """Copy `(src, dst)` pairs in parallel. Every source is found before anything is copied."""
        pairs = list(pairs)
        limit = max((self._mount(to_url(src)).backend.parallelism for src, _ in pairs), default=1)
        jobs = list(tasks.parallel_map(lambda pair: self._file_job(*pair, overwrite), pairs, limit))
        transfers.copy_all(jobs, sum(job.source.size for job in jobs), progress)

    def copytree(
        self, src: URL, dst: URL, *, overwrite: bool = False, progress: Progress | None = None
    ) -> SyncResult:
        """Copy what a directory holds into another, which may exist. Links are followed.

        Unless `overwrite`, a file that is there already is an error, and nothing is copied.
        """
        source, target = self._trees(src, dst)
        plan: Spool[Entry] = Spool()
        existing = () if overwrite else target.entries_if_any()
        for path, info, other in pair_up(without_implied(source.entries()), existing):
            if info is not None and other is not None and not other.is_dir:
                raise os_error(errno.EEXIST, other.url)
            if info is not None:
                plan.append((path, info))
        return self._copy_entries(plan, source, target, overwrite, progress)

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

        `checksum` compares contents instead of times. `delete` removes, last of all, what `src`
        does not have. `include` and `exclude` are patterns; files that they rule out are neither
        copied nor deleted. `report` is told `("copy", url)` or `("delete", url)` for each file.
        """
        source, target = self._trees(src, dst)
        if delete and urls.is_within(source.real_name(), target.real_name()):
            raise os_error(errno.EINVAL, target.url, "Deleting here would delete the source")
        selection = Selection(
            *([each] if isinstance(each, str) else each for each in (include, exclude))
        )
        difference = compare(source, target, selection, checksum=checksum, delete=delete)
        report = report or (lambda action, url: None)
        if dry_run:
            result = SyncResult(*self._measure(difference.copies, source, target), 0)
            for path, info in difference.copies:
                if not info.is_dir:
                    report("copy", target.place_for(path, info))
        else:
            result = self._copy_entries(
                difference.copies,
                source,
                target,
                True,
                progress,
                report=report,
                create_root=not difference.target_exists,
            )
            if difference.files.count or difference.directories.count:
                target.delete(difference.files, difference.directories)
        for info in difference.files:
            report("delete", info.url)
        return result._replace(deleted=difference.files.count)

    def _trees(self, src: URL, dst: URL) -> tuple[Tree, Tree]:
        src, dst = to_url(src), to_url(dst)
        source, target = Tree(self._mount(src), src), Tree(self._writable(dst), dst)
        if urls.is_within(target.real_name(), source.real_name()):
            raise os_error(errno.EINVAL, dst, "Cannot copy or move a directory into itself")
        return source, target

    def _measure(self, plan: Spool[Entry], source: Tree, target: Tree) -> tuple[int, int]:
        """Check every name before anything is written; count the files and their bytes."""
        real_source, real_target = source.real_name(), target.real_name()
        nested = urls.is_within(real_source, real_target)
        count = total = 0
        for path, info in plan:
            url = target.place_for(path, info)
            if nested and urls.is_within(urls.join(real_target, path), real_source):
                raise os_error(errno.EINVAL, url, "This would be written into the source")
            if info.is_dir and info.size:
                raise os_error(errno.EINVAL, info.url + "/", "This directory marker holds data")
            if not info.is_dir:
                transfers.check_regular(source.mount, info)
                count, total = count + 1, total + info.size
        return count, total

    def _copy_entries(
        self,
        plan: Spool[Entry],
        source: Tree,
        target: Tree,
        overwrite: bool,
        progress: Progress | None,
        *,
        durable: bool = False,
        create_root: bool = True,
        report: Report | None = None,
    ) -> SyncResult:
        count, total = self._measure(plan, source, target)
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
        transfers.copy_all(
            jobs, total, progress, (lambda job: report("copy", job.url)) if report else None
        )
        return SyncResult(count, total, 0)

    def rename(
        self, src: URL, dst: URL, *, overwrite: bool = False, progress: Progress | None = None
    ) -> None:
        """Move a file or a directory between any two backends. Missing parents are created.

        Where that takes a copy it is not atomic, and nothing is deleted until all is copied and
        durable. A directory replaces only an empty one.
        """
        src, dst = to_url(src), to_url(dst)
        origin, target = self._writable(src), self._writable(dst)
        is_link = origin.backend.is_link(src)
        source = origin.backend.find_entry(src) if is_link else origin.backend.stat(src)
        source = source or FileInfo(src, 0, 0, False, None)
        if origin.backend.resolve(src) == target.backend.resolve(dst):
            check_condition(dst, source, WriteOptions(overwrite))
            if origin.backend.is_link(src) != target.backend.is_link(dst):
                raise os_error(
                    errno.EINVAL, dst, "One is a link to the other", shutil.SameFileError
                )
            return
        trees = self._trees(src, dst) if source.is_dir else None
        options = WriteOptions(overwrite, durable=target.settings.durable)
        try:
            if transfers.shares_backend(origin, target) and target.backend.rename(
                src, dst, options
            ):
                target.count_request()
                if progress:
                    progress(source.size, source.size)
            elif trees:
                self._move_tree(*trees, options, progress)
            else:
                transfers.copy_all([self._job(source, dst, overwrite, True)], source.size, progress)
                if not same_content(origin.backend.stat(src), source):
                    raise file_changed(src, "The file changed while it was moved, and was kept")
                origin.backend.remove_many([source])
        finally:
            origin.changed(src, tree=source.is_dir)
            target.changed(dst, tree=source.is_dir)

    def _move_tree(
        self, source: Tree, target: Tree, options: WriteOptions, progress: Progress | None
    ) -> None:
        check_condition(target.url, target.mount.backend.find_entry(target.url), options)
        for _ in target.entries_if_any():
            raise os_error(errno.ENOTEMPTY, target.url)
        listed: Spool[Entry] = Spool()
        plan: Spool[Entry] = Spool()
        for entry in source.entries():
            listed.append(entry)
        for entry in without_implied(listed):
            plan.append(entry)
        self._copy_entries(plan, source, target, options.overwrite, progress, durable=True)
        delete_moved(source, listed)
