"""One HTTP request and its reply."""

from collections.abc import Callable
from typing import NamedTuple

from keelfs.tasks import Cancelled, Future

_MAX_KEPT_REPLY = 64 << 20

Sink = Callable[[memoryview], int | None]


class Link(NamedTuple):
    """How to connect."""

    ca_bundle: str | None  # None turns verification off
    proxy: str
    connect_timeout: float
    client_cert: tuple[str, ...] = ()


class Lane:
    """Limits how many exchanges run at once; the others wait their turn."""

    def __init__(self, width: int) -> None:
        self.width = width


class Exchange(Future[None]):
    """One request and its reply. A network failure is part of the outcome, not an exception."""

    def __init__(
        self,
        method: str,
        url: str,
        header_lines: list[str],
        body: memoryview | None,
        choose_sink: "Callable[[Exchange], Sink | None]",
    ) -> None:
        super().__init__()
        self.method = method
        self.url = url
        self.header_lines = header_lines
        self.body = body
        self.status = 0
        self.headers: dict[str, str] = {}
        self.content = bytearray()
        self.curl_code = 0
        self.curl_message = ""
        self.reply_lines: list[bytes] = []
        self._choose_sink = choose_sink
        self._sink: Sink | None = None
        self._raised: BaseException | None = None
        self.link: Link
        self.lane: Lane
        self.stall_seconds: float
        self.notify_transport: Callable[[Exchange], None] | None = None

    def _interrupt(self) -> None:
        self.cancelling = True
        if self.notify_transport is not None:
            self.notify_transport(self)

    def give(self, size: int) -> memoryview:
        assert self.body is not None
        piece, self.body = self.body[:size], self.body[size:]
        return piece

    def take(self, data: memoryview) -> int | None:
        """Pass on a piece of the reply's body. Any return but None ends the exchange."""
        try:
            return (self._sink or self._open_sink())(data)
        except BaseException as error:
            self._raised = error
            return 0

    def _open_sink(self) -> Sink:
        self._parse_head()
        self._sink = self._choose_sink(self) or self._keep
        return self._sink

    def _keep(self, data: memoryview) -> int | None:
        self.content += data
        return 0 if len(self.content) > _MAX_KEPT_REPLY else None

    def _parse_head(self) -> None:
        # The last head counts: a proxy's answer or a 100 Continue may come before it.
        head = b"".join(self.reply_lines).decode("latin-1").rstrip().rpartition("\r\n\r\n")[2]
        status_line, *lines = head.split("\n")
        if status_line.startswith("HTTP/"):
            self.status = int(status_line.split()[1])
            for line in lines:
                name, _, value = line.partition(":")
                self.headers[name.lower()] = value.strip()

    def conclude(self, curl_code: int = 0, curl_message: str = "") -> None:
        self.curl_code, self.curl_message = curl_code, curl_message
        if self._sink is None and not curl_code and not self.cancelling:
            self.take(memoryview(b""))
        # libcurl's handle still points here, and must not keep the buffers alive.
        self.body = self._sink = None
        del self._choose_sink
        if self.cancelling:
            self.fail(Cancelled())
        elif self._raised is not None:
            error, self._raised = self._raised, None
            self.fail(error)
        else:
            self.finish(None)
