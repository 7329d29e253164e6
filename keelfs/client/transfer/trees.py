"""Directory trees: listing them, comparing their names, and what can be written into one."""

import errno
from collections.abc import Callable, Container, Iterable, Iterator
from typing import NamedTuple, NoReturn

from keelfs import urls
from keelfs.cache import Mount
from keelfs.client.globbing import with_directories
from keelfs.client.spool import Spool
from keelfs.errors import is_absence, os_error
from keelfs.filesystems import FileInfo, FileSystem
from keelfs.filesystems.rules import tree_order

# A path below a tree's root, which ends in a slash for a directory, and what is there.
Entry = tuple[str, FileInfo]
Pair = tuple[FileInfo, str]  # a source, and the URL that it is to have
OnError = Callable[[OSError], object]
PathTest = Callable[[str], bool]


def any_path(path: str) -> bool:
    return True


def refuse(error: OSError) -> NoReturn:
    raise error


def ignore(error: OSError) -> None:
    pass


def key_of(mount: Mount, url: str) -> str:
    """One spelling of a name. After `..`, a backend's own key may follow a link of that name."""
    backend = mount.backend
    if ".." in url and backend.is_link(url):
        return urls.join(backend.key(urls.parent(url)), urls.basename(url))
    return backend.key(url)


def enclosing(path: str, names: Container[str]) -> str | None:
    """Return `path` or the nearest directory above it that is among the names."""
    while path and path not in names:
        path = path.rpartition("/")[0]
    return path or None


def outside(entries: Iterable[Entry], names: Container[str]) -> Iterable[Entry]:
    """Leave out the entries at or below any of these paths."""
    return (entry for entry in entries if not enclosing(entry[0], names)) if names else entries


class Tree(NamedTuple):
    mount: Mount
    url: str

    def entries(
        self,
        *,
        follow_links: bool = True,
        enter: PathTest = any_path,
        onerror: OnError | None = None,
        missing_ok: bool = False,
    ) -> Iterator[Entry]:
        """List the tree as it is now, never from a cache.

        Where each directory is listed by itself, only those that `enter` accepts are, and
        `onerror` is told of those that cannot be.
        """
        self.mount.count_request()
        backend, root, previous = self.mount.backend, urls.as_directory(self.url), ""
        try:
            for info in (
                backend.descend(
                    self.url, follow_links, lambda info: enter(info.url[len(root) :]), onerror
                )
                if type(backend).tree is FileSystem.tree
                else backend.tree(self.url, follow_links=follow_links)
            ):
                key = tree_order(info)
                # Deciding what to delete rests on the order, and on names that stay inside.
                if not key.startswith(root) or key <= previous:
                    reason = "The listing is out of order or out of bounds"
                    raise os_error(errno.EIO, info.url, reason)
                previous = key
                yield key[len(root) :], info
        except FileNotFoundError as error:
            if previous or not missing_ok or not is_absence(error):
                raise

    def real_name(self) -> str:
        return self.mount.backend.resolve(self.url)

    def __truediv__(self, path: str) -> str:
        return urls.as_directory(self.url) + path

    def past_links(
        self,
        entries: Iterable[Entry],
        sources: Iterable[str],
        onerror: OnError,
        *,
        replace: bool,
        files_too: bool,
    ) -> Iterable[Entry]:
        """Remove the links that writing would pass through, or else leave out what lies behind.

        A link by which one of the `sources` is reached always stays.
        """
        links = {path: key_of(self.mount, self / path) for path in self._links(entries, files_too)}
        keys = set(links.values())
        needed = {enclosing(source, keys) for source in sources} if links else ()
        kept = {path for path, key in links.items() if not replace or key in needed}
        for path in sorted(kept):
            if replace:
                onerror(os_error(errno.EINVAL, self / path, "The source is reached by this link"))
            else:
                reason = "A link is in the way, and is not written through"
                onerror(os_error(errno.EEXIST, self / path, reason))
        for path in links.keys() - kept:
            self.mount.remove(self / path)
        return outside(entries, kept)

    def _links(self, entries: Iterable[Entry], files_too: bool) -> Iterator[str]:
        backend, root, passed = self.mount.backend, self / "", None
        has_links = type(backend).is_link is not FileSystem.is_link
        if not (has_links and backend.capabilities.directories and backend.find_entry(self.url)):
            return
        copies = (FileInfo(root + path, 0, 0, info.is_dir, None) for path, info in entries)
        for info in with_directories(root, copies):
            url = info.url.removesuffix("/")
            if (passed and url.startswith(passed)) or not (info.is_dir or files_too):
                continue
            if is_link := backend.is_link(url):
                yield url[len(root) :]
            if info.is_dir and (is_link or not _is_there(self.mount, url)):
                passed = url + "/"

    def remove(self, infos: Iterable[FileInfo], *, dry_run: bool = False) -> Spool[FileInfo]:
        """Delete the files among these, then the directories that are empty. Return the files."""
        backend, files, directories = self.mount.backend, Spool[FileInfo](), Spool[FileInfo]()
        for info in infos:
            (directories if info.is_dir and not backend.is_link(info.url) else files).append(info)
        if files and not dry_run:
            self.mount.remove_many(files, below=self.url)
        if dry_run or not (directories and backend.capabilities.directories):
            return files
        if backend.capabilities.flat:
            # With the slash, since a file may have the name without it.
            markers = (info._replace(url=tree_order(info)) for info in directories)
            self.mount.remove_many(markers, below=self.url)
        else:
            for info in reversed(directories):
                remove_if_empty(self.mount, info.url)
        return files


def remove_if_empty(mount: Mount, url: str) -> None:
    """Delete a directory if it is there and empty. A bucket stays."""
    try:
        mount.rmdir(url)
    except OSError as error:
        is_bucket = error.errno == errno.EPERM and mount.backend.capabilities.flat
        if error.errno != errno.ENOTEMPTY and not is_absence(error) and not is_bucket:
            raise


def _is_there(mount: Mount, url: str) -> bool:
    try:
        return mount.backend.find_entry(url) is not None
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.ENAMETOOLONG):
            raise
        return False  # writing there will fail in the same way, for those entries alone


def storable(
    entries: Iterable[Entry], onerror: OnError, wanted: PathTest = any_path
) -> Iterator[Entry]:
    """Leave out the sorted entries that real directories cannot hold, and report wanted ones."""
    kept, files, shared = Spool[Entry](), _EarlierFiles(), dict[str, FileInfo]()
    for path, info in entries:
        if "\0" in path or not {"", ".", ".."}.isdisjoint(path.removesuffix("/").split("/")):
            if wanted(path):
                reason = "This name cannot be stored under the target directory"
                onerror(os_error(errno.EINVAL, info.url, reason))
            continue
        if (file := files.above(path, info)) and wanted(path):
            shared[file[0]] = file[1]
        kept.append((path, info))
    for path, info in shared.items():
        if info.size and wanted(path):  # some tools mark a directory with an empty key
            reason = "A file and a directory share this name, which the target does not allow"
            onerror(os_error(errno.EINVAL, info.url, reason))
    yield from (entry for entry in kept if entry[0] not in shared)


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


class _EarlierFiles:
    """Finds, in a sorted listing, the paths below a name that came earlier as a file."""

    def __init__(self) -> None:
        # `a.txt` sorts between `a` and `a/`, so more than one file may be waiting.
        self._files: list[Entry] = []

    def above(self, path: str, info: FileInfo | None) -> Entry | None:
        """Take the next path, and return any file that has the name of a directory above it."""
        while self._files and not path.startswith(self._files[-1][0]):
            self._files.pop()
        above = [file for file in self._files if path.startswith("/", len(file[0]))]
        if info and not info.is_dir:
            self._files.append((path, info))
        return above[-1] if above else None


class Obstacles:
    """Finds what a target has as a file where the source has a directory, and the reverse."""

    def __init__(self, target: Tree, *, deleting: bool = False) -> None:
        # Some S3 servers keep real directories, so what is to go anyway goes first there too.
        self._flat = target.mount.backend.capabilities.flat and not deleting
        self._sources, self._targets = _EarlierFiles(), _EarlierFiles()

    def at(self, path: str, info: FileInfo | None, other: FileInfo | None) -> Entry | None:
        """Take the next step of `pair_up`. Return the disputed name, and what is in the way."""
        if self._flat or (info and other):
            return None
        source_file, target_file = self._sources.above(path, info), self._targets.above(path, other)
        return source_file and (source_file[0], other) if other else target_file


def in_the_way(info: FileInfo) -> OSError:
    if info.is_dir:
        return os_error(errno.EISDIR, info.url, "A directory is where the source has a file")
    if info.version is None and urls.scheme_of(info.url) == "file":
        return os_error(errno.EEXIST, info.url, "This is not a regular file")
    return os_error(errno.ENOTDIR, info.url, "A file is where the source has a directory")
