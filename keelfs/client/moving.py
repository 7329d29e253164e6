"""The calls that move."""

import contextlib
import errno
import posixpath
import shutil
from collections.abc import Iterable, Iterator

from keelfs import urls
from keelfs.cache import Mount
from keelfs.client.copying import Copying, Source
from keelfs.client.spool import Spool
from keelfs.client.transfer import trees
from keelfs.client.transfer.batch import Batch
from keelfs.client.transfer.failures import Failures
from keelfs.client.transfer.transfers import shares_backend
from keelfs.client.transfer.tree_copy import TreeCopy
from keelfs.client.transfer.trees import Entry, Pair, Tree, enclosing, key_of, pair_up
from keelfs.errors import file_changed, os_error
from keelfs.filesystems import FileInfo, Progress, ReadableFileSystem, Version, WriteOptions
from keelfs.filesystems.rules import check_condition, same_content
from keelfs.urls import URL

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
        moves = self._moves(pairs)
        widths = (self._mount(source.url).backend.parallelism for source, _ in moves)
        width = min(max(widths, default=1), len(moves) or 1)
        # The source is to be deleted, so its copy must survive a crash.
        batch = Batch(self, WriteOptions(overwrite, durable=True, moving=True), progress=progress)
        left: list[Pair] = []
        renamed: list[int] = []
        files: list[tuple[Mount, FileInfo]] = []
        directories: list[tuple[Tree, Spool[Entry]]] = []

        def start(move: Pair) -> None:
            if self._rename_in_one_step(*move, batch, durable):
                renamed.append(move[0].size)
            else:
                left.append(move)

        with batch.failures as failures:
            failures.for_each(start, moves, width)
            batch.size = sum(renamed)
            jobs = [batch.job(source, url) for source, url in left if not source.is_dir]
            if jobs or (progress and not left):
                batch.run_checked(jobs, lambda job, copy: files.append((job.origin, copy.source)))
            for source, url in (move for move in left if move[0].is_dir):
                with failures.attempt():
                    directories.append(_copy_to_move(TreeCopy(batch, url), source.url))
        with Failures() as failures:
            # In batches, so that little time passes between looking at a file and deleting it.
            for first in range(0, len(files), _DELETED_AT_ONCE):
                _delete_unchanged(files[first : first + _DELETED_AT_ONCE], failures, width)
            for directory in directories:
                with failures.attempt():
                    _delete_moved(*directory)

    def _moves(self, pairs: Iterable[tuple[Source, URL]]) -> list[Pair]:
        """Describe the sources, and refuse moves whose result would depend on which is first."""

        def key(url: str) -> str:
            return urls.without_slash(key_of(self._mount(url), url))

        given = []
        for src, dst in pairs:
            if isinstance(src, Version):
                raise os_error(errno.EROFS, src.url, "A version can be copied, but not moved")
            # The caller may have described a link itself, and a copy needs what it leads to.
            if isinstance(src, FileInfo) and self.backend(src.url).is_link(src.url):
                src = src.url
            given.append((src, urls.to_url(dst)))
        moves, targets, moved = self._described(given, self._to_move), dict[str, str](), set()
        for source, url in moves:
            if targets.setdefault(source.url, url) != url:
                raise os_error(errno.EINVAL, source.url, "This cannot be moved to two places")
            if source.is_dir:
                self._refuse_manifest_below(source.url)
                self._refuse_manifest_below(url)
                if not urls.is_within(key(url), key(source.url)):
                    moved.add(key(source.url))
        for _, url in moves if moved else ():
            if enclosing(key(url), moved):
                raise os_error(errno.EINVAL, url, "This lies in a directory that is moved too")
        return moves

    def _to_move(self, url: str) -> FileInfo:
        """Describe a source, which may be a link that leads nowhere."""
        backend = self._writable(url).backend
        if backend.is_link(url):
            return backend.find_entry(url) or FileInfo(url, 0, 0, False, None)
        return backend.stat(url)

    def _rename_in_one_step(
        self, source: FileInfo, dst: str, batch: Batch, durable: bool | None
    ) -> bool:
        """Refuse a move that would lose the source. Return False for one that takes a copy."""
        src, origin = source.url, self._writable(source.url)
        target, options = self._prepare_write(dst, WriteOptions(), durable)
        options = options._replace(overwrite=batch.options.overwrite)
        is_link = origin.backend.is_link(src)
        if _own_name(origin.backend, src) == _own_name(target.backend, dst):
            check_condition(dst, source, options)
            return True
        same = origin.backend.resolve(src) == target.backend.resolve(dst)
        if same and not (is_link and target.backend.is_link(dst)):
            check_condition(dst, source, options)
            raise os_error(errno.EINVAL, dst, "One is a link to the other", shutil.SameFileError)
        if source.is_dir and not is_link:
            TreeCopy(batch, dst).source(src)  # refuses a move into itself
        if _may_be_one_place(source, origin.backend, target.backend, dst):
            reason = "The server may take these two names for one"
            raise os_error(errno.EINVAL, dst, reason, shutil.SameFileError)
        shared = shares_backend(origin, src, target, dst)
        return shared and target.rename(origin, source, dst, options)


def _copy_to_move(copy: TreeCopy, src: str) -> tuple[Tree, Spool[Entry]]:
    """Copy a directory, and return it with its listing."""
    source, (mount, dst) = copy.source(src), copy.target
    check_condition(dst, mount.backend.find_entry(dst), copy.batch.options)
    for _ in copy.target.entries(missing_ok=True):
        raise os_error(errno.ENOTEMPTY, dst)
    listed = Spool(source.entries(onerror=copy.failures.add))
    copy.run(Spool(trees.without_implied(copy.copyable(source, listed))), create_root=True)
    return source, listed


def _delete_unchanged(files: list[tuple[Mount, FileInfo]], failures: Failures, width: int) -> None:
    unchanged: dict[Mount, list[FileInfo]] = {}

    def check(file: tuple[Mount, FileInfo]) -> None:
        mount, copied = file
        if not same_content(mount.backend.stat(copied.url), copied):
            raise file_changed(copied.url, "The file changed while it was moved, and was kept")
        unchanged.setdefault(mount, []).append(copied)

    failures.for_each(check, files, width)
    for mount, infos in unchanged.items():
        mount.remove_many(infos)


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
    newer = None

    def moved() -> Iterator[FileInfo]:
        nonlocal newer
        yield FileInfo(source.url, 0, 0, True, None)
        left = source.entries(follow_links=False, missing_ok=True)  # other sources may overlap it
        for _, info, old in pair_up(left, copied):
            if info and old and (info.is_dir or same_content(info, old)):
                yield info
            elif info:
                newer = info

    source.remove(moved())
    if newer:
        raise file_changed(newer.url, "This was written during the move, and was left where it is")
    if backend.capabilities.flat and backend.capabilities.directories:
        with contextlib.suppress(OSError):  # some stores keep directories that no listing shows
            source.mount.rmdir(source.url)
