"""S3's requests: their addresses and signatures, regions, and error codes."""

import errno
import hashlib
import re
import time
from typing import ClassVar
from urllib.parse import quote

from keelfs import http, tasks
from keelfs.counters import Counters
from keelfs.filesystems.object_store.address import Address
from keelfs.filesystems.object_store.replies import Reply
from keelfs.filesystems.object_store.requests import FIXED_LINES, Request, Requester, encode_query
from keelfs.filesystems.s3 import signing
from keelfs.filesystems.s3.account import Account
from keelfs.filesystems.s3.hooks import BeforeSend
from keelfs.filesystems.s3.settings import S3Settings
from keelfs.http import Transfer, Trouble, http_time

log = tasks.logger("keelfs.s3")

_WRONG_REGION = ("AuthorizationHeaderMalformed", "IllegalLocationConstraintException")
_REGION_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9-]{0,62}").fullmatch
_MAX_MOVES = 2
_THROTTLED = """BandwidthLimitExceeded LimitExceededException RequestLimitExceeded RequestThrottled
    RequestThrottledException SlowDown SlowDownRead SlowDownWrite ThrottledException Throttling
    ThrottlingException TooManyRequests TooManyRequestsException"""
_GLITCHES = """BadDigest IncompleteBody OperationAborted PriorRequestNotComplete RequestTimeout
    RequestTimeoutException XAmzContentChecksumMismatch"""
_OVER_QUOTA = "QuotaExceeded StorageQuotaExceeded XMinioAdminBucketQuotaExceeded"
_DENIED = "AccessDenied AuthorizationHeaderMalformed ExpiredToken InvalidToken"


class S3Reply(Reply):
    errno_by_code: ClassVar = {
        **dict.fromkeys(_DENIED.split(), errno.EACCES),
        **dict.fromkeys(_OVER_QUOTA.split(), errno.EDQUOT),
        **dict.fromkeys(("BadDigest", "NoSuchUpload"), errno.EIO),
        **dict.fromkeys(("BucketAlreadyExists", "BucketAlreadyOwnedByYou"), errno.EEXIST),
        "BucketNotEmpty": errno.ENOTEMPTY,
        "ConditionalRequestConflict": errno.EAGAIN,
        "EntityTooLarge": errno.EFBIG,
        "InvalidObjectState": errno.EPERM,  # archived: the credentials are not at fault
        "KeyTooLongError": errno.ENAMETOOLONG,
        "ObjectNotInActiveTierError": errno.EPERM,  # archived, as the source of a copy
        "RequestTimeout": errno.ETIMEDOUT,
    }
    trouble_by_code: ClassVar = {
        **dict.fromkeys(("InternalError", "ServiceUnavailable"), Trouble.UNAVAILABLE),
        **dict.fromkeys(_THROTTLED.split(), Trouble.THROTTLED),
        **dict.fromkeys(_GLITCHES.split(), Trouble.GLITCH),
    }
    status_by_late_code: ClassVar = {
        "AccessDenied": 403,
        "ConditionalRequestConflict": 409,
        "NoSuchKey": 404,
        "NoSuchUpload": 404,
        "PreconditionFailed": 412,
    }
    expired_codes = ("ExpiredToken", "ExpiredTokenException", "TokenRefreshRequired")


class S3Requester(Requester):
    service = "an S3 server"
    reply_type = S3Reply

    def __init__(self, settings: S3Settings) -> None:
        self.account = account = Account(settings)
        session = http.Session(settings, Counters(), log)
        session.max_attempts = account.max_attempts
        super().__init__(session, None if settings.anonymous else account.credentials)
        self._hooks = BeforeSend(account.session)
        self._clock_offset = 0.0
        self._payer = {"x-amz-request-payer": "requester"} if settings.requester_pays else {}
        self.is_google = account.endpoint_url.rstrip("/").endswith("//storage.googleapis.com")
        self.algorithm = "CRC32" if account.checksums and not self.is_google else None
        """The checksum that uploads carry, until the server refuses it."""
        # Unless asked for gzip, Google inflates such objects and ignores ranges. It rewrites this
        # header, which therefore cannot be signed.
        self._unsigned_lines = FIXED_LINES + ("accept-encoding: gzip",) * self.is_google

    def prepare(self, request: Request, keys: signing.Keys | None) -> Transfer:
        address, hooks, operation = request.address, self._hooks, request.operation
        endpoint = self.account.endpoint(address.bucket)
        if endpoint.region not in request.regions[-1:]:
            request.regions += (endpoint.region,)
        path = f"{endpoint.path}/{quote(address.key)}" if address.key else endpoint.path or "/"
        query = encode_query(request.query) if request.query else ""
        if address.version_id and address.key:
            query = encode_query({**request.query, "versionId": address.version_id})
        headers = request.headers_now()
        headers.update(self._payer, host=endpoint.host)
        if keys is not None:
            headers["x-amz-content-sha256"] = self._payload_hash(request, endpoint.route)
            now = time.time() + self._clock_offset
            signing.sign(request.method, path, query, headers, keys, endpoint.region, now)
        # libcurl drops "name:", and sends "name;" as an empty header.
        lines = [f"{name}: {text}" if text else f"{name};" for name, text in headers.items()]
        lines += self._unsigned_lines
        target = f"{path}?{query}" if query else path
        transfer = Transfer(
            endpoint.route, request.method, target, lines, request.body, request.choose_sink
        )
        if hooks.has_handlers(operation):
            hooks.offer(operation, transfer, headers)
        return transfer

    def _payload_hash(self, request: Request, route: http.Route) -> str:
        if not request.body:
            return signing.EMPTY_PAYLOAD
        protected = self.account.checksums or route.origin.startswith("https:")
        if (
            request.method == "PUT"
            and protected
            and not self.account.options["payload_signing_enabled"]
        ):
            return signing.UNSIGNED_PAYLOAD
        return hashlib.sha256(request.body).hexdigest()

    def trouble(self, request: Request, reply: Reply) -> Trouble | None:
        if reply.code == "RequestTimeTooSkewed" and (
            now := http_time(reply.headers.get("date", ""))
        ):
            self._clock_offset = now - time.time()
            return Trouble.GLITCH
        if reply.code == "ConditionalRequestConflict":  # an upload in parts is spent by a conflict
            return None if request.operation == "CompleteMultipartUpload" else Trouble.GLITCH
        return reply.trouble

    async def redirected(self, request: Request, reply: Reply) -> bool:
        bare = reply.status == 400 and request.method == "HEAD"
        moved = reply.status in (301, 302, 307) or reply.code in _WRONG_REGION
        if not (bare or moved) or len(request.regions) > _MAX_MOVES:
            return False
        region = reply.headers.get("x-amz-bucket-region") or reply.xml.findtext("Region")
        if not region and moved and request.operation != "HeadBucket":
            probe = Request("HeadBucket", "HEAD", request.address._replace(key=""))
            answer = await self.send(probe, range(300, 404))  # even a refusal names the region
            region = answer.headers.get("x-amz-bucket-region")
        if not region or region == request.regions[-1] or not _REGION_NAME(region):
            return False
        await tasks.in_thread(self.account.move, request.address.bucket, region)
        return True

    def presign(self, address: Address, seconds: int, method: str) -> str:
        endpoint = self.account.endpoint(address.bucket)
        path, query = f"{endpoint.path}/{quote(address.key)}", self._payer
        if address.version_id:
            query = query | {"versionId": address.version_id}
        if self.credentials:
            keys, now = self.credentials.get(address.url), time.time() + self._clock_offset
            query = query | {"X-Amz-Expires": str(seconds)}
            signing.sign_query(method, endpoint.host, path, query, keys, endpoint.region, now)
        return f"{endpoint.route.origin}{path}?{encode_query(query)}".removesuffix("?")
