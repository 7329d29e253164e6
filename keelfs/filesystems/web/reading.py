"""Reads that check what the server really sent."""

import os
import re

from keelfs import http, tasks
from keelfs.filesystems.downloads import VersionedDownload
from keelfs.filesystems.rules import same_content
from keelfs.filesystems.types import FileInfo
from keelfs.filesystems.web.copies import Copies, Copy
from keelfs.filesystems.web.requests import ChooseSink, Get
from keelfs.http import Sink, Transfer

_CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+)").fullmatch
_ANY_LENGTH = 1 << 62


def _placement(transfer: Transfer) -> tuple[int, int] | None:
    """Where in the file a reply's body starts and how long the file is, if it says."""
    headers = transfer.headers
    if headers.get("content-encoding", "") not in ("", "identity"):
        return None
    if transfer.status != 206:
        length = headers.get("content-length", "")
        sized = length.isdecimal() and "transfer-encoding" not in headers
        return (0, int(length)) if sized else None
    match = _CONTENT_RANGE(headers.get("content-range", ""))
    return (int(match[1]), int(match[2])) if match else None


def _is_index_page(transfer: Transfer) -> bool:
    is_html = transfer.headers.get("content-type", "").lower().startswith("text/html")
    return is_html and transfer.url.endswith("/") and "?" not in transfer.url


class Reader:
    """One `stat` or one ranged read."""

    def __init__(self, get: Get, copies: Copies, known: FileInfo | None = None) -> None:
        """`known` describes a file that cannot change, whatever its server calls the version."""
        self._known = known
        self._get = get
        self._url = get.url
        self._copies = copies
        self._counters = get.session.counters
        self._found: FileInfo | Copy | None = None
        """What the head of the latest reply has settled."""
        self._filling: Copy | None = None

    def _describe(self, transfer: Transfer, size: int) -> FileInfo:
        if self._known:
            return self._known._replace(size=size)
        mtime = http.http_time(transfer.headers.get("last-modified", "")) * 10**9
        version = transfer.headers.get("etag") or (f"{mtime}-{size}" if mtime else None)
        return FileInfo(self._url, size, mtime, False, version)

    async def stat(self) -> FileInfo:
        def choose_sink(transfer: Transfer) -> Sink | None:
            if _is_index_page(transfer):
                self._found = FileInfo(self._url, 0, 0, True, None)
            elif placement := _placement(transfer):
                self._found = self._describe(transfer, placement[1])
            else:
                return self._keep_whole(transfer)
            return None if transfer.status == 206 else Sink()  # one byte spares the connection

        while True:
            # Not HEAD, which a signed URL does not allow.
            transfer = await self._attempt({"range": "bytes=0-0"}, choose_sink, 0)
            if (found := self._found) is not None:
                return found if isinstance(found, FileInfo) else found.info
            if transfer.status in (206, 416):
                return (await self._whole()).info
            await self._get.again(transfer, "The reply cannot be used")

    async def read(self, download: VersionedDownload, unless_version: str | None) -> bool:
        """Complete a download. Return False instead if the file is at `unless_version`."""
        usable = False

        def choose_sink(transfer: Transfer) -> Sink | None:
            nonlocal usable
            if placement := _placement(transfer):
                offset, size = placement
                info = self._describe(transfer, size)
                if unless_version is not None and info.version == unless_version:
                    self._found = info
                    return Sink()
                wanted = range(size)[download.position : download.end]
                # With the range ignored, each later piece would bring the whole file again.
                if offset <= wanted.start and (transfer.status == 206 or len(wanted) == size):
                    download.expect(info)
                    usable = True
                    return download.sink_from(offset)
            return self._keep_whole(transfer)

        copy = self._copies.get(self._url)
        if copy and copy.arrived.done and download.info and same_content(copy.info, download.info):
            await tasks.in_thread(copy.serve, download)
        while not download.complete:  # a server may send less than the range asked for
            headers, usable = {"range": download.range_header}, False
            unless_version = None if download.placed else unless_version
            if unless_version and unless_version.endswith('"'):
                headers["if-none-match"] = unless_version
            try:
                transfer = await self._attempt(headers, choose_sink, download.length)
            finally:
                self._counters.bytes_read += download.newly_received()
            found = self._found
            if isinstance(found, FileInfo) or (transfer.status == 304 and unless_version):
                return False
            if transfer.status == 416:
                info = await self.stat()
                if not range(info.size)[download.position : download.end]:
                    download.expect(info._replace(is_dir=False))
                    break
            if found is None and transfer.status in (206, 416) and not usable:
                found = await self._whole()
            if found is not None:
                await tasks.in_thread(found.serve, download)
            elif not download.complete:
                if progressed := usable and download.progressed(transfer):
                    self._get.retry.progressed()
                if transfer.failure or not progressed:
                    await self._get.again(transfer, "The reply holds none of the range asked for")
        return True

    async def _whole(self) -> Copy:
        while True:
            transfer = await self._attempt({}, self._keep_whole, _ANY_LENGTH)
            if isinstance(self._found, Copy):
                return self._found
            await self._get.again(transfer, "The server sent a part when asked for the whole file")

    def _keep_whole(self, transfer: Transfer) -> Sink:
        """Keep the body of a reply that holds the whole file, unless that version is here."""
        if transfer.status == 206:
            return Sink()
        size = (_placement(transfer) or (0, None))[1]
        copy = self._copies.get(self._url)
        if copy and copy.info.version is not None:
            info = self._describe(transfer, copy.info.size if size is None else size)
            if copy.info.version == info.version:
                self._found = copy
                return Sink()
        self._filling = copy = self._copies.start(self._url)
        copy.info = self._describe(transfer, size or 0)
        return http.FileSink(copy.file.fileno())

    async def _attempt(
        self, headers: dict[str, str], choose_sink: ChooseSink, length: int | None
    ) -> Transfer:
        """Send a request, and set `_found` to a copy only once that is whole."""
        self._found = self._filling = None
        try:
            transfer = await self._get.attempt(headers, choose_sink, length)
            if (own := self._filling) is not None and not transfer.failure:
                own.info = self._describe(transfer, os.fstat(own.file.fileno()).st_size)
                self._counters.bytes_read += own.info.size
                own.arrived.finish(None)
                self._found = own
        finally:
            if self._filling is not None:
                self._filling.arrived.cancel()
        if isinstance(copy := self._found, Copy):
            await tasks.follow(copy.arrived)
            if copy.arrived.error:  # another read was fetching it
                return await self._attempt(headers, choose_sink, length)
        return transfer
