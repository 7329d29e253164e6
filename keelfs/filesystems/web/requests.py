"""A GET with its redirects and its retries."""

import errno
import re
from collections.abc import Callable, Mapping
from http import HTTPStatus
from urllib.parse import quote, unquote, urljoin, urlsplit

from keelfs import http
from keelfs.errors import invalid_url, os_error, redact
from keelfs.filesystems.web.options import Options, basic_auth
from keelfs.http import Sink, Transfer

_MAX_REDIRECTS = 10
_REDIRECTS = (301, 302, 303, 307, 308)
_URL_CHARACTERS = "%/:=&?~#+!$,;'@()*[]"
_ERRNO = {401: errno.EACCES, 403: errno.EACCES, 404: errno.ENOENT, 410: errno.ENOENT}
_COMPRESSED = re.compile(r"gzip|deflate|\bbr\b|zstd", re.IGNORECASE).search
_PHRASES = {status.value: status.phrase for status in HTTPStatus}

ChooseSink = Callable[[Transfer], Sink | None]


class Get:
    """The attempts of one read of a URL."""

    def __init__(
        self,
        session: http.Session,
        options: Options,
        url: str,
        location: str | None = None,
        secrets: Mapping[str, str] | None = None,
        method: str = "GET",
    ) -> None:
        """Errors name `url`, which is served at `location`. `secrets` are headers for that host."""
        self.url = url
        self.retry = http.Retry(session, method, redact(url))
        self.session = session
        self._options = options
        self._location = location or url
        self._secrets = {**options.headers, **_credentials_in(self._location), **(secrets or {})}
        self._method = method
        self._decodes = True

    async def attempt(
        self, headers: dict[str, str], choose_sink: ChooseSink, length: int | None
    ) -> Transfer:
        """Follow redirects, and return the last transfer. Only a success is offered a sink."""

        def sink_for(transfer: Transfer) -> Sink | None:
            usable = transfer.status in (200, 203, 206) and not _mislabelled(transfer)
            return choose_sink(transfer) if usable else None

        location, private, session = self._location, self._secrets, self.session
        if self._options.query:
            location += ("&" if "?" in location else "?") + self._options.query
        for _ in range(_MAX_REDIRECTS + 1):
            transfer = self._prepare(location, private | headers, sink_for)
            transfer.length = length
            await session.perform(transfer, self.retry)
            if 0 < transfer.status < 500:
                session.answered(transfer.route.origin, well=transfer.status < 400)
            if _mislabelled(transfer):
                self._decodes = False
                continue
            if not (location := self.follows(transfer)):
                return transfer
            if not location.startswith(transfer.route.origin + "/"):
                private = {}  # a header may be a secret, and is meant for the host that was asked
        raise os_error(errno.ELOOP, self.url, "The server keeps redirecting")

    async def document(self) -> Transfer:
        """Return a reply that has its body in memory, or a redirect that is not to be followed."""
        while True:
            transfer = await self.attempt({}, lambda transfer: None, 0)
            if not transfer.failure and (transfer.status == 200 or redirect_of(transfer)):
                return transfer
            await self.again(transfer, "The reply cannot be used")

    def follows(self, transfer: Transfer) -> str:
        """Where to go after this reply; empty if it is the last."""
        return redirect_of(transfer)

    def _prepare(self, location: str, headers: dict[str, str], choose_sink: ChooseSink) -> Transfer:
        try:
            parts = urlsplit(location)
            name = (parts.hostname or "").encode("idna").decode()
            host = (f"[{name}]" if ":" in name else name) + (f":{parts.port}" if parts.port else "")
        except ValueError:
            name = ""
        if not name or parts.scheme not in ("http", "https"):
            reason = "Malformed URL: it needs a host, and a port must be a number"
            raise invalid_url(self.url, reason)
        # Not from `parts`, which drops control characters. A signature covers the escapes.
        rest = location.partition("//")[2][len(parts.netloc) :].partition("#")[0]
        target = quote(rest if rest.startswith("/") else "/" + rest, safe=_URL_CHARACTERS)
        defaults = {"accept-encoding": "identity", "user-agent": "keelfs"}
        headers = defaults | headers | _credentials_in(location)
        lines = [f"{name}: {text}" if text else f"{name};" for name, text in headers.items()]
        route = self._options.route(parts.scheme, host, decodes=self._decodes)
        return Transfer(route, self._method, target, lines, None, choose_sink)

    async def again(self, transfer: Transfer, problem: str = "") -> None:
        """After a failure, or a reply with a `problem`: wait to try again, or raise the error."""
        status = transfer.status
        if status >= 300:
            reason = f"HTTP {status} {_PHRASES.get(status, '')}".strip()
            trouble = http.trouble_of(None, status)
            error = transfer.blame(os_error(_ERRNO.get(status, errno.EIO), self.url, reason))
        elif transfer.failure:
            trouble, error = http.trouble_of(transfer.failure, 0), transfer.network_error(self.url)
        else:
            trouble, error = http.Trouble.GLITCH, os_error(errno.EIO, self.url, problem)
        if not await self.retry.again(trouble, transfer, str(error.strerror)):
            raise error


def redirect_of(transfer: Transfer) -> str:
    """Where a reply sends us on to; empty if it is no redirect."""
    if transfer.status not in _REDIRECTS or "location" not in transfer.headers:
        return ""
    sent = transfer.headers["location"].encode("latin-1")
    return urljoin(transfer.url, quote(sent, safe=_URL_CHARACTERS))


def _mislabelled(transfer: Transfer) -> bool:
    """Whether libcurl would refuse a body for an encoding that is none, such as `UTF-8`."""
    encoding = transfer.headers.get("content-encoding", "")
    return transfer.route.decodes and encoding not in ("", "identity") and not _COMPRESSED(encoding)


def _credentials_in(url: str) -> dict[str, str]:
    authority = re.split("[/?#]", url.partition("//")[2])[0]
    user, colon, password = authority.rpartition("@")[0].partition(":")
    return {"authorization": basic_auth(unquote(user), unquote(password))} if user or colon else {}
