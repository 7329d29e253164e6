"""`http://` and `https://`, on the session of fsspec's filesystem.

Its own calls will not do: `info` reports a 403 or a 500 as a missing file, and a read shows neither
its version nor whether the server honoured the range.
"""

import asyncio
import errno
from collections.abc import Coroutine, Iterator
from typing import Any, TypeVar

from keelfs import tasks, urls
from keelfs.errors import file_changed, os_error
from keelfs.filesystems.base import BuffersFor, FileSystem
from keelfs.filesystems.fsspec_backend.failures import translate, translated
from keelfs.filesystems.fsspec_backend.http_requests import Site
from keelfs.filesystems.fsspec_backend.instances import Instances
from keelfs.filesystems.types import Capabilities, FileInfo
from keelfs.settings import Settings

T = TypeVar("T")


class _OnLoop(tasks.Future[T]):
    """A coroutine on fsspec's event loop. Once this is done, it writes to no buffer."""

    def __init__(self, loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> None:
        super().__init__()
        self._loop = loop
        loop.call_soon_threadsafe(self._start, work)

    def _start(self, work: Coroutine[Any, Any, T]) -> None:
        self._task = self._loop.create_task(work)
        self._task.add_done_callback(self._settle)

    def _settle(self, task: asyncio.Task[T]) -> None:
        if task.cancelled():
            self.fail(tasks.Cancelled())
        elif (error := task.exception()) is None:
            self.finish(task.result())
        else:
            self.fail(error)

    def _interrupt(self) -> None:
        self._loop.call_soon_threadsafe(lambda: self._task.cancel())


class HttpBackend(FileSystem):
    """Files on web servers, to read. A directory is an index page whose URL ends in a slash."""

    capabilities = Capabilities(writable=False, remote=True, mtime_resolution_ns=10**9)
    counts_requests = True
    reads_describe = True

    def __init__(self, kind: Any, settings: Settings) -> None:
        super().__init__(settings)
        self._instances = Instances(kind, settings.backend_options or {})
        self._known: Site | None = None

    def _site(self, url: str) -> Site:
        with translated(url):
            fs = self._instances.shared()
        with tasks.mutex:
            if self._known is None or self._known.fs is not fs:
                self._known = Site(fs, self.settings, self.counters)
            return self._known

    def stat(self, url: str) -> FileInfo:
        site = self._site(url)
        return _OnLoop(site.fs.loop, site.stat(url)).result()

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
        site = self._site(url)
        work = site.fetch(url, start, end, buffers_for, pinned, unless_version)
        return await _OnLoop(site.fs.loop, work)

    def read_into(self, url: str, offset: int, buffer: memoryview, version: str | None) -> int:
        def buffers_for(info: FileInfo) -> list[memoryview]:
            if version is not None and info.version != version:
                raise file_changed(url)
            return [buffer[: max(info.size - offset, 0)]]

        info = tasks.run(self.fetch(url, offset, offset + len(buffer), buffers_for))
        assert info is not None
        return min(max(info.size - offset, 0), len(buffer))

    def scandir(self, url: str) -> Iterator[FileInfo]:
        return self.scandir_prefix(url, "")

    def scandir_prefix(self, url: str, prefix: str) -> Iterator[FileInfo]:
        if not self.stat(url).is_dir:
            raise os_error(errno.ENOTDIR, url)
        directory = urls.as_directory(url)
        try:
            self.counters.requests += 1
            links = self._site(url).fs.ls(directory, detail=False)
        except Exception as error:
            raise translate(error, url) from None
        inside = (link.removeprefix(directory).removeprefix("./") for link in links)
        names = sorted({name for name in inside if name.startswith(prefix) and _is_child(name)})
        files = [directory + name for name in names if not name.endswith("/")]
        yield from filter(None, tasks.parallel_map(self.find_entry, files, self.parallelism))
        for name in names:
            if name.endswith("/") and name[:-1] not in names:
                yield FileInfo(directory + name[:-1], 0, 0, True, None)


def _is_child(link: str) -> bool:
    """Whether a link names an entry, not a parent, another site or another sort order."""
    name = link.removesuffix("/")
    is_dots = name.lower().replace("%2e", ".") in ("", ".", "..")
    return not is_dots and not any(mark in name for mark in "/?#")
