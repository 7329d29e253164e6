"""Whole files on local disk, from servers that will not send a part of one or state its size."""

import os
import tempfile
import weakref

import cachetools

from keelfs import tasks
from keelfs.filesystems.downloads import VersionedDownload
from keelfs.filesystems.types import FileInfo

_KEPT = 8
_STEP = 1 << 20


class Copy:
    def __init__(self, info: FileInfo) -> None:
        self.info = info
        self.file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.arrived: tasks.Future[None] = tasks.Future()
        weakref.finalize(self, self.file.close)

    def serve(self, download: VersionedDownload) -> None:
        download.expect(self.info)
        sink = download.sink_from(download.position)
        while not download.complete:
            tasks.check_cancelled()
            sink.write(os.pread(self.file.fileno(), _STEP, download.position))


class Copies:
    """The latest few, by URL, with those that are still arriving."""

    def __init__(self) -> None:
        self._copies: cachetools.LRUCache[str, Copy] = cachetools.LRUCache(_KEPT)

    def get(self, url: str) -> Copy | None:
        with tasks.mutex:
            copy = self._copies.get(url)
        return None if copy is None or copy.arrived.error or copy.arrived.maybe_stranded else copy

    def add(self, url: str, copy: Copy) -> None:
        with tasks.mutex:
            self._copies[url] = copy
