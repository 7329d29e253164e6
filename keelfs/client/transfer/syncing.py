"""`sync`: finding how two trees differ, and making them alike."""

import errno
import itertools
from collections.abc import Iterable, Iterator

from keelfs import urls
from keelfs.client.globbing import with_directories
from keelfs.client.spool import Spool
from keelfs.client.transfer import comparing, trees
from keelfs.client.transfer.patterns import Selection
from keelfs.client.transfer.record import Record
from keelfs.client.transfer.transfers import Copied, Copy, is_regular
from keelfs.client.transfer.tree_copy import TreeCopy
from keelfs.client.transfer.trees import Entry, Tree, enclosing, outside, without_implied
from keelfs.errors import os_error
from keelfs.filesystems import FileInfo
from keelfs.filesystems.rules import tree_order


def sync(copy: TreeCopy, source: Tree, selection: Selection, delete: bool, checksum: bool) -> None:
    target = copy.target
    if delete and (
        urls.is_within(source.real_name(), target.real_name())
        or urls.is_within(*(tree.mount.backend.key(tree.url) for tree in (source, target)))
    ):
        raise os_error(errno.EINVAL, target.url, "Deleting here would delete the source")
    for number in itertools.count():
        current = _Pass(copy, source, selection, delete, checksum)
        changed = current.run() and not copy.batch.dry_run
        # A link that was right may lead to something that has just been changed.
        in_doubt = current.keeps_links() and (number == 0 or current.stale_links)
        if copy.failures or not (changed and in_doubt):
            return


def _complete(tree: Tree, entries: Iterable[Entry]) -> Iterable[Entry]:
    """Add the directories that a flat store leaves out, so that both sides name the same ones."""
    if not tree.mount.backend.capabilities.flat:
        return entries
    skip, listed = len(tree / ""), with_directories(tree.url, (info for _, info in entries))
    return ((tree_order(info)[skip:], info) for info in listed)


class _Pass:
    """One comparison of the two trees, and the changes that follow from it.

    A link in the target is looked through, and stays if it shows just what it should. If not, all
    that the source has there is to be copied, since the link will give way to it.
    """

    def __init__(
        self, copy: TreeCopy, source: Tree, selection: Selection, delete: bool, checksum: bool
    ) -> None:
        self._copy, self._source, self._target = copy, source, copy.target
        self._selection, self._delete, self._checksum = selection, delete, checksum
        self._record = Record(source, copy.target, partial=bool(selection))
        self._is_link = copy.target.mount.backend.is_link
        self._finder = trees.Obstacles(copy.target, deleting=delete)
        self._missing: Spool[Entry] = Spool()
        self._same_size: Spool[comparing.Comparison] = Spool()
        self._unmatched: Spool[Entry] = Spool()
        self._disputed: dict[str, FileInfo] = {}  # what is in the way of a copy, by its path
        self._target_exists = False
        self._link = ""  # the path of the target's link that the walk is behind
        self._linked: Spool[tuple[str, Entry]] = Spool()  # what the source has behind each link
        self.stale_links: set[str] = set()

    def keeps_links(self) -> bool:
        return any(link not in self.stale_links for link, _ in self._linked)

    def run(self) -> bool:
        """Return whether the trees differed."""
        copy, source, selection = self._copy, self._source, self._selection
        listed = source.entries(enter=selection.enters, onerror=copy.failures.add)
        ours = _complete(source, copy.copyable(source, listed, selection.takes))
        for path, info, other in trees.pair_up(ours, self._theirs()):
            self._target_exists |= other is not None
            self._step(path, info, other)
        selection.check_understood()
        try:
            self._apply(copies := Spool(self._to_copy()))
        except BaseException:
            self._record.save(hurry=True)
            raise
        self._record.save()
        return bool(copies or self._unmatched)

    def _theirs(self) -> Iterator[Entry]:
        target, enters = self._target, self._selection.enters
        # Only deleting has to see all of the target.
        onerror = self._copy.failures.add if self._delete else trees.ignore
        listed = target.entries(follow_links=False, enter=enters, onerror=onerror, missing_ok=True)
        for path, other in _complete(target, listed):
            yield path, other
            if path == self._link and other.is_dir and enters(path[:-1]):
                behind = Tree(target.mount, other.url)
                try:
                    for below, info in behind.entries(enter=lambda p: enters(self._link + p)):
                        if path in self.stale_links:
                            break
                        yield path + below, info
                except OSError:  # such as a loop
                    self.stale_links.add(path)

    def _step(self, path: str, info: FileInfo | None, other: FileInfo | None) -> None:
        if not (self._link.endswith("/") and path.startswith(self._link)):
            self._link = path if info and other and self._is_link(other.url) else ""
        if not self._selection.takes(path):
            return
        if self._link and info:
            self._linked.append((self._link, (path, info)))
        obstacle = self._finder.at(path, info, other)
        if info and other and not info.is_dir and not is_regular(self._target.mount, other):
            obstacle = path, other  # a pipe or a device would swallow the copy
        extra = other if self._delete and (obstacle or not info) else None
        if self._link:
            if obstacle or extra:
                self.stale_links.add(self._link)
        elif extra:
            self._unmatched.append((path, extra))
        if obstacle and not self._link and (self._delete or not self._is_link(obstacle[1].url)):
            self._disputed.setdefault(*obstacle)
        if not info or (other and info.is_dir):
            return
        if other and not obstacle and info.size == other.size:
            if self._checksum or not self._record.confirm(path, info, other):
                self._record.saw(info, other)
                self._same_size.append(comparing.Comparison(path, info, other, self._link))
        elif self._link:
            self.stale_links.add(self._link)
        else:
            self._missing.append((path, info))

    def _to_copy(self) -> Iterator[Entry]:
        """Yield what is missing, and what differs though it has the same size."""
        stale = self.stale_links
        yield from without_implied(self._missing)
        self._record.settle()
        pairs = (pair for pair in self._same_size if pair.link not in stale)
        for pair, same in comparing.judged(self._source.mount, self._target.mount, pairs):
            if same:
                self._record.add(pair.path, pair.source, pair.other)
            elif pair.link:
                stale.add(pair.link)
            else:
                yield pair.path, pair.source
        yield from without_implied(entry for link, entry in self._linked if link in stale)

    def _apply(self, copies: Spool[Entry]) -> None:
        """Copy first, so that a failure comes before any deleting wherever it can."""
        copy, record, disputed = self._copy, self._record, self._disputed

        def finished(job: Copy, copied: Copied) -> None:
            path = job.url.removeprefix(self._target / "")
            record.add(path, *copied, settled=copied.source == job.source)
            record.saw(None, copied.written)

        for _, info in () if copy.batch.dry_run else copies:
            record.saw(None if info.is_dir else info, None)
        record.settle()
        free = Spool(outside(copies, disputed)) if disputed else copies
        copy.run(free, create_root=not self._target_exists, finished=finished)
        if copy.failures or not self._delete:
            for info in disputed.values():
                copy.failures.add(trees.in_the_way(info))
        elif disputed:
            self._remove(entry for entry in self._unmatched if enclosing(entry[0], disputed))
            copy.run(Spool(e for e in copies if enclosing(e[0], disputed)), finished=finished)
        if not copy.failures:
            self._remove(outside(self._unmatched, disputed))

    def _remove(self, entries: Iterable[Entry]) -> None:
        batch = self._copy.batch
        for file in self._target.remove((info for _, info in entries), dry_run=batch.dry_run):
            batch.tell("delete", file.url)
