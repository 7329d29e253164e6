"""The S3 backend."""

import contextlib
import time
from collections.abc import Callable, Iterator
from html import escape
from typing import Any

from keelfs import tasks
from keelfs.filesystems.object_store.filesystem import ObjectStore
from keelfs.filesystems.object_store.requests import Request
from keelfs.filesystems.s3.conditions import ConditionalUpload
from keelfs.filesystems.s3.copying import CANNOT_COPY, Source
from keelfs.filesystems.s3.objects import S3Objects
from keelfs.filesystems.s3.probe import SCRATCH
from keelfs.filesystems.s3.requests import S3Requester
from keelfs.filesystems.s3.settings import S3Settings
from keelfs.filesystems.s3.upload import PUT, S3Upload
from keelfs.filesystems.types import FileInfo, WriteOptions, Writer

# S3 refuses a client whose clock is further off than this.
_SCRATCH_SECONDS = 15 * 60


class S3FileSystem(ObjectStore):
    root = "s3://"
    objects: S3Objects

    def __init__(self, settings: S3Settings) -> None:
        self._requester = S3Requester(settings)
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
        kind = ConditionalUpload if options.conditional else S3Upload
        return kind(self.objects, self.objects.parse(url), options)

    def decides_conditions(self, url: str) -> bool:
        both = (WriteOptions(overwrite=False), WriteOptions(if_version=""))
        verdicts = tasks.parallel_map(lambda each: self.upload(url, each).honoured(PUT), both, 2)
        return False not in list(verdicts)

    def attributes(self, info: FileInfo, *, moving: bool) -> dict[str, str]:
        """Never the encryption: this account's key may mean nothing to the other."""
        kept = Source(self.objects, info).carried(moving=moving, tags=moving)
        # Garage refuses a header that is not ASCII, and after a copy the source still has it.
        return {name: text for name, text in kept.items() if moving or text.isascii()}

    def extend(self, old: FileInfo, options: WriteOptions) -> Writer:
        Source(self.objects, old).begin_append(upload := self.upload(old.url, options))
        return self.rewrite(old, upload)

    def copy(
        self, source: FileInfo, url: str, options: WriteOptions, progress: Callable[[int], object]
    ) -> FileInfo | None:
        try:
            return Source(self.objects, source).copy(self.upload(url, options), progress)
        except OSError as error:
            if error.errno not in CANNOT_COPY:
                raise
            return None  # any other reason will show again when the client streams it

    def create_bucket(self, url: str, region: str | None = None) -> None:
        """Create the bucket of `url`, by default in the configured region."""
        address = self.objects.parse(url)._replace(key="")
        region = region or self._requester.account.region
        place = f"<LocationConstraint>{escape(region)}</LocationConstraint>"
        body = f"<CreateBucketConfiguration>{place}</CreateBucketConfiguration>".encode()
        content = None if region == "us-east-1" else memoryview(body)
        self._requester.call(Request("CreateBucket", "PUT", address, None, None, content))

    def remove_bucket(self, url: str) -> None:
        address = self.objects.parse(url)._replace(key="")
        self._requester.call(Request("DeleteBucket", "DELETE", address))

    def clean(self, url: str, before: float) -> int:
        address = self.objects.parse(url)
        return self.objects.abort_uploads(address, before, address.key)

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
