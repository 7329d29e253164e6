"""The S3 backend: files and directories in terms of keys and prefixes."""

import contextlib
import errno
import functools
from collections.abc import Callable, Iterable, Iterator
from xml.sax.saxutils import escape

from keelfs import tasks, urls
from keelfs.errors import NoSuchBucketError, file_changed, invalid_url, os_error
from keelfs.filesystems.base import BuffersFor
from keelfs.filesystems.downloads import HttpFileSystem
from keelfs.filesystems.rules import check_condition, same_content, tree_order
from keelfs.filesystems.s3 import deleting, write_args, writing
from keelfs.filesystems.s3.address import Address, parse
from keelfs.filesystems.s3.conditions import (
    COMPLETE,
    COPY,
    PUT,
    SCRATCH,
    Conditions,
    is_live_scratch,
)
from keelfs.filesystems.s3.copying import NO_PART_COPY, Source
from keelfs.filesystems.s3.download import Download
from keelfs.filesystems.s3.listing import Listing, Orders, iso_time_ns
from keelfs.filesystems.s3.markers import Markers
from keelfs.filesystems.s3.objects import Objects
from keelfs.filesystems.s3.requests import Request, Requester, XmlRequest
from keelfs.filesystems.s3.settings import S3Settings
from keelfs.filesystems.s3.upload import MAX_PART, MIN_PART, WRITE_ID, Upload
from keelfs.filesystems.types import Capabilities, FileInfo, WriteOptions, Writer


class S3FileSystem(HttpFileSystem):
    """Objects in buckets. A directory is a prefix that some key has, or a `name/` marker."""

    takes_content_type = True
    settings: S3Settings

    def __init__(self, settings: S3Settings) -> None:
        super().__init__(settings)
        self._requester = Requester(settings, self.counters)
        self.session = self._requester.session
        self._objects = Objects(self._requester)
        self._conditions = Conditions()
        self._orders: Orders = {}
        self._markers = Markers(self._objects, self._listing)
        self.capabilities = Capabilities(
            remote=True,
            conditional_writes=True,
            directories=True,
            flat=True,
            write_args=True,
            mtime_resolution_ns=10**9,
        )

    def key(self, url: str) -> str:
        return url if url.startswith("s3://") else "s3://" + self.path(url)

    def store_id(self, url: str) -> str:
        return self._requester.account.endpoint_url

    # Looking.

    async def stat_async(self, url: str) -> FileInfo:
        address = parse(url)
        if not address.names_directory and (found := await self._objects.head(address)):
            return found[0]
        try:
            if not address.bucket or await self._listing(address).first_async(1) or not address.key:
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
        return Listing(
            self._requester, address, address.prefix + name_prefix, self._orders, deep=deep
        )

    def _entries(self, address: Address, name_prefix: str, *, deep: bool) -> Iterator[FileInfo]:
        """List a directory, which must exist unless only some of its names are asked for."""
        listing = self._listing(address, name_prefix, deep=deep)
        own_marker = listing.root + address.prefix
        exists = bool(name_prefix) or not address.key
        for info in listing:
            exists = True
            if not info.is_dir:
                if SCRATCH not in info.url or not is_live_scratch(info):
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

    # Writing.

    def _upload(self, url: str, options: WriteOptions) -> Callable[[], Upload]:
        objects = self._objects.writing_with(options.write_args)
        return functools.partial(Upload, objects, self._conditions, self._in_bucket(url), options)

    def decides_conditions(self, url: str) -> bool:
        """Tell whether the server honours `overwrite=False` and `if_version` at `url`."""
        both = (WriteOptions(overwrite=False), WriteOptions(if_version=""))
        return all(self._upload(url, each)().honoured(PUT) is not False for each in both)

    def _check_early(self, url: str, options: WriteOptions) -> None:
        """Fail before the data is sent if the condition is false already. The commit decides."""
        if options.conditional and not options.once:
            with contextlib.suppress(PermissionError):
                found = tasks.run(self._objects.writing_with(options.write_args).head(parse(url)))
                check_condition(url, found and found[0], options)

    def create(self, url: str, options: WriteOptions) -> Writer:
        upload = self._upload(url, options)()
        self._check_early(url, options)
        upload.require(PUT)
        self._prepare_for_exit(url)
        return writing.StreamWriter(upload, options.size_hint)

    def append(self, url: str, options: WriteOptions) -> Writer:
        # What would fail on closing fails now.
        self._upload(url, options._replace(if_version=""))().require(PUT)
        if options.if_version is None:
            self._upload(url, options._replace(overwrite=False))().require(PUT)
        self._prepare_for_exit(url)
        return super().append(url, options)

    def _prepare_for_exit(self, url: str) -> None:
        """A writer may be closed while the interpreter exits, too late to start anything."""
        self.session.start()
        if not self.settings.anonymous:
            self._requester.account.credentials.keys(url)

    def put(self, url: str, data: memoryview, options: WriteOptions) -> FileInfo:
        if len(data) > writing.PART:
            self._check_early(url, options)
            self._upload(url, options)().require(PUT)
        return writing.put(self._upload(url, options), data)

    async def put_async(self, url: str, data: memoryview, options: WriteOptions) -> FileInfo:
        if len(data) > writing.PART:
            return await super().put_async(url, data, options)
        return await self._upload(url, options)().put_async(data)

    def attributes(self, info: FileInfo, *, moving: bool) -> dict[str, str]:
        """Return the headers that a copy under other settings should be written with."""
        source = Source(self._objects, info)
        if moving:  # this account's key may mean nothing to the other
            return source.for_move(encryption=False)
        # Garage refuses a header that is not ASCII, and the original still has it.
        headers = write_args.content_headers(source.headers)
        return {name: text for name, text in headers.items() if text.isascii()}

    def extend(self, old: FileInfo, options: WriteOptions) -> Writer:
        source = Source(self._objects, old)
        start = self._upload(old.url, options._replace(inherited=source.for_move(encryption=True)))
        if old.size >= MIN_PART and (upload := start()).may_use_parts():
            try:
                # As few parts as will do, since none but the last may be small.
                count = -(-old.size // MAX_PART)
                source.copy_parts(upload, -(-old.size // count))
                return writing.StreamWriter(upload, options.size_hint)
            except BaseException as error:
                upload.abort()
                if getattr(error, "errno", None) not in NO_PART_COPY:
                    raise
        return self.prefill(writing.StreamWriter(start(), old.size + (options.size_hint or 0)), old)

    def copy(
        self, source: FileInfo, url: str, options: WriteOptions, progress: Callable[[int], object]
    ) -> FileInfo | None:
        upload = self._upload(url, options)()
        # Google cannot copy parts, and copies any size in one request.
        in_parts = source.size > writing.COPY_PART and not self._requester.is_google
        if options.conditional and not in_parts and not upload.honoured(COPY):
            # Many servers ignore a condition on CopyObject, and honour it on other requests.
            in_parts = upload.honoured(COMPLETE if source.size else PUT) is not False
        given = self._objects.writing_with(options.write_args).write_headers
        keep = not (in_parts or options.conditional or write_args.content_headers(given))
        if keep and not options.moving:
            info = upload.copy(source, keep_metadata=True)
        else:
            original = Source(self._objects, source)
            same_bucket = parse(source.url).bucket == parse(url).bucket
            # CopyObject brings the tags along by itself.
            if options.moving:
                inherited = original.for_move(encryption=same_bucket, tags=in_parts)
            else:
                inherited = original.for_copy(tags=in_parts)
            start = self._upload(url, options._replace(inherited=inherited))
            if not in_parts:
                info = start().copy(source, keep_metadata=keep)
            elif not source.size:
                info = start().put(memoryview(b""))
            else:
                if source.size > writing.PART:
                    self._check_early(url, options)
                return original.copy_in_parts(start, progress)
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
        address = parse(url)
        rest = tasks.spawn(self._listing(address).filled_page({"max-keys": "2"}))
        self._markers.delete(address)
        if any(parse(info.url).key != address.prefix for info in rest.result().entries):
            self._markers.delete_hollow(address)

    def mkdir(self, url: str) -> None:
        address = self._in_bucket(url)
        with contextlib.suppress(PermissionError):  # a bucket may allow Put and no listing
            super().mkdir(url)
            if not address.key:
                raise self._bucket_missing(url)
            above = urls.parent(url)
            has_parent = parse(above).key and self._markers.kept_in(address.bucket)
            if has_parent and not self._listing(parse(above)).first(1):
                raise os_error(errno.ENOTDIR if self.find_entry(above) else errno.ENOENT, url)
        self._markers.put(address)

    def makedirs(self, url: str) -> None:
        address = self._in_bucket(url)
        with contextlib.suppress(PermissionError):
            if info := self.find_entry(url):
                if info.is_dir or self._listing(address).first(1):
                    return
                raise os_error(errno.EEXIST, url)
            if not address.key:
                raise self._bucket_missing(url)
        self._markers.put(address)

    def _bucket_missing(self, url: str) -> OSError:
        reason = "NoSuchBucket: the bucket does not exist, and making a directory never creates one"
        return os_error(errno.ENOENT, url, reason, NoSuchBucketError)

    def rmdir(self, url: str) -> None:
        address = self._in_bucket(url)
        entries = self._listing(address).first(2)
        if any(self.path(info.url) != f"{address.bucket}/{address.prefix}" for info in entries):
            if not (address.key and self._markers.delete_hollow(address)):
                raise os_error(errno.ENOTEMPTY, url)
            return
        if not address.key:
            raise os_error(errno.EPERM, url, "Removing a directory never deletes a bucket")
        if not entries:
            raise os_error(errno.ENOTDIR if self.find_entry(url) else errno.ENOENT, url)
        self._markers.delete(address)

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
        return info.version if len((info.version or "").partition("-")[0]) == 32 else None

    def sign(self, url: str, seconds: int, method: str) -> str:
        address = self._in_bucket(url)
        with contextlib.suppress(OSError):  # only to learn the bucket's region
            tasks.run(self._objects.head(address))
        return self._requester.account.presign(address, seconds, method)
