"""The calls that look at names."""

import errno
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, overload

from keelfs import tasks, urls
from keelfs.cache import Mount
from keelfs.client import globbing
from keelfs.client.routing import Routing, batch_width
from keelfs.client.transfer.trees import Tree
from keelfs.errors import is_absence, os_error
from keelfs.filesystems import FileInfo, Version
from keelfs.filesystems.rules import tree_order
from keelfs.urls import URL, to_url, to_urls

_LISTED_AHEAD = 32

_Level = tuple[str, list[str], list[str]]


class Listing(Routing):
    """The part of `Client` that describes and lists."""

    def stat(self, url: URL, *, fresh: bool = False, version_id: str | None = None) -> FileInfo:
        """Describe a file or a directory. The answer may be `stat_ttl` old, unless `fresh`."""
        url = to_url(url)
        mount = self._mount(url) if version_id is None else self._mount_at(url, version_id)
        return mount.stat(url, fresh)

    def versions(self, url: URL) -> list[Version]:
        """Describe the versions that the store keeps of a file, newest first.

        A file that has been deleted has none that `is_current`. With a final slash, this gives
        the versions of each file below a directory.
        """
        backend = self.backend(url := to_url(url))
        found = list(backend.versions(url))
        if not found and backend.stat(url).is_dir and not url.endswith("/"):  # or it raises
            reason = "Is a directory; add a slash for the versions of its files"
            raise os_error(errno.EISDIR, url, reason)
        return found

    @overload
    def stat_many(
        self, urls: Iterable[URL], *, fresh: bool = False, return_exceptions: Literal[False] = False
    ) -> list[FileInfo]: ...

    @overload
    def stat_many(
        self, urls: Iterable[URL], *, fresh: bool = False, return_exceptions: bool
    ) -> list[FileInfo | OSError]: ...

    def stat_many(
        self, urls: Iterable[URL], *, fresh: bool = False, return_exceptions: bool = False
    ) -> list[FileInfo] | list[FileInfo | OSError]:
        """Describe files in parallel, in the order given.

        With `return_exceptions`, a failure takes its file's place in the result.
        """
        names = to_urls(urls)
        answers: dict[str, FileInfo | OSError] = {}

        def failed(url: str, error: OSError) -> None:
            if not return_exceptions:
                raise error
            answers[url] = error

        async def ask(job: tuple[Mount, str]) -> None:
            mount, url = job
            try:
                answers[url] = await mount.stat_async(url, fresh)
            except OSError as error:
                failed(url, error)

        remote = []
        for url in dict.fromkeys(names):
            if (mount := self._mount(url)).backend.parallelism > 1:
                remote.append((mount, url))
                continue
            tasks.check_cancelled()
            try:
                answers[url] = mount.stat(url, fresh)
            except OSError as error:
                failed(url, error)
        limit = batch_width(mount for mount, _ in remote)
        tasks.run(tasks.each(ask, remote, limit))
        return [answers[url] for url in names]

    def exists(self, url: URL) -> bool:
        """Tell whether a file or a directory is there. A failure to find out is raised."""
        return stat_or_none(self, url) is not None

    def isdir(self, url: URL) -> bool:
        """Tell whether a directory is there."""
        return (info := stat_or_none(self, url)) is not None and info.is_dir

    def isfile(self, url: URL) -> bool:
        """Tell whether a file is there."""
        return (info := stat_or_none(self, url)) is not None and not info.is_dir

    def scandir(self, url: URL) -> list[FileInfo]:
        """Describe the entries of a directory, sorted by name."""
        url = to_url(url)
        return self._mount(url).scandir(url)

    def listdir(self, url: URL) -> list[str]:
        """Return the names in a directory, sorted."""
        directories, files = self._names(to_url(url))
        return sorted(dict.fromkeys(directories + files))  # on S3, one name may be both

    def _names(self, url: str) -> tuple[list[str], list[str]]:
        """The sorted names of a directory's subdirectories, and of its files."""
        mount = self._mount(url)
        if (names := globbing.bare_names(mount, url)) is not None:
            return sorted(names[0]), sorted(names[1])
        entries, start = mount.scandir(url), len(urls.as_directory(url))
        return (
            sorted(info.url[start:].rstrip("/") for info in entries if info.is_dir),
            [info.url[start:] for info in entries if not info.is_dir],
        )

    def find(
        self,
        url: URL,
        *,
        directories: bool = False,
        maxdepth: int | None = None,
        onerror: Callable[[OSError], object] | None = None,
    ) -> Iterator[FileInfo]:
        """Describe every file below a directory, streamed in the order of their URLs.

        With `directories`, those below it come too, each before what it holds. Links to
        directories are not followed. `onerror` is told of each directory that cannot be listed.
        """
        mount = self._mount(url := to_url(url))
        if maxdepth is not None:
            entries: Iterable[FileInfo] = _levels(mount, url, maxdepth, onerror)
        elif onerror and not mount.backend.capabilities.flat:
            entries = (i for _, i in Tree(mount, url).entries(follow_links=False, onerror=onerror))
        else:
            entries = mount.tree(url)
        if directories:
            return globbing.with_directories(url, entries)
        return (info for info in entries if not info.is_dir)

    def walk(
        self,
        url: URL,
        topdown: bool = True,
        onerror: Callable[[OSError], object] | None = None,
        followlinks: bool = False,
    ) -> Iterator[tuple[str, list[str], list[str]]]:
        """As `os.walk`, with sorted names. With no `onerror`, only absence is passed over."""
        yield from walk_levels(self, to_url(url), topdown, onerror, followlinks=followlinks)

    def glob(self, pattern: URL) -> list[str]:
        """Return the sorted URLs that match a pattern with `*`, `?`, `[...]` and `**`.

        Names that start with a dot match like any other. A final `/` keeps directories only.
        No link is followed from the first `**` on, and `d/**` leaves out `d` itself.
        """
        return globbing.glob(self._mount, to_url(pattern))

    def glob_entries(self, pattern: URL) -> list[FileInfo]:
        """As `glob`, with a description of each match."""
        return globbing.glob_entries(self._mount, to_url(pattern))

    def sign(self, url: URL, *, expires: int = 3600, method: str = "GET") -> str:
        """Return an HTTP URL that works without credentials for `expires` seconds."""
        url = to_url(url)
        return self._mount(url).backend.sign(url, expires, method)


def walk_levels(
    client: Listing,
    top: str,
    topdown: bool,
    onerror: Callable[[OSError], object] | None,
    *,
    followlinks: bool = False,
    maxdepth: int | None = None,
    names: Callable[[str], Iterable[Any]] | None = None,
) -> Iterator[_Level]:
    """As `Client.walk`. `names` may give a directory's subdirectories and files as mappings."""
    backend = client.backend(top)

    def scan(directory: str) -> _Level | OSError:
        try:
            inner, files = (names or client._names)(directory)
        except OSError as error:
            return error
        return directory, inner, files

    # For each directory on the way down: itself, and the listings of its subdirectories.
    stack: list[tuple[_Level | None, Iterator[_Level | OSError]]] = [(None, map(scan, [top]))]
    while stack:
        above, listings = stack[-1]
        level = next(listings, None)
        if level is None:
            stack.pop()
            if above is not None and not topdown:
                yield above
        elif not isinstance(level, OSError):
            if topdown:
                yield level
            inside = urls.as_directory(level[0])
            below = [inside + (name or "/") for name in level[1] if len(stack) != maxdepth]
            if not followlinks:
                below = [each for each in below if not backend.is_link(each)]
            ahead = min(backend.parallelism, _LISTED_AHEAD, len(below) or 1)
            stack.append((level, tasks.parallel_map(scan, below, ahead)))
        elif onerror is not None:
            onerror(level)
        elif not is_absence(level):
            raise level


def check_depth(maxdepth: int | None) -> None:
    if maxdepth is not None and maxdepth < 1:
        raise ValueError("maxdepth must be at least 1")


def _levels(
    mount: Mount, url: str, count: int, onerror: Callable[[OSError], object] | None
) -> list[FileInfo]:
    """List the first levels of a tree, with the directories of each side by side."""
    check_depth(count)

    def scan(directory: str) -> list[FileInfo]:
        try:
            return mount.scandir(directory)
        except FileNotFoundError:  # deleted since its parent was listed
            pass
        except OSError as error:
            if onerror is None:
                raise
            onerror(error)
        return []

    found = list(level := mount.scandir(url))
    for _ in range(count - 1):
        inner = [i.url for i in level if i.is_dir and not mount.backend.is_link(i.url)]
        if not inner:
            break
        limit = min(mount.backend.parallelism, _LISTED_AHEAD, len(inner))
        found += (level := [i for each in tasks.parallel_map(scan, inner, limit) for i in each])
    return sorted(found, key=tree_order)


def stat_or_none(client: Listing, url: URL, *, fresh: bool = False) -> FileInfo | None:
    """As `client.stat`, but None if nothing is there. A failure to find out is raised."""
    try:
        return client.stat(url, fresh=fresh)
    except OSError as error:
        if is_absence(error):
            return None
        raise


def forget_listings(client: Listing, url: str) -> None:
    """See to it that the next listings at a URL are fresh. Cached content stays."""
    if client._mount(url).settings.listing_ttl:
        client._caches.stat_cache.drop_listings()
