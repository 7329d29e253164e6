"""Finding out whether a server honours a write condition. Some take one, and ignore it."""

import contextlib
import os
import time
from typing import NamedTuple
from urllib.parse import quote

from keelfs.filesystems.object_store.checksums import content_md5
from keelfs.filesystems.object_store.replies import Reply
from keelfs.filesystems.object_store.requests import DocumentRequest, Request
from keelfs.filesystems.object_store.write_args import omit
from keelfs.filesystems.s3 import write_args
from keelfs.filesystems.s3.upload import COMPLETE, COPY, PUT, S3Multipart, S3Upload
from keelfs.filesystems.types import WriteOptions

SCRATCH = ".keelfs-probe"
_LONGEST_DIRECTORY = 1024 - len(SCRATCH) - 17
_DENIAL_SECONDS = 60
_FALSE = {"if-none-match": "*", "if-match": f'"{"0" * 32}"'}
_BODY = memoryview(b"0")
_REFUSALS = (400, 403, 404, 405, 409, 412, 501)
_NOT_TAKEN = ("InvalidArgument", "InvalidRequest", "NotImplemented")


class Verdict(NamedTuple):
    honoured: bool | None
    denied_in: str | None = None
    """The directory in which the probe was not allowed. It may be elsewhere, or later."""
    until: float = 0

    def holds_in(self, directory: str) -> bool:
        return self.denied_in is None or (
            self.denied_in == directory and time.monotonic() < self.until
        )


class Probe(S3Upload):
    """Writes with a false condition to a scratch object, beside the key that is to be written."""

    def __init__(self, upload: S3Upload, directory: str) -> None:
        self._directory = directory
        self._stem = directory.encode()[:_LONGEST_DIRECTORY].decode(errors="ignore") + SCRATCH
        scratch = upload.address._replace(key=f"{self._stem}-{os.urandom(8).hex()}")
        super().__init__(upload.objects, scratch, WriteOptions())
        # A bucket's policy may demand the others. These would lock it, or bill a minimum term.
        self.headers = omit(self.headers, "x-amz-object-lock-", write_args.STORAGE_CLASS)
        self._versions: list[str | None] = []

    async def run(self, operation: str, header: str) -> Verdict:
        try:
            return Verdict(await self._find_out(operation, header))
        except PermissionError:
            return Verdict(None, self._directory, time.monotonic() + _DENIAL_SECONDS)
        finally:
            with contextlib.suppress(OSError):
                await self._clean_up()

    async def _find_out(self, operation: str, header: str) -> bool | None:
        if not await self._delete("null"):  # unlike a plain delete, this leaves no delete marker
            # A scratch object might stay. If-Match on a missing key makes none where it is
            # honoured, and such a server has If-None-Match too. In case one is made and does
            # stay, everyone uses the same name.
            own, self.address = self.address, self.address._replace(key=self._stem)
            if (await self._put({"if-match": _FALSE["if-match"]})).status in (404, 409, 412):
                return operation == PUT or None
            if await self._delete(None):
                self.address, self._versions = own, []
        if not (reply := await self._put({})).ok:
            raise reply.error(self.address.url)
        attempt = {PUT: self._put, COMPLETE: self._complete, COPY: self._copy}[operation]
        for _ in range(2):  # the first may succeed because someone has deleted the object
            reply = await attempt({header: _FALSE[header]})
            if reply.status in (409, 412):
                return True
            if reply.status == 400 and reply.code not in _NOT_TAKEN:
                raise reply.error(self.address.url)
        return False

    async def _write(self, request: Request) -> Reply:
        reply = await self.requester.send(request, _REFUSALS)
        if reply.status == 403:
            raise reply.error(self.address.url)
        if reply.ok:
            self._versions.append(reply.headers.get("x-amz-version-id"))
        return reply

    async def _put(self, condition: dict[str, str]) -> Reply:
        headers = self.headers | content_md5(_BODY) | condition
        return await self._write(Request(PUT, "PUT", self.address, None, headers, _BODY))

    async def _copy(self, condition: dict[str, str]) -> Reply:
        headers = self.headers | write_args.source_headers(self.headers) | condition
        headers["x-amz-copy-source"] = quote(f"{self.address.bucket}/{self.address.key}")
        headers["x-amz-metadata-directive"] = "REPLACE"
        return await self._write(DocumentRequest(COPY, "PUT", self.address, None, headers))

    async def _complete(self, condition: dict[str, str]) -> Reply:
        parts = S3Multipart(self, None)
        try:
            await parts.send(1, _BODY)
            reply = await self._write(parts.completion(condition))
        except OSError:
            await parts.clean_up()
            raise
        if not reply.ok:
            await parts.clean_up()
        return reply

    async def _delete(self, version: str | None) -> bool:
        """Delete the scratch object, or a version of it; tell whether that is allowed."""
        query = None if version is None else {"versionId": version}
        request = Request("DeleteObject", "DELETE", self.address, query)
        reply = await self.requester.send(request, _REFUSALS)
        return reply.status != 403 and (reply.ok or version in (None, "null"))

    async def _clean_up(self) -> None:
        if self.address.key != self._stem:
            for version in dict.fromkeys(self._versions):
                if not await self._delete(None if version == "null" else version):
                    await self._delete(None)  # a locked version can at least be hidden
                    return
