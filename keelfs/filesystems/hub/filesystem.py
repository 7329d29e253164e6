"""Repositories are read through the transfer engine; all else goes to `HfFileSystem`."""

import copy
import errno
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from keelfs import http, tasks, urls
from keelfs.errors import os_error
from keelfs.filesystems.base import BuffersFor, FileSystem
from keelfs.filesystems.downloads import HttpFileSystem, VersionedDownload
from keelfs.filesystems.hub.address import Address
from keelfs.filesystems.hub.api import Api, Content
from keelfs.filesystems.hub.contents import Contents
from keelfs.filesystems.rules import tree_order
from keelfs.filesystems.types import Capabilities, FileInfo, Version, WriteOptions, Writer
from keelfs.filesystems.web.copies import Copies
from keelfs.filesystems.web.reading import Read
from keelfs.settings import HttpSettings

log = tasks.logger("keelfs.hf")

_LOOKUPS_AT_ONCE = 8


def _in_bucket(url: str) -> bool:
    return urls.split_scheme(url)[1].startswith("buckets/")


class HubFileSystem(HttpFileSystem):
    """A file's version is the hash of its content. A read stays with the commit that it found."""

    capabilities = Capabilities(remote=True)
    reads_describe = False
    _commit: str | None = None
    """Set in a copy that reads old versions."""

    def __init__(self, settings: HttpSettings) -> None:
        super().__init__(settings)
        self.session = http.Session(settings, self.counters, log)
        self._api = Api(settings, self.session)
        self._copies = Copies()
        self._contents = Contents(self._api)
        self._committing = tasks.PerProcess(tasks.RLock)

    @functools.cached_property
    def _library(self) -> FileSystem:
        with tasks.setup_lock:
            from huggingface_hub import HfFileSystem

            from keelfs.filesystems.fsspec_backend.filesystem import FsspecBackend

        return FsspecBackend(HfFileSystem, self.settings)

    def _address(self, url: str) -> Address:
        address = Address.parse(url)
        return address._replace(revision=self._commit) if self._commit else address

    def key(self, url: str) -> str:
        try:
            return self._address(url).spelling + "/" * url.endswith("/")
        except OSError:
            return super().key(url)

    def store_id(self, url: str) -> str:
        return self._api.endpoint

    def describe(self, url: str) -> Iterator[tuple[str, str]]:
        yield "endpoint", self._api.endpoint
        yield "credentials", tasks.run(self._api.describe_token())

    def pin(self, url: str) -> str:
        if _in_bucket(url) or (Address.parse(url).is_fixed and not self._commit):
            return url
        address = self._address(url)
        commit = self._api.commit(address)
        return address._replace(revision=commit).spelling + "/" * url.endswith("/")

    def versions(self, url: str) -> Iterator[Version]:
        """The commits that gave a file new content. This takes a request for each commit."""
        if _in_bucket(url) or url.endswith("/") or not (address := self._address(url)).path:
            raise os_error(errno.ENOTSUP, url, "Only a file in a repository has versions here")

        def describe(commit: tuple[str, int]) -> Version | None:
            try:
                info = tasks.run(self._api.locate(address._replace(revision=commit[0]))).info
            except FileNotFoundError:
                return None
            return Version.of(info._replace(mtime_ns=commit[1]), commit[0])

        history = tasks.parallel_map(describe, self._api.commits(address), _LOOKUPS_AT_ONCE)
        runs = itertools.groupby(history, lambda found: found and found.version)
        for index, (_, run) in enumerate(runs):
            if oldest := list(run)[-1]:
                yield Version.of(oldest, oldest.version_id, index == 0)

    def at_version(self, url: str, version_id: str) -> "HubFileSystem":
        if _in_bucket(url):
            raise os_error(errno.ENOTSUP, url, "A bucket on the Hub keeps no old versions")
        if not Address.parse(url)._replace(revision=version_id).is_fixed:
            raise os_error(errno.EINVAL, url, "A version_id on the Hub is a commit's 40 digits")
        view = copy.copy(self)
        view.capabilities, view._commit = self.capabilities._replace(writable=False), version_id
        return view

    # Reading.

    async def stat_async(self, url: str) -> FileInfo:
        if _in_bucket(url):
            return await self._library.stat_async(url)
        address = self._address(url)
        if address.path and not url.endswith("/"):
            try:
                info = (await self._contents.locate(address)).info
                return Version.of(info, self._commit) if self._commit else info
            except FileNotFoundError:
                pass
        await self._api.check_directory(address)
        return FileInfo(url, 0, 0, True, None)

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
        if _in_bucket(url):
            return await self._library.fetch(
                url, start, end, buffers_for, pinned=pinned, unless_version=unless_version
            )
        info = pinned or await self.stat_async(url)
        if info.is_dir:
            raise os_error(errno.EISDIR, url)
        if info.version == unless_version:
            return None
        content = await self._contents.find(self._address(url), info.version)
        download = VersionedDownload(start, end, buffers_for, info)
        download.expect(info)  # so that a long read's other pieces start now
        try:
            await self._read(url, content, download)
        except PermissionError:
            if not content.storage_url:
                raise
            renewed = await self._contents.locate(content.address._replace(url=url))  # it expired
            await self._read(url, renewed, download)
        return info

    async def _read(self, url: str, content: Content, download: VersionedDownload) -> None:
        location = content.storage_url or self._api.endpoint + content.address.file_target
        request = await self._api.request(url, location)
        await Read(request, self._copies, download, content.info).run()

    def _entries(self, url: str, *, recursive: bool) -> Iterator[FileInfo]:
        address = self._address(url)
        if recursive:  # so that a copy of the tree is of one commit, however long it takes
            self._contents.note_listing(address, commit := self._api.commit(address))
            address = address._replace(revision=commit)
        try:
            yield from self._api.entries(address, recursive=recursive)
        except FileNotFoundError:
            if not self.stat(url).is_dir:
                raise os_error(errno.ENOTDIR, url) from None
            raise

    def scandir(self, url: str) -> Iterable[FileInfo]:
        return (
            self._library.scandir(url) if _in_bucket(url) else self._entries(url, recursive=False)
        )

    def tree(self, url: str, *, follow_links: bool = False) -> Iterator[FileInfo]:
        if _in_bucket(url):
            return self._library.tree(url)
        return iter(sorted(self._entries(url, recursive=True), key=tree_order))

    # Each change is a commit of its own.

    @contextmanager
    def _turn(self, url: str) -> Iterator[None]:
        """Commits go one at a time: the Hub refuses one that another has overtaken."""
        with nullcontext() if _in_bucket(url) else self._committing.get():
            tasks.check_cancelled()  # the wait may have been long
            yield

    def create(self, url: str, options: WriteOptions) -> Writer:
        return _Commit(self._library.create(url, options), self._turn(url), lambda: self.stat(url))

    def copy(
        self, source: FileInfo, url: str, options: WriteOptions, progress: Callable[[int], object]
    ) -> FileInfo | None:
        with self._turn(url):
            now = None if isinstance(source, Version) else self.find_entry(source.url)
            if now is None or now.version != source.version:
                return None  # a read can still reach the commit that had this version
            copied = self._library.copy(self._library.stat(source.url), url, options, progress)
            return copied and self.stat(url)

    def remove(self, url: str) -> None:
        with self._turn(url):
            self._library.remove(url)


class _Commit(Writer):
    """A writer that waits its turn, and describes its file as reads do, unlike the library."""

    def __init__(
        self, writer: Writer, turn: AbstractContextManager[object], describe: Callable[[], FileInfo]
    ) -> None:
        self._writer, self._turn, self._describe = writer, turn, describe

    def write(self, data: memoryview) -> None:
        self._writer.write(data)

    def commit(self) -> FileInfo:
        with self._turn:
            self._writer.commit()
            return self._describe()

    def abort(self) -> None:
        self._writer.abort()
