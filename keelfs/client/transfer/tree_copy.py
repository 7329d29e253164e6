"""Copying into a tree: what `copytree`, `sync`, `cp -r` and the move of a directory share."""

import errno
import itertools
from collections.abc import Iterable, Iterator

from keelfs import urls
from keelfs.cache import Mount
from keelfs.client.spool import Spool
from keelfs.client.transfer import trees
from keelfs.client.transfer.batch import Batch, Finished
from keelfs.client.transfer.patterns import Patterns, Selection
from keelfs.client.transfer.transfers import is_regular, not_regular
from keelfs.client.transfer.trees import Entry, OnError, Pair, PathTest, Tree
from keelfs.errors import os_error
from keelfs.filesystems import FileInfo


class TreeCopy:
    """Copies entries to their paths in a target, and goes on after those that fail."""

    def __init__(self, batch: Batch, dst: str) -> None:
        self.batch, self.failures, self._overwrite = batch, batch.failures, batch.options.overwrite
        mount, _ = batch.client._prepare_write(dst, batch.options._replace(overwrite=True))
        self.target = Tree(mount, dst)
        self._real_target = self.target.real_name()
        self._sources: list[Tree] = []
        self._inside: set[str] = set()  # the real names of the sources that lie in the target

    def source(self, src: str, name: str = "") -> Tree:
        """Take on a source, whose copy is to be `name` in the target, or else the target itself."""
        source = Tree(self.batch.client._mount(src), src)
        if urls.is_within(urls.join(self._real_target, name), real := source.real_name()):
            reason = "Cannot copy or move something into itself"
            raise os_error(errno.EINVAL, self.target / name if name else self.target.url, reason)
        self._sources.append(source)
        if urls.is_within(real, self._real_target):
            self._inside.add(real.removesuffix("/"))
        return source

    def copyable(
        self, source: Tree, entries: Iterable[Entry], wanted: PathTest = trees.any_path
    ) -> Iterator[Entry]:
        """Leave out what cannot be copied. If it is wanted, that is a failure."""
        if not self.target.mount.backend.capabilities.flat:
            entries = trees.storable(entries, self.failures.add, wanted)
        for path, info in entries:
            if info.is_dir or is_regular(source.mount, info):
                yield path, info
            elif wanted(path):
                self.failures.add(not_regular(info))

    def add_contents(self, src: str, selection: Selection, skip_existing: bool) -> None:
        """Copy what a directory holds."""
        plan = Spool(self._missing(self.source(src), self.target, selection, skip_existing))
        selection.check_understood()
        on_link = self.failures.add if skip_existing else trees.refuse
        self.run(plan, create_root=True, on_link=None if self._overwrite else on_link)

    def add_named(self, sources: list[FileInfo], selection: Selection, by_name: bool) -> None:
        """Copy files and directories under their own names, which the patterns see if `by_name`.

        What is not to be overwritten is skipped.
        """

        def entries(top: FileInfo) -> Iterator[Entry]:
            name = top.name + "/" * top.is_dir
            source, target = self.source(top.url, name), Tree(self.target.mount, self.target / name)
            if not by_name or selection.takes(name):
                yield name, top
            if top.is_dir:
                inner = selection.below(top.name) if by_name else selection
                yield from ((name + p, i) for p, i in self._missing(source, target, inner, True))

        plan: Spool[Entry] = Spool()
        for top in sorted(sources, key=lambda info: info.is_dir):
            if not by_name or selection.admits(top):
                with self.failures.attempt():
                    plan.extend(trees.without_implied(entries(top)))
        selection.check_understood()
        self.run(plan, on_link=None if self._overwrite else self.failures.add)

    def _missing(
        self, source: Tree, target: Tree, selection: Selection, skip_existing: bool
    ) -> Iterator[Entry]:
        """Yield what to copy. Unless told to overwrite or skip it, refuse a name that is taken."""
        listed = source.entries(enter=selection.enters, onerror=self.failures.add)
        ours = self.copyable(source, (entry for entry in listed if selection.takes(entry[0])))
        # Where the target cannot be listed, each write's own condition decides.
        existing = target.entries(enter=selection.enters, onerror=trees.ignore, missing_ok=True)
        theirs, obstacles = () if self._overwrite else existing, trees.Obstacles(target)
        for path, info, other in trees.pair_up(trees.without_implied(ours), theirs):
            if not skip_existing and (obstacle := obstacles.at(path, info, other)):
                raise trees.in_the_way(obstacle[1])
            if info and other and not other.is_dir and not skip_existing:
                raise os_error(errno.EEXIST, other.url)
            if info and not other:
                yield path, info

    def run(
        self,
        plan: Spool[Entry],
        *,
        create_root: bool = False,
        on_link: OnError | None = None,
        finished: Finished | None = None,
    ) -> None:
        """Copy entries. A link in their way is replaced, unless `on_link` is there to be told."""
        batch, target = self.batch, self.target
        for path, _ in plan if self._inside else ():
            if trees.enclosing(urls.join(self._real_target, path), self._inside):
                raise os_error(errno.EINVAL, target / path, "This would be written into the source")
        if on_link or not batch.dry_run:
            backend, sources = target.mount.backend, [trees.key_of(*s) for s in self._sources]
            root = backend.key(target / "")
            # A local writer replaces a link in one step, which will do unless a source needs it.
            files = backend.capabilities.remote or any(key.startswith(root) for key in sources)
            onerror = on_link or self.failures.add
            clear = target.past_links(plan, sources, onerror, replace=not on_link, files_too=files)
            plan = plan if clear is plan else Spool(clear)
        if not batch.dry_run:
            if create_root and not plan and not self.failures:
                target.mount.makedirs(target.url)
            directories = ((info, target / path) for path, info in plan if info.is_dir)
            width = target.mount.backend.parallelism
            self.failures.for_each(lambda p: copy_directory(target.mount, *p), directories, width)
        size = sum(info.size for _, info in plan if not info.is_dir)
        pairs = ((info, target / path) for path, info in plan if not info.is_dir)
        batch.run((batch.job(*pair, follow_symlinks=False) for pair in pairs), size, finished)


def copy_directory(mount: Mount, info: FileInfo, url: str) -> None:
    """Copy an empty directory. In a store that is a key of its own, which may even hold data."""
    if info.size:
        raise os_error(errno.EINVAL, info.url + "/", "This directory marker holds data")
    mount.makedirs(url)


def copy_recursively(
    batch: Batch, pairs: list[Pair], root: str, include: Patterns, exclude: Patterns, by_name: bool
) -> None:
    """As `cp -r`: each source goes to its own name in `root`, or is a directory poured into it."""

    def selection(*roots: str) -> Selection:
        return Selection(batch.client, include, exclude, set(roots))

    def is_taken(info: FileInfo, url: str) -> bool:
        return not info.is_dir and batch.client.backend(url).find_entry(url) is not None

    # One after another, since those that are poured may hold the same paths.
    groups = itertools.groupby(pairs, lambda pair: urls.is_within(root, pair[1]))
    for number, (poured, group) in enumerate(groups):
        may_be_taken = number > 0 and not batch.options.overwrite
        found = [info for info, url in group if not (may_be_taken and is_taken(info, url))]
        if poured:
            for info in found:
                with batch.failures.attempt():
                    copy, skip_existing = TreeCopy(batch, root), not batch.options.overwrite
                    copy.add_contents(info.url, selection(info.url, root), skip_existing)
        else:
            roots = [urls.parent(info.url) if by_name else info.url for info in found]
            chosen = selection(*roots, root if by_name else pairs[0][1])
            TreeCopy(batch, root).add_named(found, chosen, by_name)
