"""The backend contract in terms of an fsspec filesystem."""

import contextlib
import errno
import os
import posixpath
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import cachetools
from fsspec.asyn import AsyncFileSystem
from fsspec.spec import AbstractFileSystem

from keelfs import urls
from keelfs.errors import file_changed, os_error
from keelfs.filesystems.base import FileSystem
from keelfs.filesystems.fsspec_backend import calls, entries
from keelfs.filesystems.fsspec_backend.failures import translate
from keelfs.filesystems.fsspec_backend.instances import CONNECTIONS, Instances
from keelfs.filesystems.posix.names import is_staging
from keelfs.filesystems.rules import check_condition, same_content
from keelfs.filesystems.spool import SpooledWriter
from keelfs.filesystems.types import Capabilities, FileInfo, WriteOptions, Writer
from keelfs.settings import Settings
from keelfs.tasks import mutex

# These show an upload whole or not at all, and have directories only as parts of names.
_OBJECT_STORES = {"gcs", "gs", "hf", "lakefs", "oci", "oss", "s3", "tos"}
_READ_ONLY = {"data", "gist", "git", "libarchive", "tar", "zip"}
# Long enough for a walk to ask about the entries that it has just listed.
_LINKS_TTL = 1.0
# fsspec's URL parsers would cut a name at these characters.
_MASK, _UNMASK = str.maketrans("?#", "\0\1"), str.maketrans("\0\1", "?#")


def _has_own(kind: Any, name: str) -> bool:
    """Whether a class replaces fsspec's default for a method, blocking or not."""
    blocking = getattr(kind, name) is not getattr(AbstractFileSystem, name)
    twin = getattr(kind, "_" + name, None) if kind.async_impl else None
    return blocking or twin not in (None, getattr(AsyncFileSystem, "_" + name, None))


class FsspecBackend(FileSystem):
    """Files of another fsspec filesystem, made with the setting `backend_options`."""

    def __init__(self, kind: Any, settings: Settings) -> None:
        super().__init__(settings)
        self._kind, self._options = kind, settings.backend_options or {}
        self._protocols = (kind.protocol,) if isinstance(kind.protocol, str) else kind.protocol
        self._is_store = not _OBJECT_STORES.isdisjoint(self._protocols)
        self._moves = not self._is_store and _has_own(kind, "mv")
        self._servers: dict[str, Instances] = {}
        # The links in each directory listed lately: `info` follows them, and so cannot tell.
        self._links: cachetools.TTLCache[str, set[str]]
        self._links = cachetools.TTLCache(1024, _LINKS_TTL, settings.now)
        self.capabilities = Capabilities(
            writable=_READ_ONLY.isdisjoint(self._protocols),
            remote=True,
            directories=not self._is_store and _has_own(kind, "mkdir"),
            mtime_resolution_ns=10**9,
        )

    @property
    def parallelism(self) -> int:
        limit = self.settings.concurrency
        return limit if self._kind.async_impl else min(limit, CONNECTIONS)

    def key(self, url: str) -> str:
        scheme, path = urls.split_scheme(url)
        if (scheme := scheme.lower())[:-3] in self._protocols:
            scheme = f"{self._protocols[0]}://"
        if self.capabilities.directories and ("/." in path or "//" in path):
            host, slash, rest = path.partition("/")
            path = host + posixpath.normpath(slash + rest.lstrip("/")) + "/" * path.endswith("/")
        return scheme + path

    def _locate(self, url: str) -> tuple[Instances, str]:
        """The instances that reach a URL, and the path that they know it by."""
        scheme, rest = urls.split_scheme(url)
        host, slash, rest = rest.partition("/")
        masked = scheme.lower() + host + slash + rest.translate(_MASK)
        options = {**self._kind._get_kwargs_from_urls(masked), **self._options}
        path = self._kind._strip_protocol(masked).translate(_UNMASK).rstrip("/")
        with mutex:
            if (name := repr(options)) not in self._servers:
                self._servers[name] = Instances(self._kind, options)
        return self._servers[name], path or ("/" if "host" in options else self._kind.root_marker)

    @contextlib.contextmanager
    def _reach(self, url: str) -> Iterator[tuple[Any, str]]:
        try:
            instances, path = self._locate(url)
            with instances.borrowed() as fs:
                yield fs, path
        except Exception as error:
            raise translate(error, url) from None  # the original may show a password or a token

    # Looking.

    def _look(self, fs: Any, path: str, url: str) -> FileInfo:
        if path in ("", "/"):
            return FileInfo(url, 0, 0, True, None)
        calls.forget(fs, path)
        entry = fs.info(path)
        if entry["type"] != "directory" and entry.get("size") is None:
            with fs.open(path, "rb") as file:
                file.seek(0, os.SEEK_END)
                entry = {**entry, "size": file.tell()}
        return entries.describe(url, entry)

    def stat(self, url: str) -> FileInfo:
        with self._reach(url) as (fs, path):
            info = self._look(fs, path, url)
        if url.endswith("/") and not info.is_dir:
            raise os_error(errno.ENOTDIR, url)
        return info

    def _names_in(self, url: str) -> tuple[dict[tuple[str, bool], dict[str, Any]], set[str]]:
        """The entries, by name and whether each is a directory; and the names of the links."""
        try:
            with self._reach(url) as (fs, path):
                calls.forget(fs, path)
                listed = fs.ls(path, detail=True)
        except OSError as error:
            if error.errno not in (errno.EIO, errno.ENOENT) or self.stat(url).is_dir:
                raise
            listed = []
        named = {}
        for entry in listed:
            if entry["name"].strip("/") != path.strip("/"):  # a file, or a marker, lists as itself
                if entry["name"].endswith("/"):
                    entry = {**entry, "type": "directory"}
                name = entry["name"].rstrip("/").rpartition("/")[2]
                named[name, entry["type"] == "directory"] = entry
        if not named and not self.stat(url).is_dir:
            raise os_error(errno.ENOTDIR, url)
        links = {name for (name, _), entry in named.items() if entries.is_link(entry)}
        with mutex:
            self._links[self.key(urls.as_directory(url))] = links
        return named, links

    def scandir(self, url: str) -> Iterator[FileInfo]:
        for (name, _), entry in self._names_in(url)[0].items():
            if name in ("", ".", "..") or is_staging(name):
                continue
            below = urls.join(url, name)
            unsized = entry["type"] != "directory" and entry.get("size") is None
            if entries.is_link(entry) or unsized:
                yield self.find_entry(below) or FileInfo(below, 0, 0, False, None)
            else:
                yield entries.describe(below, entry)

    def is_link(self, url: str) -> bool:
        if self._is_store or self._locate(url)[1] in ("", "/"):
            return False
        directory = urls.as_directory(urls.parent(url))
        with mutex:
            links = self._links.get(self.key(directory))
        try:
            return urls.basename(url) in (self._names_in(directory)[1] if links is None else links)
        except (FileNotFoundError, NotADirectoryError):
            return False

    def _forget_links(self, url: str) -> None:
        with mutex:
            self._links.pop(self.key(urls.as_directory(urls.parent(url))), None)

    def descend(self, url: str, *args: Any, **options: Any) -> Iterator[FileInfo]:
        self._forget_links(url)  # before a tree is deleted, the caller asks whether it is a link
        return super().descend(url, *args, **options)

    # Reading.

    def read_into(self, url: str, offset: int, buffer: memoryview, version: str | None) -> int:
        with self._reach(url) as (fs, path):
            calls.forget(fs, path)
            try:
                data = calls.read(fs, path, offset, len(buffer)) if len(buffer) else b""
            except Exception:
                # A range past the end is an error to some, and so is the old version's range.
                info = self._look(fs, path, url)
                if version in (None, info.version) and (info.is_dir or offset < info.size):
                    raise
                data = b""
            # fsspec has no conditional reads. The version was this before, and must still be.
            if version is not None and self._look(fs, path, url).version != version:
                raise file_changed(url)
        if len(data) > len(buffer):
            raise os_error(errno.EIO, url, "The filesystem sent more than the range asked for")
        buffer[: len(data)] = data
        return len(data)

    # Writing.

    def create(self, url: str, options: WriteOptions) -> Writer:
        info = None if self._is_store or url.endswith("/") else self.find_entry(url)
        if url.endswith("/") or (info and info.is_dir):
            raise os_error(errno.EISDIR, url)
        # Nothing is sent before the commit, so that the other side sees no abandoned write.
        return SpooledWriter(url, lambda spool: self._publish(url, map(bytes, spool.chunks())))

    def _make_parents(self, url: str) -> None:
        try:
            self.makedirs(urls.parent(url))
        except FileExistsError:
            raise os_error(errno.ENOTDIR, url) from None

    def _publish(self, url: str, chunks: Iterable[bytes]) -> FileInfo:
        if self.capabilities.directories:
            self._make_parents(url)
        with self._reach(url) as (fs, path):
            if self._moves and self.settings.atomic_writes:
                calls.upload_beside(fs, path, chunks)
            else:
                calls.upload(fs, path, chunks)
            self._forget_links(url)
            return self._look(fs, path, url)

    def copy(
        self, source: FileInfo, url: str, options: WriteOptions, progress: Callable[[int], object]
    ) -> FileInfo | None:
        origin, old = self._locate(source.url)
        if not self._is_store or origin is not self._locate(url)[0]:
            return None
        if not same_content(self.stat(source.url), source):
            raise file_changed(source.url)
        before = self.find_entry(url) if options.moving else None
        with self._reach(url) as (fs, path):
            try:
                fs.cp_file(old, path)
            except NotImplementedError:
                return None
        info = self.find_entry(url)
        if info is None or info.size != source.size or info == before:
            return None  # the store may only have begun the copy
        progress(source.size)
        return info

    def rename(self, source: str, url: str, options: WriteOptions) -> bool:
        origin, old = self._locate(source)
        if not self._moves or origin is not self._locate(url)[0]:
            return False
        if current := self.find_entry(url):
            check_condition(url, current, options)
            if current.is_dir or self.stat(source).is_dir:
                return False  # some would move it into the directory
        self._make_parents(url)
        try:
            with self._reach(url) as (fs, path):
                calls.move(fs, old, path)
        finally:
            with mutex:
                self._links.clear()  # whole directories may have moved
        return True

    # Deleting, and directories.

    def remove(self, url: str) -> None:
        self._forget_links(url)
        info = self.find_entry(url)
        if (info is None or info.is_dir) and not self.is_link(url):
            raise os_error(errno.EISDIR if info else errno.ENOENT, url)
        with self._reach(url) as (fs, path):
            if info and info.is_dir and "sftp" in self._protocols:
                fs.ftp.remove(path)  # its `rm_file` takes a link to a directory for a directory
            else:
                calls.remove(fs, path)
        self._forget_links(url)

    def remove_listed(self, url: str, listed: Iterable[FileInfo]) -> None:
        self._forget_links(url)
        if self.is_link(url):
            raise os_error(errno.ENOTDIR, url)
        super().remove_listed(url, listed)

    def mkdir(self, url: str) -> None:
        super().mkdir(url)
        if self.capabilities.directories:
            try:
                with self._reach(url) as (fs, path):
                    fs.mkdir(path, create_parents=False)
            except OSError:
                super().mkdir(url)  # many do not say that another writer was first
                raise

    def rmdir(self, url: str) -> None:
        super().rmdir(url)
        if self.capabilities.directories:
            with self._reach(url) as (fs, path):
                fs.rmdir(path)

    def sign(self, url: str, seconds: int, method: str) -> str:
        if method != "GET":
            raise os_error(errno.ENOTSUP, url, "This filesystem can sign URLs only for GET")
        with self._reach(url) as (fs, path):
            return str(fs.sign(path, expiration=seconds))
