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
        self._building: tasks.Future[Any] | None = None

    def building(self, url: str) -> tasks.Future[Any] | None:
        """Unless the URL's backend is there, start it on one thread for all who ask."""
        if self._client._mount(url, build=False) is not None:
            return None
        with tasks.mutex:
            if self._building is None or self._building.done or self._building.maybe_stranded:
                self._building = tasks.in_thread(self._client._mount, url)
            return tasks.follow(self._building)

    def _serves(self, url: str) -> bool:
        mount = self._client._mount(url, build=False)
        return mount is not None and mount.reads_describe

    def start_stat(self, url: str, fresh: bool) -> tasks.Future[FileInfo] | None:
        if not self._serves(url):
            return None
        return tasks.spawn(self._client._mount(url).stat_async(url, fresh))

    def start_read(
        self, url: str, start: int, end: int | None, version: str | None
    ) -> tasks.Future[list[bytes]] | None:
        if not self._serves(url):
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
        if not self._serves(url) or len(view := buffers.byte_view(data)) > _SMALL_WRITE:
            return None
        options = WriteOptions(overwrite, if_version, write_args=write_args)
        mount, options = self._client._prepare_write(url, options, durable)
        return tasks.spawn(mount.put_async(url, view, options))
