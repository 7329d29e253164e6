"""S3's requests that create an object: PutObject and multipart uploads."""

import errno
from collections.abc import Container
from html import escape

from keelfs import tasks
from keelfs.errors import os_error
from keelfs.filesystems.object_store.checksums import checksum, content_md5
from keelfs.filesystems.object_store.replies import Reply
from keelfs.filesystems.object_store.requests import DocumentRequest, Request
from keelfs.filesystems.object_store.upload import (
    CONDITION_FAILED,
    DATA_FACTOR,
    SERVER_WORK_FACTOR,
    Multipart,
    Upload,
)
from keelfs.filesystems.object_store.write_args import omit, pick
from keelfs.filesystems.s3.objects import S3Objects
from keelfs.filesystems.s3.requests import S3Requester
from keelfs.filesystems.s3.write_args import ALGORITHM, STORAGE_CLASS
from keelfs.filesystems.types import FileInfo

PUT, COMPLETE, COPY = "PutObject", "CompleteMultipartUpload", "CopyObject"
MIN_PART = 5 << 20

_CHECKSUM = "x-amz-checksum-"


class S3Upload(Upload):
    """A write with no condition."""

    objects: S3Objects
    requester: S3Requester

    def honoured(self, operation: str) -> bool | None:
        """Whether the server decides this write's condition in that request; None if unknown."""
        return True

    async def condition(self, operation: str) -> dict[str, str]:
        return {}

    async def send_final(self, request: Request) -> Reply:
        """Send the request that creates the object from our data."""
        return await self.send(request, CONDITION_FAILED)

    async def send_whole(self, data: memoryview) -> FileInfo:
        sums = self.checksum(self.objects.algorithm or self.requester.algorithm, data)
        headers = self.headers | sums | await self.condition(PUT)
        request = Request(PUT, "PUT", self.address, None, headers, data)
        request.timeout_factor = DATA_FACTOR if len(data) > 1 << 20 else 1
        return await self.publish(request, self.send_final(request))

    def open_parts(self) -> "S3Multipart":
        return S3Multipart(self, self.objects.algorithm or self.requester.algorithm)

    def checksum(self, algorithm: str | None, data: memoryview) -> dict[str, str]:
        if algorithm:
            return {_CHECKSUM + algorithm.lower(): checksum(algorithm, data)}
        return content_md5(data) if self.requester.account.checksums else {}

    async def send(self, request: Request, accept: Container[int] = ()) -> Reply:
        """Send a request, and again without a header that was refused, unless it was asked for."""
        try:
            return await self.requester.send(request, accept)
        except OSError as error:
            said, sent = str(error.strerror).lower(), request.headers
            inherited_class = STORAGE_CLASS in sent.keys() - self.objects.write_headers
            default_checksums = {} if self.objects.algorithm else pick(sent, _CHECKSUM)
            named = any(name in said for name in default_checksums)
            if inherited_class and "invalidstorageclass" in said:
                request.headers = omit(sent, STORAGE_CLASS)
            elif named and error.errno in (errno.EINVAL, errno.ENOTSUP):
                self.requester.algorithm = None
                body = request.body if request.method == "PUT" else None
                sums = {} if body is None else self.checksum(None, body)
                request.headers = omit(sent, _CHECKSUM) | sums
            else:
                raise
        return await self.send(request, accept)


class S3Multipart(Multipart):
    upload: S3Upload

    def __init__(self, upload: S3Upload, algorithm: str | None) -> None:
        super().__init__(upload)
        self.algorithm = algorithm
        self.stored: dict[int, tuple[str, str]] = {}
        """Each part's ETag and checksum, by number."""
        self._id = tasks.spawn(self._create())
        self._opened = tasks.follow(self._id)  # cancelling a part must not lose the id

    async def _create(self) -> str:
        address, headers = self.upload.address, self.upload.headers
        if self.algorithm:
            headers = headers | {ALGORITHM: self.algorithm}
        request = DocumentRequest(
            "CreateMultipartUpload", "POST", address, {"uploads": ""}, headers
        )
        if not (upload_id := (await self.upload.send(request)).xml.findtext("UploadId")):
            raise os_error(errno.EIO, address.url, "The server gave no upload id")
        self.algorithm = request.headers.get(ALGORITHM)
        return upload_id

    async def query(self, number: int) -> dict[str, str]:
        if not self._id.done:
            await self._opened
        return {"partNumber": str(number), "uploadId": self._id.result()}

    async def send(self, number: int, data: memoryview) -> None:
        upload = self.upload
        sums = upload.checksum(self.algorithm, data)
        query, headers = await self.query(number), upload.objects.access_headers | sums
        request = Request("UploadPart", "PUT", upload.address, query, headers, data)
        request.timeout_factor = DATA_FACTOR
        reply = await upload.send(request)
        if request.headers is not headers:  # the checksum was refused
            self.algorithm = None
        self.stored[number] = reply.headers.get("etag", ""), "".join(sums.values())

    def completion(self, condition: dict[str, str]) -> Request:
        upload, listed = self.upload, []
        for number, (etag, digest) in sorted(self.stored.items()):
            fields = f"<PartNumber>{number}</PartNumber><ETag>{escape(etag, False)}</ETag>"
            if name := self.algorithm:
                fields += f"<Checksum{name}>{digest}</Checksum{name}>"
            listed.append(f"<Part>{fields}</Part>")
        body = memoryview(f"<{COMPLETE}>{''.join(listed)}</{COMPLETE}>".encode())
        query, headers = {"uploadId": self._id.result()}, upload.objects.access_headers | condition
        request = DocumentRequest(COMPLETE, "POST", upload.address, query, headers, body)
        request.timeout_factor = SERVER_WORK_FACTOR if self.size > 1 << 30 else DATA_FACTOR
        return request

    async def join(self) -> FileInfo:
        request = self.completion(await self.upload.condition(COMPLETE))
        return await self.upload.publish(request, self.upload.send_final(request))

    async def discard(self) -> None:
        await tasks.follow(self._id)
        if self._id.error is None:
            query = {"uploadId": self._id.result()}
            request = Request("AbortMultipartUpload", "DELETE", self.upload.address, query)
            await self.upload.requester.send(request, (404,))
