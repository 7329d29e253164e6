"""The one path of every request: sign, send, follow the region, retry, map the error."""

import hashlib
import re
import time
from collections.abc import Container, Mapping
from urllib.parse import quote

from keelfs import http, tasks
from keelfs.counters import Counters
from keelfs.filesystems.s3 import replies, signing
from keelfs.filesystems.s3.account import Account, Endpoint
from keelfs.filesystems.s3.address import Address
from keelfs.filesystems.s3.hooks import BeforeSend
from keelfs.filesystems.s3.replies import Reply
from keelfs.filesystems.s3.settings import S3Settings
from keelfs.http import Sink, Transfer, Trouble, http_time

log = tasks.logger("keelfs.s3")

_EXPIRED = frozenset({"ExpiredToken", "ExpiredTokenException", "TokenRefreshRequired"})
_WRONG_REGION = frozenset({"AuthorizationHeaderMalformed", "IllegalLocationConstraintException"})
_REGION_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9-]{0,62}").fullmatch
_MAX_REFRESHES = 6
_FIXED_LINES = ("accept:", "expect:", "user-agent: keelfs")


class Request:
    """An S3 operation, across all its attempts."""

    expects_xml = False
    timeout_factor = 1
    """How many times the usual timeout the server may take."""
    unsure = False
    """Set once an attempt has failed in a way that may have left its effect behind."""
    progressed = False
    """Set by an attempt that got some way, and so does not count against the limit."""
    length: int | None = 0
    """As `Transfer.length`."""

    def __init__(
        self,
        operation: str,
        method: str,
        address: Address,
        query: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        body: memoryview | None = None,
    ) -> None:
        self.operation = operation
        self.method = method
        self.address = address
        self.query = signing.encode_query(query) if query else ""
        self.headers = headers or {}
        self.body = memoryview(b"") if body is None and method in ("PUT", "POST") else body

    def headers_now(self) -> dict[str, str]:
        """A fresh copy of the headers, for the next attempt."""
        return dict(self.headers)

    def choose_sink(self, transfer: Transfer) -> Sink | None:
        """Say where the body goes, given the reply's head. None keeps it in memory."""
        return None

    def newly_received(self) -> int:
        """Count the bytes of the object that have arrived since the last call."""
        return 0

    def judge(self, transfer: Transfer) -> Reply:
        """Read the outcome of an attempt."""
        return Reply(transfer, expects_xml=self.expects_xml)


class XmlRequest(Request):
    """An operation whose success is an XML document."""

    expects_xml = True


class Requester:
    def __init__(self, settings: S3Settings, counters: Counters) -> None:
        self.settings = settings
        self.account = Account(settings)
        self._hooks = BeforeSend(self.account.session)
        self.session = http.Session(settings, counters, log)
        self.session.max_attempts = self.account.max_attempts
        self._clock_offset = 0.0
        self.checksums = self.account.checksums
        self._signs_payloads = self.account.options["payload_signing_enabled"]
        self._common_headers = (
            {"x-amz-request-payer": "requester"} if settings.requester_pays else {}
        )
        self.is_google = self.account.endpoint_url.rstrip("/").endswith("//storage.googleapis.com")
        # Unless asked for gzip, Google inflates such objects and ignores ranges. It rewrites this
        # header, which therefore cannot be signed.
        self._unsigned_lines = _FIXED_LINES + ("accept-encoding: gzip",) * self.is_google

    @property
    def counters(self) -> Counters:
        return self.session.counters

    def call(self, request: Request, accept: Container[int] = ()) -> Reply:
        """As `send`, blocking."""
        return tasks.run(self.send(request, accept))

    async def send(self, request: Request, accept: Container[int] = ()) -> Reply:
        """Return a reply that is a success or has a status in `accept`; raise any other."""
        url, account = request.address.url, self.account
        retry = http.Retry(self.session, request.operation, url)
        moves = refreshes = 0
        while True:
            keys = None
            if not self.settings.anonymous:
                keys = account.credentials.current() or await account.credentials.fetch(url)
            endpoint = account.endpoint(request.address.bucket)
            reply = await self._attempt(request, endpoint, keys, retry.failures)
            if reply.ok:
                return reply
            if moves < 2 and (region := await self._other_region(request, reply, endpoint)):
                moves += 1
                await tasks.in_thread(account.move, request.address.bucket, region)
                continue
            if request.progressed:
                request.progressed = False
                retry.progressed()
            request.unsure |= reply.may_have_acted
            refreshes += reply.code in _EXPIRED
            if keys is not None and keys.token:  # a server may quote what it refuses
                reply.message = reply.message.replace(keys.token, "***")
            await self._correct(reply, keys, url)
            trouble = self._trouble(request, reply) if refreshes <= _MAX_REFRESHES else None
            if not await retry.again(trouble, reply.transfer, reply.reason):
                if reply.status == 404 and not (reply.code or request.address.key):
                    raise replies.not_a_bucket(url, endpoint.host)
                if reply.status in accept and reply.code != "NoSuchBucket":
                    return reply
                raise reply.error(url)

    async def _correct(self, reply: Reply, keys: signing.Keys | None, url: str) -> None:
        """Mend the keys or the clock, for later requests too if this one is not tried again."""
        if reply.code in _EXPIRED and keys is not None:
            await self.account.credentials.fetch(url, keys)
        elif reply.code == "RequestTimeTooSkewed" and (
            server_time := http_time(reply.headers.get("date", ""))
        ):
            self._clock_offset = server_time - time.time()

    def _trouble(self, request: Request, reply: Reply) -> Trouble | None:
        if reply.code in _EXPIRED:
            mended = not self.settings.anonymous
        elif reply.code == "RequestTimeTooSkewed":
            mended = bool(http_time(reply.headers.get("date", "")))
        elif reply.code == "ConditionalRequestConflict":  # an upload is spent by a conflict
            mended = request.operation != "CompleteMultipartUpload"
        else:
            return reply.trouble
        return Trouble.GLITCH if mended else None

    async def _attempt(
        self, request: Request, endpoint: Endpoint, keys: signing.Keys | None, failures: int
    ) -> Reply:
        address, body = request.address, request.body
        path = f"{endpoint.path}/{quote(address.key)}" if address.key else endpoint.path or "/"
        headers = request.headers_now()
        headers.update(self._common_headers, host=endpoint.host)
        if keys is not None:
            headers["x-amz-content-sha256"] = self._payload_hash(request, endpoint)
            now = time.time() + self._clock_offset
            signing.sign(request.method, path, request.query, headers, keys, endpoint.region, now)
        target = f"{path}?{request.query}" if request.query else path
        # libcurl drops "name:", and sends "name;" as an empty header.
        lines = [f"{name}: {text}" if text else f"{name};" for name, text in headers.items()]
        lines += self._unsigned_lines
        route, session = endpoint.route, self.session
        transfer = Transfer(route, request.method, target, lines, body, request.choose_sink)
        transfer.length = request.length
        transfer.keeps_alive = request.expects_xml and request.method != "GET"
        session.counters.requests += 1
        hooks, operation = self._hooks, request.operation
        try:
            if not (hooks.has_handlers(operation) and hooks.answer(operation, transfer, headers)):
                session.send(transfer, failures, request.timeout_factor)
            await transfer
        except KeyboardInterrupt:  # between sending and waiting
            transfer.cancel()
            raise
        finally:
            session.counters.bytes_read += request.newly_received()
        reply = request.judge(transfer)
        if 0 < transfer.status < 500 or reply.xml.tag == "Error":
            session.answered(route.origin, well=reply.ok or reply.trouble is None)
        return reply

    def _payload_hash(self, request: Request, endpoint: Endpoint) -> str:
        if not request.body:
            return signing.EMPTY_PAYLOAD
        protected = self.checksums or endpoint.route.origin.startswith("https:")
        if request.method == "PUT" and protected and not self._signs_payloads:
            return signing.UNSIGNED_PAYLOAD
        return hashlib.sha256(request.body).hexdigest()

    async def _other_region(self, request: Request, reply: Reply, endpoint: Endpoint) -> str | None:
        """The bucket's real region, if the reply says that the request went to another."""
        bare = reply.status == 400 and request.method == "HEAD"
        redirected = reply.status in (301, 302, 307) or reply.code in _WRONG_REGION
        if not (bare or redirected):
            return None
        region = reply.headers.get("x-amz-bucket-region") or reply.xml.findtext("Region")
        if not region and redirected and request.operation != "HeadBucket":
            probe = Request("HeadBucket", "HEAD", request.address._replace(key=""))
            answer = await self.send(probe, range(300, 404))  # even a refusal names the region
            region = answer.headers.get("x-amz-bucket-region")
        return region if region and region != endpoint.region and _REGION_NAME(region) else None
