"""Files and directories in terms of keys and prefixes."""

import abc
import base64
import contextlib
import copy
import errno
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from keelfs import tasks, urls
from keelfs.errors import NoSuchBucketError, file_changed, os_error
from keelfs.filesystems.base import BuffersFor
from keelfs.filesystems.downloads import HttpFileSystem, VersionedDownload
from keelfs.filesystems.object_store import deleting, writing
from keelfs.filesystems.object_store.address import Address
from keelfs.filesystems.object_store.listing import Listing
from keelfs.filesystems.object_store.objects import Objects
from keelfs.filesystems.object_store.upload import Upload
from keelfs.filesystems.rules import same_content, tree_order
from keelfs.filesystems.types import Capabilities, FileInfo, Version, WriteOptions, Writer
from keelfs.settings import Settings

OWN_MARK = "/.keelfs-"
"""In the URL of every object that keelfs makes for its own use."""
_LONGEST_SIGNATURE = 7 * 86400


class ObjectStore(HttpFileSystem):
    """Objects in buckets. A directory is a prefix that some key has, or a `name/` marker."""

    root: str
    """The usual spelling of the scheme, such as `s3://`."""
    capabilities = Capabilities(
        remote=True,
        conditional_writes=True,
        directories=True,
        flat=True,
        write_args=True,
        mtime_resolution_ns=10**9,
    )
    takes_content_type = True

    def __init__(self, settings: Settings, objects: Objects) -> None:
        super().__init__(settings)
        self.objects = objects
        self.session = objects.requester.session
        self.counters = self.session.counters

    @abc.abstractmethod
    def upload(self, url: str, options: WriteOptions) -> Upload:
        """Start a write, sending nothing yet."""

    def is_hidden(self, info: FileInfo) -> bool:
        """Whether listings pass over an object that has `OWN_MARK` in its URL."""
        return False

    def in_tree_order(self, address: Address, entries: Iterator[FileInfo]) -> Iterator[FileInfo]:
        """Sort a deep listing, if the provider knows that its server does not."""
        return entries

    def key(self, url: str) -> str:
        if url.startswith(self.root):
            return url
        return self.root + url.partition("://")[2]

    def describe(self, url: str) -> Iterator[tuple[str, str]]:
        self.objects.requester.secret(url)
        credentials = self.objects.requester.credentials
        yield "credentials", f"from {credentials.origin}" if credentials else "none"

    # Looking.

    async def stat_async(self, url: str) -> FileInfo:
        address = self.objects.parse(url, in_bucket=False)
        if not address.names_directory and (info := await self.objects.describe(address)):
            return Version.of(info, address.version_id) if address.version_id else info
        if address.version_id:
            raise os_error(errno.ENOENT, url, "A directory has no versions")
        listing = Listing(self.objects, address)
        try:
            if not address.bucket or (await listing.page(limit=1)).entries or not address.key:
                return FileInfo(url, 0, 0, True, None)
            if address.names_directory and await self.objects.is_directory(address):
                return FileInfo(url, 0, 0, True, None)
        except PermissionError:
            if address.names_directory:
                raise  # otherwise the server has said that the key is missing: that is enough
        except NoSuchBucketError as error:
            if address.key:
                raise
            raise os_error(errno.ENOENT, url, error.strerror) from None
        raise listing.blame(os_error(errno.ENOENT, url))

    def headers(self, url: str) -> dict[str, str]:
        """Return an object's HTTP headers, by lower-case name: type, metadata, storage class."""
        address = self.objects.parse(url)
        if address.names_directory or not (found := tasks.run(self.objects.head(address))):
            raise os_error(errno.ENOENT, url)
        found[1].pop(self.objects.write_id_header, None)
        return found[1]

    def content_hash(self, info: FileInfo) -> str | None:
        digest = tasks.run(self.objects.headers_of(info)).get("content-md5")  # not if in parts
        return digest and base64.b64decode(digest).hex()

    def _entries(
        self, address: Address, name_prefix: str, *, deep: bool, to_delete: bool = False
    ) -> Iterator[FileInfo]:
        """List a directory, which must exist unless only some of its names are asked for."""
        own_marker = address.root + address.prefix
        exists = bool(name_prefix) or not address.key
        listing = Listing(self.objects, address, address.prefix + name_prefix, deep=deep)
        listed = listing.entries(to_delete=to_delete)
        for info in self.in_tree_order(address, listed) if deep else listed:
            exists = True
            if not info.is_dir:
                if OWN_MARK not in info.url or not self.is_hidden(info):
                    yield info
            elif info.url != own_marker:
                # In `a//` the last slash is all that tells the empty name from its parent.
                yield info if info.url.endswith("//") else info._replace(url=info.url[:-1])
        if not exists and not tasks.run(self.objects.is_directory(address)):
            is_file = not address.names_directory and tasks.run(self.objects.head(address))
            raise listing.blame(os_error(errno.ENOTDIR if is_file else errno.ENOENT, address.url))

    def scandir(self, url: str) -> Iterable[FileInfo]:
        return self.scandir_prefix(url, "")

    def scandir_prefix(self, url: str, prefix: str) -> Iterable[FileInfo]:
        if (address := self.objects.parse(url, in_bucket=False)).bucket:
            self.objects.parse(urls.as_directory(url) + prefix if prefix else url)  # a key too
            return self._entries(address, prefix, deep=False)
        return [info for info in self.objects.buckets(address) if info.name.startswith(prefix)]

    def tree(self, url: str, *, follow_links: bool = False) -> Iterator[FileInfo]:
        return self._entries(self.objects.parse(url), "", deep=True)

    def tree_to_delete(self, url: str) -> Iterator[FileInfo]:
        return self._entries(self.objects.parse(url), "", deep=True, to_delete=True)

    # Old versions.

    def versions(self, url: str) -> Iterator[Version]:
        address = self.objects.parse(url)
        listed = self.objects.versions(address)
        if not address.names_directory:  # the keys that only start like it come after it
            listed = itertools.takewhile(lambda each: each.url == url, listed)
        for each in listed:
            if each.version is not None and each.url[-1] != "/" and not self.is_hidden(each):
                yield each

    def at_version(self, url: str, version_id: str) -> "ObjectStore":
        view: Any = copy.copy(self)
        view.capabilities = self.capabilities._replace(writable=False)
        view.objects = copy.copy(self.objects)
        view.objects.version_id = version_id
        view.key = lambda url: f"{self.key(url)}\ud800{version_id}"  # no name has a surrogate
        view.width = lambda count: self.parallelism  # each file of a batch has a view of its own
        return view  # type: ignore[no-any-return]

    # Reading.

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
        address = self.objects.parse(url)
        if address.names_directory:
            raise os_error(errno.EISDIR, url)
        if start < 0 and not self.objects.reads_from_end:
            pinned = pinned or await self._describe_file(address)
            if unless_version is not None and pinned.version == unless_version:
                return None
            start, end, unless_version = max(pinned.size + start, 0), pinned.size, None
        download = VersionedDownload(start, end, buffers_for, pinned)
        if end is None or end > start:
            request = self.objects.download(address, download, unless_version)
            reply = await self.objects.requester.send(request, (304, 416))
            if reply.status == 304 and download.info is not pinned:
                raise file_changed(url)  # back to `unless_version`, part way through another
            if reply.status != 416:
                return download.info if reply.ok else None
        # No byte lies in the range, so a GET says nothing about the object.
        info = await self._describe_file(address)
        first, last, _ = slice(start, end).indices(info.size)
        if last > first or not same_content(info, download.info or info):
            raise file_changed(url)
        if unless_version is not None and info.version == unless_version:
            return None
        buffers_for(info)
        return info

    async def _describe_file(self, address: Address) -> FileInfo:
        info = await self.objects.describe(address)
        if info is None or info.is_dir:
            raise os_error(errno.EISDIR if info else errno.ENOENT, address.url)
        return info

    def sign(self, url: str, seconds: int, method: str) -> str:
        if method not in ("GET", "HEAD", "PUT", "DELETE"):
            raise ValueError(f"Cannot sign the method {method!r}")
        if not 0 < seconds <= _LONGEST_SIGNATURE:
            raise ValueError(f"A signed URL lasts from 1 to {_LONGEST_SIGNATURE} seconds (7 days)")
        if not (address := self.objects.parse(url)).key:
            raise os_error(errno.EISDIR, url)
        return self.objects.requester.presign(address, seconds, method)

    # Writing.

    def create(self, url: str, options: WriteOptions) -> Writer:
        upload = self.upload(url, options)
        upload.check_before_sending()
        self._prepare_for_exit(url)
        return writing.StreamWriter(upload, options.size_hint or 0)

    def append(self, url: str, options: WriteOptions) -> Writer:
        # What would fail on closing fails now.
        self.upload(url, options._replace(if_version="")).require_conditions()
        if options.if_version is None:
            self.upload(url, options._replace(overwrite=False)).require_conditions()
        self._prepare_for_exit(url)
        backend = copy.copy(self)  # reading the old object may take this write's encryption key
        backend.objects = self.objects.writing_with(options.write_args)
        return HttpFileSystem.append(backend, url, options)

    def rewrite(self, old: FileInfo, upload: Upload) -> Writer:
        """For `extend`: write what the upload's parts do not yet hold of `old`."""
        kept = upload.parts.size if upload.parts else 0
        size = old.size - kept + (upload.options.size_hint or 0)
        return self.prefill(writing.StreamWriter(upload, size), old, kept)

    def _prepare_for_exit(self, url: str) -> None:
        """A writer may be closed while the interpreter exits, too late to start anything."""
        self.session.start()
        self.objects.requester.secret(url)

    def put(self, url: str, data: memoryview, options: WriteOptions) -> FileInfo:
        return writing.put(self.upload(url, options), data)

    async def put_async(self, url: str, data: memoryview, options: WriteOptions) -> FileInfo:
        if len(data) > writing.PART:
            return await super().put_async(url, data, options)
        return await self.upload(url, options).put_async(data)

    # Deleting, and directories.

    def remove(self, url: str) -> None:
        address = self.objects.parse(url, in_bucket=False)
        try:
            is_dir = self.stat(url).is_dir
        except OSError as error:
            # Deleting may be allowed where looking is not, or takes the object's encryption key.
            if error.errno not in (errno.EACCES, errno.EPERM, errno.EINVAL):
                raise
            is_dir = address.names_directory
        if is_dir:
            raise os_error(errno.EISDIR, url)
        tasks.run(self.objects.delete(address))

    def remove_many(self, targets: Iterable[FileInfo]) -> None:
        addresses = (self.objects.parse(tree_order(info), in_bucket=False) for info in targets)
        deleting.delete_many(self.objects, (address for address in addresses if address.key))

    def remove_listed(self, url: str, listed: Iterable[FileInfo]) -> None:
        self.remove_many(listed)
        address = self.objects.parse(url)
        rest = tasks.spawn(Listing(self.objects, address).page(limit=2))
        self._delete_marker(address)
        if any(info.url != address.root + address.prefix for info in rest.result().entries):
            self.delete_leftovers(address)

    def _delete_marker(self, address: Address) -> None:
        if address.key:
            tasks.run(self.objects.delete(address._replace(key=address.prefix)))

    def delete_leftovers(self, address: Address) -> None:
        """Called when a directory is still listed after all that it showed has been deleted."""
        if not self._delete_hollow(address):  # some servers skip keys when deleting shifts a page
            skipped = Listing(self.objects, address, deep=True)
            self.remove_many(itertools.filterfalse(self.is_hidden, skipped))
            self._delete_hollow(address)

    def _delete_hollow(self, address: Address) -> bool:
        """Delete the subdirectories that some servers list after their last key has gone.

        Return False, and delete nothing, if there are keys below `address`.
        """
        keys = Listing(self.objects, address, deep=True).first(2)
        if any(info.url != address.root + address.prefix for info in keys):
            return False
        found = [address._replace(key=address.prefix)]
        for directory in found:
            below = (info.url for info in Listing(self.objects, directory) if info.is_dir)
            found += [each for each in map(self.objects.parse, below) if each.key != directory.key]
        for directory in reversed(found):
            self._delete_marker(directory)
        return True

    def mkdir(self, url: str) -> None:
        address = self.objects.parse(url)
        with contextlib.suppress(PermissionError):  # a bucket may allow writing and no listing
            super().mkdir(url)
            if not address.key:
                raise _bucket_missing(url)
            above = self.objects.parse(urls.parent(url))
            has_parent = above.key and self.objects.keeps_markers(address.bucket)
            if has_parent and not Listing(self.objects, above).first(1):
                self._require_directory(above, url)
        if address.key:
            self.objects.put_marker(address)

    def makedirs(self, url: str) -> None:
        address = self.objects.parse(url)
        with contextlib.suppress(PermissionError):
            if info := self.find_entry(url):
                if info.is_dir or Listing(self.objects, address).first(1):
                    return
                raise os_error(errno.EEXIST, url)
            if not address.key:
                raise _bucket_missing(url)
        if address.key:
            self.objects.put_marker(address)

    def rmdir(self, url: str) -> None:
        address = self.objects.parse(url)
        entries = Listing(self.objects, address).first(2)
        if any(info.url != address.root + address.prefix for info in entries):
            if not (address.key and self._delete_hollow(address)):
                raise os_error(errno.ENOTEMPTY, url)
            return
        if not address.key:
            raise os_error(errno.EPERM, url, "Removing a directory never deletes a bucket")
        if not entries:
            self._require_directory(address, url)
        self._delete_marker(address)

    def _require_directory(self, address: Address, url: str) -> None:
        if not ((info := self.find_entry(address.url)) and info.is_dir):
            raise os_error(errno.ENOTDIR if info else errno.ENOENT, url)


def _bucket_missing(url: str) -> OSError:
    reason = "NoSuchBucket: the bucket does not exist, and making a directory never creates one"
    return os_error(errno.ENOENT, url, reason, NoSuchBucketError)
