"""Creating a blob: in one request, from blocks, or as a copy."""

import base64
import contextlib
import errno
import math
import os
import re
from collections.abc import Callable, Coroutine
from typing import Any

from keelfs import tasks
from keelfs.errors import file_changed, os_error, redact
from keelfs.filesystems.azure.objects import COPY_FAILURES, COPY_STATUS, AzureObjects
from keelfs.filesystems.azure.requests import AzureRequester
from keelfs.filesystems.object_store import write_args
from keelfs.filesystems.object_store.address import Address
from keelfs.filesystems.object_store.checksums import content_md5
from keelfs.filesystems.object_store.replies import Reply
from keelfs.filesystems.object_store.requests import DocumentRequest, Request
from keelfs.filesystems.object_store.upload import (
    CONDITION_FAILED,
    DATA_FACTOR,
    SERVER_WORK_FACTOR,
    Multipart,
    Upload,
)
from keelfs.filesystems.object_store.write_args import omit
from keelfs.filesystems.object_store.writing import COPY_PART, part_size
from keelfs.filesystems.types import FileInfo, WriteOptions
from keelfs.http.upload import MAX_PARTS

CONTENT = frozenset(write_args.CONTENT.values())
SMALLEST_KEPT_BLOCK = 1 << 20

_MAX_BLOCKS = 50_000
_SHORTEST_ID = 6  # bytes; shorter random IDs could collide
_HASHED_ON_A_THREAD = 256 << 10


class AzureUpload(Upload):
    objects: AzureObjects
    requester: AzureRequester
    max_size = MAX_PARTS * (4000 << 20)

    def __init__(self, objects: AzureObjects, address: Address, options: WriteOptions) -> None:
        super().__init__(objects, address, options)
        self.requester.locate(address)  # a bad name fails before any data is written

    def publishing_headers(self) -> dict[str, str]:
        headers = {
            f"x-ms-blob-{name}" if name in CONTENT else name: text
            for name, text in self.headers.items()
            if text
        }
        if (version := self.options.if_version) is None:
            return headers if self.options.overwrite else headers | {"if-none-match": "*"}
        if not re.fullmatch(r"\w+", version, re.ASCII):
            raise file_changed(self.address.url)
        return headers | {"if-match": f'"{version}"'}

    async def with_data(
        self, operation: str, query: dict[str, str], headers: dict[str, str], data: memoryview
    ) -> Request:
        """Build a request whose bytes the server refuses if they fail their checksum."""
        large = len(data) > _HASHED_ON_A_THREAD
        headers |= await tasks.in_thread(content_md5, data) if large else content_md5(data)
        request = Request(operation, "PUT", self.address, query, headers, data)
        request.timeout_factor = DATA_FACTOR if large else 1
        return request

    async def send_whole(self, data: memoryview) -> FileInfo:
        headers = self.publishing_headers() | {"x-ms-blob-type": "BlockBlob"}
        return await self.publish(await self.with_data("PutBlob", {}, headers, data))

    def open_parts(self) -> "Blocks":
        return Blocks(self)

    async def copy(self, source: FileInfo) -> FileInfo:
        """Copy to a name that is free, and wait until Azure has finished.

        Azure empties the target first and may fail later, so this must never replace a blob.
        """
        assert not self.options.overwrite
        self.mark()
        self.size = source.size
        headers = omit(self.publishing_headers(), "x-ms-blob-")
        headers["x-ms-copy-source"] = self.requester.url_of(self.objects.address_of(source))
        headers["x-ms-source-if-match"] = f'"{source.version}"'
        request, status = Request("CopyBlob", "PUT", self.address, None, headers), None

        async def start() -> Reply:
            nonlocal status
            reply = await self.requester.send(request, CONDITION_FAILED)
            status = reply.headers.get(COPY_STATUS)
            if not reply.ok:
                await self.objects.headers_of(source)  # it may be the source that has changed
            return reply

        info = await self.publish(request, start())
        return info if status == "success" else await self._end_of_copy()

    async def _end_of_copy(self) -> FileInfo:
        url, mark = self.address.url, self.objects.write_id_header
        found = await self.objects.head(self.address, math.inf)
        if found is None or found[1].get(mark) != self.headers[mark]:
            raise os_error(errno.EIO, url, "The copy was replaced before its end could be seen")
        info, headers = found
        if (status := headers.get(COPY_STATUS)) in COPY_FAILURES:
            with contextlib.suppress(OSError):  # what is left would pass for an empty file
                await self.objects.delete_blob(self.address, headers["etag"])
            reason = redact(headers.get("x-ms-copy-status-description", "no reason given"))
            raise os_error(errno.EIO, url, f"The server's copy ended as {status}: {reason}")
        return info


class Blocks(Multipart):
    upload: AzureUpload

    def __init__(self, upload: AzureUpload) -> None:
        super().__init__(upload)
        self._ids: dict[int, str] = {}
        """By the parts' numbers. Those that an append keeps come before 1."""
        self._id_bytes = 48

    async def _adopt_stored(self, kind: str) -> list[tuple[str, int]]:
        """List the IDs and sizes of the blocks that ours can join, and adopt their IDs' length."""
        query = {"comp": "blocklist", "blocklisttype": kind}
        request = DocumentRequest("GetBlockList", "GET", self.upload.address, query)
        found = (await self.upload.requester.send(request, (404,))).xml.iterfind("*/Block")
        blocks = [(each.findtext("Name", ""), int(each.findtext("Size", "0"))) for each in found]
        if not blocks or (length := len(base64.b64decode(blocks[-1][0]))) < _SHORTEST_ID:
            return []
        self._id_bytes = length
        return blocks

    def keep(self, old: FileInfo) -> None:
        """Begin with the blocks of `old`, but for small ones at its end, which would pile up."""
        blocks = tasks.run(self._adopt_stored("committed"))
        whole = sum(size for _, size in blocks) == old.size
        while blocks and blocks[-1][1] < SMALLEST_KEPT_BLOCK:
            blocks.pop()
        if whole and len(blocks) <= _MAX_BLOCKS - MAX_PARTS:
            self._ids = {at: name for at, (name, _) in enumerate(blocks, -len(blocks))}
            self.size = sum(size for _, size in blocks)

    async def send(self, number: int, data: memoryview) -> None:
        await self._put(number, await self.upload.with_data("PutBlock", {}, {}, data))

    async def _put(self, number: int, request: Request, accept: tuple[int, ...] = (400,)) -> None:
        # Blocks belong to the name, so two writers must never choose the same ID.
        self._ids[number] = base64.b64encode(os.urandom(self._id_bytes)).decode()
        request.query = {"comp": "block", "blockid": self._ids[number]}
        if not (reply := await self.upload.requester.send(request, accept)).ok:
            if reply.code != "InvalidBlobOrBlock":
                raise reply.error(request.address.url)
            await self._adopt_stored("all")  # all of a name's IDs must be of one length
            await self._put(number, request, ())

    def fill_from(self, source: FileInfo, progress: Callable[[int], object]) -> None:
        """Have Azure read the source into blocks, which change nothing until they are joined."""
        upload, origin = self.upload, self.upload.objects.address_of(source)

        def copy_part(number: int, span: range) -> Coroutine[Any, Any, None]:
            headers = upload.requester.source_headers(origin)
            headers["x-ms-source-range"] = f"bytes={span[0]}-{span[-1]}"
            headers["x-ms-source-if-match"] = f'"{source.version}"'
            request = Request("PutBlockFromURL", "PUT", upload.address, None, headers)
            request.timeout_factor = SERVER_WORK_FACTOR
            return self._put(number, request)

        self.copy(source.size, part_size(source.size, COPY_PART), copy_part, progress)
        # An emulator may take such a request for an empty block. One that a rival has discarded
        # will fail the commit.
        stored = dict(tasks.run(self._adopt_stored("uncommitted")))
        if any(stored.get(name) == 0 for name in self._ids.values()):
            raise os_error(errno.ENOTSUP, upload.address.url, "The server cannot copy a block")

    async def join(self) -> FileInfo:
        # `Latest` also finds the blocks that an attempt whose reply was lost has committed.
        names = "".join(
            f"<Latest>{name}</Latest>" if number > 0 else f"<Committed>{name}</Committed>"
            for number, name in sorted(self._ids.items())
        )
        body = f'<?xml version="1.0" encoding="utf-8"?><BlockList>{names}</BlockList>'.encode()
        upload, query = self.upload, {"comp": "blocklist"}
        headers = upload.publishing_headers() | {"content-type": "application/xml"}
        request = await upload.with_data("PutBlockList", query, headers, memoryview(body))
        request.timeout_factor = DATA_FACTOR
        return await upload.publish(request)

    async def discard(self) -> None:
        """Azure has no call for it. It drops them at the name's next write, or after a week."""
