"""One HTTP request and its reply."""

import calendar
import contextvars
import email.utils
import enum
import errno
import functools
import itertools
import re
import time
from collections.abc import Callable
from typing import NamedTuple

from keelfs.errors import os_error, redact
from keelfs.http.sinks import MemorySink, Sink
from keelfs.tasks import Cancelled, Future

_PROXY_PASSWORD = re.compile(r"(?<=')[^'/]*@")
# An interim head, such as 100 Continue, may come before it, and trailers after it.
_FINAL_HEAD = re.compile(r"^(?i:HTTP)/\S+\s+([2-9]\d\d).*((?:\n[^\r\n].*)*)\n\r?\n", re.MULTILINE)
_REQUEST_ID = re.compile(r"(request-?id|uploadid)$").search
_TOKEN = re.compile(r"[!-~]{1,200}").fullmatch


class Route(NamedTuple):
    """Where and how to connect. Requests with equal routes share connections."""

    origin: str
    ca_bundle: str | None
    """A file or a directory of the authorities to trust. None turns verification off."""
    proxy: str
    connect_timeout: float
    client_cert: tuple[str, ...] = ()
    decodes: bool = False
    """Whether to undo a body's `Content-Encoding`."""


class Failure(enum.Enum):
    """Why a transfer brought no whole reply."""

    UNKNOWN_HOST = enum.auto()
    REFUSED = enum.auto()
    CONNECT_TIMEOUT = enum.auto()
    STALLED = enum.auto()
    BROKEN = enum.auto()
    UNUSABLE = enum.auto()
    """The body could not be decoded or stored."""
    UNTRUSTED = enum.auto()
    MISCONFIGURED = enum.auto()


_ERRNO = {
    Failure.UNKNOWN_HOST: errno.EHOSTUNREACH,
    Failure.REFUSED: errno.ECONNREFUSED,
    Failure.CONNECT_TIMEOUT: errno.ETIMEDOUT,
    Failure.STALLED: errno.ETIMEDOUT,
}


class Transfer(Future[None]):
    """One request and its reply. A network failure is part of the outcome, not an exception.

    `choose_sink` sees the reply's head before any of its body is stored. If it returns None, the
    body is kept in `content`. Once the transfer is done, no buffer is read or written any more.
    """

    status = 0
    failure: Failure | None = None
    message = ""
    sent = 0
    """The bytes of the body that were handed to a connection."""
    received = 0
    began = answered = ended = 0.0
    """When it left its queue, the reply's head came, and it ended; 0 for never."""
    connect_seconds = 0.0
    length: int | None = 0
    """The most bytes that the reply should hold; None if that is not known."""
    stall_seconds = 60.0
    """It fails if next to nothing moves for this long."""
    keeps_alive = False
    """Whether the server may send a byte now and then while it works."""
    sink: Sink | None = None
    on_cancel: "Callable[[Transfer], None] | None" = None
    _raised: BaseException | None = None

    def __init__(
        self,
        route: Route,
        method: str,
        target: str,
        header_lines: list[str],
        body: memoryview | None,
        choose_sink: "Callable[[Transfer], Sink | None]",
    ) -> None:
        super().__init__()
        self.route = route
        self.method = method
        self.url = route.origin + target
        self.header_lines = header_lines
        self.body = body
        self.headers: dict[str, str] = {}
        self.content = bytearray()
        self._choose_sink = choose_sink
        self._context = contextvars.copy_context()  # choosing may start further requests

    def _interrupt(self) -> None:
        self.cancelling = True
        if (on_cancel := self.on_cancel) is not None:  # the I/O thread may clear it meanwhile
            on_cancel(self)

    def read_head(self, raw: bytes) -> None:
        if head := _FINAL_HEAD.search(raw.decode("latin-1")):
            self.status, self.answered = int(head[1]), time.monotonic()
            fields = map(str.partition, head[2].split("\n")[1:], itertools.repeat(":"))
            self.headers = {name.lower(): text.strip(" \t\r") for name, _, text in fields}

    def take(self, data: bytes) -> bool:
        """Store a piece of the reply's body, and tell whether the transfer should go on."""
        try:
            if self.sink is None:
                self.sink = self._context.run(self._choose_sink, self) or MemorySink(self.content)
                self.received = -self.sink.size  # it may have served earlier attempts
            return self.sink.write(data)
        except BaseException as error:
            self._raised = error
            return False

    def conclude(self, failure: Failure | None = None, message: str = "") -> None:
        self.failure, self.message = failure, message
        if self.sink is None and self.status and not self.cancelling and not self._raised:
            self.take(b"")
        self.received += self.sink.size if self.sink else 0
        self.ended = time.monotonic()
        self.body = self.sink = self.on_cancel = None
        del self._choose_sink
        if self.cancelling:
            self.fail(Cancelled())
        elif self._raised is not None:
            error, self._raised = self._raised, None
            self.fail(error)
        else:
            self.finish(None)

    @property
    def may_have_arrived(self) -> bool:
        """Whether the server may have got a request whose transfer failed."""
        connected = self.failure in (Failure.STALLED, Failure.BROKEN, Failure.UNUSABLE)
        return connected or bool(self.sent)

    @property
    def reason(self) -> str:
        """What went wrong with the network."""
        if self.failure is Failure.UNTRUSTED:
            return f"{self.message} (the setting ca_bundle names the authorities to trust)"
        return _PROXY_PASSWORD.sub("***@", redact(self.message))  # libcurl quotes a proxy's URL

    @property
    def request_id(self) -> str | None:
        """What the server calls this request, which is what its operators ask for."""
        named = (text for name, text in self.headers.items() if _REQUEST_ID(name))
        return next(filter(_TOKEN, named), None)

    def blame(self, error: OSError) -> OSError:
        """Add the request's ID to an error that its reply has caused."""
        vars(error)["request_id"] = request_id = self.request_id
        if request_id:
            error.strerror = f"{error.strerror}, request {request_id}"
            error.args = (error.errno, error.strerror)
        return error

    def network_error(self, url: str) -> OSError:
        assert self.failure is not None
        kind = ConnectionError if self.failure is Failure.UNKNOWN_HOST else OSError
        reason = f"The connection to {self.route.origin.partition('://')[2]} failed: {self.reason}"
        return os_error(_ERRNO.get(self.failure, errno.ECONNABORTED), url, reason, kind)


@functools.lru_cache(256)
def http_time(text: str) -> int:
    """An HTTP date as a Unix time; 0 if there is none."""
    parsed = email.utils.parsedate(text)
    return calendar.timegm(parsed) if parsed and 0 < parsed[0] <= 9999 else 0
