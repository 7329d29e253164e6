"""The calls that copy."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from keelfs import tasks
from keelfs.client.listing import Listing
from keelfs.client.placing import distinct
from keelfs.client.transfer import syncing
from keelfs.client.transfer.batch import Batch, Report, SyncResult
from keelfs.client.transfer.patterns import Patterns, Selection
from keelfs.client.transfer.transfers import check_file_copy, copy_file
from keelfs.client.transfer.tree_copy import TreeCopy
from keelfs.client.transfer.trees import Pair
from keelfs.client.writing import Writing
from keelfs.filesystems import FileInfo, Progress, WriteOptions
from keelfs.urls import URL, to_url

Source = URL | FileInfo


class Copying(Listing, Writing):
    """The part of `Client` that copies. It decides nothing from a cached answer."""

    def _described(
        self, pairs: Sequence[tuple[Source, URL]], find: Callable[[str], FileInfo]
    ) -> list[Pair]:
        """Describe the sources that are names, and refuse pairs that get in each other's way."""
        names = [to_url(src) for src, _ in pairs if not isinstance(src, FileInfo)]
        limit = max((self._mount(name).backend.parallelism for name in names), default=1)
        found = iter(list(tasks.parallel_map(find, names, min(limit, len(names) or 1))))
        described = [(s if isinstance(s, FileInfo) else next(found), to_url(d)) for s, d in pairs]
        return distinct(self, described)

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
        source = self.stat(src, fresh=True, version_id=version_id)
        if progress:
            return self.copy_many([(source, dst)], overwrite=overwrite, progress=progress)
        check_file_copy(job := Batch(self, WriteOptions(overwrite)).job(source, to_url(dst)))
        copy_file(job, lambda count: None)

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
        own_args = {to_url(pair[1]): pair[2] for pair in given if len(pair) == 3}
        files = self._described([pair[:2] for pair in given], lambda u: self.stat(u, fresh=True))
        batch, jobs = Batch(self, WriteOptions(overwrite), progress=progress), []
        for source, url in files:
            extra = {**(write_args or {}), **own_args.get(url, {})} or None
            jobs.append(batch.job(source, url, durable, write_args=extra))
        with batch.failures:
            batch.run_checked(jobs, (lambda job, _: finished(job.url)) if finished else None)

    def copytree(
        self,
        src: URL,
        dst: URL,
        *,
        overwrite: bool = False,
        skip_existing: bool = False,
        include: Patterns = (),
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
        src, dst, overwrite = to_url(src), to_url(dst), overwrite and not skip_existing
        options = WriteOptions(overwrite, write_args=write_args)
        copy = TreeCopy(batch := Batch(self, options, dry_run, progress, report), dst)
        with batch.failures:
            copy.add_contents(src, Selection(self, include, exclude, (src, dst)), skip_existing)
        return batch.result()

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
        src, dst = to_url(src), to_url(dst)
        copy = TreeCopy(batch := Batch(self, WriteOptions(), dry_run, progress, report), dst)
        source, selection = copy.source(src), Selection(self, include, exclude, (src, dst))
        if delete:
            self._refuse_manifest_below(dst)
        with batch.failures:
            syncing.sync(copy, source, selection, delete, checksum)
        return batch.result()
