"""Copies on the server, and what an object takes along when it is copied, moved or added to."""

import contextlib
import errno
from collections.abc import Callable
from html import escape
from urllib.parse import quote, urlencode

from keelfs import tasks
from keelfs.errors import file_changed, os_error
from keelfs.filesystems.object_store import writing
from keelfs.filesystems.object_store.replies import Reply
from keelfs.filesystems.object_store.requests import DocumentRequest, Request
from keelfs.filesystems.object_store.upload import CONDITION_FAILED, MAX_PART, SERVER_WORK_FACTOR
from keelfs.filesystems.object_store.write_args import pick
from keelfs.filesystems.s3 import write_args
from keelfs.filesystems.s3.objects import S3Objects
from keelfs.filesystems.s3.upload import COMPLETE, COPY, MIN_PART, PUT, S3Multipart, S3Upload
from keelfs.filesystems.types import FileInfo
from keelfs.http import http_time
from keelfs.tasks.futures import pause

# How servers fail that cannot copy, or not a part, or not one of this size.
CANNOT_COPY = (errno.ENOTSUP, errno.EINVAL)
_MARKS_OF_A_WRITE = ("last-modified", "x-amz-version-id", S3Objects.write_id_header)


def _as_written(text: str) -> str:
    """A reply's headers are read as Latin-1, and a request's are sent as UTF-8."""
    try:
        return text.encode("latin-1").decode()
    except UnicodeError:
        return text


class _PartCopy(DocumentRequest):
    timeout_factor = SERVER_WORK_FACTOR

    def check(self, reply: Reply) -> None:
        transfer = reply.transfer
        as_upload = transfer.status == 200 and not transfer.content and "etag" in transfer.headers
        if as_upload and not transfer.failure:
            reply.status, reply.code = 501, "NotImplemented"
            reply.message = "the server takes a copied part for an empty one"


class Source:
    """One version of an object, to copy from."""

    _headers: dict[str, str]

    def __init__(self, objects: S3Objects, info: FileInfo) -> None:
        self._objects = objects
        self._address = objects.address_of(info)
        self._info = info

    def carried(self, *, moving: bool, tags: bool) -> dict[str, str]:
        """Its type and metadata, and for an object that takes its place, how it is stored."""
        self._headers = tasks.run(self._objects.headers_of(self._info))
        kept = pick(self._headers, *write_args.CONTENT, *write_args.STORAGE if moving else ())
        if tags and self._headers.get("x-amz-tagging-count", "0") != "0":
            request = DocumentRequest("GetObjectTagging", "GET", self._address, {"tagging": ""})
            with contextlib.suppress(*() if moving else (PermissionError,)):  # the source stays
                found = self._objects.requester.call(request).xml.iterfind("TagSet/Tag")
                pairs = [(tag.findtext("Key", ""), tag.findtext("Value", "")) for tag in found]
                kept["x-amz-tagging"] = urlencode(pairs, quote_via=quote)
        return {name: _as_written(text) for name, text in kept.items()}

    def _pass_on(self, upload: S3Upload, *, moving: bool, tags: bool) -> None:
        kept = self.carried(moving=moving, tags=tags)
        if moving and self._address.bucket == upload.address.bucket:
            kept |= write_args.kept_encryption(self._headers, upload.objects.write_headers)
        upload.inherit(kept)

    def begin_append(self, upload: S3Upload) -> None:
        """Give the upload this version's headers, and its bytes too if the server can."""
        self._pass_on(upload, moving=True, tags=True)
        if (size := self._info.size) >= MIN_PART and upload.may_use_parts(size):
            try:
                # As few parts as will do, since none but the last may be small.
                count = -(-size // MAX_PART)
                self._copy_parts(upload, -(-size // count), None)
            except BaseException as error:
                upload.abort()
                if getattr(error, "errno", None) not in CANNOT_COPY:
                    raise

    def copy(self, upload: S3Upload, progress: Callable[[int], object]) -> FileInfo:
        size, options = self._info.size, upload.options
        # Google cannot copy parts, and copies any size in one request.
        in_parts = size > writing.COPY_PART and not upload.requester.is_google
        if not in_parts and not upload.honoured(COPY):
            # Many servers ignore a condition on CopyObject, and honour it on other requests.
            in_parts = upload.honoured(COMPLETE if size else PUT) is not False
        # An exclusive copy needs its own metadata, by which a retry can recognise it.
        given = pick(upload.objects.write_headers, *write_args.CONTENT)
        replace = in_parts or options.conditional or bool(given)
        if replace or options.moving:
            self._pass_on(upload, moving=options.moving, tags=in_parts)  # CopyObject brings them
        if in_parts and size:
            if size > writing.PART:
                tasks.run(upload.check_early())
            step = writing.part_size(size, writing.COPY_PART)
            return upload.in_parts(lambda: self._copy_parts(upload, step, progress))
        info = upload.put(memoryview(b"")) if in_parts else tasks.run(self._copy(upload, replace))
        progress(size)
        return info

    async def _copy(self, upload: S3Upload, replace_metadata: bool) -> FileInfo:
        if "if-none-match" in (headers := await upload.condition(COPY)):
            upload.mark()
        headers |= upload.headers
        if replace_metadata:
            headers["x-amz-metadata-directive"] = "REPLACE"
        if "x-amz-tagging" in headers:
            headers["x-amz-tagging-directive"] = "REPLACE"
        if upload.objects.algorithm:
            headers[write_args.ALGORITHM] = upload.objects.algorithm
        upload.size = self._info.size
        request = DocumentRequest(COPY, "PUT", upload.address, None, headers)
        request.timeout_factor = SERVER_WORK_FACTOR if upload.size > MIN_PART else 1
        info = await upload.publish(request, self._send(request))
        if info.version == self._info.version:
            return info
        # Many an ETag changes in a copy, but a server may also have copied a newer version.
        found = await upload.objects.head(upload.address)
        return found[0] if found and found[0].version == info.version else info

    def _copy_parts(
        self, upload: S3Upload, step: int, progress: Callable[[int], object] | None
    ) -> None:
        """Open parts that hold this version. Some servers ignore the condition that asks for it."""

        async def copy_part(number: int, span: range) -> None:
            headers = upload.objects.access_headers.copy()
            if len(span) < self._info.size:
                headers["x-amz-copy-source-range"] = f"bytes={span[0]}-{span[-1]}"
            query = await parts.query(number)
            reply = await self._send(_PartCopy("UploadPartCopy", "PUT", address, query, headers))
            if not reply.ok:
                raise reply.error(address.url)
            digest = reply.xml.findtext(f"Checksum{parts.algorithm}", "")
            if parts.algorithm and not digest:
                raise os_error(errno.ENOTSUP, address.url, "A copied part has no checksum")
            parts.stored[number] = reply.xml.findtext("ETag", ""), escape(digest)

        written, now = (self._headers.get(name, "") for name in ("last-modified", "date"))
        if self._info.size > step and http_time(written) >= http_time(now) > 0:
            pause(1)  # from then on the time shows a rewrite, even one that is undone
        # No default checksum: a server that gives copied parts none would refuse to complete.
        address, parts = upload.address, S3Multipart(upload, upload.objects.algorithm)
        parts.copy(self._info.size, step, copy_part, progress)
        after = tasks.run(self._objects.headers_of(self._info))
        if any(after.get(name) != self._headers.get(name) for name in _MARKS_OF_A_WRITE):
            raise file_changed(self._info.url, "The file changed while it was being copied")

    async def _send(self, request: Request) -> Reply:
        """Send a request that copies this version. Raise if that has changed."""
        objects, origin, version = self._objects, self._address, self._info.version
        plain = {**request.headers, **write_args.source_headers(objects.access_headers)}
        plain["x-amz-copy-source"] = quote(f"{origin.bucket}/{origin.key}")
        if origin.version_id:
            plain["x-amz-copy-source"] += f"?versionId={quote(origin.version_id, safe='')}"
        pinned = version is not None and request.address.bucket not in objects.no_source_condition
        request.headers = plain | ({"x-amz-copy-source-if-match": f'"{version}"'} if pinned else {})
        reply = await objects.requester.send(request, (*CONDITION_FAILED, 501))
        if reply.ok or reply.code == "NoSuchUpload":
            return reply
        await objects.headers_of(self._info)
        if pinned and reply.status in (412, 501):  # some servers refuse even a true condition
            request.headers = plain
            if (reply := await objects.requester.send(request, CONDITION_FAILED)).ok:
                objects.no_source_condition.add(request.address.bucket)
        return reply
