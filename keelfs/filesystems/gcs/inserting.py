"""The request that stores a whole object."""

import base64
import json
import os
from typing import Any

from fastcrc import crc32

from keelfs.filesystems.gcs.requests import API, Call
from keelfs.filesystems.gcs.resources import NO_TYPE
from keelfs.filesystems.object_store.address import Address
from keelfs.filesystems.object_store.replies import Reply
from keelfs.filesystems.object_store.upload import DATA_FACTOR


def upload_path(address: Address) -> str:
    return f"/upload{API}/b/{address.bucket}/o"


def checksum_text(crc32c: int) -> str:
    return base64.b64encode(crc32c.to_bytes(4)).decode()


class Insert(Call):
    """The server refuses bytes that fail their checksum."""

    def __init__(
        self, address: Address, data: memoryview, resource: dict[str, Any], query: dict[str, str]
    ) -> None:
        query = query | {"name": address.key, "uploadType": "multipart" if resource else "media"}
        super().__init__(
            "PutObject", "POST", address, upload_path(address), query, needs="generation"
        )
        self._checksum = checksum_text(crc32.iscsi(data))
        self.timeout_factor = DATA_FACTOR if len(data) > 1 << 20 else 1
        if not resource:  # this form needs no copy of the data
            self.headers = {"content-type": NO_TYPE, "x-goog-hash": f"crc32c={self._checksum}"}
            self.body = data
            return
        boundary, kind = os.urandom(16).hex(), resource.get("contentType", NO_TYPE)
        head = (
            f"--{boundary}\r\nContent-Type: application/json; charset=UTF-8\r\n\r\n"
            f"{json.dumps(resource | {'crc32c': self._checksum})}\r\n"
            f"--{boundary}\r\nContent-Type: {kind if kind.isprintable() else NO_TYPE}\r\n\r\n"
        )
        self.headers = {"content-type": f"multipart/related; boundary={boundary}"}
        self.body = memoryview(b"".join([head.encode(), data, f"\r\n--{boundary}--".encode()]))

    def check(self, reply: Reply) -> None:
        super().check(reply)
        if reply.ok and reply.json.get("crc32c", self._checksum) != self._checksum:
            reply.spoil("the object was stored with another checksum")
