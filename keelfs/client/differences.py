"""What `sync` has to do."""

import errno
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from keelfs import urls
from keelfs.client import comparing
from keelfs.client.globbing import with_directories
from keelfs.client.patterns import Selection
from keelfs.client.record import Record
from keelfs.client.spool import Spool
from keelfs.client.trees import (
    Entry,
    Obstacles,
    Tree,
    in_the_way,
    is_regular,
    pair_up,
    without_implied,
)
from keelfs.errors import os_error
from keelfs.filesystems import FileInfo
from keelfs.filesystems.rules import tree_order


class Deletions:
    """What is to be deleted from a tree."""

    def __init__(self) -> None:
        self.files: Spool[FileInfo] = Spool()
        self.directories: Spool[FileInfo] = Spool()

    def add(self, info: FileInfo, *, is_link: bool) -> None:
        (self.directories if info.is_dir and not is_link else self.files).append(info)

    def carry_out(self, tree: Tree) -> None:
        if self.files.count or self.directories.count:
            tree.delete(self.files, self.directories)


class Difference(NamedTuple):
    obstacles: Deletions
    """These have names that the copies need, so they go first."""
    copies: Spool[Entry]
    extras: Deletions
    target_exists: bool
    keeps_links: bool
    """Some links of the target show the source's bytes as things stand, and are to stay."""
    replaces_links: bool

    @property
    def is_empty(self) -> bool:
        return not (self.copies.count or self.extras.files.count or self.extras.directories.count)


def _complete(tree: Tree, entries: Iterable[Entry]) -> Iterator[Entry]:
    """Add the directories that a flat store leaves out, so that both sides name the same ones."""
    if not tree.mount.backend.capabilities.flat:
        yield from entries
        return
    skip = len(urls.as_directory(tree.url))
    for info in with_directories(tree.url, (info for _, info in entries)):
        yield tree_order(info)[skip:], info


class Comparer:
    """Finds the `Difference` between two trees, and changes neither.

    A link in the target is looked through, and stays if it shows just what it should. If not, all
    that the source has there is to be copied, since the link will give way to it.
    """

    def __init__(
        self,
        source: Tree,
        target: Tree,
        selection: Selection,
        record: Record,
        *,
        checksum: bool,
        delete: bool,
    ) -> None:
        self._source, self._target, self._selection = source, target, selection
        self._record, self._checksum, self._delete = record, checksum, delete
        self._is_link = target.mount.backend.is_link
        self._finder = Obstacles(target, deleting=delete)
        self._missing: Spool[Entry] = Spool()
        self._doubtful: Spool[comparing.Comparison] = Spool()
        self._obstacles = Deletions()
        # A file of the target may turn out to be an obstacle only when later names have been seen.
        self._unmatched: Spool[FileInfo] = Spool()
        self._blocking: set[str] = set()
        self._target_exists = False
        self._link = ""  # the path of the target's link that the walk is behind
        self._linked: Spool[tuple[str, Entry]] = Spool()  # what the source has behind each link
        self._stale_links: set[str] = set()

    def list_both(self) -> None:
        """List both trees to their ends."""
        ours = _complete(self._source, self._source.entries())
        for path, info, other in pair_up(ours, self._theirs()):
            self._target_exists |= other is not None
            self._step(path, info, other)
        self._selection.check_understood()

    def _theirs(self) -> Iterator[Entry]:
        target = self._target
        for path, other in _complete(target, target.entries_if_any(follow_links=False)):
            yield path, other
            if path == self._link and other.is_dir and not self._selection.excludes(path):
                try:
                    for below, info in Tree(target.mount, other.url).entries():
                        if path in self._stale_links:
                            break
                        yield path + below, info
                except OSError:  # such as a loop
                    self._stale_links.add(path)

    def _step(self, path: str, info: FileInfo | None, other: FileInfo | None) -> None:
        if not (self._link.endswith("/") and path.startswith(self._link)):
            self._link = path if info and other and self._is_link(other.url) else ""
        alike = info and other and not info.is_dir and info.size == other.size
        if not self._selection.takes(path):
            if info and other and alike:
                self._record.confirm(path, info, other)  # for a run with other patterns
            return
        if self._link and info:
            self._linked.append((self._link, (path, info)))
        obstacle = self._finder.at(path, info, other)
        if info and other and not info.is_dir:
            if not is_regular(self._target.mount, other):
                alike, obstacle = False, other  # a pipe or a device would swallow the copy
            elif not is_regular(self._source.mount, info):
                alike = False
        if self._link:
            if obstacle or (self._delete and not info):
                self._stale_links.add(self._link)
        elif obstacle and self._delete:
            if obstacle is other:
                self._obstacles.add(other, is_link=self._is_link(other.url))
            else:
                self._blocking.add(obstacle.url)
        elif obstacle and not self._is_link(obstacle.url):
            if info and obstacle is other:
                raise os_error(errno.EEXIST, other.url, "This is not a regular file")
            raise in_the_way(obstacle)
        elif other and not info and self._delete:
            self._unmatched.append(other)
        if info and other and alike:
            if self._checksum or not self._record.confirm(path, info, other):
                self._record.saw(info, other)
                self._doubtful.append(comparing.Comparison(path, info, other, self._link))
        elif info and not (other and info.is_dir):
            if self._link:
                self._stale_links.add(self._link)
            else:
                self._missing.append((path, info))

    def difference(self) -> Difference:
        """Compare the contents that the listings have left in doubt."""
        record, stale = self._record, self._stale_links
        copies: Spool[Entry] = Spool()
        for entry in without_implied(self._missing):
            copies.append(entry)
        record.settle()
        doubtful = (pair for pair in self._doubtful if pair.link not in stale)
        for pair, same in comparing.judged(self._source.mount, self._target.mount, doubtful):
            if same:
                record.add(pair.path, pair.source, pair.other)
            elif pair.link:
                stale.add(pair.link)
            else:
                copies.append((pair.path, pair.source))
        for entry in without_implied(entry for link, entry in self._linked if link in stale):
            copies.append(entry)
        extras = Deletions()
        for info in self._unmatched:
            is_link = info.is_dir and self._is_link(info.url)
            (self._obstacles if info.url in self._blocking else extras).add(info, is_link=is_link)
        keeps_links = any(link not in stale for link, _ in self._linked)
        return Difference(
            self._obstacles, copies, extras, self._target_exists, keeps_links, bool(stale)
        )
