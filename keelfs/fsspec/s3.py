"""`keel+s3://`, with s3fs's options, path forms, `info` keys and directories."""

import contextlib
import copy
import datetime
import errno
import functools
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

from keelfs import urls
from keelfs.client import empty_directories, selecting
from keelfs.errors import NoSuchBucketError, SettingError, is_absence, os_error
from keelfs.filesystems import FileInfo
from keelfs.filesystems.types import version_id_of
from keelfs.fsspec.base import restore
from keelfs.fsspec.filesystem import add_twins
from keelfs.fsspec.options import refuse_unknown, take_settings
from keelfs.fsspec.s3_options import attribute, take_s3fs_options, take_write_args
from keelfs.fsspec.s3_versions import Versions

# The keys of `info` that only a HEAD request tells: their headers, and what no header means.
_FROM_HEADERS = {
    "ContentType": ("content-type", None),
    "StorageClass": ("x-amz-storage-class", "STANDARD"),
    "VersionId": ("x-amz-version-id", None),
}
_OF_COPY_OBJECT = {"MetadataDirective", "TaggingDirective", "preserve_etag"}
_VERBS = ("DELETE", "GET", "HEAD", "PUT")


class ObjectInfo(dict[str, Any]):
    """An `info` whose `ContentType`, `StorageClass` and `VersionId` are fetched when looked up."""

    __slots__ = ("headers",)
    headers: Callable[[], Mapping[str, str]] | None

    def __getitem__(self, key: str) -> Any:
        if key in _FROM_HEADERS and self.headers is not None:
            headers = self.headers()
            self.update({name: headers.get(*source) for name, source in _FROM_HEADERS.items()})
            self.headers = None
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in _FROM_HEADERS else super().get(key, default)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def _is_bucket(url: str) -> bool:
    return "/" not in url.removeprefix("s3://").rstrip("/")


class _Session:
    """Stands for aiobotocore's client. Each method is awaited, and there is nothing to close."""

    def __init__(self, fs: Any, refresh: bool = False, kwargs: Any = None) -> None:
        self._fs = fs

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._fs._backend("s3://").botocore_client("s3://"), name)
        return functools.partial(self._fs._call_s3, name) if callable(found) else found

    async def close(self) -> None:
        pass


def _other_call(name: str, *, changes: bool = False) -> Callable[..., Any]:
    def method(self: "KeelS3FileSystem", path: Any, *args: Any, **options: Any) -> Any:
        from keelfs.filesystems.s3.other_calls import OtherCalls  # it imports botocore

        url = self._to_url(path)
        try:
            return getattr(OtherCalls(self._backend(url), url), name)(*args, **options)
        finally:
            if changes:
                self.client.invalidate(url)

    return method


class KeelS3FileSystem(Versions):
    """Objects on S3, as `bucket/key`. A directory exists only while it holds something."""

    protocol: ClassVar[str | tuple[str, ...]] = "keel+s3"
    _url_start = "s3://"
    _spellings = ("s3://", *(f"{name}://" for name, usual in urls.ALIASES.items() if usual == "s3"))
    _lists_details = False
    _keeps_empty_directories = False

    def __init__(self, *args: Any, **options: Any) -> None:
        names = ("anon", "endpoint_url", "key", "secret", "token")[: len(args)]
        super().__init__(**dict(zip(names, args, strict=True)), **options)

    def __getattr__(self, name: str) -> Any:
        return attribute(self, name)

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
        if options.pop("preserve_etag", None):
            extra["preserve_etag"] = True
        if any(name.startswith("SSECustomer") for name in extra):
            raise SettingError("A customer's key goes in the filesystem's s3_additional_kwargs")
        if (pays := options.get("requester_pays")) is not None and pays == self.requester_pays:
            del options["requester_pays"]
        refuse_unknown(options)
        return extra or None

    def _backend(self, url: str, version_id: str | None = None) -> Any:
        return self.client.backend(url, version_id=version_id)

    def split_path(self, path: Any) -> tuple[str, str, str | None]:
        """Return the bucket, the key, and the version if this is `version_aware`."""
        bucket, _, key = self._as_given(path).removeprefix("s3://").partition("/")
        if self.version_aware and urls.VERSION_QUERY in key:
            return bucket, *key.partition(urls.VERSION_QUERY)[::2]
        return bucket, key, None

    def call_s3(self, method: str, *more: dict[str, Any], **arguments: Any) -> Any:
        """Call a method of boto3's client, with this filesystem's settings."""
        arguments = {name: value for each in (*more, arguments) for name, value in each.items()}
        path = "/".join(filter(None, map(arguments.get, ("Bucket", "Key"))))
        reads = method.startswith(("generate_", "get_", "head_", "list_"))
        return _other_call("call", changes=not reads)(self, path, method, **arguments)

    s3, connect = property(_Session), functools.partialmethod(_Session)

    # Looking.

    def _stat(self, path: Any, fresh: bool = False) -> FileInfo:
        try:
            return super()._stat(path, fresh)
        except FileNotFoundError as error:
            if is_absence(error) and empty_directories.contains(self.client, self._to_url(path)):
                return selecting.directory(self._to_url(path))
            raise

    def ls(self, path: Any, *args: Any, **options: Any) -> list[Any]:
        """List a directory. A file lists as itself. With `versions`, old ones are listed too."""
        if options.pop("versions", False) and self._strip_protocol(path):
            if not self.version_aware:
                raise ValueError("To list versions, the filesystem must be version_aware")
            found: list[Any] = _other_call("list_versions")(self, path)
            detail = args[0] if args else options.get("detail")
            return found if detail else sorted(entry["name"] for entry in found)
        try:
            return super().ls(path, *args, **options)
        except FileNotFoundError as error:
            if is_absence(error) and empty_directories.contains(self.client, self._to_url(path)):
                return []
            raise

    def find(self, path: Any, maxdepth: int | None = None, *args: Any, **options: Any) -> Any:
        """List all below a directory. As in s3fs, a bucket lists itself only with `maxdepth`."""
        found = super().find(path, maxdepth, *args, **options)
        if maxdepth is None and "/" not in (top := self._strip_protocol(path)) and top in found:
            del found[top if isinstance(found, dict) else found.index(top)]
        return found

    def walk(self, path: Any, *args: Any, **options: Any) -> Iterator[Any]:
        """As `os.walk`, but what is missing is empty."""
        levels = super().walk(path, *args, **options)
        empty = dict if options.get("detail") else list
        yield next(levels, None) or (self._strip_protocol(path), empty(), empty())
        yield from levels

    def _describe(self, info: FileInfo) -> dict[str, Any]:
        name, version_id = self._name_of(info), version_id_of(info)
        if version_id:
            name = name.removesuffix(urls.VERSION_QUERY + version_id)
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
            VersionId=version_id,
        )
        described.headers = lambda: self._backend(info.url, version_id).headers(info.url)
        return described

    def modified(self, path: Any, version_id: str | None = None, refresh: bool = False) -> Any:  # type: ignore[override]
        """Return when an object was written. A directory has no time."""
        if (info := self.info(path, refresh, version_id=version_id))["type"] == "directory":
            raise os_error(errno.EISDIR, self._to_url(path))
        return info["LastModified"]

    def checksum(self, path: Any, refresh: bool = False) -> int:
        """Return an object's ETag as a number."""
        with contextlib.suppress(ValueError):
            return int((self._stat(path, refresh).version or "").partition("-")[0], 16)
        return super().checksum(path)

    def url(self, path: Any, expires: int = 3600, *args: Any, **options: Any) -> str:
        """s3fs's name for `sign`."""
        return self.sign(path, expires, *args, **options)

    def sign(self, path: Any, expiration: int = 100, method: str = "GET", **options: Any) -> str:
        """Return a presigned URL, for `method` or s3fs's `client_method` and boto3's arguments."""
        method = options.pop("client_method", method)
        if not options and (verb := method.removesuffix("_object").upper()) in _VERBS:
            return super().sign(path, expiration, verb)
        method = f"{method.lower()}_object" if method in _VERBS else method
        return str(_other_call("presign")(self, path, method, expiration, options))

    def touch(self, path: Any, *args: Any, **options: Any) -> Any:
        """Write an empty object. With a final slash, that is a directory's marker."""
        if (url := self._as_given(path)).endswith("/"):
            return self.client.makedirs(url)
        return super().touch(path, *args, **options)

    def open(self, path: Any, mode: str = "rb", *args: Any, **options: Any) -> Any:
        """Open an object. A reader may have `requester_pays` to itself."""
        if "r" in mode and options.pop("requester_pays", None) and not self.requester_pays:
            (client := copy.copy(self.client)).configure(requester_pays=True)
            paying = restore(client, type(self), self.storage_options, *self.storage_args)
            return paying.open(path, mode, *args, **options)
        return super().open(path, mode, *args, **options)

    def _copy_many(self, pairs: Any, **options: Any) -> None:
        """What only CopyObject's own arguments can ask for goes through boto3, file by file."""
        if _OF_COPY_OBJECT.isdisjoint(extra := options["write_args"] or {}):
            return super()._copy_many(pairs, **options)
        for info, url in pairs:
            _other_call("copy_from", changes=True)(self, url, info, **extra)
            if finished := options.get("finished"):
                finished(url)

    def _written(self, info: FileInfo) -> dict[str, str]:
        return {"ETag": f'"{info.version}"'}

    def _read(self, url: str, start: int, end: int | None) -> bytes:
        # Unlike `read_bytes`, this asks no second question of a missing key; nor does s3fs.
        return self.client.read_many([url], ranges=[(start, end)])[0]

    # Buckets and directories.

    def mkdir(self, path: Any, create_parents: bool = True, **options: Any) -> None:
        """Create a bucket. A directory in one needs no making, so nothing is sent for it."""
        acl, region, _ = (options.pop(name, None) for name in ("acl", "region_name", "mode"))
        refuse_unknown(options)
        if _is_bucket(url := self._to_url(path)):
            self.client.create_bucket(url, region=region)
            if acl:
                self.chmod(path, acl)
        elif not create_parents:
            self._check_bucket(url)

    def _check_bucket(self, url: str) -> None:
        with contextlib.suppress(PermissionError):
            if not self.client.exists("s3://" + self.split_path(url)[0]):
                reason = "NoSuchBucket: the bucket does not exist; mkdir creates one"
                raise os_error(errno.ENOENT, url, reason, NoSuchBucketError)

    def makedirs(self, path: Any, exist_ok: bool = False) -> None:
        """As `mkdir`, and this process then finds the directory: Lightning insists on that."""
        url = self._to_url(path)
        if sys._getframe(1).f_code.co_name == "open_files":  # `fsspec.open`, for a file's parent
            if _is_bucket(url):
                self._check_bucket(url)
        elif not _is_bucket(url):
            empty_directories.add(self.client, url)
        else:
            with contextlib.suppress(*(FileExistsError, PermissionError) if exist_ok else ()):
                self.mkdir(path)

    def rm(self, path: Any, *args: Any, **options: Any) -> Any:
        """Delete objects, and return their paths."""
        made = [empty_directories.remove(self.client, url) for url in self._all_as_given(path)]
        with contextlib.suppress(*(FileNotFoundError,) if all(made) else ()):
            return super().rm(path, *args, **options)
        return []

    def rmdir(self, path: Any) -> None:
        """Delete an empty bucket, or the marker of an empty directory."""
        url = self._to_url(path)
        try:
            if _is_bucket(url):
                self.client.remove_bucket(url)
            elif not empty_directories.remove(self.client, url) or self.exists(path, True):
                self.client.rmdir(url)
        except OSError as error:
            if error.errno != errno.ENOTEMPTY:
                raise
            raise os_error(errno.ENOTEMPTY, url, error.strerror, FileExistsError) from None

    def rm_file(self, path: Any, **options: Any) -> None:
        """Delete one object. As on S3 itself, a missing one counts as deleted."""
        refuse_unknown(options)
        self.client.remove_many([self._to_url(path)])


for _name in (
    *("metadata", "getxattr", "setxattr", "get_tags", "put_tags", "chmod", "merge", "abort_mpu"),
    *("is_bucket_versioned", "make_bucket_versioned", "object_version_info"),
    *("list_multipart_uploads", "clear_multipart_uploads"),
):
    setattr(KeelS3FileSystem, _name, _other_call(_name, changes=_name in ("merge", "setxattr")))
add_twins(
    KeelS3FileSystem,
    "call_s3 chmod connect getxattr merge metadata object_version_info setxattr url",
)
KeelS3FileSystem.set_session = KeelS3FileSystem._connect


class S3FileSystem(KeelS3FileSystem):
    """The same under s3fs's name and protocols, for code that imports the class."""

    protocol = ("s3", "s3a")
