"""S3's requests that create an object: PutObject, CopyObject and multipart uploads."""

import contextlib
import errno
from urllib.parse import quote
from xml.sax.saxutils import escape

from keelfs import tasks
from keelfs.errors import os_error
from keelfs.filesystems.object_store.address import Address
from keelfs.filesystems.object_store.replies import Reply
from keelfs.filesystems.object_store.requests import DocumentRequest, Request
from keelfs.filesystems.object_store.upload import (
    CONDITION_FAILED,
    DATA_FACTOR,
    SERVER_WORK_FACTOR,
    Upload,
)
from keelfs.filesystems.s3 import write_args
from keelfs.filesystems.s3.checksums import checksum, content_md5
from keelfs.filesystems.s3.conditions import COMPLETE, COPY, PUT, Conditions, header_for
from keelfs.filesystems.s3.objects import S3Objects
from keelfs.filesystems.s3.requests import S3Requester
from keelfs.filesystems.types import FileInfo, WriteOptions

MIN_PART = 5 << 20


class _PartCopy(DocumentRequest):
    timeout_factor = SERVER_WORK_FACTOR

    def check(self, reply: Reply) -> None:
        transfer = reply.transfer
        as_upload = transfer.status == 200 and not transfer.content and "etag" in transfer.headers
        if as_upload and not transfer.failure:
            reply.status, reply.code = 501, "NotImplemented"
            reply.message = "the server takes a copied part for an empty one"


class S3Upload(Upload):
    objects: S3Objects
    requester: S3Requester
    checks_version = True
    _created: tasks.Future[str]

    def __init__(
        self, objects: S3Objects, conditions: Conditions, address: Address, options: WriteOptions
    ) -> None:
        super().__init__(objects, address, options)
        write_args.drop_inherited_encryption(self.headers, self.objects.write_headers)
        self._source_headers = write_args.source_headers(objects.access_headers)
        self._conditions = conditions
        self._chosen_algorithm = self.headers.pop(write_args.ALGORITHM, None)
        self._algorithm = self._chosen_algorithm or self.requester.algorithm
        self._listed: dict[int, str] = {}

    # Conditions.

    def honoured(self, operation: str) -> bool | None:
        """Whether the server decides this write's condition in that request; None if unknown."""
        header = header_for(self.options)
        return self._conditions.honours(self.objects, self.address, operation, header)

    def require_conditions(self, *, in_parts: bool = False) -> None:
        operation = COMPLETE if in_parts else PUT
        if self.options.conditional and not self.options.may_check_first:
            self._require(operation, self.honoured(operation))

    def _require(self, operation: str, honoured: bool | None) -> None:
        if honoured is False and not self.options.may_check_first:
            reason = (
                "This server cannot decide a conditional write: it ignores or refuses "
                f"{header_for(self.options).title()} on {operation}"
            )
            raise os_error(errno.ENOTSUP, self.address.url, reason)

    def may_use_parts(self) -> bool:
        options = self.options
        return (
            not options.conditional
            or options.may_check_first
            or self.honoured(COMPLETE) is not False
        )

    def _probe(self, operation: str) -> None:
        """Ask about the condition on this thread, where Ctrl-C waits for the probe's clean-up."""
        if self.options.conditional:
            self.honoured(operation)

    async def _condition(self, operation: str) -> dict[str, str]:
        options = self.options
        if not options.conditional:
            return {}
        honoured = await self._conditions.verdict(
            self.objects, self.address, operation, header_for(options)
        )
        self._require(operation, honoured)
        if options.if_version is not None:
            # Some servers ignore If-Match when the key is missing. This also proves that the
            # version is the server's own text, and so fit for a header. A small append has just
            # read that version.
            if not (options.caller_retries and self.size < MIN_PART):
                await self.check_condition()
            bare = self.address.bucket in self._conditions.bare_etags
            return {"if-match": options.if_version if bare else f'"{options.if_version}"'}
        if honoured is False:
            await self.check_condition()
            return {}
        if honoured is None:
            with contextlib.suppress(PermissionError):  # a bucket may say this of a missing key
                await self.check_condition()
        return {"if-none-match": "*"}

    async def _send_conditional(self, request: Request) -> Reply:
        reply = await self.requester.send(request, CONDITION_FAILED)
        version, sent = self.options.if_version, request.headers.get("if-match")
        if reply.status == 412 and version is not None and sent != version and not request.unsure:
            found = await self.objects.head(self.address)
            if found is None or found[0].version != version:
                return reply
            # The version is right, so this is a server that takes the quotes for a part of it.
            request.headers = {**request.headers, "if-match": version}
            if (reply := await self.requester.send(request, CONDITION_FAILED)).ok:
                self._conditions.bare_etags.add(self.address.bucket)
        return reply

    # In one request.

    def put(self, data: memoryview) -> FileInfo:
        self._probe(PUT)
        return super().put(data)

    async def send_whole(self, data: memoryview) -> FileInfo:
        headers = self.headers | self._checksum(data) | await self._condition(PUT)
        request = Request(PUT, "PUT", self.address, None, headers, data)
        request.timeout_factor = DATA_FACTOR if len(data) > 1 << 20 else 1
        try:
            return await self.publish(request, self._send_conditional(request))
        except OSError as error:
            if self._drop_refused_header(error, headers):
                return await self.send_whole(data)
            raise

    def copy(self, source: FileInfo, *, keep_metadata: bool) -> FileInfo:
        """An exclusive copy needs its own metadata, by which a retry can recognise it."""
        self._probe(COPY)
        return tasks.run(self._copy(source, keep_metadata))

    async def _copy(self, source: FileInfo, keep_metadata: bool) -> FileInfo:
        if "if-none-match" in (headers := await self._condition(COPY)):
            self.mark()
        headers |= self.headers
        if not keep_metadata:
            headers["x-amz-metadata-directive"] = "REPLACE"
        if "x-amz-tagging" in headers:
            headers["x-amz-tagging-directive"] = "REPLACE"
        if self._chosen_algorithm:
            headers[write_args.ALGORITHM] = self._chosen_algorithm
        self.size = source.size
        request = DocumentRequest(COPY, "PUT", self.address, None, headers)
        request.timeout_factor = SERVER_WORK_FACTOR if source.size > MIN_PART else 1
        info = await self.publish(request, self._send_copy(request, source))
        if info.version != source.version:
            # Many an ETag changes in a copy, but a server may also have copied a newer version.
            found = await self.objects.head(self.address)
            return found[0] if found and found[0].version == info.version else info
        return info

    async def _send_copy(self, request: Request, source: FileInfo) -> Reply:
        """Send a request that copies `source`. Raise if that has changed."""
        origin, send = self.objects.address_of(source), self.requester.send
        plain = {**request.headers, **self._source_headers}
        plain["x-amz-copy-source"] = quote(f"{origin.bucket}/{origin.key}")
        if origin.version_id:
            plain["x-amz-copy-source"] += f"?versionId={quote(origin.version_id, safe='')}"
        unable = self._conditions.no_source_condition
        pinned = source.version is not None and self.address.bucket not in unable
        pin = {"x-amz-copy-source-if-match": f'"{source.version}"'} if pinned else {}
        request.headers = plain | pin
        reply = await send(request, (*CONDITION_FAILED, 501))
        if reply.ok or reply.code == "NoSuchUpload":
            return reply
        await self.check_source(source)
        if pinned and reply.status in (412, 501):  # some servers refuse even a true condition
            request.headers = plain
            if (reply := await send(request, CONDITION_FAILED)).ok:
                unable.add(self.address.bucket)
        return reply

    # In parts.

    def open_parts(self) -> None:
        self._created = tasks.spawn(self._create())

    async def _create(self) -> str:
        headers = self.headers | (
            {write_args.ALGORITHM: self._algorithm} if self._algorithm else {}
        )
        try:
            return await self.objects.begin_upload(self.address, headers)
        except OSError as error:
            if self._drop_refused_header(error, headers):
                return await self._create()
            raise

    async def _part_query(self, number: int) -> dict[str, str]:
        await tasks.follow(self._created)
        return {"partNumber": str(number), "uploadId": await self._created}

    async def send_part(self, number: int, data: memoryview) -> None:
        sums = self._checksum(data)
        query, headers = await self._part_query(number), self.objects.access_headers | sums
        request = Request("UploadPart", "PUT", self.address, query, headers, data)
        request.timeout_factor = DATA_FACTOR
        try:
            reply = await self.requester.send(request)
        except OSError as error:
            if self._drop_refused_header(error, headers):
                return await self.send_part(number, data)
            raise
        self.requester.session.counters.bytes_written += len(data)
        self._list_part(number, reply.headers.get("etag", ""), next(iter(sums.values()), ""))

    def add_copied_part(self, source: FileInfo, start: int, end: int) -> None:
        # A server that does not checksum copied parts would refuse to complete such an upload.
        self._algorithm = self._chosen_algorithm
        self.start_part(end - start, self._copy_part, source, start, end)

    async def _copy_part(self, number: int, source: FileInfo, start: int, end: int) -> None:
        headers = self.objects.access_headers.copy()
        if end - start < source.size:
            headers["x-amz-copy-source-range"] = f"bytes={start}-{end - 1}"
        query = await self._part_query(number)
        request = _PartCopy("UploadPartCopy", "PUT", self.address, query, headers)
        if not (reply := await self._send_copy(request, source)).ok:
            raise reply.error(self.address.url)
        if not (digest := reply.xml.findtext(f"Checksum{self._algorithm}", "")) and self._algorithm:
            raise os_error(errno.ENOTSUP, self.address.url, "A copied part has no checksum")
        self._list_part(number, reply.xml.findtext("ETag", ""), digest)

    def _list_part(self, number: int, etag: str, digest: str) -> None:
        fields = f"<PartNumber>{number}</PartNumber><ETag>{escape(etag)}</ETag>"
        if algorithm := self._algorithm:
            fields += f"<Checksum{algorithm}>{escape(digest)}</Checksum{algorithm}>"
        self._listed[number] = f"<Part>{fields}</Part>"

    def complete(self) -> FileInfo:
        self._probe(COMPLETE)
        return super().complete()

    async def join_parts(self) -> FileInfo:
        listed = "".join(text for _, text in sorted(self._listed.items()))
        body = memoryview(f"<{COMPLETE}>{listed}</{COMPLETE}>".encode())
        query = {"uploadId": await self._created}
        headers = self.objects.access_headers | await self._condition(COMPLETE)
        request = DocumentRequest(COMPLETE, "POST", self.address, query, headers, body)
        request.timeout_factor = SERVER_WORK_FACTOR if self.size > 1 << 30 else DATA_FACTOR
        return await self.publish(request, self._send_conditional(request))

    async def discard_parts(self) -> None:
        await tasks.follow(self._created)
        if self._created.error is None:
            await self.objects.abort_upload(self.address, await self._created)

    # Shared.

    def _checksum(self, data: memoryview) -> dict[str, str]:
        if self._algorithm:
            return checksum(self._algorithm, data)
        return content_md5(data) if self.requester.account.checksums else {}

    def _drop_refused_header(self, error: OSError, sent: dict[str, str]) -> bool:
        """Give up a header that the caller did not ask for, if the server has refused it."""
        said, storage_class = str(error.strerror).lower(), write_args.STORAGE_CLASS
        if "invalidstorageclass" in said and storage_class not in self.objects.write_headers:
            return self.headers.pop(storage_class, None) is not None
        named = any(name in said for name in sent if name.startswith("x-amz-checksum-"))
        if named and error.errno in (errno.EINVAL, errno.ENOTSUP) and not self._chosen_algorithm:
            self._algorithm = self.requester.algorithm = None
            return True
        return False
