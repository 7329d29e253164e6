"""Creating an object: in one request or in parts, on condition or not."""

import base64
import contextlib
import errno
import os
from collections.abc import Callable, Coroutine
from typing import Any
from urllib.parse import quote
from xml.sax.saxutils import escape

from fastcrc import crc32

from keelfs import http, tasks
from keelfs.errors import file_changed, os_error
from keelfs.filesystems.rules import check_condition, same_content
from keelfs.filesystems.s3 import replies, write_args
from keelfs.filesystems.s3.address import Address, parse
from keelfs.filesystems.s3.conditions import COMPLETE, COPY, PUT, Conditions, header_for
from keelfs.filesystems.s3.objects import Objects, content_md5
from keelfs.filesystems.s3.replies import Reply
from keelfs.filesystems.s3.requests import Request, XmlRequest
from keelfs.filesystems.types import FileInfo, WriteOptions
from keelfs.tasks.futures import cleanup_timeout

MAX_PARTS = 10_000
MIN_PART = 5 << 20
MAX_PART = 5 << 30

# Marks an object with the write that made it, so that a retry can recognise its own success.
WRITE_ID = "x-amz-meta-keelfs-write"
_CHECKSUM = "x-amz-checksum-crc32"
_CLASS = "x-amz-storage-class"
_UNSURE = "cannot tell whether the write landed"
_CONDITION_FAILED = (404, 409, 412)
_DATA_FACTOR = 3
_SERVER_WORK_FACTOR = 15


class _CopyRequest(XmlRequest):
    def judge(self, transfer: http.Transfer) -> Reply:
        reply = super().judge(transfer)
        as_upload = transfer.status == 200 and not transfer.content and "etag" in transfer.headers
        if as_upload and self.operation == "UploadPartCopy" and not transfer.failure:
            reply.status, reply.code = 501, "NotImplemented"
            reply.message = "the server takes a copied part for an empty one"
        return reply


class Upload:
    """One attempt to create one object."""

    def __init__(
        self, objects: Objects, conditions: Conditions, address: Address, options: WriteOptions
    ) -> None:
        if address.names_directory:
            raise os_error(errno.EISDIR, address.url)
        if (options.size_hint or 0) > MAX_PARTS * MAX_PART:
            raise os_error(errno.EFBIG, address.url, "An S3 object holds at most 48.8 TiB")
        self._objects = objects
        self._conditions = conditions
        self._requester = objects.requester
        self._address = address
        self._options = options
        self._headers = write_args.laid_over(options.inherited or {}, objects.write_headers)
        self._headers.pop(WRITE_ID, None)
        if options.content_type:
            self._headers.setdefault("content-type", options.content_type)
        self._created: tasks.Future[str] | None = None
        self.parts = http.Parts(self._requester.session)
        self._listed: list[str] = []
        self._size = 0
        self._checksums = self._requester.checksums and not self._requester.is_google

    @property
    def url(self) -> str:
        return self._address.url

    @property
    def part_count(self) -> int:
        return len(self._listed)

    # Conditions.

    def honoured(self, operation: str) -> bool | None:
        """Whether the server decides this write's condition in that request; None if unknown."""
        header = header_for(self._options)
        return self._conditions.honours(self._objects, self._address, operation, header)

    def require(self, operation: str) -> None:
        """Refuse a condition that the server would not decide."""
        options = self._options
        if options.conditional and not options.may_look:
            self._require(operation, self.honoured(operation))

    def _require(self, operation: str, honoured: bool | None) -> None:
        options = self._options
        if honoured is False and not options.may_look:
            reason = (
                "This server cannot decide a conditional write: it ignores or refuses "
                f"{header_for(options).title()} on {operation}"
            )
            raise os_error(errno.ENOTSUP, self.url, reason)

    def may_use_parts(self) -> bool:
        """Some servers decide a condition only for an object that comes in one request."""
        options = self._options
        return not options.conditional or options.may_look or self.honoured(COMPLETE) is not False

    def _run(
        self, operation: str, publishing: Callable[[], Coroutine[Any, Any, FileInfo]]
    ) -> FileInfo:
        if self._options.conditional:
            self.honoured(operation)  # on this thread, where Ctrl-C waits for the probe's clean-up
        return tasks.run(publishing())

    async def _condition(self, operation: str) -> dict[str, str]:
        options = self._options
        if not options.conditional:
            return {}
        honoured = await self._conditions.verdict(
            self._objects, self._address, operation, header_for(options)
        )
        self._require(operation, honoured)
        if options.if_version is not None:
            # Some servers ignore If-Match when the key is missing. This also proves that the
            # version is the server's own text, and so fit for a header. A small append has just
            # read that version.
            if not (options.once and self._size < MIN_PART):
                await self._check_condition()
            bare = self._address.bucket in self._conditions.bare_etags
            return {"if-match": options.if_version if bare else f'"{options.if_version}"'}
        if honoured is False:
            await self._check_condition()
            return {}
        if honoured is None:
            with contextlib.suppress(PermissionError):  # a bucket may say this of a missing key
                await self._check_condition()
        return {"if-none-match": "*"}

    # In one request.

    def put(self, data: memoryview) -> FileInfo:
        return self._run(PUT, lambda: self.put_async(data))

    async def put_async(self, data: memoryview) -> FileInfo:
        if self._options.conditional:
            self._headers[WRITE_ID] = os.urandom(12).hex()
        self._size = len(data)
        headers = self._headers | self._checksum(data) | await self._condition(PUT)
        request = Request(PUT, "PUT", self._address, None, headers, data)
        request.timeout_factor = _DATA_FACTOR if len(data) > 1 << 20 else 1
        try:
            info = await self._publish(request)
        except OSError as error:
            if self._drops_class(error):
                return await self.put_async(data)
            raise
        self._requester.counters.bytes_written += len(data)
        return info

    def copy(self, source: FileInfo, *, keep_metadata: bool) -> FileInfo:
        """An exclusive copy needs its own metadata, by which a retry can recognise it."""
        return self._run(COPY, lambda: self._copy(source, keep_metadata))

    async def _copy(self, source: FileInfo, keep_metadata: bool) -> FileInfo:
        headers = self._headers | await self._condition(COPY)
        if "if-none-match" in headers:
            headers[WRITE_ID] = self._headers[WRITE_ID] = os.urandom(12).hex()
        if not keep_metadata:
            headers["x-amz-metadata-directive"] = "REPLACE"
        if "x-amz-tagging" in headers:
            headers["x-amz-tagging-directive"] = "REPLACE"
        self._size = source.size
        request = _CopyRequest(COPY, "PUT", self._address, None, headers)
        request.timeout_factor = _SERVER_WORK_FACTOR if source.size > MIN_PART else 1
        info = await self._publish(request, source)
        if info.version != source.version:
            # Many an ETag changes in a copy, but a server may also have copied a newer version.
            found = await self._objects.head(self._address)
            return found[0] if found and found[0].version == info.version else info
        return info

    # In parts.

    def begin(self) -> None:
        """Ask for an upload id, without waiting for it."""
        if self._created is None:
            self._headers[WRITE_ID] = os.urandom(12).hex()
            self._created = tasks.spawn(self._create())

    async def _create(self) -> str:
        headers = self._headers.copy()
        if self._checksums:
            headers["x-amz-checksum-algorithm"] = "CRC32"
        try:
            return await self._objects.begin_upload(self._address, headers)
        except OSError as error:
            if self._drops_class(error):
                return await self._create()
            raise

    def add_part(self, data: memoryview) -> tasks.Future[None]:
        """Start sending the next part. `data` must stay as it is until that is done."""
        return self._add(len(data), self._checksum(data), data, None)

    def add_copied_part(self, source: FileInfo, start: int, end: int) -> None:
        # A server that does not checksum copied parts would refuse to complete such an upload.
        self._checksums = False
        headers = {}
        if end - start < source.size:
            headers["x-amz-copy-source-range"] = f"bytes={start}-{end - 1}"
        self._add(end - start, headers, None, source)

    def _add(
        self, size: int, headers: dict[str, str], data: memoryview | None, source: FileInfo | None
    ) -> tasks.Future[None]:
        if len(self._listed) == MAX_PARTS:
            reason = f"The file needs more than {MAX_PARTS} parts; pass its size as size_hint"
            raise os_error(errno.EFBIG, self._address.url, reason)
        self.begin()
        self._listed.append("")
        self._size += size
        return self.parts.add(self._send_part(len(self._listed), headers, data, source), size)

    async def _send_part(
        self, number: int, headers: dict[str, str], data: memoryview | None, source: FileInfo | None
    ) -> None:
        assert self._created is not None
        await tasks.follow(self._created)
        query = {"partNumber": str(number), "uploadId": await self._created}
        headers |= self._objects.access_headers
        if source is None:
            request = Request("UploadPart", "PUT", self._address, query, headers, data)
            request.timeout_factor = _DATA_FACTOR
            reply = await self._requester.send(request)
            etag, checksum = reply.headers.get("etag", ""), headers.get(_CHECKSUM)
            self._requester.counters.bytes_written += len(request.body or b"")
        else:
            request = _CopyRequest("UploadPartCopy", "PUT", self._address, query, headers)
            request.timeout_factor = _SERVER_WORK_FACTOR
            if not (reply := await self._send_copy(request, source)).ok:
                raise reply.error(self.url)
            etag, checksum = reply.xml.findtext("ETag", ""), reply.xml.findtext("ChecksumCRC32")
        fields = f"<PartNumber>{number}</PartNumber><ETag>{escape(etag)}</ETag>"
        if checksum and self._checksums:
            fields += f"<ChecksumCRC32>{escape(checksum)}</ChecksumCRC32>"
        self._listed[number - 1] = f"<Part>{fields}</Part>"

    def complete(self) -> FileInfo:
        self.parts.drain(0)
        return self._run(COMPLETE, self._complete)

    async def _complete(self) -> FileInfo:
        assert self._created is not None
        body = f"<CompleteMultipartUpload>{''.join(self._listed)}</CompleteMultipartUpload>"
        request = XmlRequest(
            COMPLETE,
            "POST",
            self._address,
            {"uploadId": await self._created},
            self._objects.access_headers | await self._condition(COMPLETE),
            memoryview(body.encode()),
        )
        request.timeout_factor = _SERVER_WORK_FACTOR if self._size > 1 << 30 else _DATA_FACTOR
        info = await self._publish(request)
        self._created = None
        return info

    def abort(self) -> None:
        """Stop the parts and have the server drop them: until then they are billed."""
        created, self._created = self._created, None
        if created is not None:
            self.parts.stop()
            tasks.spawn(self._abort(created)).wait(cleanup_timeout())

    async def _abort(self, created: tasks.Future[str]) -> None:
        await tasks.follow(created)
        if created.error is None:
            await self._objects.abort_upload(self._address, await created)

    # Shared.

    def _drops_class(self, error: OSError) -> bool:
        """Give up an inherited storage class, if the error is that this server has no such one."""
        if (
            "InvalidStorageClass" not in str(error.strerror)
            or _CLASS in self._objects.write_headers
        ):
            return False
        return self._headers.pop(_CLASS, None) is not None

    def _checksum(self, data: memoryview) -> dict[str, str]:
        if self._checksums:
            return {_CHECKSUM: base64.b64encode(crc32.iso_hdlc(data).to_bytes(4)).decode()}
        return content_md5(data) if self._requester.checksums else {}

    async def _send_copy(self, request: Request, source: FileInfo) -> Reply:
        """Send a request that copies `source`. Raise if that has changed."""
        origin, send = parse(source.url), self._requester.send
        plain = {**request.headers, **self._objects.source_headers}
        plain["x-amz-copy-source"] = quote(f"{origin.bucket}/{origin.key}")
        unable = self._conditions.no_source_condition
        pinned = source.version is not None and self._address.bucket not in unable
        pin = {"x-amz-copy-source-if-match": f'"{source.version}"'} if pinned else {}
        request.headers = plain | pin
        reply = await send(request, (*_CONDITION_FAILED, 501))
        if reply.ok or reply.code == "NoSuchUpload":
            return reply
        found = await self._objects.head(origin)
        if found is None or not same_content(found[0], source):
            raise file_changed(source.url, "The file changed while it was being copied")
        if pinned and reply.status in (412, 501):  # some servers refuse even a true condition
            request.headers = plain
            if (reply := await send(request, _CONDITION_FAILED)).ok:
                unable.add(self._address.bucket)
        return reply

    async def _send(self, request: Request) -> Reply:
        reply = await self._requester.send(request, _CONDITION_FAILED)
        version, sent = self._options.if_version, request.headers.get("if-match")
        if reply.status == 412 and version is not None and sent != version and not request.unsure:
            found = await self._objects.head(self._address)
            if found is None or found[0].version != version:
                return reply
            # The version is right, so this is a server that takes the quotes for a part of it.
            request.headers = {**request.headers, "if-match": version}
            if (reply := await self._requester.send(request, _CONDITION_FAILED)).ok:
                self._conditions.bare_etags.add(self._address.bucket)
        return reply

    async def _publish(self, request: Request, source: FileInfo | None = None) -> FileInfo:
        url, options = self._address.url, self._options
        try:
            reply = await (self._send_copy(request, source) if source else self._send(request))
            if reply.ok:
                return self._describe(reply)
            # An earlier attempt may be what this one ran into. When a reused connection dies,
            # libcurl repeats a request that has no body without telling anyone.
            if (request.unsure or not request.body) and (info := await self._own_result()):
                if self._created is not None:  # some servers keep an upload that they refused
                    await self._abort(self._created)
                return info
        except OSError as error:
            if request.unsure:
                error.strerror = f"{error.strerror}; {_UNSURE}"
            raise
        if request.unsure and (options.once or options.overwrite):
            reason = f"A reply was lost, and the next was {reply.reason}; {_UNSURE}"
            raise os_error(errno.EIO, url, reason)
        if reply.status == 409 and options.conditional:  # the rival's write may have settled it
            await self._check_condition()
        if reply.status == 412 and not options.overwrite:
            raise os_error(errno.EEXIST, url)
        if reply.status == 404 and reply.code != "NoSuchUpload" and options.if_version is not None:
            raise file_changed(url, "The file has been deleted")
        raise reply.error(url)

    async def _own_result(self) -> FileInfo | None:
        """Describe the object, if this very write made it."""
        try:
            found = await self._objects.head(self._address)
        except PermissionError:  # a bucket may allow Put alone
            return None
        ours = found and found[1].get(WRITE_ID, "") == self._headers.get(WRITE_ID)
        return found[0] if found and ours else None

    async def _check_condition(self) -> None:
        found = await self._objects.head(self._address)
        check_condition(self._address.url, found and found[0], self._options)

    def _describe(self, reply: Reply) -> FileInfo:
        etag = reply.xml.findtext("ETag") or reply.headers.get("etag")
        mtime = http.http_time(reply.headers.get("last-modified") or reply.headers.get("date", ""))
        return FileInfo(
            self._address.url, self._size, mtime * 10**9, False, replies.version_of(etag)
        )
