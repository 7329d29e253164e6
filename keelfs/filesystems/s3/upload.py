"""Creating an object: in one request or in parts, on condition or not."""

import base64
import errno
import hashlib
import logging
import os
from collections import deque
from collections.abc import Callable, Mapping
from urllib.parse import quote
from xml.sax.saxutils import escape

from fastcrc import crc32

from keelfs import tasks
from keelfs.errors import file_changed, os_error
from keelfs.filesystems.rules import check_condition
from keelfs.filesystems.s3 import replies
from keelfs.filesystems.s3.address import Address, parse
from keelfs.filesystems.s3.objects import Objects
from keelfs.filesystems.s3.replies import Reply
from keelfs.filesystems.s3.requests import Request, XmlRequest
from keelfs.filesystems.types import FileInfo, WriteOptions
from keelfs.tasks.futures import cleanup_timeout

log = logging.getLogger("keelfs.s3")

MAX_PARTS = 10_000
MIN_PART = 5 << 20
MAX_PART = 5 << 30

# Marks an object with the write that made it, so that a retry can recognise its own success.
WRITE_ID = "x-amz-meta-keelfs-write"
_CHECKSUM = "x-amz-checksum-crc32"
_UNSURE = "cannot tell whether the write landed"
_DATA_FACTOR = 3
_SERVER_WORK_FACTOR = 15


def content_md5(data: memoryview) -> dict[str, str]:
    digest = hashlib.md5(data, usedforsecurity=False).digest()
    return {"content-md5": base64.b64encode(digest).decode()}


class Upload:
    """One attempt to create one object."""

    def __init__(
        self,
        objects: Objects,
        address: Address,
        options: WriteOptions,
        inherited: Mapping[str, str] | None = None,
    ) -> None:
        if address.names_directory:
            raise os_error(errno.EISDIR, address.url)
        if (options.size_hint or 0) > MAX_PARTS * MAX_PART:
            raise os_error(errno.EFBIG, address.url, "An S3 object holds at most 48.8 TiB")
        self._objects = objects
        self._requester = objects.requester
        self._address = address
        self._options = options
        self._headers = {**(inherited or {}), **objects.write_headers}
        self._headers.pop(WRITE_ID, None)
        self._created: tasks.Future[str] | None = None
        self._in_flight: deque[tuple[tasks.Future[None], int]] = deque()
        self._parts: list[str] = []
        self._size = 0
        self._checksums = self._requester.checksums and not self._requester.is_google

    @property
    def part_count(self) -> int:
        return len(self._parts)

    # In one request.

    def put(self, data: memoryview) -> FileInfo:
        if self._options.conditional:
            self._headers[WRITE_ID] = os.urandom(12).hex()
        headers = self._headers | self._checksum(data) | self._conditions()
        request = Request("PutObject", "PUT", self._address, None, headers, data)
        request.timeout_factor = _DATA_FACTOR if len(data) > 1 << 20 else 1
        self._size = len(data)
        info = self._publish(request)
        self._requester.counters.bytes_written += len(data)
        return info

    def copy(self, source: FileInfo, *, keep_metadata: bool) -> FileInfo:
        headers = self._headers | self._source_headers(source)
        if not keep_metadata:
            headers["x-amz-metadata-directive"] = "REPLACE"
        if "x-amz-tagging" in headers:
            headers["x-amz-tagging-directive"] = "REPLACE"
        request = XmlRequest("CopyObject", "PUT", self._address, None, headers)
        request.timeout_factor = _SERVER_WORK_FACTOR if source.size > MIN_PART else 1
        self._size = source.size
        return self._describe(self._copied(source, self._requester.call(request, (404, 412))))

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
        request = XmlRequest(
            "CreateMultipartUpload", "POST", self._address, {"uploads": ""}, headers
        )
        if not (upload_id := (await self._requester.send(request)).xml.findtext("UploadId")):
            raise os_error(errno.EIO, self._address.url, "The server gave no upload id")
        return upload_id

    def add_part(self, data: memoryview) -> None:
        """Start sending the next part. `data` must stay as it is until `drain` is past it."""
        self._add(len(data), self._checksum(data), data, None)

    def add_copied_part(self, source: FileInfo, start: int, end: int) -> None:
        # A server that does not checksum copied parts would refuse to complete such an upload.
        self._checksums = False
        headers = self._source_headers(source)
        if end - start < source.size:
            headers["x-amz-copy-source-range"] = f"bytes={start}-{end - 1}"
        self._add(end - start, headers, None, source)

    def _add(
        self, size: int, headers: dict[str, str], data: memoryview | None, source: FileInfo | None
    ) -> None:
        if len(self._parts) == MAX_PARTS:
            reason = f"The file needs more than {MAX_PARTS} parts; pass its size as size_hint"
            raise os_error(errno.EFBIG, self._address.url, reason)
        self.begin()
        self._parts.append("")
        self._size += size
        part = self._send_part(len(self._parts), headers, data, source)
        self._in_flight.append((tasks.spawn(part), size))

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
            request = XmlRequest("UploadPartCopy", "PUT", self._address, query, headers)
            request.timeout_factor = _SERVER_WORK_FACTOR
            reply = self._copied(source, await self._requester.send(request, (404, 412)))
            etag, checksum = reply.xml.findtext("ETag", ""), reply.xml.findtext("ChecksumCRC32")
        fields = f"<PartNumber>{number}</PartNumber><ETag>{escape(etag)}</ETag>"
        if checksum and self._checksums:
            fields += f"<ChecksumCRC32>{escape(checksum)}</ChecksumCRC32>"
        self._parts[number - 1] = f"<Part>{fields}</Part>"

    def drain(self, in_flight: int, progress: Callable[[int], object] | None = None) -> None:
        """Wait for the oldest parts, until at most `in_flight` are left."""
        while len(self._in_flight) > in_flight:
            self._in_flight[0][0].result()
            _, size = self._in_flight.popleft()
            if progress:
                progress(size)

    def complete(self) -> FileInfo:
        assert self._created is not None
        self.drain(0)
        body = f"<CompleteMultipartUpload>{''.join(self._parts)}</CompleteMultipartUpload>"
        request = XmlRequest(
            "CompleteMultipartUpload",
            "POST",
            self._address,
            {"uploadId": self._created.result()},
            self._objects.access_headers | self._conditions(),
            memoryview(body.encode()),
        )
        request.timeout_factor = _SERVER_WORK_FACTOR if self._size > 1 << 30 else _DATA_FACTOR
        info = self._publish(request)
        self._created = None
        return info

    def abort(self) -> None:
        """Stop the parts and have the server drop them: until then they are billed."""
        created, self._created = self._created, None
        if created is not None:
            tasks.stop(part for part, _ in self._in_flight)
            tasks.spawn(self._abort(created)).wait(cleanup_timeout())

    async def _abort(self, created: tasks.Future[str]) -> None:
        await tasks.follow(created)
        if created.error is None:
            query = {"uploadId": await created}
            try:
                request = Request("AbortMultipartUpload", "DELETE", self._address, query)
                await self._requester.send(request, (404,))
            except OSError as error:
                log.warning("An unfinished upload stays until keelfs.clean removes it: %s", error)

    # Shared.

    def _checksum(self, data: memoryview) -> dict[str, str]:
        if self._checksums:
            return {_CHECKSUM: base64.b64encode(crc32.iso_hdlc(data).to_bytes(4)).decode()}
        return content_md5(data) if self._requester.checksums else {}

    def _conditions(self) -> dict[str, str]:
        options = self._options
        if options.if_version is None:
            return {} if options.overwrite else {"if-none-match": "*"}
        # Some servers ignore If-Match when the key is missing. This also proves that the version
        # is the server's own text, and so fit for a header.
        self._check_condition()
        return {"if-match": f'"{options.if_version}"'}

    def _source_headers(self, source: FileInfo) -> dict[str, str]:
        origin = parse(source.url)
        headers = self._objects.source_headers.copy()
        headers["x-amz-copy-source"] = quote(f"{origin.bucket}/{origin.key}")
        if source.version is not None:
            headers["x-amz-copy-source-if-match"] = f'"{source.version}"'
        return headers

    def _copied(self, source: FileInfo, reply: Reply) -> Reply:
        if reply.ok:
            return reply
        if reply.code == "NoSuchUpload":
            raise reply.error(self._address.url)
        raise file_changed(source.url, "The file changed while it was being copied")

    def _publish(self, request: Request) -> FileInfo:
        url, options = self._address.url, self._options
        try:
            reply = self._requester.call(request, (404, 409, 412))
            if reply.ok:
                return self._describe(reply)
            # An earlier attempt may be what this one ran into. When a reused connection dies,
            # libcurl repeats a request that has no body without telling anyone.
            if (request.unsure or not request.body) and (info := self._own_result()):
                self.abort()  # some servers keep the upload of a write that they refused
                return info
        except OSError as error:
            if request.unsure:
                error.strerror = f"{error.strerror}; {_UNSURE}"
            raise
        if request.unsure and (options.once or options.overwrite):
            reason = f"A reply was lost, and the next was {reply.reason}; {_UNSURE}"
            raise os_error(errno.EIO, url, reason)
        if reply.status == 409 and options.conditional:  # the rival's write may have settled it
            self._check_condition()
        if reply.status == 412 and not options.overwrite:
            raise os_error(errno.EEXIST, url)
        if reply.status == 404 and reply.code != "NoSuchUpload" and options.if_version is not None:
            raise file_changed(url, "The file has been deleted")
        raise reply.error(url)

    def _own_result(self) -> FileInfo | None:
        """Describe the object, if this very write made it."""
        try:
            found = tasks.run(self._objects.head(self._address))
        except PermissionError:  # a bucket may allow Put alone
            return None
        ours = found and found[1].get(WRITE_ID, "") == self._headers.get(WRITE_ID)
        return found[0] if found and ours else None

    def _check_condition(self) -> None:
        found = tasks.run(self._objects.head(self._address))
        check_condition(self._address.url, found and found[0], self._options)

    def _describe(self, reply: Reply) -> FileInfo:
        etag = reply.xml.findtext("ETag") or reply.headers.get("etag")
        mtime = replies.http_time(
            reply.headers.get("last-modified") or reply.headers.get("date", "")
        )
        return FileInfo(
            self._address.url, self._size, mtime * 10**9, False, replies.version_of(etag)
        )
