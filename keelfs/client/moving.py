"""The call that moves."""

import contextlib
import errno
import posixpath
import shutil
from collections.abc import Iterable

from keelfs import urls
from keelfs.client import transfers
from keelfs.client.copying import Copying, check_not_below
from keelfs.client.differences import Deletions
from keelfs.client.spool import Spool
from keelfs.client.trees import (
    Entry,
    Tree,
    pair_up,
    without_implied,
)
from keelfs.errors import file_changed, os_error
from keelfs.filesystems import FileInfo, Progress, ReadableFileSystem, WriteOptions
from keelfs.filesystems.rules import check_condition, same_content
from keelfs.urls import URL, to_url


class Moving(Copying):
    """The part of `Client` that moves. Nothing is deleted before it has been copied."""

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
        if _own_name(origin.backend, src) == _own_name(target.backend, dst):
            return check_condition(dst, source, WriteOptions(overwrite))
        same = origin.backend.resolve(src) == target.backend.resolve(dst)
        if same and not (is_link and target.backend.is_link(dst)):
            check_condition(dst, source, WriteOptions(overwrite))
            raise os_error(errno.EINVAL, dst, "One is a link to the other", shutil.SameFileError)
        if source.is_dir and not is_link:
            self._trees(src, dst)  # refuses a move into itself
        if _may_be_one_place(source, origin.backend, target.backend, dst):
            reason = "The server may take these two names for one"
            raise os_error(errno.EINVAL, dst, reason, shutil.SameFileError)
        options = WriteOptions(overwrite, durable=target.settings.durable)
        shared = transfers.shares_backend(origin, src, target, dst)
        if shared and target.rename(origin, source, dst, options):
            if progress:
                progress(source.size, source.size)
        elif source.is_dir:
            self._move_tree(*self._trees(src, dst), options, progress)
        else:
            copied: list[FileInfo] = []
            jobs = [self._job(source, dst, overwrite, True)]
            check_not_below(jobs[0])
            transfers.copy_all(
                jobs, source.size, progress, lambda job, _: copied.append(job.source)
            )
            if not same_content(origin.backend.stat(src), copied[0]):
                raise file_changed(src, "The file changed while it was moved, and was kept")
            origin.remove_many(copied)

    def _job(
        self, source: FileInfo, url: str, overwrite: bool, durable: bool = False
    ) -> transfers.Copy:
        # Only a move asks for a durable copy.
        job = super()._job(source, url, overwrite, durable)
        return job._replace(options=job.options._replace(moving=True)) if durable else job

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
        size = self._measure(plan, source, target)
        self._copy_entries(plan, size, target, options.overwrite, progress, durable=True)
        _delete_moved(source, listed)


def _own_name(backend: ReadableFileSystem, url: str) -> str:
    """One spelling of a name: for a link, of the link and not of what it leads to."""
    if not backend.is_link(url):
        return backend.resolve(url)
    return urls.join(backend.resolve(urls.parent(url)), urls.basename(url))


def _tidied(url: str) -> str:
    scheme, path = urls.split_scheme(url)
    return scheme + posixpath.normpath(path.replace("\\", "/"))


def _may_be_one_place(
    source: FileInfo, origin: ReadableFileSystem, target: ReadableFileSystem, dst: str
) -> bool:
    """Some S3 servers tidy a key as they would a path, so that a move would delete its copy."""
    old, new = origin.key(source.url), target.key(dst)
    if not target.capabilities.flat or origin.store_id(old) != target.store_id(new):
        return False
    if source.is_dir:
        return urls.is_within(_tidied(new), old.removesuffix("/"))
    other = target.find_entry(dst) if _tidied(old) == _tidied(new) else None
    return other is not None and other._replace(url=source.url) == source


def _delete_moved(source: Tree, copied: Iterable[Entry]) -> None:
    """Delete what was copied, and nothing that has been written since."""
    backend = source.mount.backend
    moved, root = Deletions(), FileInfo(source.url, 0, 0, True, None)
    if backend.is_link(name := source.url.rstrip("/") or "/"):
        moved.add(root._replace(url=name), is_link=True)
        return moved.carry_out(source)
    moved.add(root, is_link=False)
    newer = None
    for _, info, old in pair_up(source.entries(follow_links=False), copied):
        if info is None:
            continue
        if old is None or not (info.is_dir or same_content(info, old)):
            newer = info
        else:
            moved.add(info, is_link=info.is_dir and backend.is_link(info.url))
    moved.carry_out(source)
    if newer is not None:
        raise file_changed(newer.url, "This was written during the move, and was left where it is")
    if backend.capabilities.flat and backend.capabilities.directories:
        with contextlib.suppress(OSError):  # some stores keep directories that no listing shows
            source.mount.rmdir(source.url)
