"""The S3 backend."""

import contextlib
import errno
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any
from xml.sax.saxutils import escape

from keelfs.filesystems.object_store import writing
from keelfs.filesystems.object_store.filesystem import ObjectStore
from keelfs.filesystems.object_store.requests import Request
from keelfs.filesystems.object_store.upload import MAX_PART
from keelfs.filesystems.s3 import cleaning, write_args
from keelfs.filesystems.s3.conditions import COMPLETE, COPY, PUT, SCRATCH, Conditions
from keelfs.filesystems.s3.copying import Source
from keelfs.filesystems.s3.objects import S3Objects
from keelfs.filesystems.s3.requests import S3Requester
from keelfs.filesystems.s3.settings import S3Settings
from keelfs.filesystems.s3.upload import MIN_PART, S3Upload
from keelfs.filesystems.types import FileInfo, WriteOptions, Writer

# How servers fail that cannot copy, or not a part, or not one of this size.
_CANNOT_COPY = (errno.ENOTSUP, errno.EINVAL)
# S3 refuses a client whose clock is further off than this.
_SCRATCH_SECONDS = 15 * 60


class S3FileSystem(ObjectStore):
    scheme = "s3"
    objects: S3Objects

    def __init__(self, settings: S3Settings) -> None:
        self._requester = S3Requester(settings)
        self._conditions = Conditions()
        super().__init__(settings, S3Objects(self._requester, settings.write_args))

    def store_id(self, url: str) -> str:
        return self._requester.account.endpoint_url

    def describe(self, url: str) -> Iterator[tuple[str, str]]:
        account = self._requester.account
        yield "endpoint", f"{account.endpoint_url}  (from {account.endpoint_origin})"
        yield "region", account.region
        yield "profile", account.session.profile or "default"
        yield from super().describe(url)

    def is_hidden(self, info: FileInfo) -> bool:
        """A probe is about to delete its object. What a crash left is a file like any other."""
        age = time.time() - info.mtime_ns / 1e9
        return info.name.startswith(SCRATCH) and age < _SCRATCH_SECONDS

    def upload(self, url: str, options: WriteOptions) -> S3Upload:
        return S3Upload(self.objects, self._conditions, self.objects.parse(url), options)

    def decides_conditions(self, url: str) -> bool:
        both = (WriteOptions(overwrite=False), WriteOptions(if_version=""))
        return all(self.upload(url, each).honoured(PUT) is not False for each in both)

    def attributes(self, info: FileInfo, *, moving: bool) -> dict[str, str]:
        """Return the headers that a copy under other settings should be written with."""
        source = Source(self, info)
        if moving:  # this account's key may mean nothing to the other
            return source.for_move(encryption=False)
        # Garage refuses a header that is not ASCII, and the original still has it.
        return {name: text for name, text in source.for_copy(tags=False).items() if text.isascii()}

    def extend(self, old: FileInfo, options: WriteOptions) -> Writer:
        source = Source(self, old)
        options = options._replace(inherited=source.for_move(encryption=True))
        if old.size >= MIN_PART and (upload := self.upload(old.url, options)).may_use_parts():
            try:
                # As few parts as will do, since none but the last may be small.
                count = -(-old.size // MAX_PART)
                source.copy_parts(upload, -(-old.size // count))
                return writing.StreamWriter(upload, options.size_hint)
            except BaseException as error:
                upload.abort()
                if getattr(error, "errno", None) not in _CANNOT_COPY:
                    raise
        size = old.size + (options.size_hint or 0)
        return self.prefill(writing.StreamWriter(self.upload(old.url, options), size), old)

    def copy(
        self, source: FileInfo, url: str, options: WriteOptions, progress: Callable[[int], object]
    ) -> FileInfo | None:
        try:
            return self._copy(source, url, options, progress)
        except OSError as error:
            if error.errno not in _CANNOT_COPY:
                raise
            return None  # any other reason will show again when the client streams it

    def _copy(
        self, source: FileInfo, url: str, options: WriteOptions, progress: Callable[[int], object]
    ) -> FileInfo:
        upload = self.upload(url, options)
        # Google cannot copy parts, and copies any size in one request.
        in_parts = source.size > writing.COPY_PART and not self._requester.is_google
        if options.conditional and not in_parts and not upload.honoured(COPY):
            # Many servers ignore a condition on CopyObject, and honour it on other requests.
            in_parts = upload.honoured(COMPLETE if source.size else PUT) is not False
        given = write_args.content_headers(upload.objects.write_headers)
        keep = not (in_parts or options.conditional or given)
        if keep and not options.moving:
            info = upload.copy(source, keep_metadata=True)
        else:
            original = Source(self, source)
            # CopyObject brings the tags along by itself.
            if options.moving:
                same_bucket = original.address.bucket == upload.address.bucket
                inherited = original.for_move(encryption=same_bucket, tags=in_parts)
            else:
                inherited = original.for_copy(tags=in_parts)
            start = functools.partial(self.upload, url, options._replace(inherited=inherited))
            if not in_parts:
                info = start().copy(source, keep_metadata=keep)
            elif not source.size:
                info = start().put(memoryview(b""))
            else:
                if source.size > writing.PART:
                    upload.check_early()
                size = writing.part_size(source.size, writing.COPY_PART)
                return writing.in_parts(start, lambda to: original.copy_parts(to, size, progress))
        progress(source.size)
        return info

    def create_bucket(self, url: str, region: str | None = None) -> None:
        """Create the bucket of `url`, by default in the configured region."""
        address = self.objects.parse(url)._replace(key="")
        region = region or self._requester.account.region
        place = f"<LocationConstraint>{escape(region)}</LocationConstraint>"
        body = f"<CreateBucketConfiguration>{place}</CreateBucketConfiguration>".encode()
        content = None if region == "us-east-1" else memoryview(body)
        self._requester.call(Request("CreateBucket", "PUT", address, None, None, content))

    def remove_bucket(self, url: str) -> None:
        """Delete the bucket of `url`, which must be empty."""
        address = self.objects.parse(url)._replace(key="")
        self._requester.call(Request("DeleteBucket", "DELETE", address))

    def clean(self, url: str, before: float) -> int:
        return cleaning.abort_uploads(self._requester, self.objects.parse(url), before)

    def content_hash(self, info: FileInfo) -> str | None:
        return info.version if len((info.version or "").partition("-")[0]) == 32 else None

    def sign(self, url: str, seconds: int, method: str) -> str:
        self._find_region(url)
        return super().sign(url, seconds, method)

    def botocore_client(self, url: str) -> Any:
        """Return a client for the calls that keelfs does not make, in the region of `url`."""
        self._find_region(url)
        bucket = self.objects.parse(url, in_bucket=False).bucket
        return self._requester.account.client(bucket, self._requester.secret(url))

    def _find_region(self, url: str) -> None:
        if (address := self.objects.parse(url, in_bucket=False)).bucket:
            with contextlib.suppress(OSError):
                self._requester.call(Request("HeadObject", "HEAD", address))
