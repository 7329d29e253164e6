"""Google's requests: their addresses, tokens and signed URLs, and what its errors mean."""

import errno
import hashlib
import json
import os
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar
from urllib.parse import quote, urlsplit

from keelfs import http, tasks
from keelfs.counters import Counters
from keelfs.errors import SettingError
from keelfs.filesystems.gcs.resources import NO_TYPE
from keelfs.filesystems.gcs.settings import GCSSettings
from keelfs.filesystems.object_store.address import Address
from keelfs.filesystems.object_store.checksums import checksum
from keelfs.filesystems.object_store.replies import Reply
from keelfs.filesystems.object_store.requests import FIXED_LINES, Request, Requester, encode_query
from keelfs.filesystems.object_store.upload import DATA_FACTOR
from keelfs.http import Transfer, Trouble, routes

if TYPE_CHECKING:
    from keelfs.filesystems.gcs.credentials import GoogleCredentials, Token

log = tasks.logger("keelfs.gcs")

API = "/storage/v1"


def object_path(address: Address) -> str:
    return f"/b/{address.bucket}/o/{quote(address.key, safe='')}"


def upload_path(address: Address) -> str:
    return f"/upload{API}/b/{address.bucket}/o"


class Call(Request):
    """A request to a path of the JSON API. A `document` is sent as its body.

    With `needs`, a success is a document, which has the field of that name if one is given.
    """

    def __init__(
        self,
        operation: str,
        method: str,
        address: Address,
        path: str,
        query: Mapping[str, str] | None = None,
        document: Mapping[str, Any] | None = None,
        *,
        needs: str | None = None,
    ) -> None:
        headers = {"content-type": "application/json"} if method == "POST" else None
        body = memoryview(json.dumps(document).encode()) if document else None
        super().__init__(operation, method, address, query, headers, body)
        self.path = path
        self.expects_document = needs is not None
        self._needs = needs

    def check(self, reply: Reply) -> None:
        if self._needs and reply.ok and self._needs not in reply.json:
            reply.spoil(f"the reply has no {self._needs!r}")


class Insert(Call):
    """Stores a whole object. The server refuses bytes that fail their checksum."""

    def __init__(
        self, address: Address, data: memoryview, resource: dict[str, Any], query: dict[str, str]
    ) -> None:
        query = query | {"name": address.key, "uploadType": "multipart" if resource else "media"}
        super().__init__(
            "PutObject", "POST", address, upload_path(address), query, needs="generation"
        )
        self._checksum = checksum("CRC32C", data)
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


class GCSReply(Reply):
    errno_by_code: ClassVar = {"BadDigest": errno.EIO, "retentionPolicyNotMet": errno.EPERM}
    trouble_by_code: ClassVar = {
        "BadDigest": Trouble.GLITCH,
        "rateLimitExceeded": Trouble.THROTTLED,
        "userRateLimitExceeded": Trouble.THROTTLED,
    }
    expired_codes = ("authError",)

    def read(self, content: bytearray) -> None:
        try:
            document = json.loads(content)
        except (ValueError, RecursionError):
            document = None
        if self.ok and isinstance(document, dict) and "error" not in document:
            self.json = document
            return
        match document:
            case {"error": {"message": str(message), "errors": [{"reason": str(reason)}, *_]}}:
                self.code, self.message = reason.removeprefix("notFound"), message
            case {"error": {"message": str(message)}}:
                self.message = message
            case _:  # a download's error is a sentence, or XML
                super().read(content)
        if self.ok:
            self.spoil("the reply is not the JSON that was asked for")
        elif self.status == 401:
            self.code = "authError"
        elif self.status == 404 and self.message.startswith("The specified bucket does not"):
            self.code = self.missing_bucket_code
        elif self.status == 400 and self.message.startswith("Provided CRC32C"):
            self.code = "BadDigest"


class GCSRequester(Requester):
    service = "Google Cloud Storage"
    reply_type = GCSReply
    credentials: "GoogleCredentials | None"

    def __init__(self, settings: GCSSettings) -> None:
        credentials = None
        if not settings.anonymous:
            from keelfs.filesystems.gcs.credentials import GoogleCredentials

            credentials = GoogleCredentials(settings)
        super().__init__(http.Session(settings, Counters(), log), credentials)
        self.settings = settings
        url = settings.gcs_endpoint_url or "https://storage.googleapis.com"
        self.endpoint_url = url.rstrip("/").removesuffix(API)
        scheme, self._host, self._base, *_ = urlsplit(self.endpoint_url)
        self._route = routes.store_route(f"{scheme}://{self._host}", settings)

    def project(self, token: "Token | None") -> str:
        if not (project := self.settings.gcs_project or (token and token.project)):
            raise SettingError("The credentials name no project; set gcs_project")
        return project

    def common_query(self, address: Address, token: "Token | None") -> dict[str, str]:
        """Who pays, and which version is meant."""
        query = {"generation": address.version_id} if address.version_id and address.key else {}
        return (
            query | {"userProject": self.project(token)} if self.settings.requester_pays else query
        )

    def prepare(self, request: Request, token: "Token | None") -> Transfer:
        headers = request.headers_now() | (token.headers if token else {})
        lines = [*FIXED_LINES, *map(": ".join, headers.items())]
        if isinstance(request, Call):
            path = request.path
        else:
            path = f"/download{API}{object_path(request.address)}"
        query = encode_query({**request.query, **self.common_query(request.address, token)})
        target = f"{self._base}{path}?{query}".removesuffix("?")
        method, body = request.method, request.body
        return Transfer(self._route, method, target, lines, body, request.choose_sink)

    def presign(self, address: Address, seconds: int, method: str) -> str:
        path = f"{self._base}/{address.bucket}/{quote(address.key)}"
        query = self.common_query(address, self.secret(address.url))
        if self.credentials is None:
            return f"{self._route.origin}{path}?{encode_query(query)}".removesuffix("?")
        email, sign = self.credentials.signer(address.url)
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        scope = f"{stamp[:8]}/auto/storage/goog4_request"
        query |= {
            "X-Goog-Algorithm": "GOOG4-RSA-SHA256",
            "X-Goog-Credential": f"{email}/{scope}",
            "X-Goog-Date": stamp,
            "X-Goog-Expires": str(seconds),
            "X-Goog-SignedHeaders": "host",
        }
        encoded = encode_query(query)
        request = f"{method}\n{path}\n{encoded}\nhost:{self._host}\n\nhost\nUNSIGNED-PAYLOAD"
        digest = hashlib.sha256(request.encode()).hexdigest()
        signature = sign(f"GOOG4-RSA-SHA256\n{stamp}\n{scope}\n{digest}".encode()).hex()
        return f"{self._route.origin}{path}?{encoded}&X-Goog-Signature={signature}"
