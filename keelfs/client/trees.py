"""Comparing two directory trees, to learn what to copy and what to delete."""

import errno
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from keelfs import urls
from keelfs.cache import Mount
from keelfs.client.spool import Spool
from keelfs.errors import is_absence, os_error, redact
from keelfs.filesystems import FileInfo, FileSystem
from keelfs.filesystems.rules import tree_order

# A path below a tree's root, which ends in a slash for a directory, and what is there.
Entry = tuple[str, FileInfo]


class SyncResult(NamedTuple):
    """What `sync` or `copytree` did."""

    copied: int
    bytes_copied: int
    deleted: int


def check_storable(directory: str, names: Iterable[str], source: FileInfo) -> None:
    """Refuse the names of a path that, outside a flat store, would lead somewhere else."""
    distinct = set(names)
    if not distinct.isdisjoint(("", ".", "..")) or "\0" in "".join(distinct):
        reason = f"This name cannot be stored under {urls.as_directory(directory)!r}"
        raise os_error(errno.EINVAL, source.url, redact(reason))


def is_regular(mount: Mount, info: FileInfo) -> bool:
    """Tell a file from a pipe, a device or a link that leads nowhere, which have no version."""
    can = mount.backend.capabilities
    return info.version is not None or not can.versions or can.remote


class Tree(NamedTuple):
    mount: Mount
    url: str

    def entries(self, *, follow_links: bool = True) -> Iterator[Entry]:
        """List the tree as it is now, never from a cache."""
        self.mount.count_request()
        root, previous = urls.as_directory(self.url), ""
        for info in self.mount.backend.tree(self.url, follow_links=follow_links):
            key = tree_order(info)
            # Deciding what to delete rests on the order, and on names that stay inside.
            if not key.startswith(root) or key <= previous:
                raise os_error(errno.EIO, info.url, "The listing is out of order or out of bounds")
            previous = key
            yield key[len(root) :], info

    def entries_if_any(self, *, follow_links: bool = True) -> Iterator[Entry]:
        listed = False
        try:
            for entry in self.entries(follow_links=follow_links):
                listed = True
                yield entry
        except FileNotFoundError as error:
            if listed or not is_absence(error):
                raise

    def real_name(self) -> str:
        return self.mount.backend.resolve(self.url)

    def place_for(self, path: str, source: FileInfo) -> str:
        """The URL that `path` has in this tree, which must lie inside it."""
        if not self.mount.backend.capabilities.flat:
            check_storable(self.url, path.removesuffix("/").split("/"), source)
        return urls.as_directory(self.url) + path

    def links_in_the_way(self, plan: Iterable[Entry]) -> Iterator[FileInfo]:
        """Find the links that writing these entries would pass through, perhaps more than once."""
        backend, root = self.mount.backend, urls.as_directory(self.url)
        can = backend.capabilities
        if type(backend).is_link is FileSystem.is_link or not can.directories:
            return
        if not backend.find_entry(self.url):
            return
        # The latest directory that is really there, and the latest that is a link or is missing.
        checked, passed = "", None
        for path, _ in plan:
            if passed and path.startswith(passed):
                continue
            while not path.startswith(checked):
                checked = checked[: checked.rfind("/", 0, -1) + 1]
            while (slash := path.find("/", len(checked))) >= 0:
                if is_link := backend.is_link(url := root + path[:slash]):
                    yield FileInfo(url, 0, 0, False, None)
                if is_link or not backend.find_entry(url):
                    passed = path[: slash + 1]
                    break
                checked = path[: slash + 1]
            else:
                # A local writer replaces a link of its own name in one step.
                if can.remote and checked != path and backend.is_link(root + path):
                    yield FileInfo(root + path, 0, 0, False, None)

    def delete(self, files: Iterable[FileInfo], directories: Spool[FileInfo]) -> None:
        """Delete files, then the directories that this leaves empty, deepest first."""
        mount, can = self.mount, self.mount.backend.capabilities
        mount.remove_many(files, below=self.url)
        if can.flat and can.directories and directories.count:
            # With the slash, since a file may have the name without it.
            markers = (info._replace(url=tree_order(info)) for info in directories)
            mount.remove_many(markers, below=self.url)
        elif can.directories:
            for directory in reversed(directories):
                try:
                    mount.rmdir(directory.url)
                except OSError as error:
                    if error.errno not in (errno.ENOTEMPTY, errno.ENOENT):
                        raise


def pair_up(
    left: Iterable[Entry], right: Iterable[Entry]
) -> Iterator[tuple[str, FileInfo | None, FileInfo | None]]:
    """Walk two sorted listings together, yielding each path with what either has there."""
    others = iter(right)
    other = next(others, None)
    for path, info in left:
        while other is not None and other[0] < path:
            yield other[0], None, other[1]
            other = next(others, None)
        if other is not None and other[0] == path:
            yield path, info, other[1]
            other = next(others, None)
        else:
            yield path, info, None
    while other is not None:
        yield other[0], None, other[1]
        other = next(others, None)


def without_implied(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Leave out the directories that hold something: writing that creates them."""
    held: Entry | None = None
    for entry in entries:
        if held is not None and not entry[0].startswith(held[0]):
            yield held
        held = entry if entry[1].is_dir else None
        if held is None:
            yield entry
    if held is not None:
        yield held


class Namesakes:
    """Finds, in a sorted listing, the paths below a name that came earlier as a file."""

    def __init__(self) -> None:
        # `a.txt` sorts between `a` and `a/`, so more than one file may be waiting.
        self._files: list[Entry] = []

    def add(self, path: str, info: FileInfo) -> None:
        """Note a file, after asking `file_above` about it."""
        self._files.append((path, info))

    def file_above(self, path: str) -> FileInfo | None:
        while self._files and not path.startswith(self._files[-1][0]):
            self._files.pop()
        for name, info in self._files:
            if path.startswith("/", len(name)):
                return info
        return None


class Obstacles:
    """Finds what a target has as a file where the source has a directory, and the reverse."""

    def __init__(self, target: Tree, *, deleting: bool = False) -> None:
        # Some S3 servers keep real directories, so what is to go anyway goes first there too.
        self._flat = target.mount.backend.capabilities.flat and not deleting
        self._sources, self._targets = Namesakes(), Namesakes()
        self._last: FileInfo | None = None

    def at(self, path: str, info: FileInfo | None, other: FileInfo | None) -> FileInfo | None:
        """Take the next step of `pair_up`; return the entry of the target that is in the way."""
        if self._flat or (info is not None and other is not None):
            return None
        source_file, target_file = self._sources.file_above(path), self._targets.file_above(path)
        if (file := info or other) is not None and not file.is_dir:
            (self._sources if info else self._targets).add(path, file)
        if other is not None:
            return other if source_file else None
        if target_file is None or target_file is self._last:
            return None
        self._last = target_file
        return target_file


def in_the_way(info: FileInfo) -> OSError:
    if info.is_dir:
        return os_error(errno.EISDIR, info.url, "A directory is where the source has a file")
    return os_error(errno.ENOTDIR, info.url, "A file is where the source has a directory")
