"""Azure's requests: their addresses and signatures, and what its errors mean."""

import base64
import email.utils
import errno
import functools
import time
from collections.abc import Mapping
from typing import ClassVar
from urllib.parse import quote

from keelfs import http, tasks
from keelfs.counters import Counters
from keelfs.errors import invalid_url, os_error
from keelfs.filesystems.azure import signing
from keelfs.filesystems.azure.account import Account, Endpoint
from keelfs.filesystems.azure.credentials import Secret, credentials_of
from keelfs.filesystems.azure.settings import AzureSettings
from keelfs.filesystems.object_store.address import Address
from keelfs.filesystems.object_store.replies import Reply
from keelfs.filesystems.object_store.requests import (
    FIXED_LINES,
    DocumentRequest,
    Request,
    Requester,
    encode_query,
)
from keelfs.http import Transfer, Trouble, routes

log = tasks.logger("keelfs.azure")

_CLOCK_SKEW = 900  # seconds
_COPY_SECONDS = 3600
# For the codes whose status says something else than it does on other stores.
_STATUS_BY_CODE = {
    "BlobAlreadyExists": 412,
    "InvalidBlockList": 409,
    "LeaseIdMissing": 423,
    "PublicAccessNotPermitted": 403,
}


class AzureReply(Reply):
    errno_by_code: ClassVar = {
        "BlobArchived": errno.EACCES,
        "BlobImmutableDueToLegalHold": errno.EPERM,
        "BlobImmutableDueToPolicy": errno.EPERM,
        "ContainerAlreadyExists": errno.EEXIST,
        "InvalidBlockList": errno.EAGAIN,
        "LeaseIdMissing": errno.EBUSY,
        "Md5Mismatch": errno.EIO,
        "PendingCopyOperation": errno.EBUSY,
        "SnapshotsPresent": errno.EPERM,
    }
    trouble_by_code: ClassVar = {"Md5Mismatch": Trouble.GLITCH, "ServerBusy": Trouble.THROTTLED}
    expired_codes = ("ExpiredAuthenticationToken", "InvalidAuthenticationInfo")
    missing_bucket_code = "ContainerNotFound"

    def read(self, content: bytearray) -> None:
        super().read(content)
        if self.ok:
            return
        self.code = self.code or self.headers.get("x-ms-error-code", "")  # a HEAD has no body
        self.message = self.message.partition("\n")[0]  # the request's ID and time follow
        self.status = _STATUS_BY_CODE.get(self.code, self.status)
        if self.message.startswith("Provided contentMD5"):  # Azurite has no code for it
            self.code = "Md5Mismatch"
        elif self.code == "InvalidBlockList":
            self.message = (
                "Nothing was stored: another writer of this name finished first, "
                "and Azure then discards what others have sent. Write the file again"
            )

    @property
    def reason(self) -> str:
        """With the status that Azure sent."""
        sent = self.transfer.status if self.code in _STATUS_BY_CODE else self.status
        return super().reason.replace(f"HTTP {self.status}", f"HTTP {sent}")


@functools.lru_cache(1)
def _date(second: int) -> str:
    return email.utils.formatdate(second, usegmt=True)


def _version_query(address: Address) -> dict[str, str]:
    """A blob that was written while versioning was off has no id. As on S3, that is `null`."""
    version_id = address.key and address.version_id
    return {"versionid": version_id} if version_id and version_id != "null" else {}


class AzureRequester(Requester):
    service = "Azure Blob Storage"
    reply_type = AzureReply

    def __init__(self, settings: AzureSettings) -> None:
        self.account = Account(settings)
        super().__init__(http.Session(settings, Counters(), log), credentials_of(self.account))
        self._route = functools.cache(functools.partial(routes.store_route, settings=settings))

    def locate(self, address: Address) -> tuple[Endpoint, str]:
        """Return where a container or a blob is, and its encoded path there."""
        if "\\" in address.key or "./" in f"{address.key}/":
            reason = "Azure would take this for another name: it has a \\ or a part that ends in ."
            raise invalid_url(address.url, reason)
        container, _, host = address.bucket.partition("@")
        endpoint = self.account.endpoint(address.url, host)
        name = f"{container}/{address.key}" if address.key else container
        return endpoint, f"{endpoint.path}/{quote(name, safe='/$')}"

    def authorise(
        self, request: Request, headers: dict[str, str], secret: Secret | None
    ) -> tuple[str, str]:
        """Complete the headers, and return the origin and the target to send them to."""
        endpoint, path = self.locate(request.address)
        asked = {**request.query, **_version_query(request.address)}
        query = encode_query(asked)
        headers["x-ms-date"] = _date(int(time.time()))
        if secret and secret.sas:
            query = f"{query}&{secret.sas}".removeprefix("&")
            if source := headers.get("x-ms-copy-source"):
                headers["x-ms-copy-source"] += ("&" if "?" in source else "?") + secret.sas
        elif secret and secret.key:
            signed = headers | {"content-length": str(len(request.body or b"") or "")}
            headers["authorization"] = signing.shared_key(
                secret.key, endpoint.account, request.method, path, asked, signed
            )
        elif secret:
            headers["authorization"] = f"Bearer {secret.token}"
        return endpoint.origin, f"{path}?{query}" if query else path

    def prepare(self, request: Request, secret: Secret | None) -> Transfer:
        headers = request.headers_now()
        headers["x-ms-version"] = signing.VERSION
        if request.body is not None:  # libcurl would add one of its own, which is not signed
            headers.setdefault("content-type", "application/octet-stream")
        origin, target = self.authorise(request, headers, secret)
        lines = [*FIXED_LINES, *map(": ".join, headers.items())]
        method, body = request.method, request.body
        return Transfer(self._route(origin), method, target, lines, body, request.choose_sink)

    def presign(self, address: Address, seconds: int, method: str) -> str:
        if address.version_id:
            raise os_error(errno.ENOTSUP, address.url, "A version's URL cannot be signed here")
        if self.credentials is None:
            return self.url_of(address)
        secret, expiry = self.credentials.get(address.url), signing.time_in(seconds)
        if secret.sas:  # passing it on would give away all its rights, for all its time
            reason = "A SAS cannot sign a URL; that takes an account key or azure-identity"
            raise os_error(errno.ENOTSUP, address.url, reason)
        key, delegation = (secret.key, {}) if secret.key else self._user_key(address, expiry)
        blob = f"{self.locate(address)[0].account}/{address.bucket.partition('@')[0]}/{address.key}"
        query = signing.blob_sas(key, blob, method, expiry, delegation)
        return f"{self.url_of(address)}?{encode_query(query)}"

    def url_of(self, address: Address) -> str:
        endpoint, path = self.locate(address)
        return f"{endpoint.origin}{path}?{encode_query(_version_query(address))}".removesuffix("?")

    def source_headers(self, address: Address) -> dict[str, str]:
        """Name a blob for Azure to read blocks from. An account key alone does not allow that."""
        if (secret := self.secret(address.url)) and secret.key:
            return {"x-ms-copy-source": self.presign(address, _COPY_SECONDS, "GET")}
        headers = {"x-ms-copy-source": self.url_of(address)}
        if secret and not secret.sas:  # `authorise` adds a SAS
            headers["x-ms-copy-source-authorization"] = f"Bearer {secret.token}"
        return headers

    def _user_key(self, address: Address, expiry: str) -> tuple[bytes, Mapping[str, str]]:
        """Ask for a key that signs in the name of the token's owner."""
        account = Address(address.url, "".join(address.bucket.partition("@")[1:]), "")
        times = f"<Start>{signing.time_in(-_CLOCK_SKEW)}</Start><Expiry>{expiry}</Expiry>"
        query = {"restype": "service", "comp": "userdelegationkey"}
        body = memoryview(f"<KeyInfo>{times}</KeyInfo>".encode())
        headers = {"content-type": "application/xml"}
        request = DocumentRequest("GetUserDelegationKey", "POST", account, query, headers, body)
        text = self.call(request).xml.findtext
        delegation = {name: text(tag, "") for name, tag in signing.DELEGATION_FIELDS.items()}
        return base64.b64decode(text("Value", "")), delegation
