"""The calls that move."""

import contextlib
import errno
import posixpath
import shutil
from collections.abc import Iterable

from keelfs import urls
from keelfs.cache import Mount
from keelfs.client.copying import Copying, Source, check_file_copy
from keelfs.client.placing import Pair, distinct
from keelfs.client.spool import Spool
from keelfs.client.transfer import transfers
from keelfs.client.transfer.failures import Failures
from keelfs.client.transfer.transfers import Copy
from keelfs.client.transfer.trees import (
    Deletions,
    Entry,
    Tree,
    enclosing,
    key_of,
    pair_up,
    without_implied,
)
from keelfs.errors import file_changed, os_error
from keelfs.filesystems import FileInfo, Progress, ReadableFileSystem, Version, WriteOptions
from keelfs.filesystems.rules import check_condition, same_content
from keelfs.urls import URL, to_url

_DELETED_AT_ONCE = 250


class Moving(Copying):
    """The part of `Client` that moves. Nothing is deleted before all has been copied."""

    def rename(
        self,
        src: URL,
        dst: URL,
        *,
        overwrite: bool = False,
        durable: bool | None = None,
        progress: Progress | None = None,
    ) -> None:
        """Move a file or a directory between any two backends. Missing parents are created.

        Where that takes a copy it is not atomic, and nothing is deleted until all is copied and
        durable. A directory replaces only an empty one.
        """
        self.rename_many([(src, dst)], overwrite=overwrite, durable=durable, progress=progress)

    def rename_many(
        self,
        pairs: Iterable[tuple[Source, URL]],
        *,
        overwrite: bool = False,
        durable: bool | None = None,
        progress: Progress | None = None,
    ) -> None:
        """As `rename`, for `(src, dst)` pairs in parallel. A `src` may be a `FileInfo`."""
        given = [(source, to_url(url)) for source, url in pairs]
        for version in (source for source, _ in given if isinstance(source, Version)):
            raise os_error(errno.EROFS, version.url, "A version can be copied, but not moved")
        # The caller may have described a link itself, and a copy needs what it leads to.
        known = [
            s.url if isinstance(s, FileInfo) and self.backend(s.url).is_link(s.url) else s
            for s, _ in given
        ]
        sources = self._described(known, self._to_move)
        moves = distinct(self, list(zip(sources, (url for _, url in given), strict=True)))
        targets: dict[str, str] = {}
        for source, url in moves:
            if source.is_dir:
                self._refuse_manifest_below(source.url)
                self._refuse_manifest_below(url)
            if targets.setdefault(source.url, url) != url:
                raise os_error(errno.EINVAL, source.url, "This cannot be moved to two places")
        self._refuse_moves_into_moved(moves)
        widths = (self._mount(source.url).backend.parallelism for source in sources)
        width = min(max(widths, default=1), len(moves) or 1)
        # The source is to be deleted, so its copy must survive a crash.
        options = WriteOptions(overwrite, durable=True, moving=True)
        jobs: list[Copy] = []
        trees: list[Pair] = []
        renamed: list[int] = []
        copied: list[Copy] = []
        emptied: list[tuple[Tree, Spool[Entry]]] = []

        def start(move: Pair) -> None:
            if self._rename_in_one_step(*move, overwrite, durable):
                renamed.append(move[0].size)
            elif move[0].is_dir:
                trees.append(move)
            else:
                check_file_copy(job := self._job(*move, options))
                jobs.append(job)

        with Failures() as failures:
            failures.for_each(start, moves, width)
            done, size = sum(renamed), sum(job.source.size for job in jobs)
            if jobs or (progress and not trees):
                stage = transfers.after(done, progress)
                transfers.copy_all(jobs, size, failures, stage, lambda job, _: copied.append(job))
            for source, url in trees:
                stage = transfers.after(done + size, progress)
                with failures.attempt():
                    size += self._copy_to_move(source.url, url, options, stage, emptied)
        if copied or emptied:
            with Failures() as failures:
                # In batches, so that little time passes between looking at a file and deleting it.
                for first in range(0, len(copied), _DELETED_AT_ONCE):
                    _delete_unchanged(copied[first : first + _DELETED_AT_ONCE], failures, width)
                failures.for_each(lambda tree: _delete_moved(*tree), emptied, 1)

    def _refuse_moves_into_moved(self, moves: list[Pair]) -> None:
        """Which lands first would decide whether a file in that directory is replaced or moved."""

        def key(url: str) -> str:
            return urls.without_slash(key_of(self._mount(url), url))

        trees = ((key(source.url), key(url)) for source, url in moves if source.is_dir)
        moved = {source for source, url in trees if not urls.is_within(url, source)}
        for _, url in moves if moved else ():
            if enclosing(key(url), moved):
                raise os_error(errno.EINVAL, url, "This lies in a directory that is moved too")

    def _to_move(self, url: str) -> FileInfo:
        """Describe a source, which may be a link that leads nowhere."""
        backend = self._writable(url).backend
        if backend.is_link(url):
            return backend.find_entry(url) or FileInfo(url, 0, 0, False, None)
        return backend.stat(url)

    def _rename_in_one_step(
        self, source: FileInfo, dst: str, overwrite: bool, durable: bool | None
    ) -> bool:
        """Refuse a move that would lose the source. Return False for one that takes a copy."""
        src, origin = source.url, self._writable(source.url)
        target, options = self._prepare_write(dst, WriteOptions(), durable)
        options, is_link = options._replace(overwrite=overwrite), origin.backend.is_link(src)
        if _own_name(origin.backend, src) == _own_name(target.backend, dst):
            check_condition(dst, source, options)
            return True
        same = origin.backend.resolve(src) == target.backend.resolve(dst)
        if same and not (is_link and target.backend.is_link(dst)):
            check_condition(dst, source, options)
            raise os_error(errno.EINVAL, dst, "One is a link to the other", shutil.SameFileError)
        if source.is_dir and not is_link:
            self._tree_copy(src, dst, options)  # refuses a move into itself
        if _may_be_one_place(source, origin.backend, target.backend, dst):
            reason = "The server may take these two names for one"
            raise os_error(errno.EINVAL, dst, reason, shutil.SameFileError)
        shared = transfers.shares_backend(origin, src, target, dst)
        return shared and target.rename(origin, source, dst, options)

    def _copy_to_move(
        self,
        src: str,
        dst: str,
        options: WriteOptions,
        progress: Progress | None,
        to_delete: list[tuple[Tree, Spool[Entry]]],
    ) -> int:
        """Copy a directory, add its listing to `to_delete`, and return its size."""
        copy = self._tree_copy(src, dst, options, progress=progress)
        check_condition(dst, copy.target.mount.backend.find_entry(dst), options)
        for _ in copy.target.entries(missing_ok=True):
            raise os_error(errno.ENOTEMPTY, dst)
        with copy.failures:
            listed = Spool(copy.listing())
            copy.run(without_implied(copy.copyable(listed)), create_root=True)
        to_delete.append((copy.source, listed))
        return copy.bytes_copied


def _delete_unchanged(copied: list[Copy], failures: Failures, width: int) -> None:
    unchanged: dict[Mount, list[FileInfo]] = {}

    def check(job: Copy) -> None:
        if not same_content(job.origin.backend.stat(job.source.url), job.source):
            raise file_changed(job.source.url, "The file changed while it was moved, and was kept")
        unchanged.setdefault(job.origin, []).append(job.source)

    failures.for_each(check, copied, width)
    for origin, sources in unchanged.items():
        origin.remove_many(sources)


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
    return other is not None and other._replace(url=source.url) == origin.stat(source.url)


def _delete_moved(source: Tree, copied: Iterable[Entry]) -> None:
    """Delete what was copied, and nothing that has been written since."""
    backend = source.mount.backend
    if backend.is_link(name := source.url.rstrip("/") or "/"):
        return source.mount.remove_many([FileInfo(name, 0, 0, False, None)], below=source.url)
    moved, newer = Deletions(source), None
    moved.add(FileInfo(source.url, 0, 0, True, None))
    for _, info, old in pair_up(source.entries(follow_links=False), copied):
        if info is None:
            continue
        if old is None or not (info.is_dir or same_content(info, old)):
            newer = info
        else:
            moved.add(info)
    moved.carry_out()
    if newer is not None:
        raise file_changed(newer.url, "This was written during the move, and was left where it is")
    if backend.capabilities.flat and backend.capabilities.directories:
        with contextlib.suppress(OSError):  # some stores keep directories that no listing shows
            source.mount.rmdir(source.url)
