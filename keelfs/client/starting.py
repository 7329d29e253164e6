"""The small calls as futures, for faces that must not block and need no thread for each."""

from collections.abc import Mapping
from typing import Any

from keelfs import buffers, tasks
from keelfs.buffers import Buffer
from keelfs.client.reading import newest
from keelfs.client.routing import Routing
from keelfs.filesystems import FileInfo, WriteOptions
from keelfs.reading.read import Read

_SMALL_WRITE = 1 << 20


class Starter:
    """Each `start_` method returns None if only the blocking call can do the work."""

    def __init__(self, client: Routing) -> None:
        self._client = client
        self._starting: tasks.Future[Any] | None = None

    def start_backend(self, url: str) -> tasks.Future[Any] | None:
        """Create the URL's backend on a thread, which callers share; None if it exists."""
        if self._client._mount(url, build=False) is not None:
            return None
        with tasks.mutex:
            if self._starting is None or self._starting.done or self._starting.maybe_stranded:
                self._starting = tasks.in_thread(self._client._mount, url)
            return tasks.follow(self._starting)

    def _never_blocks(self, url: str) -> bool:
        mount = self._client._mount(url, build=False)
        return mount is not None and mount.reads_describe

    def start_stat(self, url: str, fresh: bool) -> tasks.Future[FileInfo] | None:
        if not self._never_blocks(url):
            return None
        return tasks.spawn(self._client._mount(url).stat_async(url, fresh))

    def start_read(
        self, url: str, start: int, end: int | None, version: str | None
    ) -> tasks.Future[list[bytes]] | None:
        if not self._never_blocks(url):
            return None
        mount = self._client._mount(url)
        return tasks.spawn(newest(mount, url, Read(mount, url, [(start, end)]), version))

    def start_write(
        self,
        url: str,
        data: Buffer,
        overwrite: bool = True,
        if_version: str | None = None,
        durable: bool | None = None,
        write_args: Mapping[str, Any] | None = None,
    ) -> tasks.Future[FileInfo] | None:
        if not self._never_blocks(url) or len(view := buffers.byte_view(data)) > _SMALL_WRITE:
            return None
        options = WriteOptions(overwrite, if_version, write_args=write_args)
        mount, options = self._client._prepare_write(url, options, durable)
        return tasks.spawn(mount.put_async(url, view, options))
