"""What `sync` has to do, and what a move may delete."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from keelfs import tasks, urls
from keelfs.client import transfers
from keelfs.client.globbing import with_directories
from keelfs.client.spool import Spool
from keelfs.client.trees import Entry, Selection, Tree, pair_up, without_implied
from keelfs.errors import file_changed
from keelfs.filesystems import FileInfo
from keelfs.filesystems.rules import same_content, tree_order

_COMPARED_AT_ONCE = 8


class Difference(NamedTuple):
    copies: Spool[Entry]
    files: Spool[FileInfo]
    """To delete from the target, as are the directories."""
    directories: Spool[FileInfo]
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
    doubtful: Spool[tuple[str, FileInfo, FileInfo]] = Spool()
    files: Spool[FileInfo] = Spool()
    directories: Spool[FileInfo] = Spool()
    tick = max(tree.mount.backend.capabilities.mtime_resolution_ns for tree in (source, target))
    target_exists, link = False, "\0"
    left, right = _complete(source, source.entries()), _complete(target, target.entries_if_any())
    for path, info, other in pair_up(left, right):
        target_exists = target_exists or other is not None
        behind_link = path.startswith(link)
        if other and other.is_dir and not behind_link and target.mount.backend.is_link(other.url):
            link = path
        if not selection.takes(path):
            continue
        if info is None:
            assert other is not None
            if delete and not behind_link:  # what a link leads to is outside the tree
                is_directory = other.is_dir and path != link
                (directories if is_directory else files).append(other)
        elif other is None or (not info.is_dir and info.size != other.size):
            missing.append((path, info))
        elif not info.is_dir:
            # Times that a coarse clock cannot tell apart, or none at all, settle nothing.
            newer_by = info.mtime_ns // tick - other.mtime_ns // tick
            if checksum or not info.mtime_ns or (tick > 1 and not newer_by):
                doubtful.append((path, info, other))
            elif newer_by > 0:
                missing.append((path, info))
    copies: Spool[Entry] = Spool()
    for entry in without_implied(missing):
        copies.append(entry)

    def if_different(candidate: tuple[str, FileInfo, FileInfo]) -> Entry | None:
        path, info, other = candidate
        return (
            None if transfers.same_bytes(source.mount, info, target.mount, other) else (path, info)
        )

    for entry in filter(None, tasks.parallel_map(if_different, doubtful, _COMPARED_AT_ONCE)):
        copies.append(entry)
    return Difference(copies, files, directories, target_exists)


def delete_moved(source: Tree, copied: Iterable[Entry]) -> None:
    """Delete what was copied, and nothing that has been written since."""
    backend = source.mount.backend
    files: Spool[FileInfo] = Spool()
    directories: Spool[FileInfo] = Spool()
    root = FileInfo(source.url, 0, 0, True, None)
    if backend.is_link(source.url.rstrip("/") or "/"):
        return source.delete([root._replace(url=source.url.rstrip("/"))], directories)
    directories.append(root)
    newer = None
    for _, info, old in pair_up(source.entries(follow_links=False), copied):
        if info is None:
            continue
        if old is None or not (info.is_dir or same_content(info, old)):
            newer = info
        else:
            (directories if info.is_dir and not backend.is_link(info.url) else files).append(info)
    source.delete(files, directories)
    if newer is not None:
        raise file_changed(newer.url, "This was written during the move, and was left where it is")
