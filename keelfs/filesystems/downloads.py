"""What the backends that read over HTTP share."""

from keelfs import http, tasks
from keelfs.counters import Counters
from keelfs.errors import file_changed
from keelfs.filesystems.base import BuffersFor, FileSystem
from keelfs.filesystems.rules import same_content
from keelfs.filesystems.types import FileInfo


class VersionedDownload(http.Download):
    """A download whose replies must all be of one version."""

    def __init__(
        self, start: int, end: int | None, buffers_for: BuffersFor, pinned: FileInfo | None
    ) -> None:
        super().__init__(start, end, pinned.size if pinned else None)
        self.info = pinned
        self._buffers_for = buffers_for

    def expect(self, info: FileInfo) -> None:
        """Check the version that a reply's head gives, before any of its body is stored."""
        if self.info is not None and not same_content(info, self.info):
            raise file_changed(info.url)
        if not self.placed:
            self.info = info
            self.place(info.size, self._buffers_for(info))


class HttpFileSystem(FileSystem):
    """A backend that has its own `stat_async` and `fetch`, and so needs no thread for them."""

    counts_requests = True
    reads_describe = True
    session: http.Session

    def count_in(self, counters: Counters) -> None:
        self.counters = self.session.counters = counters

    def width(self, count: int) -> int:
        return self.session.limits.width(count)

    def streams_for(self, size: int) -> int:
        return self.session.limits.streams_for(size)

    @property
    def streams(self) -> int:
        return self.session.limits.streams.count

    def stat(self, url: str) -> FileInfo:
        return tasks.run(self.stat_async(url))

    def read_into(self, url: str, offset: int, buffer: memoryview, version: str | None) -> int:
        def buffers_for(info: FileInfo) -> list[memoryview]:
            if version is not None and info.version != version:
                raise file_changed(url)
            return [buffer[: max(info.size - offset, 0)]]

        info = tasks.run(self.fetch(url, offset, offset + len(buffer), buffers_for))
        assert info is not None
        return min(max(info.size - offset, 0), len(buffer))
