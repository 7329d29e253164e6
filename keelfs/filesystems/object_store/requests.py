"""The one path of every request: sign, send, renew the credentials, retry, map the error."""

import abc
import errno
from collections.abc import Container, Mapping
from typing import Any
from urllib.parse import quote

from keelfs import http, tasks
from keelfs.errors import NoSuchBucketError, os_error
from keelfs.filesystems.object_store.address import Address
from keelfs.filesystems.object_store.credentials import Credentials
from keelfs.filesystems.object_store.replies import Reply
from keelfs.http import Sink, Transfer, Trouble

_MAX_REFRESHES = 6
FIXED_LINES = ("accept:", "expect:", "user-agent: keelfs")
"""Header lines that take the place of libcurl's own."""


def encode_query(query: Mapping[str, str]) -> str:
    """Encode a query the one way that serves both the URL and a signature."""
    return "&".join([f"{name}={quote(query[name], safe='')}" for name in sorted(query)])


class Request:
    """An operation, across all its attempts. Header names are in lower case."""

    expects_document = False
    timeout_factor = 1
    """How many times the usual timeout the server may take."""
    unsure = False
    """Set once an attempt has failed in a way that may have left its effect behind."""
    progressed = False
    """Set by an attempt that got some way, and so does not count against the limit."""
    length: int | None = 0
    """As `Transfer.length`."""
    regions: tuple[str, ...] = ()
    """Where it has been sent, if the provider has regions."""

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
        self.query = query or {}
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

    def check(self, reply: Reply) -> None:
        """Correct the outcome of an attempt, as by `reply.spoil`."""


class DocumentRequest(Request):
    """An operation whose success is a document, in XML or JSON."""

    expects_document = True


class Requester(abc.ABC):
    """Sends one backend's requests."""

    service: str
    """For messages, as in "an S3 server"."""
    reply_type: type[Reply]

    def __init__(self, session: http.Session, credentials: Credentials[Any] | None) -> None:
        self.session = session
        self.credentials = credentials

    @abc.abstractmethod
    def prepare(self, request: Request, secret: Any) -> Transfer:
        """Address and sign an attempt, from `request.headers_now()` and `request.choose_sink`."""

    @abc.abstractmethod
    def presign(self, address: Address, seconds: int, method: str) -> str:
        """Return a URL that gives access to an object without credentials."""

    async def redirected(self, request: Request, reply: Reply) -> bool:
        """Learn from a failure. Return True if the request should go elsewhere, at once."""
        return False

    def trouble(self, request: Request, reply: Reply) -> Trouble | None:
        """What kind of passing failure this is for this request, if it is one."""
        return reply.trouble

    def secret(self, url: str) -> Any:
        """What requests are signed with, if anything. This may block."""
        return self.credentials.get(url) if self.credentials else None

    def call(self, request: Request, accept: Container[int] = ()) -> Reply:
        """As `send`, blocking."""
        return tasks.run(self.send(request, accept))

    async def send(self, request: Request, accept: Container[int] = ()) -> Reply:
        """Return a reply that is a success or has a status in `accept`; raise any other."""
        url, session, credentials = request.address.url, self.session, self.credentials
        retry = http.Retry(session, request.operation, url)
        refreshes = 0
        while True:
            secret = credentials and (credentials.current() or await credentials.fetch(url))
            transfer = self.prepare(request, secret)
            transfer.length = request.length
            transfer.keeps_alive = request.expects_document and request.method != "GET"
            try:
                await session.perform(transfer, retry, request.timeout_factor)
            finally:
                session.counters.bytes_read += request.newly_received()
            request.check(reply := self.reply_type(transfer, request.expects_document))
            if reply.ok:
                session.answered(transfer.route.origin, well=True)
                return reply
            if 0 < transfer.status < 500 or reply.code:
                session.answered(transfer.route.origin, well=reply.trouble is None)
            if await self.redirected(request, reply):
                continue
            if request.progressed:
                request.progressed = False
                retry.progressed()
            request.unsure |= reply.may_have_acted
            trouble = self.trouble(request, reply)
            if secret and secret.token:  # a server may quote what it refuses
                reply.message = reply.message.replace(secret.token, "***")
            if credentials and reply.code in reply.expired_codes:
                await credentials.fetch(url, secret)
                refreshes += 1
                trouble = Trouble.GLITCH if refreshes <= _MAX_REFRESHES else None
            if not await retry.again(trouble, transfer, reply.reason):
                return self._accept_or_raise(request, reply, accept)

    def _accept_or_raise(self, request: Request, reply: Reply, accept: Container[int]) -> Reply:
        if reply.status == 404 and not (reply.code or request.address.key):
            # A bare 404 about a bucket must not pass for a missing file.
            host = reply.transfer.route.origin.partition("://")[2]
            reason = f"{host} has no such bucket, or is not {self.service} (HTTP 404)"
            missing = os_error(errno.ENOENT, request.address.url, reason, NoSuchBucketError)
            raise reply.transfer.blame(missing)
        version_id = request.address.key and request.address.version_id
        if version_id and reply.status in (404, 405) and reply.code != reply.missing_bucket_code:
            reason = f"No such version: {version_id!r}"  # 405 is S3's answer about a delete marker
            raise reply.transfer.blame(os_error(errno.ENOENT, request.address.url, reason))
        if reply.status in accept and reply.code != reply.missing_bucket_code:
            return reply
        raise reply.error(request.address.url)
