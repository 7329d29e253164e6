"""Finding out which write conditions a server honours. Some take them, and ignore them."""

import contextlib
import copy
import os
import time
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import quote
from xml.sax.saxutils import escape

from keelfs import tasks
from keelfs.filesystems.object_store.address import Address
from keelfs.filesystems.object_store.replies import Reply
from keelfs.filesystems.object_store.requests import DocumentRequest, Request
from keelfs.filesystems.s3 import write_args
from keelfs.filesystems.s3.checksums import content_md5
from keelfs.filesystems.s3.objects import S3Objects
from keelfs.filesystems.types import WriteOptions
from keelfs.tasks.futures import cleanup_timeout

PUT, COMPLETE, COPY = "PutObject", "CompleteMultipartUpload", "CopyObject"

SCRATCH = ".keelfs-probe"
_LONGEST_DIRECTORY = 1024 - len(SCRATCH) - 17
_DENIAL_SECONDS = 60
_FALSE = {"if-none-match": "*", "if-match": f'"{"0" * 32}"'}
_BODY = memoryview(b"0")
_REFUSALS = (400, 403, 404, 405, 409, 412, 501)
_NOT_TAKEN = ("InvalidArgument", "InvalidRequest", "NotImplemented")


def header_for(options: WriteOptions) -> str:
    return "if-none-match" if options.if_version is None else "if-match"


class _Verdict(NamedTuple):
    honoured: bool | None
    denied_in: str | None = None
    """The directory in which the probe was not allowed. It may be elsewhere, or later."""
    until: float = 0

    def holds_in(self, directory: str) -> bool:
        return self.denied_in is None or (
            self.denied_in == directory and time.monotonic() < self.until
        )


class Conditions:
    """What one backend has learnt about each bucket."""

    def __init__(self) -> None:
        self.bare_etags: set[str] = set()
        """Buckets whose server matches an ETag only without its quotes."""
        self.no_source_condition: set[str] = set()
        """Buckets whose server refuses a true `x-amz-copy-source-if-match`."""
        self._probes: dict[tuple[str, str, str], tuple[tasks.Future[None], tasks.Future[_Verdict]]]
        self._probes = {}

    def honours(
        self, objects: S3Objects, address: Address, operation: str, header: str
    ) -> bool | None:
        """Whether the server decides this header there. None if the credentials cannot show it."""
        try:
            return tasks.run(self.verdict(objects, address, operation, header))
        except BaseException:
            if known := self._probes.get((address.bucket, operation, header)):
                known[0].finish(None)
                known[1].wait(cleanup_timeout())  # it has an object to delete
            raise

    async def verdict(
        self, objects: S3Objects, address: Address, operation: str, header: str
    ) -> bool | None:
        """As `honours`, in a coroutine."""
        directory = address.key[: address.key.rfind("/") + 1]
        kind = (address.bucket, operation, header)
        while True:
            with tasks.mutex:
                known = self._probes.get(kind)
                if known is None or _is_spent(known[1], directory):
                    # Threads share one probe, which waits at a gate until the mutex is released.
                    gate: tasks.Future[None] = tasks.Future()
                    probe = _Probe(objects, address, directory, operation, header)
                    known = self._probes[kind] = gate, tasks.spawn(probe.run(gate))
            gate, verdict = known
            if not verdict.done:
                gate.finish(None)
                await tasks.follow(verdict)
            if isinstance(verdict.error, OSError):
                error = copy.copy(verdict.error)
                error.filename = address.url
                raise error
            if verdict.result().holds_in(directory):
                return verdict.result().honoured


def _is_spent(verdict: tasks.Future[_Verdict], directory: str) -> bool:
    if not verdict.done:
        return verdict.maybe_stranded
    return verdict.error is not None or not verdict.result().holds_in(directory)


class _Probe:
    """Writes with a false condition to a scratch object, beside the key that is to be written."""

    def __init__(
        self, objects: S3Objects, address: Address, directory: str, operation: str, header: str
    ) -> None:
        self._objects = objects
        self._directory = directory
        self._operation = operation
        self._condition = {header: _FALSE[header]}
        self._stem = directory.encode()[:_LONGEST_DIRECTORY].decode(errors="ignore") + SCRATCH
        self._address = address._replace(key=f"{self._stem}-{os.urandom(8).hex()}")
        # A bucket's policy may demand these, for example to enforce encryption.
        self._headers = write_args.scratch_headers(objects.write_headers)
        self._versions: list[str | None] = []

    async def run(self, gate: tasks.Future[None]) -> _Verdict:
        await gate
        try:
            return _Verdict(await self._find_out())
        except PermissionError:
            return _Verdict(None, self._directory, time.monotonic() + _DENIAL_SECONDS)
        finally:
            with contextlib.suppress(OSError):
                await self._clean_up()

    async def _find_out(self) -> bool | None:
        if not await self._delete("null"):  # unlike a plain delete, this leaves no delete marker
            # A scratch object might stay. If-Match on a missing key makes none where it is
            # honoured, and such a server has If-None-Match too. In case one is made and does
            # stay, everyone uses the same name.
            own, self._address = self._address, self._address._replace(key=self._stem)
            if (await self._put({"if-match": _FALSE["if-match"]})).status in (404, 409, 412):
                return self._operation == PUT or None
            if await self._delete(None):
                self._address, self._versions = own, []
        if not (reply := await self._put({})).ok:
            raise reply.error(self._address.url)
        attempt = {PUT: self._put, COMPLETE: self._complete, COPY: self._copy}[self._operation]
        for _ in range(2):  # the first may succeed because someone has deleted the object
            reply = await attempt(self._condition)
            if reply.status in (409, 412):
                return True
            if reply.status == 400 and reply.code not in _NOT_TAKEN:
                raise reply.error(self._address.url)
        return False

    async def _write(self, request: Request) -> Reply:
        reply = await self._objects.requester.send(request, _REFUSALS)
        if reply.status == 403:
            raise reply.error(self._address.url)
        if reply.ok:
            self._versions.append(reply.headers.get("x-amz-version-id"))
        return reply

    async def _put(self, condition: Mapping[str, str]) -> Reply:
        headers = {**self._headers, **content_md5(_BODY), **condition}
        return await self._write(Request(PUT, "PUT", self._address, None, headers, _BODY))

    async def _copy(self, condition: Mapping[str, str]) -> Reply:
        headers = {**self._headers, **write_args.source_headers(self._headers), **condition}
        headers["x-amz-copy-source"] = quote(f"{self._address.bucket}/{self._address.key}")
        headers["x-amz-metadata-directive"] = "REPLACE"
        return await self._write(DocumentRequest(COPY, "PUT", self._address, None, headers))

    async def _complete(self, condition: Mapping[str, str]) -> Reply:
        objects, address = self._objects, self._address
        upload = {"uploadId": await objects.begin_upload(address, self._headers)}
        try:
            query, headers = upload | {"partNumber": "1"}, objects.access_headers
            part = await objects.requester.send(
                Request("UploadPart", "PUT", address, query, headers | content_md5(_BODY), _BODY)
            )
            fields = (
                f"<PartNumber>1</PartNumber><ETag>{escape(part.headers.get('etag', ''))}</ETag>"
            )
            body = memoryview(f"<{COMPLETE}><Part>{fields}</Part></{COMPLETE}>".encode())
            request = DocumentRequest(
                COMPLETE, "POST", address, upload, {**headers, **condition}, body
            )
            reply = await self._write(request)
        except OSError:
            await objects.abort_upload(address, upload["uploadId"])
            raise
        if not reply.ok:
            await objects.abort_upload(address, upload["uploadId"])
        return reply

    async def _delete(self, version: str | None) -> bool:
        """Delete the scratch object, or a version of it; tell whether that is allowed."""
        query = None if version is None else {"versionId": version}
        request = Request("DeleteObject", "DELETE", self._address, query)
        reply = await self._objects.requester.send(request, _REFUSALS)
        return reply.status != 403 and (reply.ok or version in (None, "null"))

    async def _clean_up(self) -> None:
        if self._address.key != self._stem:
            for version in dict.fromkeys(self._versions):
                if not await self._delete(None if version == "null" else version):
                    await self._delete(None)  # a locked version can at least be hidden
                    return
