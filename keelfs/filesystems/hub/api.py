"""The Hub's calls: where a file's content is, what a directory holds, and a branch's commit."""

import dataclasses
import errno
import json
import re
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from keelfs import http, tasks
from keelfs.errors import SettingError, os_error, redact
from keelfs.filesystems.hub.address import Address
from keelfs.filesystems.object_store.replies import iso_time_ns
from keelfs.filesystems.types import FileInfo
from keelfs.filesystems.web.options import Options
from keelfs.filesystems.web.requests import Get, redirect_of
from keelfs.settings import HttpSettings

try:
    from huggingface_hub import constants, get_token
except ImportError as error:
    raise ImportError("hf:// needs huggingface_hub: pip install 'keelfs[hf]'") from error

_TOKEN_SECONDS = 60  # then it is looked up again, since some kinds expire
_NEXT_QUERY = re.compile(r'<[^>?]*+([^>]*)>; *rel="next"').search
_LIMIT_LASTS = re.compile(r"; *r *= *0 *; *t *= *(\d+)").search
_BAD_TOKEN = "Invalid credentials in Authorization header"
_REFUSALS = {
    "RepoNotFound": (errno.ENOENT, "No such repository, or it is private and the token lacks it"),
    "RevisionNotFound": (errno.ENOENT, "The repository has no such revision"),
    "GatedRepo": (errno.EACCES, "The repository is gated: accept its terms, and give a token"),
}


class Content(NamedTuple):
    """One version of a file, and where its bytes are."""

    info: FileInfo
    address: Address
    """At the commit that held this version."""
    storage_url: str
    """A signed URL that expires. Small files have none: the Hub serves them itself."""


class _Get(Get):
    """The Hub says in its own headers why it refuses, and for how long."""

    def follows(self, transfer: http.Transfer) -> str:
        """A HEAD ends at the redirect that describes a large file, wherever that is stored."""
        location = redirect_of(transfer)
        on_hub = location.startswith(transfer.route.origin + "/")
        ends = transfer.method == "HEAD" and (not on_hub or "x-linked-size" in transfer.headers)
        return "" if ends else location

    async def again(self, transfer: http.Transfer, problem: str = "") -> None:
        headers = transfer.headers
        code, message = headers.get("x-error-code", ""), headers.get("x-error-message", "")
        if transfer.status == 401 and not code and message not in ("", _BAD_TOKEN):
            code = "RepoNotFound"  # this is all that it tells someone who gives no token
        if refusal := _REFUSALS.get(code):
            raise transfer.blame(os_error(refusal[0], self.url, refusal[1]))
        if transfer.status == 429 and (lasts := _LIMIT_LASTS(headers.get("ratelimit", ""))):
            headers.setdefault("retry-after", lasts[1])
        try:
            await super().again(transfer, problem)
        except OSError as error:
            if message and message.isprintable():
                error.strerror = f"{error.strerror}: {redact(message)}"
            raise


class Api:
    def __init__(self, settings: HttpSettings, session: http.Session) -> None:
        given = settings.backend_options or {}
        self.endpoint = str(given.get("endpoint") or constants.ENDPOINT).rstrip("/")
        self._session = session
        self._options = Options(dataclasses.replace(settings, backend_options={"trust_env": True}))
        token = given.get("token")
        self._finds_token = token is True or (
            token is None and not constants.HF_HUB_DISABLE_IMPLICIT_TOKEN
        )
        self._token = token if isinstance(token, str) else None
        self._token_expires = 0.0

    async def _find_token(self) -> None:
        if self._finds_token and time.monotonic() > self._token_expires:
            self._token = await tasks.in_thread(get_token)
            self._token_expires = time.monotonic() + _TOKEN_SECONDS

    async def describe_token(self) -> str:
        await self._find_token()
        origin = "HF_TOKEN or the login" if self._finds_token else "backend_options"
        return f"from {origin}" if self._token else "none"

    async def request(self, url: str, location: str, method: str = "GET") -> Get:
        """Prepare a request about `url`. It carries the token only if it goes to the Hub."""
        if constants.HF_HUB_OFFLINE:
            raise os_error(errno.ENETDOWN, url, "HF_HUB_OFFLINE is set")
        await self._find_token()
        headers = {}
        if self._token and location.startswith(self.endpoint + "/"):
            if not (token := self._token.strip()).isprintable():
                raise SettingError("The Hugging Face token must be one line of text")
            headers["authorization"] = f"Bearer {token}"
        return _Get(self._session, self._options, url, location, headers, method)

    async def _call(self, url: str, location: str, method: str = "GET") -> http.Transfer:
        return await (await self.request(url, location, method)).document()

    async def locate(self, address: Address) -> Content:
        reply = await self._call(address.url, self.endpoint + address.file_target, "HEAD")
        headers, storage_url = reply.headers, redirect_of(reply)
        size = headers.get("x-linked-size" if storage_url else "content-length", "")
        version = (headers.get("x-linked-etag") or headers.get("etag", "")).removeprefix("W/")
        at_commit = address._replace(revision=headers.get("x-repo-commit", ""))
        if not (size.isdecimal() and version and at_commit.is_fixed):
            reason = f"The reply lacks a commit, a hash or a size. Is {self.endpoint} a Hub?"
            raise os_error(errno.EIO, address.url, reason)
        info = FileInfo(address.url, int(size), 0, False, version.strip('"'))
        return Content(info, at_commit, storage_url)

    def _pages(self, address: Address, location: str) -> Iterator[Any]:
        """Only the query is taken from a link: a mirror's lead to the Hub that it mirrors."""
        seen, previous = {location}, None
        while True:
            reply = tasks.run(self._call(address.url, location))
            try:
                page = json.loads(reply.content)
            except ValueError:
                raise os_error(errno.EIO, address.url, "The Hub's reply is not JSON") from None
            following = _NEXT_QUERY(reply.headers.get("link", ""))
            location = location.partition("?")[0] + following[1] if following else ""
            if location in seen or (location and page == previous):
                raise os_error(errno.EIO, address.url, "The Hub's listing does not advance")
            yield (previous := page)
            if not location:
                return
            seen.add(location)

    def commit(self, address: Address) -> str:
        if address.is_fixed:
            return address.revision
        # Without `expand`, the reply would name every file of the repository.
        target = address._replace(path="").api_target("revision") + "?expand=sha"
        return str(next(self._pages(address, self.endpoint + target))["sha"])

    def commits(self, address: Address) -> Iterator[tuple[str, int]]:
        """The ids and times of the commits that lead up to the revision, newest first."""
        location = self.endpoint + address._replace(path="").api_target("commits")
        for commits in self._pages(address, location):
            yield from ((commit["id"], iso_time_ns(commit["date"][:19])) for commit in commits)

    def _tree(self, address: Address, *, recursive: bool) -> str:
        query = f"?recursive={str(recursive).lower()}&expand=false"
        return self.endpoint + address.api_target("tree") + query

    async def check_directory(self, address: Address) -> None:
        await self._call(address.url, self._tree(address, recursive=False))

    def entries(self, address: Address, *, recursive: bool) -> Iterator[FileInfo]:
        base, inside = address.url.rstrip("/") + "/", f"{address.path}/".lstrip("/")
        for entries in self._pages(address, self._tree(address, recursive=recursive)):
            for entry in entries:
                if not entry["path"].startswith(inside):
                    continue
                url = base + entry["path"][len(inside) :]
                if entry["type"] == "directory":
                    yield FileInfo(url, 0, 0, True, None)
                else:
                    yield FileInfo(url, entry["size"], 0, False, (entry.get("lfs") or entry)["oid"])
