"""The request that reads a range of an object into the caller's buffers."""

from collections.abc import Mapping

from keelfs import http
from keelfs.filesystems.downloads import VersionedDownload
from keelfs.filesystems.object_store import replies
from keelfs.filesystems.object_store.address import Address
from keelfs.filesystems.object_store.requests import Request


class Download(Request):
    """Pins the version by checking each reply's: some servers refuse a condition on reads."""

    version_header = "etag"
    version_id_header = "x-amz-version-id"
    _problem = ""

    def __init__(
        self, address: Address, headers: Mapping[str, str], download: VersionedDownload
    ) -> None:
        super().__init__("GetObject", "GET", address, None, headers)
        self._download = download

    def headers_now(self) -> dict[str, str]:
        self.length = self._download.length
        return {**self.headers, "range": self._download.range_header}

    def choose_sink(self, transfer: http.Transfer) -> http.Sink | None:
        if transfer.status not in (200, 206):
            return None
        info = replies.describe(self.address.url, transfer.headers, self.version_header)
        if info is None:
            return self._reject("it does not give the object's size")
        self.address.check_version(transfer.headers.get(self.version_id_header))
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

    def check(self, reply: replies.Reply) -> None:
        problem, self._problem, transfer = self._problem, "", reply.transfer
        if transfer.status not in (200, 206):
            return
        complete = self._download.complete
        if problem or complete:  # we ended the transfer, or needed no more of it
            transfer.failure, reply.status = None, transfer.status
        if reply.ok and (problem or not complete):
            reply.spoil(f"The reply cannot be used: {problem or 'it ended early'}")
        self.progressed = self._download.progressed(transfer)
