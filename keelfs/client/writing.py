"""The calls that write and delete."""

import contextlib
import errno
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from keelfs import buffers, tasks
from keelfs.buffers import Buffer
from keelfs.cache import Mount
from keelfs.client.routing import Routing, batch_width
from keelfs.client.spool import Spool
from keelfs.errors import os_error
from keelfs.filesystems import FileInfo, Progress, WriteOptions
from keelfs.urls import URL, as_directory, parent, scheme_of, split_scheme, to_url, to_urls

_REPORTED_EVERY = 100


def _counted(entries: Iterable[FileInfo], progress: Progress) -> Iterator[FileInfo]:
    """Pass a listing on, once its files have been counted."""
    listed: Spool[FileInfo] = Spool()
    done = total = 0
    for info in entries:
        listed.append(info)
        if not info.is_dir and (total := total + 1) % _REPORTED_EVERY == 0:
            progress(0, total)
    for info in listed:
        yield info
        if not info.is_dir and (done := done + 1) % _REPORTED_EVERY == 0 and done < total:
            progress(done, total)
    progress(total, total)


def _keeps_versions(mount: Mount, bucket: str) -> bool:
    with contextlib.suppress(OSError):  # the server has none, or does not tell
        # S3 names versions only where it keeps them. Google numbers every object.
        on_s3, versions = scheme_of(bucket) == "s3", mount.backend.versions(as_directory(bucket))
        return any(not v.is_current or (on_s3 and v.version_id != "null") for v in versions)
    return False


def write_new(client: Routing, url: str, data: bytes) -> FileInfo:
    """Create a durable file. `FileExistsError` means that this write never landed.

    After a lost reply, `write_bytes` also raises it if a rival has replaced the file since.
    """
    options = WriteOptions(overwrite=False, caller_retries=True)
    mount, options = client._prepare_write(url, options, durable=True)
    return mount.put(url, memoryview(data), options)


class Writing(Routing):
    """The part of `Client` that changes files and directories."""

    def write_bytes(
        self,
        url: URL,
        data: Buffer,
        *,
        overwrite: bool = True,
        if_version: str | None = None,
        durable: bool | None = None,
        write_args: Mapping[str, Any] | None = None,
    ) -> FileInfo:
        """Write a whole file in one step, and describe it. Missing parents are created."""
        target, view = to_url(url), buffers.byte_view(data)
        options = WriteOptions(overwrite, if_version, write_args=write_args)
        mount, options = self._prepare_write(target, options, durable)
        return mount.put(target, view, options)

    def write_many(
        self,
        files: Mapping[Any, Buffer],
        *,
        overwrite: bool = True,
        write_args: Mapping[str, Any] | None = None,
    ) -> list[FileInfo]:
        """Write `{url: data}` in parallel, and describe the files in that order.

        Each file is whole or absent. After a failure, some may have been written.
        """
        options = WriteOptions(overwrite, write_args=write_args)
        contents = zip(to_urls(files), map(buffers.byte_view, files.values()), strict=True)
        jobs = [(url, view, *self._prepare_write(url, options)) for url, view in contents]
        infos: dict[int, FileInfo] = {}

        async def write(index: int) -> None:
            url, view, mount, options = jobs[index]
            infos[index] = await mount.put_async(url, view, options)

        limit = batch_width(mount for _, _, mount, _ in jobs)
        if limit > 1:
            tasks.run(tasks.each(write, range(len(jobs)), limit))
            return [infos[index] for index in range(len(jobs))]
        return [mount.put(url, view, options) for url, view, mount, options in jobs]

    def mkdir(self, url: URL) -> None:
        """As `os.mkdir`. On S3 it writes a `name/` marker."""
        mount = self._writable(url := to_url(url))
        mount.mkdir(url)

    def makedirs(self, url: URL, *, exist_ok: bool = True) -> None:
        """As `os.makedirs`, but by default the directory may exist."""
        mount = self._writable(url := to_url(url))
        backend = mount.backend
        if not exist_ok and backend.find_entry(url):
            raise os_error(errno.EEXIST, url)
        if exist_ok or backend.capabilities.flat:
            mount.makedirs(url)
        else:  # of several that race, `mkdir` lets one win
            with contextlib.suppress(FileExistsError):  # a file, which `mkdir` reports better
                mount.makedirs(parent(url))
            mount.mkdir(url)

    def remove(self, url: URL) -> None:
        """As `os.remove`."""
        mount = self._writable(url := to_url(url))
        mount.remove(url)

    def remove_many(self, urls: Iterable[URL]) -> None:
        """Delete files in bulk. One that is not there counts as deleted."""
        groups: dict[Mount, list[FileInfo]] = {}
        for url in to_urls(urls):
            if url.endswith("/"):
                raise os_error(errno.EISDIR, url)
            groups.setdefault(self._writable(url), []).append(FileInfo(url, 0, 0, False, None))
        for mount, targets in groups.items():
            mount.remove_many(targets)

    def rmdir(self, url: URL) -> None:
        """As `os.rmdir`."""
        mount = self._writable(url := to_url(url))
        mount.rmdir(url)

    def rmtree(
        self,
        url: URL,
        *,
        progress: Progress | None = None,
        report: Callable[[str, str], object] | None = None,
    ) -> None:
        """As `shutil.rmtree`. A bucket is emptied, not deleted.

        `progress` counts files: first the total grows, then they are sent to be deleted, and
        `report` is told `("delete", url)` for each. Both are called by one thread at a time, and
        not where the backend has an `rmtree` of its own.
        """

        def watch(entries: Iterable[FileInfo]) -> Iterator[FileInfo]:
            for info in _counted(entries, progress) if progress else entries:
                if report and not info.is_dir:
                    report("delete", info.url)
                yield info

        self._refuse_manifest_below(url := to_url(url))
        self._writable(url).rmtree(url, watch if progress or report else None)

    def create_bucket(self, url: URL, *, region: str | None = None) -> None:
        """Create a bucket, which must not exist. By default it is in the configured region."""
        mount = self._bucket_mount(url := to_url(url))
        with contextlib.suppress(PermissionError):  # in us-east-1, creating it again would succeed
            if mount.backend.find_entry(url):
                raise os_error(errno.EEXIST, url)
        mount.create_bucket(url, region)

    def remove_bucket(
        self, url: URL, *, force: bool = False, progress: Progress | None = None
    ) -> None:
        """Delete an empty bucket. With `force`, its files are deleted first, as by `rmtree`.

        Versions are never deleted, so a bucket that keeps them is refused, and loses nothing.
        """
        mount = self._bucket_mount(url := to_url(url))
        try:  # first, so that a bucket that may not be deleted keeps its files
            mount.remove_bucket(url)
        except OSError as error:
            if not force or error.errno != errno.ENOTEMPTY:
                raise
            if _keeps_versions(mount, url):
                reason = "The bucket keeps versions, which keelfs never deletes; it is as it was"
                raise os_error(errno.ENOTEMPTY, url, reason) from None
            self.rmtree(url, progress=progress)
            mount.remove_bucket(url)

    def _bucket_mount(self, url: str) -> Mount:
        mount, name = self._writable(url), split_scheme(url)[1].removesuffix("/")
        if not mount.backend.capabilities.flat or not name or "/" in name:
            raise os_error(errno.EINVAL, url, "Expected a bucket's URL, such as s3://my-bucket")
        return mount

    def clean(self, url: URL, *, older_than: float = 86400) -> int:
        """Discard what crashed writers left below a directory, and return how many there were.

        These are staging files on POSIX and unfinished uploads on S3. One that is younger than
        `older_than` seconds is left alone, since its writer may be alive.
        """
        url = to_url(url)
        return self._writable(url).clean(url, time.time() - older_than)
