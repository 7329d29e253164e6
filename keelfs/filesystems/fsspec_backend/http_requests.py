"""Ranged GETs that check what the server really sent. All of this runs on one event loop."""

import asyncio
import contextlib
import email.utils
import errno
import random
import re
import tempfile
import weakref
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any, TypeVar
from urllib.parse import quote

import aiohttp
import cachetools
import yarl

from keelfs.counters import Counters
from keelfs.errors import file_changed, invalid_url, os_error
from keelfs.filesystems.base import BuffersFor
from keelfs.filesystems.fsspec_backend.failures import code_for_status, translate
from keelfs.filesystems.rules import same_content
from keelfs.filesystems.types import FileInfo
from keelfs.settings import Settings

T = TypeVar("T")

_ATTEMPTS = 5
_RETRIED = {408, 429, 500, 502, 503, 504}
_CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+)").fullmatch
_ORIGIN = re.compile(r"[^/]*//[^/?#]*")
_COPIES_KEPT = 8
_STEP = 1 << 20


class _Busy(Exception):
    """The server failed in a way that may pass."""


class _Copy:
    """A whole file, from a server that will not send a part of one or state its size."""

    def __init__(self) -> None:
        self.file = tempfile.SpooledTemporaryFile(_STEP, buffering=0)  # noqa: SIM115
        self.info: FileInfo
        weakref.finalize(self, self.file.close)


class _Destination:
    """The buffers of one read. A new attempt goes on where the last one stopped."""

    def __init__(
        self, start: int, end: int | None, buffers_for: BuffersFor, pinned: FileInfo | None
    ) -> None:
        self.start, self.end = start, end
        self.info = pinned
        self._buffers_for = buffers_for
        self._views: deque[memoryview] | None = None

    @property
    def range_header(self) -> str:
        if self.start < 0:
            return f"bytes={self.start}"
        last = "" if self.end is None else max(self.end - 1, self.start)
        return f"bytes={self.start}-{last}"

    @property
    def is_full(self) -> bool:
        return self._views is not None and not self._views

    def expect(self, info: FileInfo) -> None:
        if self.info is not None and not same_content(self.info, info):
            raise file_changed(info.url)
        self.info = info
        if self._views is None:
            self.start, self.end, _ = slice(self.start, self.end).indices(info.size)
            self._views = deque(view for view in self._buffers_for(info) if len(view))

    def take(self, offset: int, chunk: bytes) -> None:
        """Keep what is wanted of the bytes at an offset of the file, which is not past `start`."""
        data, views = memoryview(chunk)[self.start - offset :], self._views
        while data and views:
            count = min(len(data), len(views[0]))
            views[0][:count] = data[:count]
            data, views[0] = data[count:], views[0][count:]
            self.start += count
            if not len(views[0]):
                views.popleft()


def _describe(url: str, reply: aiohttp.ClientResponse, size: int) -> FileInfo:
    mtime = 0
    with contextlib.suppress(ValueError):
        modified = email.utils.parsedate_to_datetime(reply.headers.get("Last-Modified", ""))
        mtime = int(modified.timestamp()) * 10**9
    version = reply.headers.get("ETag") or (f"{mtime}-{size}" if mtime else None)
    return FileInfo(url, size, mtime, False, version)


def _is_encoded(reply: aiohttp.ClientResponse) -> bool:
    return reply.headers.get("Content-Encoding", "identity") not in ("", "identity")


def _placement(reply: aiohttp.ClientResponse) -> tuple[int, int] | None:
    """Where in the file a reply's body starts and how long the file is, if it says."""
    if _is_encoded(reply):
        return None
    if reply.status != 206:
        return None if reply.content_length is None else (0, reply.content_length)
    match = _CONTENT_RANGE(reply.headers.get("Content-Range", ""))
    return (int(match[1]), int(match[3])) if match else None


def _target(url: str) -> yarl.URL:
    """The URL with its escapes as they are: a signature covers them."""
    origin = _ORIGIN.match(url)
    assert origin is not None
    try:
        host = yarl.URL(origin[0])
    except ValueError:
        host = yarl.URL()
    if not host.host:
        raise invalid_url(url, "Malformed URL: it needs a host, and a port must be a number")
    rest = quote(url[origin.end() :], safe="%/:=&?~#+!$,;'@()*[]")
    return yarl.URL(str(host).removesuffix("/") + rest, encoded=True)


class Site:
    """Requests with the options of one fsspec `HTTPFileSystem`."""

    def __init__(self, fs: Any, settings: Settings, counters: Counters) -> None:
        self.fs = fs
        self._settings = settings
        self._counters = counters
        self._copies: cachetools.LRUCache[str, _Copy] = cachetools.LRUCache(_COPIES_KEPT)
        self._copying: weakref.WeakValueDictionary[str, asyncio.Lock]
        self._copying = weakref.WeakValueDictionary()

    @contextlib.asynccontextmanager
    async def _get(
        self, url: str, headers: dict[str, str]
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        options = dict(self.fs.kwargs)
        options["headers"] = {"Accept-Encoding": "identity"} | options.get("headers", {}) | headers
        if "timeout" not in self.fs.client_kwargs:  # aiohttp's own limits the whole download
            limits = aiohttp.ClientTimeout(
                sock_connect=self._settings.connect_timeout, sock_read=self._settings.timeout
            )
            options.setdefault("timeout", limits)
        session = await self.fs.set_session()
        self._counters.requests += 1
        async with session.get(_target(url), **options) as reply:
            asked_for = (reply.status == 416 and "Range" in headers) or (
                reply.status == 304 and "If-None-Match" in headers
            )
            if reply.status >= 300 and not asked_for:
                reason = f"HTTP {reply.status} {reply.reason}"
                error = os_error(code_for_status(reply.status), url, reason)
                raise _Busy(error) if reply.status in _RETRIED else error
            yield reply

    async def _retrying(self, url: str, attempt: Callable[[], Awaitable[T]]) -> T:
        count = 1
        while True:
            try:
                return await attempt()
            except (_Busy, aiohttp.ClientError, TimeoutError) as error:
                hopeless = isinstance(error, aiohttp.ClientSSLError | aiohttp.TooManyRedirects)
                if hopeless or count >= (self._settings.max_attempts or _ATTEMPTS):
                    failure = error.args[0] if isinstance(error, _Busy) else translate(error, url)
                    # A missing certificate file, or a resolver's code, says nothing of this URL.
                    if isinstance(failure, FileNotFoundError):
                        failure = os_error(errno.EIO, url, failure.strerror)
                    raise failure from None
            self._counters.retries += 1
            await asyncio.sleep(random.uniform(0.5, 1) * min(0.05 * 2**count, 5))
            count += 1

    async def stat(self, url: str) -> FileInfo:
        return await self._retrying(url, lambda: self._stat(url))

    async def _stat(self, url: str) -> FileInfo:
        # Not HEAD, which a signed URL does not allow.
        async with self._get(url, {"Range": "bytes=0-0"}) as reply:
            is_page = reply.content_type == "text/html" and not reply.url.query_string
            if is_page and reply.url.path.endswith("/"):
                return FileInfo(url, 0, 0, True, None)
            if reply.status != 416 and (placement := _placement(reply)):
                if reply.status == 206:
                    await reply.content.read(1)  # so that the connection can be used again
                return _describe(url, reply, placement[1])
            if reply.status == 200:
                return (await self._copy_of(url, reply)).info
        async with self._get(url, {}) as reply:
            return (await self._copy_of(url, reply)).info

    async def fetch(
        self,
        url: str,
        start: int,
        end: int | None,
        buffers_for: BuffersFor,
        pinned: FileInfo | None,
        unless_version: str | None,
    ) -> FileInfo | None:
        into = _Destination(start, end, buffers_for, pinned)
        copy = self._copies.get(url)
        if pinned and copy and same_content(copy.info, pinned):
            await _serve(copy, into)
        while not into.is_full:  # a server may send less than the range asked for
            if not await self._retrying(url, partial(self._read, url, into, unless_version)):
                return None
            unless_version = None
        return into.info

    async def _read(self, url: str, into: _Destination, unless_version: str | None) -> bool:
        """Read some of what `into` lacks. Return False if the file is at `unless_version`."""
        headers = {"Range": into.range_header}
        if unless_version and unless_version.endswith('"'):
            headers["If-None-Match"] = unless_version
        async with self._get(url, headers) as reply:
            if reply.status == 304:
                return False
            if reply.status != 416 and (placement := _placement(reply)):
                offset, size = placement
                info = _describe(url, reply, size)
                if unless_version is not None and info.version == unless_version:
                    return False
                first, last, _ = slice(into.start, into.end).indices(size)
                # With the range ignored, each later piece would bring the whole file again.
                if offset <= first and (reply.status == 206 or last - first == size):
                    into.expect(info)
                    await self._receive(reply, offset, into)
                    return True
            if reply.status == 200:
                await _serve(await self._copy_of(url, reply), into)
                return True
            past_the_end = reply.status == 416
        if past_the_end:
            info = await self._stat(url)
            if not range(info.size)[into.start : into.end]:
                into.expect(info._replace(is_dir=False))
                return True
        async with self._get(url, {}) as reply:
            await _serve(await self._copy_of(url, reply), into)
        return True

    async def _receive(
        self, reply: aiohttp.ClientResponse, offset: int, into: _Destination
    ) -> None:
        began = into.start
        async for chunk in reply.content.iter_any():
            into.take(offset, chunk)
            offset += len(chunk)
            self._counters.bytes_read += len(chunk)
            if into.is_full and offset > into.start + _STEP:
                break
        if into.start == began and not into.is_full:
            raise aiohttp.ClientPayloadError("The reply holds none of the range asked for")

    async def _copy_of(self, url: str, reply: aiohttp.ClientResponse) -> _Copy:
        """Keep the body of a reply that holds the whole file, unless that version is here."""
        if reply.status == 206:
            raise os_error(errno.EIO, url, "The server sent a part when asked for the whole file")
        async with self._copying.setdefault(url, asyncio.Lock()):
            if (copy := self._copies.get(url)) and copy.info.version is not None:
                size = (_placement(reply) or (0, copy.info.size))[1]
                if same_content(copy.info, _describe(url, reply, size)):
                    return copy
            copy = _Copy()
            async for chunk in reply.content.iter_any():
                data = memoryview(chunk)
                while data:
                    data = data[copy.file.write(data) :]
                self._counters.bytes_read += len(chunk)
            copy.info = _describe(url, reply, copy.file.tell())
            self._copies[url] = copy
            return copy


async def _serve(copy: _Copy, into: _Destination) -> None:
    into.expect(copy.info)
    while not into.is_full:
        assert into.end is not None
        copy.file.seek(into.start)
        into.take(into.start, copy.file.read(min(into.end - into.start, _STEP)))
        await asyncio.sleep(0)
