"""Reads that check what the server really sent."""

import os
import re

from keelfs import http, tasks
from keelfs.filesystems.downloads import VersionedDownload
from keelfs.filesystems.rules import same_content
from keelfs.filesystems.types import FileInfo
from keelfs.filesystems.web.copies import Copies, Copy
from keelfs.filesystems.web.requests import Get
from keelfs.http import Sink, Transfer

_CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+)").fullmatch
_ANY_LENGTH = 1 << 62


def _is_part(transfer: Transfer) -> bool:
    """Some servers send a range with the status of a whole file."""
    match = _CONTENT_RANGE(transfer.headers.get("content-range", ""))
    shorter = match and transfer.headers.get("content-length", match[2]) != match[2]
    return transfer.status == 206 or (transfer.status == 200 and bool(shorter))


def _no_bytes() -> VersionedDownload:
    return VersionedDownload(0, 0, lambda info: [], None)


def _placement(transfer: Transfer) -> tuple[int, int] | None:
    """Where in the file a reply's body starts and how long the file is, if it says."""
    headers = transfer.headers
    if headers.get("content-encoding", "") not in ("", "identity"):
        return None
    if not _is_part(transfer):
        length = headers.get("content-length", "")
        sized = length.isdecimal() and "transfer-encoding" not in headers
        return (0, int(length)) if sized else None
    match = _CONTENT_RANGE(headers.get("content-range", ""))
    return (int(match[1]), int(match[2])) if match else None


class Read:
    """Completes a download, from a copy of the whole file if the server sends no part of it."""

    _unless_version: str | None = None
    # What the head of the latest reply has settled.
    _unchanged = _usable = _fills_copy = False
    _copy: Copy | None = None

    def __init__(
        self, get: Get, copies: Copies, download: VersionedDownload, known: FileInfo | None = None
    ) -> None:
        """`known` describes a file that cannot change, whatever its server calls the version."""
        self._get = get
        self._copies = copies
        self._download = download
        self._known = known

    async def run(self, unless_version: str | None = None) -> FileInfo | None:
        """As `FileSystem.fetch`."""
        download, ranged, copy = self._download, True, self._copies.get(self._get.url)
        if copy and copy.arrived.done and download.info and same_content(copy.info, download.info):
            await tasks.in_thread(copy.serve, download)
        while not download.complete:  # a server may send less than the range asked for
            self._unless_version = None if download.placed else unless_version
            transfer = await self._attempt(ranged)
            if self._unchanged or (transfer.status == 304 and self._unless_version):
                return None
            if copy := self._copy:
                await tasks.follow(copy.arrived)
                if not copy.arrived.error:  # or another read was fetching it, and failed
                    await tasks.in_thread(copy.serve, download)
            elif ranged and not self._usable and (transfer.status == 416 or _is_part(transfer)):
                ranged = False
                if transfer.status == 416 and download.position > 0:
                    # A reply with the whole file may not say how long that is until it ends.
                    info = await Read(self._get, self._copies, _no_bytes(), self._known).run()
                    if info and info.size <= download.position:
                        download.expect(info)
            elif not download.complete:
                if progressed := self._usable and download.progressed(transfer):
                    self._get.retry.progressed()
                if transfer.failure or not progressed:
                    await self._get.again(transfer, "The reply holds none of the range asked for")
        return download.info

    async def _attempt(self, ranged: bool) -> Transfer:
        download, counters = self._download, self._get.session.counters
        headers = {"range": download.range_header} if ranged else {}
        if self._unless_version and self._unless_version.endswith('"'):
            headers["if-none-match"] = self._unless_version
        length = (0 if download.end == 0 else download.length) if ranged else _ANY_LENGTH
        self._copy, self._usable, self._fills_copy = None, False, False
        try:
            transfer = await self._get.attempt(headers, self._choose_sink, length)
            if (copy := self._copy) and self._fills_copy and not transfer.failure:
                copy.info = self._describe(transfer, os.fstat(copy.file.fileno()).st_size)
                counters.bytes_read += copy.info.size
                copy.arrived.finish(None)
            return transfer
        finally:
            counters.bytes_read += download.newly_received()
            if self._copy and self._fills_copy and not self._copy.arrived.done:
                self._copy.arrived.cancel()
                self._copy = None

    def _describe(self, transfer: Transfer, size: int) -> FileInfo:
        if self._known:
            return self._known._replace(size=size)
        mtime = http.http_time(transfer.headers.get("last-modified", "")) * 10**9
        version = transfer.headers.get("etag") or (f"{mtime}-{size}" if mtime else None)
        return FileInfo(self._get.url, size, mtime, False, version)

    def _choose_sink(self, transfer: Transfer) -> Sink | None:
        download, partial = self._download, _is_part(transfer)
        if placement := _placement(transfer):
            offset, size = placement
            info = self._describe(transfer, size)
            wanted = range(size)[download.position : download.end]
            if self._unless_version is not None and info.version == self._unless_version:
                self._unchanged = True
                return Sink()
            # With the range ignored, each later piece would bring the whole file again.
            if not wanted or (offset <= wanted.start and (partial or len(wanted) == size)):
                download.expect(info)
                self._usable = True
                # A byte that nobody wants is taken all the same, which spares the connection.
                return download.sink_from(offset) if wanted else None if partial else Sink()
        return Sink() if partial else self._keep_whole(transfer, placement and placement[1])

    def _keep_whole(self, transfer: Transfer, size: int | None) -> Sink:
        """Keep the body of a reply that holds the whole file, unless that version is here."""
        copy = self._copies.get(self._get.url)
        if copy and copy.info.version is not None:
            info = self._describe(transfer, copy.info.size if size is None else size)
            if copy.info.version == info.version:
                self._copy = copy
                return Sink()
        self._copy, self._fills_copy = Copy(self._describe(transfer, size or 0)), True
        self._copies.add(self._get.url, self._copy)
        return http.FileSink(self._copy.file.fileno())


class Stat(Read):
    """The read of an empty range. A signed URL would not allow HEAD."""

    def __init__(self, get: Get, copies: Copies) -> None:
        super().__init__(get, copies, _no_bytes())

    def _choose_sink(self, transfer: Transfer) -> Sink | None:
        is_html = transfer.headers.get("content-type", "").lower().startswith("text/html")
        if not (is_html and transfer.url.endswith("/") and "?" not in transfer.url):
            return super()._choose_sink(transfer)
        self._download.expect(FileInfo(self._get.url, 0, 0, True, None))
        return Sink()
