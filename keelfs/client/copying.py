"""The calls that copy."""

import errno
import functools
import mimetypes
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from keelfs import tasks, urls
from keelfs.client.placing import distinct, refuse
from keelfs.client.routing import Routing
from keelfs.client.transfer import syncing, transfers
from keelfs.client.transfer.failures import Failures
from keelfs.client.transfer.patterns import Patterns, Selection
from keelfs.client.transfer.transfers import Copy
from keelfs.client.transfer.tree_copy import Report, SyncResult, TreeCopy
from keelfs.client.transfer.trees import (
    Entry,
    Obstacles,
    Tree,
    in_the_way,
    pair_up,
    without_implied,
)
from keelfs.errors import os_error
from keelfs.filesystems import FileInfo, Progress, WriteOptions
from keelfs.filesystems.types import version_id_of
from keelfs.urls import URL, to_url

Source = URL | FileInfo


class Copying(Routing):
    """The part of `Client` that copies. It decides nothing from a cached answer."""

    def _job(
        self, source: FileInfo, url: str, options: WriteOptions, durable: bool | None = None
    ) -> Copy:
        origin = self._mount_at(source.url, version_id_of(source))
        # Without the condition, since a copy looks first where the backend cannot decide one.
        target, prepared = self._prepare_write(url, options._replace(overwrite=True), durable)
        options = prepared._replace(overwrite=options.overwrite)
        # Between stores of one kind, a copy inherits the type.
        if target.backend.takes_content_type and type(origin.backend) is not type(target.backend):
            options = options._replace(content_type=_media_type(source.url) or _media_type(url))
        return Copy(origin, source, target, url, options)

    def _described(
        self, sources: Sequence[Source], find: Callable[[str], FileInfo]
    ) -> list[FileInfo]:
        names = [to_url(source) for source in sources if not isinstance(source, FileInfo)]
        limit = max((self._mount(name).backend.parallelism for name in names), default=1)
        found = iter(list(tasks.parallel_map(find, names, min(limit, len(names) or 1))))
        return [source if isinstance(source, FileInfo) else next(found) for source in sources]

    def _current(self, url: str) -> FileInfo:
        return self._mount(url).stat(url, fresh=True)

    def copy(
        self,
        src: URL,
        dst: URL,
        *,
        overwrite: bool = False,
        version_id: str | None = None,
        progress: Progress | None = None,
    ) -> None:
        """Copy a file between any two backends, on the server where that can be done.

        To bring an old version back, copy it onto its own name.
        """
        src = to_url(src)
        source = self._mount_at(src, version_id).stat(src, fresh=True)
        if progress:
            return self.copy_many([(source, dst)], overwrite=overwrite, progress=progress)
        job = self._job(source, to_url(dst), WriteOptions(overwrite))
        check_file_copy(job)
        transfers.copy_file(job, lambda count: None)

    def copy_many(
        self,
        pairs: Iterable[tuple[Source, URL] | tuple[Source, URL, Mapping[str, Any]]],
        *,
        overwrite: bool = False,
        durable: bool | None = None,
        progress: Progress | None = None,
        finished: Callable[[str], object] | None = None,
        write_args: Mapping[str, Any] | None = None,
    ) -> None:
        """Copy `(src, dst)` pairs in parallel. Every source is found before anything is copied.

        A `src` may be a `Version`, or a listing's `FileInfo`, which saves a request. `finished` is
        told each `dst` once it is written. A third item adds `write_args` for that pair alone.
        """
        given = list(pairs)
        sources = self._described([pair[0] for pair in given], self._current)
        targets = [to_url(pair[1]) for pair in given]
        own_args = {
            url: pair[2] for url, pair in zip(targets, given, strict=True) if len(pair) == 3
        }
        with Failures() as failures:
            jobs = []
            for source, url in distinct(self, list(zip(sources, targets, strict=True))):
                extra = {**(write_args or {}), **own_args.get(url, {})} or None
                job = self._job(source, url, WriteOptions(overwrite, write_args=extra), durable)
                try:
                    check_file_copy(job)
                    jobs.append(job)
                except OSError as error:
                    failures.add(error)
            total = sum(job.source.size for job in jobs)
            ended = (lambda job, _: finished(job.url)) if finished else None
            transfers.copy_all(jobs, total, failures, progress, ended)

    def copytree(
        self,
        src: URL,
        dst: URL,
        *,
        overwrite: bool = False,
        skip_existing: bool = False,
        include: Patterns | Selection = (),
        exclude: Patterns = (),
        dry_run: bool = False,
        progress: Progress | None = None,
        report: Report | None = None,
        write_args: Mapping[str, Any] | None = None,
    ) -> SyncResult:
        """Copy what a directory holds into another, which may exist.

        A file that is there already is an error, and nothing is copied, unless `skip_existing`
        leaves it or `overwrite` replaces it. Links are followed in `src`, and never written
        through in `dst`: one that is in the way is an error too, unless `overwrite` replaces it.
        The other options are those of `sync`.
        """
        overwrite = overwrite and not skip_existing
        options = WriteOptions(overwrite, write_args=write_args)
        copy = self._tree_copy(
            src, dst, options, include, exclude, dry_run=dry_run, progress=progress, report=report
        )
        clash = copy.failures.add if skip_existing else refuse

        def missing() -> Iterator[Entry]:
            obstacles, chosen = Obstacles(copy.target), copy.selection
            # Where the target cannot be listed, each write's own condition decides.
            existing = copy.target.entries(
                enter=chosen.enters, onerror=lambda error: None, missing_ok=True
            )
            ours = without_implied(e for e in copy.copyable(copy.listing()) if chosen.takes(e[0]))
            for path, info, other in pair_up(ours, () if overwrite else existing):
                if not skip_existing and (obstacle := obstacles.at(path, info, other)):
                    raise in_the_way(obstacle[1])
                if info and other and not other.is_dir and not skip_existing:
                    raise os_error(errno.EEXIST, other.url)
                if info and not other:
                    yield path, info
            chosen.check_understood()

        with copy.failures:
            copy.run(missing(), create_root=True, on_link=None if overwrite else clash)
        return SyncResult(copy.copied, copy.bytes_copied, 0)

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
        unless `checksum`. `delete` removes what `src` does not have, if nothing has failed.
        `include` and `exclude` are patterns; files that they rule out are neither copied nor
        deleted. `report` is told `("copy", url)` or `("delete", url)` for each file.
        """
        options = WriteOptions()
        copy = self._tree_copy(
            src, dst, options, include, exclude, dry_run=dry_run, progress=progress, report=report
        )
        if delete:
            self._refuse_manifest_below(copy.target.url)
        return syncing.sync(copy, delete=delete, checksum=checksum)

    def _tree_copy(
        self,
        src: URL,
        dst: URL,
        options: WriteOptions,
        include: Patterns | Selection = (),
        exclude: Patterns = (),
        **details: Any,
    ) -> TreeCopy:
        src, dst = to_url(src), to_url(dst)
        source, target = Tree(self._mount(src), src), Tree(self._writable(dst), dst)
        if urls.is_within(target.real_name(), source.real_name()):
            raise os_error(errno.EINVAL, dst, "Cannot copy or move a directory into itself")
        self._prepare_write(dst, options._replace(overwrite=True))  # may refuse the write_args
        job = functools.partial(self._job, options=options._replace(follow_symlinks=False))
        if not isinstance(include, Selection):
            include = selection(self, include, exclude, (src, dst))
        return TreeCopy(source, target, job, include, **details)


def selection(
    client: Routing, include: Patterns, exclude: Patterns, roots: Iterable[str]
) -> Selection:
    """Read patterns for the paths below the roots."""
    return Selection(include, exclude, roots, lambda url: client.backend(url).resolve(url))


def _media_type(url: str) -> str | None:
    # With a slash first, no name passes for a URL.
    return mimetypes.guess_type("/" + urls.basename(url))[0]


def check_file_copy(job: Copy) -> None:
    """Refuse to copy a directory, or a file onto or below itself."""
    src, origin, target = job.source.url, job.origin.backend, job.target.backend
    if job.source.is_dir:
        raise os_error(errno.EISDIR, src)
    if job.options.overwrite and origin.resolve(src) == target.resolve(job.url):
        reason = "Cannot copy a file onto itself"
        raise os_error(errno.EINVAL, job.url, reason, shutil.SameFileError)
    # S3 servers that keep real directories would lose both `a` and its copy `a/b`.
    if (
        target.key(job.url).startswith(origin.key(src) + "/")
        and origin.store_id(src) == target.store_id(job.url)
        and not origin.find_entry(src + "/")
    ):
        raise os_error(errno.ENOTDIR, job.url, "The source is a file, and cannot hold its copy")
