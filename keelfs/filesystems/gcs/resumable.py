"""Uploads whose parts go one after the other, and which store nothing but the file."""

import base64
import errno
from urllib.parse import parse_qs, urlsplit

from keelfs import tasks
from keelfs.errors import os_error
from keelfs.filesystems.gcs import resources
from keelfs.filesystems.gcs.requests import Call, upload_path
from keelfs.filesystems.object_store.checksums import crc
from keelfs.filesystems.object_store.upload import DATA_FACTOR, Multipart, Upload
from keelfs.filesystems.types import FileInfo

_UNIT = 256 << 10
_GO_ON = 308


class Resumable(Multipart):
    def __init__(self, upload: Upload, condition: dict[str, str]) -> None:
        super().__init__(upload)
        self._query = {"uploadType": "resumable", "name": upload.address.key}
        self._crc32c = 0
        self._tail = memoryview(b"")
        self._previous = tasks.spawn(self._open(condition))

    async def _open(self, condition: dict[str, str]) -> None:
        upload, address = self.upload, self.upload.address
        query = resources.query_for(upload.headers, "predefinedAcl", "kmsKeyName")
        query, resource = query | self._query | condition, resources.from_headers(upload.headers)
        call = Call("StartUpload", "POST", address, upload_path(address), query, resource)
        reply = await upload.requester.send(call, () if upload.options.overwrite else (412,))
        if not reply.ok:
            raise os_error(errno.EEXIST, address.url)
        # Only the id is taken from the reply, so that it cannot lead the token to another host.
        named = parse_qs(urlsplit(reply.headers.get("location", "")).query)
        if not (found := named.get("upload_id")):
            raise os_error(errno.EIO, address.url, "The server gave no upload id")
        self._query = self._query | {"upload_id": found[0]}

    def _chunk(self, start: int, data: memoryview, total: int | None) -> Call:
        address, needs = self.upload.address, None if total is None else "generation"
        call = Call("UploadPart", "PUT", address, upload_path(address), self._query, needs=needs)
        span = f"{start}-{start + len(data) - 1}" if data else "*"
        call.headers = {"content-range": f"bytes {span}/{'*' if total is None else total}"}
        call.body, call.timeout_factor = data, DATA_FACTOR
        return call

    async def send(self, number: int, data: memoryview) -> None:
        """Called as each part is added, so `size` ends with this one."""
        self._crc32c = crc(data, self._crc32c)
        if len(data) % _UNIT:  # only the last is like this, and it must say that it is
            self._tail = data
        else:
            start = self.size - len(data)
            self._previous = tasks.spawn(self._send_after(self._previous, start, data))
            await self._previous

    async def _send_after(self, previous: tasks.Future[None], start: int, data: memoryview) -> None:
        await previous
        while data:  # the server may keep only the first of the bytes, and ignores those it has
            reply = await self.upload.requester.send(self._chunk(start, data, None), (_GO_ON, 404))
            last = reply.headers.get("range", "").removeprefix("bytes=0-")
            if not last.isdecimal() or (kept := int(last) + 1 - start) <= 0:
                reason = f"The upload does not advance: {reply.reason}"
                raise os_error(errno.EIO, self.upload.address.url, reason)
            start, data = start + kept, data[kept:]

    async def join(self) -> FileInfo:
        await self._previous
        call = self._chunk(self.size - len(self._tail), self._tail, self.size)
        checksum = base64.b64encode(self._crc32c.to_bytes(4)).decode()
        call.headers = {**call.headers, "x-goog-hash": f"crc32c={checksum}"}
        return await self.upload.publish(call)

    async def discard(self) -> None:
        """An unfinished upload costs nothing, and expires in a week."""
        await tasks.settle(self._previous)
