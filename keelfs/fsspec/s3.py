"""`keel+s3://`, with s3fs's options, path forms, `info` keys and directories."""

import contextlib
import datetime
import errno
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from keelfs import urls
from keelfs.errors import NoSuchBucketError, SettingError, os_error
from keelfs.filesystems import FileInfo
from keelfs.filesystems.s3.settings import S3Settings
from keelfs.fsspec import selecting
from keelfs.fsspec.filesystem import KeelFileSystem, add_twins
from keelfs.fsspec.options import refuse_unknown, take_settings
from keelfs.fsspec.s3_options import take_s3fs_options, take_write_args

# The keys of `info` that only a HEAD request tells: their headers, and what no header means.
_FROM_HEADERS = {
    "ContentType": ("content-type", None),
    "StorageClass": ("x-amz-storage-class", "STANDARD"),
    "VersionId": ("x-amz-version-id", None),
}
_METADATA = "x-amz-meta-"


class ObjectInfo(dict[str, Any]):
    """An `info` whose `ContentType`, `StorageClass` and `VersionId` are fetched when looked up."""

    __slots__ = ("headers",)
    headers: Callable[[str], Mapping[str, str]] | None

    def __getitem__(self, key: str) -> Any:
        if key in _FROM_HEADERS and self.headers is not None:
            headers = self.headers(self["name"])
            self.update({name: headers.get(*source) for name, source in _FROM_HEADERS.items()})
            self.headers = None
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in _FROM_HEADERS else super().get(key, default)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def _is_bucket(url: str) -> bool:
    return "/" not in url.removeprefix("s3://").rstrip("/")


class KeelS3FileSystem(KeelFileSystem):
    """Objects on S3, as `bucket/key`. A directory exists only while it holds something."""

    protocol: ClassVar[str | tuple[str, ...]] = "keel+s3"
    _url_start = "s3://"
    _spellings = ("s3://", *(f"{name}://" for name, usual in urls.ALIASES.items() if usual == "s3"))
    _lists_details = False
    _keeps_empty_directories = False

    def __init__(self, anon: bool = False, **options: Any) -> None:
        super().__init__(anon=anon, **options)

    @staticmethod
    def _tidy(path: str) -> str:
        return path.strip("/")

    @classmethod
    def _settings_for(cls, options: dict[str, Any]) -> dict[str, Any]:
        values = take_settings(options)
        take_s3fs_options(options, values)
        refuse_unknown(options)
        return values

    def _write_args(self, options: dict[str, Any]) -> Mapping[str, Any] | None:
        extra = take_write_args(options)
        if any(name.startswith("SSECustomer") for name in extra):
            raise SettingError("A customer's key goes in the filesystem's s3_additional_kwargs")
        if options.get("requester_pays") == self._settings.requester_pays:
            del options["requester_pays"]
        refuse_unknown(options)
        return extra or None

    @property
    def _settings(self) -> S3Settings:
        return self.client.configuration.under("", S3Settings)

    def _backend(self, url: str) -> Any:
        return self.client.backend(url)

    def split_path(self, path: Any) -> tuple[str, str, None]:
        """Return the bucket, the key, and no version."""
        bucket, _, key = self._as_given(path).removeprefix("s3://").partition("/")
        return bucket, key, None

    @property
    def endpoint_url(self) -> str | None:
        """The endpoint, if one was given to keelfs."""
        return self._settings.endpoint_url

    @property
    def anon(self) -> bool:
        """Whether requests go unsigned."""
        return self._settings.anonymous

    # Looking.

    def find(self, path: Any, maxdepth: int | None = None, *args: Any, **options: Any) -> Any:
        """List all below a directory. As in s3fs, a bucket lists itself only with `maxdepth`."""
        found = super().find(path, maxdepth, *args, **options)
        if maxdepth is not None or not _is_bucket(self._to_url(path)):
            return found
        bucket = self._strip_protocol(path)
        if isinstance(found, dict):
            return {name: info for name, info in found.items() if name != bucket}
        return [name for name in found if name != bucket]

    def _describe(self, info: FileInfo) -> dict[str, Any]:
        name = self._name_of(info)
        common = {"name": name, "Key": name, "size": info.size, "Size": info.size}
        if info.is_dir:
            return {**common, "type": "directory", "StorageClass": "DIRECTORY"}
        mtime = info.mtime_ns / 1e9
        described = ObjectInfo(
            common,
            type="file",
            ETag=f'"{info.version}"',
            LastModified=datetime.datetime.fromtimestamp(mtime, datetime.UTC),
            mtime=mtime,
            ContentType=None,
            StorageClass=None,
            VersionId=None,
        )
        described.headers = self._headers
        return described

    def _headers(self, path: Any) -> Mapping[str, str]:
        url = self._to_url(path)
        headers: Mapping[str, str] = self._backend(url).headers(url)
        return headers

    def metadata(self, path: Any, refresh: bool = False) -> dict[str, str]:
        """Return an object's user metadata."""
        return {
            name.removeprefix(_METADATA).replace("_", "-"): value
            for name, value in self._headers(path).items()
            if name.startswith(_METADATA)
        }

    def getxattr(self, path: Any, attr_name: str) -> str | None:
        """Return one item of an object's user metadata."""
        return self.metadata(path).get(attr_name.replace("_", "-"))

    def modified(self, path: Any, refresh: bool = False, **options: Any) -> datetime.datetime:
        """Return when an object was written. A directory has no time."""
        if self._stat(path, refresh).is_dir:
            raise os_error(errno.EISDIR, self._to_url(path))
        return super().modified(path, **options)

    def checksum(self, path: Any, refresh: bool = False) -> int:
        """Return an object's ETag as a number."""
        with contextlib.suppress(ValueError):
            return int((self._stat(path, refresh).version or "").partition("-")[0], 16)
        return super().checksum(path)

    def url(self, path: Any, expires: int = 3600, **options: Any) -> str:
        """s3fs's name for `sign`."""
        return self.sign(path, expires, **options)

    def sign(self, path: Any, expiration: int = 100, method: str = "GET", **options: Any) -> str:
        """Return a presigned URL, for `method` or s3fs's `client_method`."""
        if client_method := options.pop("client_method", None):
            method = client_method.removesuffix("_object").upper()
        return super().sign(path, expiration, method, **options)

    def _read(self, url: str, start: int, end: int | None) -> bytes:
        # Unlike `read_bytes`, this asks no second question of a missing key; nor does s3fs.
        return self.client.read_many([url], ranges=[(start, end)])[0]

    # Buckets and directories.

    def mkdir(self, path: Any, create_parents: bool = True, **options: Any) -> None:
        """Create a bucket. A directory in one needs no making, so nothing is sent for it."""
        if not options.get("acl"):
            options.pop("acl", None)
        options.pop("mode", None)  # S3 has none
        refuse_unknown(options)
        if _is_bucket(url := self._to_url(path)):
            if selecting.look_at(self.client, [url])[0]:
                raise os_error(errno.EEXIST, url)
            try:
                self._backend(url).create_bucket(url)
            finally:
                self.client.invalidate(url)
        elif not create_parents:
            self.makedirs(self.split_path(path)[0], exist_ok=True)  # raises for a missing bucket

    def makedirs(self, path: Any, exist_ok: bool = False) -> None:
        """As `mkdir`. With `exist_ok`, which every `fsspec.open` passes, no bucket is made."""
        if not exist_ok:
            return self.mkdir(path)
        url = self._to_url(path)
        with contextlib.suppress(PermissionError):
            if _is_bucket(url) and not self.client.exists(url):
                reason = "NoSuchBucket: the bucket does not exist; mkdir creates one"
                raise os_error(errno.ENOENT, url, reason, NoSuchBucketError)

    def rmdir(self, path: Any) -> None:
        """Delete an empty bucket, or the marker of an empty directory."""
        url = self._to_url(path)
        try:
            if _is_bucket(url):
                self._backend(url).remove_bucket(url)
                self.client.invalidate(url)
            else:
                self.client.rmdir(url)
        except OSError as error:
            if error.errno != errno.ENOTEMPTY:
                raise
            raise os_error(errno.ENOTEMPTY, url, error.strerror, FileExistsError) from None

    def rm_file(self, path: Any, **options: Any) -> None:
        """Delete one object. As on S3 itself, a missing one counts as deleted."""
        refuse_unknown(options)
        self.client.remove_many([self._to_url(path)])


add_twins(KeelS3FileSystem, "getxattr metadata url")


class S3FileSystem(KeelS3FileSystem):
    """The same under s3fs's name and protocols, for code that imports the class."""

    protocol = ("s3", "s3a")
