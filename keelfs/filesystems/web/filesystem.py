"""The web backend: files to read, and index pages as directories."""

import contextlib
import errno
import html.parser
from collections.abc import Iterator
from urllib.parse import urljoin

from keelfs import http, tasks, urls
from keelfs.errors import os_error
from keelfs.filesystems.base import BuffersFor
from keelfs.filesystems.downloads import HttpFileSystem, VersionedDownload
from keelfs.filesystems.types import Capabilities, FileInfo
from keelfs.filesystems.web.copies import Copies
from keelfs.filesystems.web.options import Options
from keelfs.filesystems.web.reading import Read, Stat
from keelfs.filesystems.web.requests import Get
from keelfs.settings import HttpSettings

log = tasks.logger("keelfs.http")


class WebFileSystem(HttpFileSystem):
    """Files on web servers, to read. A directory is an index page whose URL ends in a slash."""

    capabilities = Capabilities(writable=False, remote=True, mtime_resolution_ns=10**9)

    def __init__(self, settings: HttpSettings) -> None:
        super().__init__(settings)
        self.session = http.Session(settings, self.counters, log)
        self._options = Options(settings)
        self._copies = Copies()

    def _get(self, url: str) -> Get:
        return Get(self.session, self._options, url)

    async def stat_async(self, url: str) -> FileInfo:
        info = await Stat(self._get(url), self._copies).run()
        assert info is not None
        return info

    async def fetch(
        self,
        url: str,
        start: int,
        end: int | None,
        buffers_for: BuffersFor,
        *,
        pinned: FileInfo | None = None,
        unless_version: str | None = None,
    ) -> FileInfo | None:
        download = VersionedDownload(start, end, buffers_for, pinned)
        return await Read(self._get(url), self._copies, download).run(unless_version)

    def scandir(self, url: str) -> Iterator[FileInfo]:
        return self.scandir_prefix(url, "")

    def scandir_prefix(self, url: str, prefix: str) -> Iterator[FileInfo]:
        if not self.stat(url).is_dir:
            raise os_error(errno.ENOTDIR, url)
        directory = urls.as_directory(url)
        page = tasks.run(self._get(directory).document())
        links = _Links(base := page.url.partition("?")[0])
        links.feed(page.content.decode(errors="replace"))
        inside = (link[len(base) :] for link in links.targets if link.startswith(base))
        names = {name for name in inside if name.startswith(prefix) and _is_child(name)}
        files = [directory + name for name in sorted(names) if not name.endswith("/")]
        yield from filter(None, tasks.parallel_map(self.find_entry, files, self.streams))
        for name in names:
            if name.endswith("/") and name[:-1] not in names:
                yield FileInfo(directory + name[:-1], 0, 0, True, None)


class _Links(html.parser.HTMLParser):
    def __init__(self, base: str) -> None:
        super().__init__()
        self._base = base
        self.targets: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (target := dict(attrs).get("href")):
            with contextlib.suppress(ValueError):  # not a URL
                self.targets.append(urljoin(self._base, target))


def _is_child(link: str) -> bool:
    """Whether a link names an entry, not a parent, another site or another sort order."""
    name = link.removesuffix("/")
    is_dots = name.lower().replace("%2e", ".") in ("", ".", "..")
    return not is_dots and not any(mark in name for mark in "/?#")
