"""Requests about one object that several operations share."""

import base64
import copy
import errno
import hashlib
from collections.abc import Mapping
from typing import Any

from keelfs import tasks
from keelfs.errors import os_error
from keelfs.filesystems.s3 import replies, write_args
from keelfs.filesystems.s3.address import Address
from keelfs.filesystems.s3.replies import Reply
from keelfs.filesystems.s3.requests import Request, Requester, XmlRequest
from keelfs.filesystems.types import FileInfo
from keelfs.http import Sink, Transfer

log = tasks.logger("keelfs.s3")

_NEEDS_REASON = (400, 403, 409)


def content_md5(data: memoryview) -> dict[str, str]:
    digest = hashlib.md5(data, usedforsecurity=False).digest()
    return {"content-md5": base64.b64encode(digest).decode()}


class Objects:
    """A requester, with the headers that the settings add to object requests."""

    def __init__(self, requester: Requester) -> None:
        self.requester = requester
        self.write_headers = write_args.to_headers(requester.settings.write_args or {})
        self.access_headers = write_args.access_headers(self.write_headers)
        self.source_headers = write_args.source_headers(self.access_headers)

    def writing_with(self, arguments: Mapping[str, Any] | None) -> "Objects":
        """The same, with one call's `write_args` laid over those of the settings."""
        if not arguments:
            return self
        objects = copy.copy(self)
        objects.write_headers = self.write_headers | write_args.to_headers(arguments)
        objects.access_headers = write_args.access_headers(objects.write_headers)
        return objects

    async def head(self, address: Address) -> tuple[FileInfo, dict[str, str]] | None:
        """Return an object's description and headers; None if there is no such key."""
        send, headers = self.requester.send, self.access_headers
        request = Request("HeadObject", "HEAD", address, None, headers)
        reply = await send(request, (*_NEEDS_REASON, 404))
        if reply.status in _NEEDS_REASON:
            # The reply to a HEAD has no body, and so no reason. The reason may be one that can
            # be mended, such as an expired token.
            headers = {**headers, "range": "bytes=0-0"}
            reply = await send(_FirstByte("GetObject", "GET", address, None, headers), (404, 416))
            if reply.status == 416:
                reply = await send(Request("GetObject", "GET", address, None, self.access_headers))
        return None if reply.status == 404 else (_describe(address, reply), reply.headers)

    async def begin_upload(self, address: Address, headers: Mapping[str, str]) -> str:
        """Return the id of a new upload in parts."""
        request = XmlRequest("CreateMultipartUpload", "POST", address, {"uploads": ""}, headers)
        if not (upload_id := (await self.requester.send(request)).xml.findtext("UploadId")):
            raise os_error(errno.EIO, address.url, "The server gave no upload id")
        return upload_id

    async def abort_upload(self, address: Address, upload_id: str) -> None:
        try:
            request = Request("AbortMultipartUpload", "DELETE", address, {"uploadId": upload_id})
            await self.requester.send(request, (404,))
        except OSError as error:
            log.warning("An unfinished upload stays until keelfs.clean removes it: %s", error)
            await tasks.logs_written()


class _FirstByte(Request):
    """Takes the head of the reply only, in case the server ignores the range."""

    def choose_sink(self, transfer: Transfer) -> Sink | None:
        return Sink() if transfer.status == 200 else None

    def judge(self, transfer: Transfer) -> Reply:
        if transfer.status == 200:
            transfer.failure = None
        return super().judge(transfer)


def _describe(address: Address, reply: Reply) -> FileInfo:
    if (info := replies.describe(address.url, reply.headers)) is None:
        raise os_error(errno.EIO, address.url, "The server does not give the object's size")
    return info
