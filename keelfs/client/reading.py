"""The calls that read."""

import contextlib
import errno
import operator
from collections.abc import Iterable, Sequence
from typing import Literal, overload

from keelfs import buffers, tasks, urls
from keelfs.buffers import Buffer
from keelfs.cache import Mount
from keelfs.client.files.read_files import DirectReadFile, ReadFile, read_direct, views_of
from keelfs.client.routing import Routing, batch_width
from keelfs.errors import file_changed, is_absence, os_error
from keelfs.filesystems import DirectFile, Progress
from keelfs.reading import Snapshot
from keelfs.reading.parquet import ColumnPrefetcher
from keelfs.reading.ranges import Range
from keelfs.reading.read import Read
from keelfs.reading.snapshot import window_size
from keelfs.urls import URL, to_url, to_urls


def open_direct(mount: Mount, url: str, version: str | None) -> DirectFile | None:
    """Open a file that is read with no cache; None if this one is read through it."""
    return None if mount.enabled else _open_uncached(mount, url, version)


def _open_uncached(mount: Mount, url: str, version: str | None) -> DirectFile | None:
    try:
        file = mount.backend.open_direct(url)
    except OSError as error:
        if version is not None and is_absence(error):
            raise file_changed(url, "The file has been deleted") from None
        raise
    if file is not None:
        mount.count_request()
        if version is not None and file.info.version != version:
            file.close()
            raise file_changed(url)
    return file


def _read_newest(
    mount: Mount, url: str, read: Read, version: str | None, progress: Progress | None
) -> list[bytes]:
    return read.wait(newest(mount, url, read, version), progress)


async def newest(mount: Mount, url: str, read: Read, version: str | None) -> list[bytes]:
    """As `read.newest`, but a directory is not reported as missing."""
    try:
        return await read.newest(version)
    except FileNotFoundError as error:
        if mount.backend.capabilities.flat and is_absence(error):
            try:
                await mount.backend.stat_async(urls.as_directory(url))
            except OSError as other:
                if not is_absence(other) and not isinstance(other, PermissionError):
                    raise
            else:
                raise os_error(errno.EISDIR, url) from None
        raise


def _read_and_close(
    mount: Mount,
    file: DirectFile,
    ranges: list[Range] | None,
    views: list[memoryview] | None = None,
    progress: Progress | None = None,
) -> list[bytes]:
    """Read some ranges, or with None to the end, wherever the file's size puts that."""
    try:
        if ranges is None:
            results = [file.readall()]
            count = len(results[0])
        else:
            results = read_direct(file, ranges, views, progress)
            count = sum(map(len, results if views is None else views))
    finally:
        file.close()
    mount.count_read(count)
    return results


class Reading(Routing):
    """The part of `Client` that reads."""

    def read_bytes(
        self,
        url: URL,
        start: int = 0,
        end: int | None = None,
        *,
        if_version: str | None = None,
        version_id: str | None = None,
    ) -> bytes:
        """Return a file's content, or the part between bounds that work as in a slice."""
        url = to_url(url)
        mount = self._mount(url) if version_id is None else self._mount_at(url, version_id)
        if file := open_direct(mount, url, if_version):
            ranges: list[Range] | None = [(start, end)] if start or end is not None else None
            return _read_and_close(mount, file, ranges)[0]
        return _read_newest(mount, url, Read(mount, url, [(start, end)]), if_version, None)[0]

    def read_into(
        self,
        url: URL,
        buffer: Buffer,
        offset: int = 0,
        *,
        if_version: str | None = None,
        version_id: str | None = None,
    ) -> int:
        """Read from `offset` straight into `buffer`; return the count, short only at the end."""
        url, view, offset = to_url(url), buffers.writable_view(buffer), operator.index(offset)
        if offset < 0:
            raise ValueError("The offset cannot be negative")
        mount = self._mount_at(url, version_id)
        if file := open_direct(mount, url, if_version):
            view = view[: max(file.info.size - offset, 0)]
            _read_and_close(mount, file, [(offset, offset + len(view))], [view])
            return len(view)
        read = Read(mount, url, [(offset, offset + len(view))], [view], exact=False)
        _read_newest(mount, url, read, if_version, None)
        return read.plan.total

    def read_ranges(
        self,
        url: URL,
        ranges: Iterable[Range],
        *,
        into: Iterable[Buffer] | None = None,
        if_version: str | None = None,
        version_id: str | None = None,
        progress: Progress | None = None,
    ) -> list[bytes]:
        """Read `(start, end)` ranges of one version of a file, merged and in parallel.

        Return their bytes, or fill `into`: one buffer for each range, exactly as long.
        """
        url, wanted, views = to_url(url), list(ranges), views_of(into)
        mount = self._mount_at(url, version_id)
        if file := open_direct(mount, url, if_version):
            results = _read_and_close(mount, file, wanted, views, progress)
        else:
            results = _read_newest(
                mount, url, Read(mount, url, wanted, views), if_version, progress
            )
        return results if views is None else []

    @overload
    def read_many(
        self,
        urls: Iterable[URL],
        *,
        ranges: Sequence[Range] | None = None,
        return_exceptions: Literal[False] = False,
    ) -> list[bytes]: ...

    @overload
    def read_many(
        self, urls: Iterable[URL], *, ranges: Sequence[Range] | None = None, return_exceptions: bool
    ) -> list[bytes | OSError]: ...

    def read_many(
        self,
        urls: Iterable[URL],
        *,
        ranges: Sequence[Range] | None = None,
        return_exceptions: bool = False,
    ) -> list[bytes] | list[bytes | OSError]:
        """Read files in parallel, and return their contents in the order given.

        `ranges` holds a `(start, end)` for each URL; those of one file are read as by
        `read_ranges`. With `return_exceptions`, a failure takes its file's place in the result.
        """
        names = to_urls(urls)
        if ranges is not None and len(ranges) != len(names):
            raise ValueError(f"{len(names)} URLs need as many ranges, not {len(ranges)}")
        results: list[bytes | OSError] = [b""] * len(names)
        places: dict[str, list[int]] = {}
        for index, url in enumerate(names):
            places.setdefault(url, []).append(index)

        def wanted(url: str) -> list[Range]:
            return [(0, None) if ranges is None else ranges[index] for index in places[url]]

        def deliver(url: str, outcome: list[bytes] | OSError) -> None:
            if isinstance(outcome, OSError) and not return_exceptions:
                raise outcome
            for order, index in enumerate(places[url]):
                results[index] = outcome if isinstance(outcome, OSError) else outcome[order]

        async def read(job: tuple[Mount, str]) -> None:
            mount, url = job
            try:
                outcome = await Read(mount, url, wanted(url)).newest()
            except OSError as error:
                return deliver(url, error)
            deliver(url, outcome)

        remote = []
        for url in places:
            try:
                mount = self._mount(url)
                if (file := open_direct(mount, url, None)) is None:
                    remote.append((mount, url))
                else:
                    spans = wanted(url)
                    whole = len(spans) == 1 and not spans[0][0] and spans[0][1] is None
                    deliver(url, _read_and_close(mount, file, None if whole else spans))
            except OSError as error:
                deliver(url, error)
        limit = batch_width(mount for mount, _ in remote)
        tasks.run(tasks.each(read, remote, limit))
        return results

    def memory_map(
        self, url: URL, *, if_version: str | None = None, version_id: str | None = None
    ) -> memoryview:
        """Return a file's content as a read-only view. Local and memory files are not copied."""
        url = to_url(url)
        if (file := _open_uncached(self._mount_at(url, version_id), url, if_version)) is None:
            return memoryview(self.read_bytes(url, if_version=if_version, version_id=version_id))
        with contextlib.closing(file):
            return file.memory_map()

    def _open_for_reading(
        self, url: str, version: str | None, version_id: str | None
    ) -> DirectReadFile | ReadFile:
        mount = self._mount_at(url, version_id)
        if file := open_direct(mount, url, version):
            return DirectReadFile(file, self)
        read = Read(mount, url, [(0, window_size(mount))])
        head = _read_newest(mount, url, read, version, None)[0]
        reader = ReadFile(snapshot := Snapshot(mount, url, read.plan.file), head, self)
        if ColumnPrefetcher.suits(snapshot, head):
            reader.prefetcher = ColumnPrefetcher(snapshot, mount.caches.blocks.budget)
        return reader

    def _open_and_read(self, url: str) -> tuple[DirectReadFile | ReadFile, bytes]:
        mount = self._mount(url)
        if file := open_direct(mount, url, None):
            return (direct := DirectReadFile(file, self)), direct.read()
        read = Read(mount, url, [(0, None)])
        content = _read_newest(mount, url, read, None, None)[0]
        reader = ReadFile(Snapshot(mount, url, read.plan.file), b"", self)
        reader.seek(len(content))
        return reader, content
