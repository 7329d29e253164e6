"""The one path of every request: sign, send, follow the region, retry, map the error."""

import hashlib
import logging
import random
import re
import time
from collections.abc import Container, Mapping
from urllib.parse import quote

from keelfs import tasks
from keelfs.counters import Counters
from keelfs.filesystems.s3 import replies, signing, transport
from keelfs.filesystems.s3.account import Account, Endpoint
from keelfs.filesystems.s3.address import Address
from keelfs.filesystems.s3.exchange import Exchange, Lane, Sink
from keelfs.filesystems.s3.hooks import BeforeSend
from keelfs.filesystems.s3.replies import Reply, http_time
from keelfs.settings import Settings

log = logging.getLogger("keelfs.s3")

_EXPIRED = frozenset({"ExpiredToken", "ExpiredTokenException", "TokenRefreshRequired"})
_WRONG_REGION = frozenset({"AuthorizationHeaderMalformed", "IllegalLocationConstraintException"})
_REGION_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9-]{0,62}").fullmatch
# An endpoint that has never answered is more likely mistyped than briefly away.
_FIRST_CONTACT_SECONDS = 2.5
_FIRST_CONTACT_ATTEMPTS = 5
_MAX_REFRESHES = 6
_FIXED_LINES = ("accept:", "expect:", "user-agent: keelfs")


def backoff(failures: int) -> float:
    """Seconds to wait before the next attempt: doubling, capped, and spread by full jitter."""
    return random.uniform(0, min(0.02 * 2 ** min(failures, 10), 4))


class Request:
    """An S3 operation, across all its attempts."""

    expects_xml = False
    timeout_factor = 1
    """How many times the usual timeout the server may take."""
    unsure = False
    """Set once an attempt has failed in a way that may have left its effect behind."""
    progressed = False
    """Set by an attempt that got some way, and so does not count against the limit."""
    received = 0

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

    def choose_sink(self, exchange: Exchange) -> Sink | None:
        """Say where the body goes, given the reply's head. None keeps it in memory."""
        return None

    def judge(self, exchange: Exchange) -> Reply:
        """Read the outcome of an attempt."""
        return Reply(exchange, expects_xml=self.expects_xml)


class XmlRequest(Request):
    """An operation whose success is an XML document."""

    expects_xml = True


class Requester:
    def __init__(self, settings: Settings, counters: Counters) -> None:
        self.settings = settings
        self.counters = counters
        self.account = Account(settings)
        self._hooks = BeforeSend(self.account.session)
        self._lane = Lane(settings.concurrency)
        self._clock_offset = 0.0
        self._answering: set[str] = set()
        config = self.account.config
        self.checksums: bool = config.request_checksum_calculation != "when_required"
        self._signs_payloads = bool((config.s3 or {}).get("payload_signing_enabled"))
        self._common_headers = (
            {"x-amz-request-payer": "requester"} if settings.requester_pays else {}
        )
        self.is_google = self.account.endpoint_url.rstrip("/").endswith("//storage.googleapis.com")
        # Unless asked for gzip, Google inflates such objects and ignores ranges. It rewrites this
        # header, which therefore cannot be signed.
        self._unsigned_lines = _FIXED_LINES + ("accept-encoding: gzip",) * self.is_google

    def call(self, request: Request, accept: Container[int] = ()) -> Reply:
        """As `send`, blocking."""
        return tasks.run(self.send(request, accept))

    async def send(self, request: Request, accept: Container[int] = ()) -> Reply:
        """Return a reply that is a success or has a status in `accept`; raise any other."""
        url, account = request.address.url, self.account
        began = time.monotonic()
        failures = moves = refreshes = 0
        while True:
            keys = None
            if not self.settings.anonymous:
                keys = account.current_keys() or await tasks.in_thread(account.fetch_keys, url)
            endpoint = account.endpoint(request.address.bucket)
            reply = await self._attempt(request, endpoint, keys, failures)
            if reply.ok:
                return reply
            if moves < 2 and (region := await self._other_region(request, reply, endpoint)):
                moves += 1
                await tasks.in_thread(account.move, request.address.bucket, region)
                continue
            failures = 1 if request.progressed else failures + 1
            request.progressed = False
            request.unsure |= reply.may_have_acted
            refreshes += reply.code in _EXPIRED
            if keys is not None and keys.token:  # a server may quote what it refuses
                reply.message = reply.message.replace(keys.token, "***")
            await self._correct(reply, keys, url)
            if refreshes > _MAX_REFRESHES or not self._worth_retrying(
                request, reply, endpoint, failures, began
            ):
                if reply.status == 404 and not (reply.code or request.address.key):
                    raise replies.not_a_bucket(url, endpoint.host)
                if reply.status in accept and reply.code != "NoSuchBucket":
                    return reply
                raise reply.error(url, endpoint.host)
            self.note_retry(request.operation, url, failures, reply.reason)
            await tasks.sleep(backoff(failures))

    async def _correct(self, reply: Reply, keys: signing.Keys | None, url: str) -> None:
        """Mend the keys or the clock, for later requests too if this one is not tried again."""
        if reply.code in _EXPIRED and keys is not None:
            await tasks.in_thread(self.account.fetch_keys, url, keys)
        elif reply.code == "RequestTimeTooSkewed" and (
            server_time := http_time(reply.headers.get("date", ""))
        ):
            self._clock_offset = server_time - time.time()

    def note_retry(self, operation: str, url: str, failures: int, reason: str) -> None:
        self.counters.retries += 1
        log.info("Retrying %s of %r after attempt %d: %r", operation, url, failures, reason)

    def _worth_retrying(
        self, request: Request, reply: Reply, endpoint: Endpoint, failures: int, began: float
    ) -> bool:
        if failures >= self.account.max_attempts:
            return False
        if reply.curl_code and endpoint.origin not in self._answering:
            unanswered = time.monotonic() - began
            stalled = reply.message.startswith("No data")
            if failures >= _FIRST_CONTACT_ATTEMPTS or (
                unanswered > _FIRST_CONTACT_SECONDS and failures > stalled
            ):
                return False
        if reply.code in _EXPIRED:
            return not self.settings.anonymous
        if reply.code == "RequestTimeTooSkewed":
            return bool(http_time(reply.headers.get("date", "")))
        if reply.code == "ConditionalRequestConflict":  # an upload is spent by a conflict
            return request.operation != "CompleteMultipartUpload"
        return reply.transient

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
        url = (
            f"{endpoint.origin}{path}?{request.query}" if request.query else endpoint.origin + path
        )
        # libcurl drops "name:", and sends "name;" as an empty header.
        lines = [f"{name}: {text}" if text else f"{name};" for name, text in headers.items()]
        lines += self._unsigned_lines
        exchange = Exchange(request.method, url, lines, body, request.choose_sink)
        self.counters.requests += 1
        hooks, operation = self._hooks, request.operation
        if not (hooks.has_handlers(operation) and hooks.answer(operation, exchange, headers)):
            # A slow link is given longer each time, so that it gets through in the end.
            stall_seconds = (
                self.settings.timeout * request.timeout_factor * min(1 + failures / 2, 3)
            )
            transport.send(exchange, endpoint.link, self._lane, stall_seconds)
        try:
            await exchange
        finally:
            self.counters.bytes_read += request.received
            request.received = 0
        if exchange.status:
            self._answering.add(endpoint.origin)
        return request.judge(exchange)

    def _payload_hash(self, request: Request, endpoint: Endpoint) -> str:
        if not request.body:
            return signing.EMPTY_PAYLOAD
        protected = self.checksums or endpoint.origin.startswith("https:")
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
