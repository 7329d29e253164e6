"""The Google Cloud Storage backend."""

import contextlib
import errno
import itertools
from collections.abc import Callable, Iterator

from keelfs import tasks
from keelfs.errors import SettingError, os_error
from keelfs.filesystems.gcs import composing, resources
from keelfs.filesystems.gcs.objects import GCSObjects
from keelfs.filesystems.gcs.requests import API, Call, GCSRequester
from keelfs.filesystems.gcs.settings import GCSSettings, completed
from keelfs.filesystems.gcs.upload import GCSUpload
from keelfs.filesystems.object_store import writing
from keelfs.filesystems.object_store.address import Address
from keelfs.filesystems.object_store.filesystem import ObjectStore
from keelfs.filesystems.object_store.listing import Listing
from keelfs.filesystems.types import FileInfo, WriteOptions, Writer

# Below this, sending an object again is quicker than storing, composing and deleting a part.
_WORTH_COMPOSING = 1 << 20


class GCSFileSystem(ObjectStore):
    root = "gs://"
    objects: GCSObjects

    def __init__(self, settings: GCSSettings) -> None:
        self._requester = GCSRequester(completed(settings))
        super().__init__(settings, GCSObjects(self._requester))

    def store_id(self, url: str) -> str:
        return self._requester.endpoint_url

    def describe(self, url: str) -> Iterator[tuple[str, str]]:
        requester = self._requester
        yield "endpoint", requester.endpoint_url
        yield from super().describe(url)
        with contextlib.suppress(SettingError):
            yield "project", requester.project(requester.secret(url))

    def is_hidden(self, info: FileInfo) -> bool:
        return composing.upload_of(info.url) is not None

    def upload(self, url: str, options: WriteOptions) -> GCSUpload:
        return GCSUpload(self.objects, self.objects.parse(url), options)

    def _carried(self, info: FileInfo, *, storage: bool, key: bool) -> dict[str, str]:
        """The headers that go with an object's bytes, perhaps with its class and encryption key."""
        kept = {resources.MD5: False, resources.STORAGE_CLASS: storage, resources.KMS_KEY: key}
        headers = tasks.run(self.objects.headers_of(info))
        return {name: text for name, text in headers.items() if kept.get(name, True)}

    def attributes(self, info: FileInfo, *, moving: bool) -> dict[str, str]:
        return self._carried(info, storage=moving, key=False)

    def extend(self, old: FileInfo, options: WriteOptions) -> Writer:
        upload = self.upload(old.url, options)
        upload.inherit(kept := self._carried(old, storage=True, key=True))
        # Only objects that are stored alike can be composed.
        names = (resources.STORAGE_CLASS, resources.KMS_KEY)
        alike = all(upload.headers.get(name) == kept.get(name) for name in names)
        if old.size >= _WORTH_COMPOSING and alike:
            upload.compose(old)
        return self.rewrite(old, upload)

    def copy(
        self, source: FileInfo, url: str, options: WriteOptions, progress: Callable[[int], object]
    ) -> FileInfo:
        upload, moving = self.upload(url, options), options.moving
        # Google takes the metadata either all from the source or all from the request.
        keep = not (options.conditional or moving or upload.objects.write_headers)
        if not keep:
            same_bucket = self.objects.parse(source.url).bucket == upload.address.bucket
            upload.inherit(self._carried(source, storage=moving, key=moving and same_bucket))
        if source.size > writing.COPY_PART:
            tasks.run(upload.check_early())
        info = tasks.run(upload.copy(source, keep_metadata=keep))
        progress(source.size)
        return info

    def delete_leftovers(self, address: Address) -> None:
        self.remove_many(filter(self.is_hidden, Listing(self.objects, address, deep=True)))

    def clean(self, url: str, before: float) -> int:
        address = self.objects.parse(url)
        listings = [Listing(self.objects, address, deep=True)]
        if not address.names_directory:
            listings.append(Listing(self.objects, address, composing.prefix_for(address)))
        uploads: dict[str, list[FileInfo]] = {}
        for info in itertools.chain(*listings):
            if found := composing.upload_of(info.url):
                uploads.setdefault(found[1], []).append(info)
        old = [each for each in uploads.values() if max(i.mtime_ns for i in each) <= before * 1e9]
        self.remove_many(itertools.chain(*old))
        return len(old)

    def create_bucket(self, url: str, region: str | None = None) -> None:
        """Create the bucket of `url`, by default in Google's default location."""
        address = self.objects.parse(url)._replace(key="")
        query = {"project": self._requester.project(self._requester.secret(url))}
        bucket = {"name": address.bucket} | ({"location": region} if region else {})
        call = Call("CreateBucket", "POST", address, f"{API}/b", query, bucket)
        if not (reply := self._requester.call(call, (409,))).ok:
            raise os_error(errno.EEXIST, url, reply.reason)

    def remove_bucket(self, url: str) -> None:
        address = self.objects.parse(url)._replace(key="")
        call = Call("DeleteBucket", "DELETE", address, f"{API}/b/{address.bucket}")
        if not (reply := self._requester.call(call, (409,))).ok:
            raise os_error(errno.ENOTEMPTY, url, reply.reason)
