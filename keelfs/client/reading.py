"""The calls that read."""

import contextlib
import errno
import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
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


def _open_direct(
    mount: Mount, url: str, version: str | None, despite_cache: bool = False
) -> DirectFile | None:
    """Open a file that is read with no cache; None if this one is read through it."""
    if mount.enabled and not despite_cache:
        return None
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
        if file := _open_direct(mount, url, if_version):
            ranges: list[Range] | None = [(start, end)] if start or end is not None else None
            return _read_and_close(mount, file, ranges)[0]
        read = Read(mount, url, [(start, end)])
        return read.wait(newest(mount, url, read, if_version), None)[0]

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
        if file := _open_direct(mount, url, if_version):
            view = view[: max(file.info.size - offset, 0)]
            _read_and_close(mount, file, [(offset, offset + len(view))], [view])
            return len(view)
        read = Read(mount, url, [(offset, offset + len(view))], [view], exact=False)
        read.wait(newest(mount, url, read, if_version), None)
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
        if file := _open_direct(mount, url, if_version):
            results = _read_and_close(mount, file, wanted, views, progress)
        else:
            read = Read(mount, url, wanted, views)
            results = read.wait(newest(mount, url, read, if_version), progress)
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
        wanted: dict[str, list[Range]] = {}
        for index, url in enumerate(names):
            wanted.setdefault(url, []).append((0, None) if ranges is None else ranges[index])
        found: dict[str, Iterator[bytes | OSError]] = {}

        def failed(url: str, error: OSError) -> None:
            if not return_exceptions:
                raise error
            found[url] = itertools.repeat(error)

        async def read(job: tuple[Mount, str]) -> None:
            mount, url = job
            try:
                found[url] = iter(await Read(mount, url, wanted[url]).newest())
            except OSError as error:
                failed(url, error)

        remote = []
        for url, spans in wanted.items():
            try:
                if file := _open_direct(mount := self._mount(url), url, None):
                    whole = len(spans) == 1 and not spans[0][0] and spans[0][1] is None
                    found[url] = iter(_read_and_close(mount, file, None if whole else spans))
                else:
                    remote.append((mount, url))
            except OSError as error:
                failed(url, error)
        tasks.run(tasks.each(read, remote, batch_width(mount for mount, _ in remote)))
        return [next(found[url]) for url in names]

    def memory_map(
        self, url: URL, *, if_version: str | None = None, version_id: str | None = None
    ) -> memoryview:
        """Return a file's content as a read-only view. Local and memory files are not copied."""
        mount = self._mount_at(url := to_url(url), version_id)
        if (file := _open_direct(mount, url, if_version, despite_cache=True)) is None:
            return memoryview(self.read_bytes(url, if_version=if_version, version_id=version_id))
        with contextlib.closing(file):
            return file.memory_map()

    def _open_for_reading(
        self, url: str, version: str | None, version_id: str | None
    ) -> DirectReadFile | ReadFile:
        mount = self._mount(url) if version_id is None else self._mount_at(url, version_id)
        if file := _open_direct(mount, url, version):
            return DirectReadFile(file, self)
        read = Read(mount, url, [(0, window_size(mount))])
        head = read.wait(newest(mount, url, read, version), None)[0]
        reader = ReadFile(snapshot := Snapshot(mount, url, read.plan.file), head, self)
        if ColumnPrefetcher.suits(snapshot, head):
            reader.prefetcher = ColumnPrefetcher(snapshot, mount.caches.blocks.budget)
        return reader

    def _open_and_read(self, url: str) -> tuple[DirectReadFile | ReadFile, bytes]:
        mount = self._mount(url)
        if file := _open_direct(mount, url, None):
            return (direct := DirectReadFile(file, self)), direct.read()
        read = Read(mount, url, [(0, None)])
        content = read.wait(newest(mount, url, read, None), None)[0]
        reader = ReadFile(Snapshot(mount, url, read.plan.file), b"", self)
        reader.seek(len(content))
        return reader, content
