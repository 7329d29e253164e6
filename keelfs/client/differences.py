"""What `sync` has to do."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from keelfs import urls
from keelfs.client import comparing
from keelfs.client.globbing import with_directories
from keelfs.client.spool import Spool
from keelfs.client.trees import (
    Entry,
    Obstacles,
    Selection,
    Tree,
    in_the_way,
    pair_up,
    without_implied,
)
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


def _complete(tree: Tree, entries: Iterable[Entry]) -> Iterator[Entry]:
    """Add the directories that a flat store leaves out, so that both sides name the same ones."""
    if not tree.mount.backend.capabilities.flat:
        yield from entries
        return
    skip = len(urls.as_directory(tree.url))
    for info in with_directories(tree.url, (info for _, info in entries)):
        yield tree_order(info)[skip:], info


def compare(
    source: Tree, target: Tree, selection: Selection, *, checksum: bool, delete: bool
) -> Difference:
    """List both trees to their ends. Nothing is changed, so a failure here costs nothing."""
    missing: Spool[Entry] = Spool()
    doubtful: Spool[comparing.Comparison] = Spool()
    obstacles, extras, finder = Deletions(), Deletions(), Obstacles(target)
    # A file of the target may turn out to be an obstacle only when later names have been seen.
    unmatched: Spool[tuple[FileInfo, bool]] = Spool()
    blocking: set[str] = set()
    tick = max(tree.mount.backend.capabilities.mtime_resolution_ns for tree in (source, target))
    target_exists = False
    link: str | None = None  # the target's latest link to a directory
    left, right = _complete(source, source.entries()), _complete(target, target.entries_if_any())
    for path, info, other in pair_up(left, right):
        target_exists = target_exists or other is not None
        behind_link = link is not None and path.startswith(link)
        if other and other.is_dir and not behind_link and target.mount.backend.is_link(other.url):
            link = path
        if not selection.takes(path):
            continue
        obstacle = finder.at(path, info, other)
        if obstacle and not delete:
            raise in_the_way(obstacle)
        if obstacle and obstacle is not other and not behind_link:
            blocking.add(obstacle.url)
        if info is None:
            assert other is not None
            if not delete or behind_link:  # what a link leads to is outside the tree
                continue
            if obstacle:
                obstacles.add(other, is_link=path == link)
            else:
                unmatched.append((other, path == link))
        elif other is None or (not info.is_dir and info.size != other.size):
            missing.append((path, info))
        elif not info.is_dir:
            # Times that a coarse clock cannot tell apart, or none at all, settle nothing.
            newer_by = info.mtime_ns // tick - other.mtime_ns // tick
            if checksum or not info.mtime_ns or (tick > 1 and not newer_by):
                doubtful.append((path, info, other))
            elif newer_by > 0:
                missing.append((path, info))
    for info, is_link in unmatched:
        (obstacles if info.url in blocking else extras).add(info, is_link=is_link)
    copies: Spool[Entry] = Spool()
    for entry in without_implied(missing):
        copies.append(entry)
    for path, info, _ in comparing.different(source.mount, target.mount, doubtful):
        copies.append((path, info))
    return Difference(obstacles, copies, extras, target_exists)
