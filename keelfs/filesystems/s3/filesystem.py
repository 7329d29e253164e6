"""The S3 backend: files and directories in terms of keys and prefixes."""

import contextlib
import errno
import functools
from collections.abc import Callable, Iterable, Iterator
from xml.sax.saxutils import escape

from keelfs import tasks, urls
from keelfs.counters import Counters
from keelfs.errors import NoSuchBucketError, file_changed, invalid_url, os_error
from keelfs.filesystems.base import BuffersFor, FileSystem
from keelfs.filesystems.rules import check_condition, same_content, tree_order
from keelfs.filesystems.s3 import deleting, transport, write_args, writing
from keelfs.filesystems.s3.address import Address, parse
from keelfs.filesystems.s3.download import Download
from keelfs.filesystems.s3.listing import Listing, iso_time_ns
from keelfs.filesystems.s3.objects import Objects
from keelfs.filesystems.s3.requests import Request, Requester, XmlRequest
from keelfs.filesystems.s3.upload import MAX_PART, MIN_PART, WRITE_ID, Upload, content_md5
from keelfs.filesystems.types import Capabilities, FileInfo, WriteOptions, Writer
from keelfs.settings import Settings


class S3FileSystem(FileSystem):
    """Objects in buckets. A directory is a prefix that some key has, or a `name/` marker."""

    counts_requests = True
    reads_describe = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._requester = Requester(settings, self.counters)
        self._objects = Objects(self._requester)
        self.capabilities = Capabilities(
            remote=True,
            conditional_writes=not self._requester.is_google,  # it ignores the conditions
            directories=True,
            flat=True,
            write_args=True,
            mtime_resolution_ns=10**9,
        )

    def count_in(self, counters: Counters) -> None:
        self.counters = self._requester.counters = counters

    def key(self, url: str) -> str:
        return url if url.startswith("s3://") else "s3://" + self.path(url)

    def store_id(self, url: str) -> str:
        return self._requester.account.endpoint_url

    # Looking.

    def stat(self, url: str) -> FileInfo:
        address = parse(url)
        if not address.names_directory and (found := tasks.run(self._objects.head(address))):
            return found[0]
        try:
            if not address.bucket or self._listing(address).first(1) or not address.key:
                return FileInfo(url, 0, 0, True, None)
        except PermissionError:
            if address.names_directory:
                raise  # otherwise the server has said that the key is missing: that is enough
        except NoSuchBucketError as error:
            if address.key:
                raise
            raise os_error(errno.ENOENT, url, error.strerror) from None
        raise os_error(errno.ENOENT, url)

    def headers(self, url: str) -> dict[str, str]:
        """Return an object's HTTP headers, by lower-case name: type, metadata, storage class."""
        address = self._in_bucket(url)
        if address.names_directory or not (found := tasks.run(self._objects.head(address))):
            raise os_error(errno.ENOENT, url)
        return {name: text for name, text in found[1].items() if name != WRITE_ID}

    def _listing(self, address: Address, name_prefix: str = "", *, deep: bool = False) -> Listing:
        return Listing(self._requester, address, address.prefix + name_prefix, deep=deep)

    def _entries(self, address: Address, name_prefix: str, *, deep: bool) -> Iterator[FileInfo]:
        """List a directory, which must exist unless only some of its names are asked for."""
        listing = self._listing(address, name_prefix, deep=deep)
        own_marker = listing.root + address.prefix
        exists = bool(name_prefix) or not address.key
        for info in listing:
            exists = True
            if not info.is_dir:
                yield info
            elif info.url != own_marker:
                # In `a//` the last slash is all that tells the empty name from its parent.
                yield info if info.url.endswith("//") else info._replace(url=info.url[:-1])
        if not exists:
            is_file = not address.names_directory and tasks.run(self._objects.head(address))
            raise os_error(errno.ENOTDIR if is_file else errno.ENOENT, address.url)

    def scandir(self, url: str) -> Iterable[FileInfo]:
        return self.scandir_prefix(url, "")

    def scandir_prefix(self, url: str, prefix: str) -> Iterable[FileInfo]:
        if (address := parse(url)).bucket:
            parse(urls.as_directory(url) + prefix if prefix else url)  # it must be a key too
            return self._entries(address, prefix, deep=False)
        return [info for info in self._buckets(address) if info.name.startswith(prefix)]

    def tree(self, url: str, *, follow_links: bool = False) -> Iterator[FileInfo]:
        return self._entries(self._in_bucket(url), "", deep=True)

    def _in_bucket(self, url: str) -> Address:
        if not (address := parse(url)).bucket:
            raise invalid_url(url, "Malformed URL: s3:// must be followed by a bucket's name")
        return address

    def _buckets(self, address: Address) -> Iterator[FileInfo]:
        query: dict[str, str] = {}
        while True:
            xml = self._requester.call(XmlRequest("ListBuckets", "GET", address, query)).xml
            for item in xml.iterfind("Buckets/Bucket"):
                created = iso_time_ns(item.findtext("CreationDate", "")[:19])
                yield FileInfo(address.url + item.findtext("Name", ""), 0, created, True, None)
            if not (token := xml.findtext("ContinuationToken")):
                return
            query = {"continuation-token": token}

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
        address = self._in_bucket(url)
        if address.names_directory:
            raise os_error(errno.EISDIR, url)
        headers = self._objects.access_headers
        if unless_version is not None:
            headers = {**headers, "if-none-match": f'"{unless_version}"'}
        download = Download(address, headers, (start, end), buffers_for, pinned)
        if end is None or end > start:
            reply = await self._requester.send(download, (304, 416))
            if reply.status == 304 and download.info is not pinned:
                raise file_changed(url)  # back to `unless_version`, part way through another
            if reply.status != 416:
                return download.info if reply.ok else None
        # No byte lies in the range, so a GET says nothing about the object.
        if (found := await self._objects.head(address)) is None:
            raise os_error(errno.ENOENT, url)
        info = found[0]
        first, last, _ = slice(start, end).indices(info.size)
        if last > first or not same_content(info, download.info or info):
            raise file_changed(url)
        if unless_version is not None and info.version == unless_version:
            return None
        buffers_for(info)
        return info

    def read_into(self, url: str, offset: int, buffer: memoryview, version: str | None) -> int:
        def buffers_for(info: FileInfo) -> list[memoryview]:
            if version is not None and info.version != version:
                raise file_changed(url)
            return [buffer[: max(info.size - offset, 0)]]

        info = tasks.run(self.fetch(url, offset, offset + len(buffer), buffers_for))
        assert info is not None
        return min(max(info.size - offset, 0), len(buffer))

    # Writing.

    def _upload(
        self, url: str, options: WriteOptions, inherited: dict[str, str] | None = None
    ) -> Callable[[], Upload]:
        objects = self._objects.writing_with(options.write_args)
        return functools.partial(Upload, objects, self._in_bucket(url), options, inherited)

    def _check_early(self, url: str, options: WriteOptions) -> None:
        """Fail before the data is sent if the condition is false already. The commit decides."""
        if options.conditional and not options.once:
            with contextlib.suppress(PermissionError):
                found = tasks.run(self._objects.writing_with(options.write_args).head(parse(url)))
                check_condition(url, found and found[0], options)

    def create(self, url: str, options: WriteOptions) -> Writer:
        upload = self._upload(url, options)()
        self._check_early(url, options)
        self._prepare_for_exit(url)
        return writing.StreamWriter(upload, options.size_hint)

    def append(self, url: str, options: WriteOptions) -> Writer:
        if parse(url).names_directory:
            raise os_error(errno.EISDIR, url)
        self._objects.writing_with(options.write_args)  # bad ones fail now, not on closing
        self._prepare_for_exit(url)
        return super().append(url, options)

    def _prepare_for_exit(self, url: str) -> None:
        """A writer may be closed while the interpreter exits, too late to start anything."""
        transport.start()
        account = self._requester.account
        if not self.settings.anonymous and account.current_keys() is None:
            account.fetch_keys(url)

    def put(self, url: str, data: memoryview, options: WriteOptions) -> FileInfo:
        if len(data) > writing.PART:
            self._check_early(url, options)
        return writing.put(self._upload(url, options), data)

    def _headers_of(self, info: FileInfo) -> dict[str, str]:
        found = tasks.run(self._objects.head(parse(info.url)))
        if found is None or not same_content(found[0], info):
            raise file_changed(info.url)
        return found[1]

    def extend(self, old: FileInfo, options: WriteOptions) -> Writer:
        headers = self._headers_of(old)
        kept = write_args.content_headers(headers) | write_args.storage_headers(headers)
        upload = self._upload(old.url, options, kept)()
        if old.size < MIN_PART:  # too small to be a part
            return self.prefill(writing.StreamWriter(upload, None), old)
        try:
            # As few parts as will do, since none but the last may be small.
            count = -(-old.size // MAX_PART)
            writing.add_copied_parts(upload, old, -(-old.size // count), None)
        except BaseException:
            upload.abort()
            raise
        return writing.StreamWriter(upload, options.size_hint)

    def copy(
        self, source: FileInfo, url: str, options: WriteOptions, progress: Callable[[int], object]
    ) -> FileInfo:
        # Servers ignore conditions on CopyObject, but honour them on the completion of an upload.
        # Google cannot copy parts, and copies any size in one request.
        large = source.size > writing.COPY_PART and not self._requester.is_google
        in_parts = options.conditional or large
        given = self._objects.writing_with(options.write_args).write_headers
        keep = not in_parts and not write_args.content_headers(given)
        kept = None if keep else write_args.content_headers(self._headers_of(source))
        start = self._upload(url, options, kept)
        if in_parts and source.size:
            if source.size > writing.PART:
                self._check_early(url, options)
            return writing.copy_in_parts(start, source, progress)
        info = (
            start().put(memoryview(b"")) if in_parts else start().copy(source, keep_metadata=keep)
        )
        progress(source.size)
        return info

    # Deleting, and directories.

    def remove(self, url: str) -> None:
        with contextlib.suppress(PermissionError):  # deleting may be allowed where looking is not
            if self.stat(url).is_dir:
                raise os_error(errno.EISDIR, url)
        if (address := parse(url)).names_directory:
            raise os_error(errno.EISDIR, url)
        deleting.delete_one(self._requester, address)

    def remove_many(self, targets: Iterable[FileInfo]) -> None:
        addresses = (parse(tree_order(info)) for info in targets)
        deleting.delete_many(self._requester, (address for address in addresses if address.key))

    def remove_listed(self, url: str, listed: Iterable[FileInfo]) -> None:
        self.remove_many(listed)
        self._delete_marker(parse(url))

    def _delete_marker(self, address: Address) -> None:
        if address.key:
            deleting.delete_one(self._requester, address._replace(key=address.prefix))

    def _put_marker(self, address: Address) -> None:
        headers = self._objects.write_headers | content_md5(memoryview(b""))
        marker = address._replace(key=address.prefix)
        self._requester.call(Request("PutObject", "PUT", marker, None, headers))

    def mkdir(self, url: str) -> None:
        address = self._in_bucket(url)
        with contextlib.suppress(PermissionError):  # a bucket may allow Put and no listing
            super().mkdir(url)
            if not address.key:
                raise self._bucket_missing(url)
            above = urls.parent(url)
            if parse(above).key and not self._listing(parse(above)).first(1):
                raise os_error(errno.ENOTDIR if self.find_entry(above) else errno.ENOENT, url)
        if address.key:
            self._put_marker(address)

    def makedirs(self, url: str) -> None:
        address = self._in_bucket(url)
        with contextlib.suppress(PermissionError):
            if info := self.find_entry(url):
                if info.is_dir or self._listing(address).first(1):
                    return
                raise os_error(errno.EEXIST, url)
            if not address.key:
                raise self._bucket_missing(url)
        if address.key:
            self._put_marker(address)

    def _bucket_missing(self, url: str) -> OSError:
        reason = "NoSuchBucket: the bucket does not exist, and making a directory never creates one"
        return os_error(errno.ENOENT, url, reason, NoSuchBucketError)

    def rmdir(self, url: str) -> None:
        address = self._in_bucket(url)
        entries = self._listing(address).first(2)
        if any(self.path(info.url) != f"{address.bucket}/{address.prefix}" for info in entries):
            raise os_error(errno.ENOTEMPTY, url)
        if not address.key:
            raise os_error(errno.EPERM, url, "Removing a directory never deletes a bucket")
        if not entries:
            raise os_error(errno.ENOTDIR if self.find_entry(url) else errno.ENOENT, url)
        self._delete_marker(address)

    # The rest.

    def create_bucket(self, url: str) -> None:
        """Create the bucket of `url`, in the configured region."""
        address = self._in_bucket(url)._replace(key="")
        region = self._requester.account.region
        place = f"<LocationConstraint>{escape(region)}</LocationConstraint>"
        body = f"<CreateBucketConfiguration>{place}</CreateBucketConfiguration>".encode()
        content = None if region == "us-east-1" else memoryview(body)
        self._requester.call(Request("CreateBucket", "PUT", address, None, None, content))

    def remove_bucket(self, url: str) -> None:
        """Delete the bucket of `url`, which must be empty."""
        self._requester.call(
            Request("DeleteBucket", "DELETE", self._in_bucket(url)._replace(key=""))
        )

    def clean(self, url: str, before: float) -> int:
        return deleting.abort_uploads(self._requester, self._in_bucket(url), before)

    def content_hash(self, info: FileInfo) -> str | None:
        return info.version if len(info.version or "") == 32 else None

    def sign(self, url: str, seconds: int, method: str) -> str:
        address = self._in_bucket(url)
        with contextlib.suppress(OSError):  # only to learn the bucket's region
            tasks.run(self._objects.head(address))
        return self._requester.account.presign(address, seconds, method)
