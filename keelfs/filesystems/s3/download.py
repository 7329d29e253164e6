"""GetObject."""

from collections.abc import Mapping

from keelfs import http
from keelfs.filesystems.base import BuffersFor
from keelfs.filesystems.downloads import VersionedDownload
from keelfs.filesystems.s3 import replies
from keelfs.filesystems.s3.address import Address
from keelfs.filesystems.s3.replies import Reply
from keelfs.filesystems.s3.requests import Request
from keelfs.filesystems.types import FileInfo


class Download(Request):
    """Pins the version by checking each reply's ETag: some servers refuse `If-Match` on reads."""

    _problem = ""

    def __init__(
        self,
        address: Address,
        headers: Mapping[str, str],
        span: tuple[int, int | None],
        buffers_for: BuffersFor,
        pinned: FileInfo | None,
    ) -> None:
        super().__init__("GetObject", "GET", address, None, headers)
        self._download = VersionedDownload(*span, buffers_for, pinned)

    @property
    def info(self) -> FileInfo | None:
        return self._download.info

    def headers_now(self) -> dict[str, str]:
        self.length = self._download.length
        return {**self.headers, "range": self._download.range_header}

    def choose_sink(self, transfer: http.Transfer) -> http.Sink | None:
        if transfer.status not in (200, 206):
            return None
        if (info := replies.describe(self.address.url, transfer.headers)) is None:
            return self._reject("it does not give the object's size")
        self._download.expect(info)
        offset = self._download.offset_of(transfer) if info.size else 0
        if offset is None or offset > self._download.position:
            return self._reject("it holds another range than was asked for")
        return self._download.sink_from(offset)

    def _reject(self, problem: str) -> http.Sink:
        self._problem = problem
        return http.Sink()

    def newly_received(self) -> int:
        return self._download.newly_received()

    def judge(self, transfer: http.Transfer) -> Reply:
        problem, self._problem = self._problem, ""
        if transfer.status not in (200, 206):
            return super().judge(transfer)
        if problem or self._download.complete:  # we ended it, or needed no more of it
            transfer.failure = None
        reply = super().judge(transfer)
        if reply.ok and (problem or not self._download.complete):
            reply.spoil(f"The reply cannot be used: {problem or 'it ended early'}")
        self.progressed = self._download.progressed(transfer)
        return reply
