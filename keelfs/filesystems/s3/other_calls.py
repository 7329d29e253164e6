"""The rare operations that go through botocore: tags, ACLs, versioning and the like.

They have s3fs's names and arguments, with a URL for the path. The caller invalidates its caches.
"""

import errno
import functools
from typing import Any

import botocore.exceptions

from keelfs.errors import NoSuchBucketError, SettingError, os_error, redact
from keelfs.filesystems.object_store.write_args import CONTENT
from keelfs.filesystems.types import FileInfo, version_id_of
from keelfs.urls import VERSION_QUERY, scheme_of, split_scheme

_ERRNO = {400: errno.EINVAL, 403: errno.EACCES, 404: errno.ENOENT, 412: errno.ESTALE}
# A copy that replaces the metadata would lose these.
_KEPT = (
    *CONTENT,
    *("Expires", "SSEKMSKeyId", "ServerSideEncryption", "StorageClass", "WebsiteRedirectLocation"),
)


class OtherCalls:
    """The operations on one bucket or object."""

    def __init__(self, backend: Any, url: str) -> None:
        self._backend, self._url = backend, url
        parts = backend.objects.parse(url, in_bucket=False)[1:]
        names = ("Bucket", "Key", "VersionId")
        self._address = {name: text for name, text in zip(names, parts, strict=True) if text}

    def call(self, method: str, all_pages: bool = False, /, **arguments: Any) -> Any:
        """Call a method of boto3's client. It gets those of the `write_args` that it takes."""
        client, settings = self._backend.botocore_client(self._url), self._backend.settings
        operation = client.meta.method_to_api_mapping.get(method)
        shape = operation and client.meta.service_model.operation_model(operation).input_shape
        known = {**(settings.write_args or {}), **self._address}
        if settings.requester_pays:
            known["RequestPayer"] = "requester"
        taken = {name: known[name] for name in (shape.members if shape else ()) if name in known}
        try:
            if all_pages:
                pages = client.get_paginator(method).paginate(**taken | arguments)
                return pages.build_full_result()
            return getattr(client, method)(**taken | arguments)
        except botocore.exceptions.ParamValidationError as error:
            raise ValueError(str(error)) from None
        except botocore.exceptions.ClientError as error:
            code = _ERRNO.get(error.response["ResponseMetadata"]["HTTPStatusCode"], errno.EIO)
            no_bucket = error.response["Error"]["Code"] == "NoSuchBucket"
            kind = NoSuchBucketError if no_bucket else OSError
            raise os_error(code, self._url, str(error), kind) from error
        except botocore.exceptions.BotoCoreError as error:
            raise os_error(errno.EIO, self._url, redact(str(error))) from None

    def _check_writable(self) -> None:
        if "VersionId" in self._address:
            raise os_error(errno.EROFS, self._url, "A version cannot be changed")

    def presign(self, method: str, seconds: int, arguments: dict[str, Any]) -> Any:
        given = self._address | arguments
        if self._backend.settings.requester_pays:
            given["RequestPayer"] = "requester"
        return self.call(
            "generate_presigned_url", ClientMethod=method, Params=given, ExpiresIn=seconds
        )

    def metadata(self, refresh: bool = False, **arguments: Any) -> dict[str, str]:
        found = self._backend.headers(self._url).items()
        return {
            name.removeprefix("x-amz-meta-").replace("_", "-"): value
            for name, value in found
            if name.startswith("x-amz-meta-")
        }

    def getxattr(self, attr_name: str) -> str | None:
        return self.metadata().get(attr_name.replace("_", "-"))

    def setxattr(self, copy_kwargs: Any = None, **changes: str | None) -> None:
        """Change the user metadata; None deletes an item."""
        self._check_writable()
        head = self.call("head_object")
        items = self.metadata() | {name.replace("_", "-"): changes[name] for name in changes}
        copy = {name: head[name] for name in _KEPT if name in head} | {
            "CopySource": self._address,
            "CopySourceIfMatch": head["ETag"],
            "Metadata": {name: value for name, value in items.items() if value is not None},
        }
        self.call("copy_object", MetadataDirective="REPLACE", **copy | (copy_kwargs or {}))

    def get_tags(self) -> dict[str, str]:
        return {tag["Key"]: tag["Value"] for tag in self.call("get_object_tagging")["TagSet"]}

    def put_tags(self, tags: dict[str, str], mode: str = "o") -> None:
        if mode not in ("o", "m"):
            raise ValueError(f"Invalid mode {mode!r}: use 'o' to overwrite or 'm' to merge")
        tags = self.get_tags() | tags if mode == "m" else tags
        listed = [{"Key": name, "Value": value} for name, value in tags.items()]
        self.call("put_object_tagging", Tagging={"TagSet": listed})

    def chmod(self, acl: str, recursive: bool = False, **arguments: Any) -> None:
        is_bucket = "Key" not in self._address
        if recursive and self._backend.stat(self._url).is_dir:
            for info in self._backend.tree(self._url):
                if not info.is_dir:
                    OtherCalls(self._backend, info.url).chmod(acl, **arguments)
            if not is_bucket:
                return
        self.call("put_bucket_acl" if is_bucket else "put_object_acl", ACL=acl, **arguments)

    def merge(self, filelist: list[str], **arguments: Any) -> None:
        """Join objects on the server. Each but the last needs 5 MiB."""
        sources = (OtherCalls(self._backend, "s3://" + split_scheme(path)[1]) for path in filelist)
        self._copy_parts([{"CopySource": source._address} for source in sources], arguments)

    def copy_from(self, info: FileInfo, preserve_etag: bool = False, **arguments: Any) -> None:
        """Call CopyObject. To preserve the ETag of an upload in parts, copy the same parts."""
        self._check_writable()
        if scheme_of(info.url) != "s3":
            raise SettingError("preserve_etag and the directives are for copies within S3")
        source = OtherCalls(self._backend, info.url)
        if version_id := version_id_of(info):
            source = OtherCalls(self._backend.at_version(info.url, version_id), info.url)
        head = source.call("head_object")
        copy = {"CopySource": source._address, "CopySourceIfMatch": head["ETag"]}
        if not (preserve_etag and (count := head["ETag"].strip('"').partition("-")[2])):
            self.call("copy_object", **copy | arguments)
            return
        parts, end = [], 0
        for number in range(1, int(count) + 1):
            start, end = end, end + source.call("head_object", PartNumber=number)["ContentLength"]
            parts.append(copy | {"CopySourceRange": f"bytes={start}-{end - 1}"})
        replace = arguments.pop("MetadataDirective", None) == "REPLACE"
        kept = (
            {} if replace else {name: head[name] for name in (*CONTENT, "Metadata") if name in head}
        )
        self._copy_parts(parts, kept | arguments)

    def _copy_parts(self, sources: list[dict[str, Any]], arguments: dict[str, Any]) -> None:
        self._check_writable()
        upload = self.call("create_multipart_upload", **arguments)["UploadId"]
        call, parts = functools.partial(self.call, UploadId=upload), []
        try:
            for number, source in enumerate(sources, 1):
                part = call("upload_part_copy", PartNumber=number, **source)
                part["CopyPartResult"].pop("LastModified", None)
                parts.append(part["CopyPartResult"] | {"PartNumber": number})
            call("complete_multipart_upload", MultipartUpload={"Parts": parts})
        except BaseException:
            call("abort_multipart_upload")
            raise

    def is_bucket_versioned(self) -> bool:
        return bool(self.call("get_bucket_versioning").get("Status") == "Enabled")

    def make_bucket_versioned(self, versioned: bool = True) -> Any:
        status = {"Status": "Enabled" if versioned else "Suspended"}
        return self.call("put_bucket_versioning", VersioningConfiguration=status)

    def _list_versions(self, **arguments: Any) -> tuple[list[Any], list[Any]]:
        found = self.call("list_object_versions", True, **arguments)
        return found.get("Versions", []), found.get("CommonPrefixes", [])

    def object_version_info(self, **arguments: Any) -> list[Any]:
        """The versions of every key that starts like this one."""
        return self._list_versions(Prefix=self._address.get("Key", ""), **arguments)[0]

    def list_versions(self) -> list[dict[str, Any]]:
        """What s3fs's `ls` gives with `versions=True`."""
        bucket, key = self._address["Bucket"], self._address.get("Key", "")
        versions, prefixes = self._list_versions(Prefix=key and key + "/", Delimiter="/")
        if key and not versions and not prefixes:
            versions = self._list_versions(Prefix=key, Delimiter="/")[0]
            if not (versions := [each for each in versions if each["Key"] == key]):
                raise os_error(errno.ENOENT, self._url)
        directory = {"Size": 0, "StorageClass": "DIRECTORY", "type": "directory"}
        found = [directory | {"Key": each["Prefix"][:-1]} for each in prefixes]
        found += [each | {"type": "file"} for each in versions]
        for entry in found:
            name = entry["Key"] = f"{bucket}/{entry['Key']}"
            version_id = entry.get("VersionId")
            if version_id and not (version_id == "null" and entry["IsLatest"]):
                name += f"{VERSION_QUERY}{version_id}"
            entry.update(name=name, size=entry["Size"])
        return found

    def list_multipart_uploads(self) -> Any:
        return self.call("list_multipart_uploads", True).get("Uploads", [])

    def abort_mpu(self, key: str, mpu: str) -> None:
        self.call("abort_multipart_upload", Key=key, UploadId=mpu)

    def clear_multipart_uploads(self) -> None:
        for upload in self.list_multipart_uploads():
            self.abort_mpu(upload["Key"], upload["UploadId"])
