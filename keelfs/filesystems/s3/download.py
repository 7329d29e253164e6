"""A ranged GET that lands in the caller's buffers, and resumes where it was cut."""

import re
from collections.abc import Iterator, Mapping

from keelfs.errors import file_changed
from keelfs.filesystems.base import BuffersFor
from keelfs.filesystems.rules import same_content
from keelfs.filesystems.s3 import replies
from keelfs.filesystems.s3.address import Address
from keelfs.filesystems.s3.exchange import Exchange, Sink
from keelfs.filesystems.s3.replies import Reply
from keelfs.filesystems.s3.requests import Request
from keelfs.filesystems.types import FileInfo

_FIRST_BYTE = re.compile(r"bytes (\d+)-")
_NO_ROOM = memoryview(bytearray())


class Download(Request):
    """Pins the version by checking each reply's ETag: some servers refuse `If-Match` on reads."""

    def __init__(
        self,
        address: Address,
        headers: Mapping[str, str],
        span: tuple[int, int | None],
        buffers_for: BuffersFor,
        pinned: FileInfo | None,
    ) -> None:
        super().__init__("GetObject", "GET", address, None, headers)
        self.info = pinned
        self._position, self._end = span
        self._buffers_for = buffers_for
        self._views: Iterator[memoryview] | None = None
        self._view = _NO_ROOM
        self._filled = 0  # bytes of `_view`
        self._reached = max(self._position, 0)
        self._skip = 0
        self._problem = ""

    def headers_now(self) -> dict[str, str]:
        first = self._position + self._filled
        last = "" if self._end is None else self._end - 1
        return {
            **self.headers,
            "range": f"bytes={first}-{last}" if first >= 0 else f"bytes={first}",
        }

    def choose_sink(self, exchange: Exchange) -> Sink | None:
        if exchange.status not in (200, 206):
            return None
        if (info := replies.describe(self.address.url, exchange.headers)) is None:
            return self._reject("it does not give the object's size")
        if self.info is not None and not same_content(info, self.info):
            raise file_changed(info.url)
        if self._views is None:
            self.info = info
            self._position, self._end, _ = slice(self._position, self._end).indices(info.size)
            self._views = filter(None, self._buffers_for(info))
        # A server may ignore the range, and send the whole object.
        sent = _FIRST_BYTE.match(exchange.headers.get("content-range", ""))
        self._skip = self._position + self._filled - (int(sent[1]) if sent else 0)
        if self._skip < 0 or (exchange.status == 206 and not sent and info.size):
            return self._reject("it holds another range than was asked for")
        self._problem = ""
        return self._write_across if self._skip else self._write

    def _reject(self, problem: str) -> Sink:
        self._problem = problem
        return lambda data: 0

    def _write(self, data: memoryview) -> int | None:
        start = self._filled
        end = start + len(data)
        if end > len(self._view):
            return self._write_across(data)
        self._view[start:end] = data
        self._filled = end
        self.received += end - start
        return None

    def _write_across(self, data: memoryview) -> int | None:
        assert self._views is not None
        self.received += len(data)
        skipped = min(self._skip, len(data))
        self._skip -= skipped
        data = data[skipped:]
        while len(data) > (room := len(self._view) - self._filled):
            self._view[self._filled :] = data[:room]
            data = data[room:]
            self._position += len(self._view)
            self._view, self._filled = next(self._views, _NO_ROOM), 0
            if not self._view:
                return 0  # the rest was not asked for
        self._view[self._filled : self._filled + len(data)] = data
        self._filled += len(data)
        return None

    def judge(self, exchange: Exchange) -> Reply:
        reply = super().judge(exchange)
        if exchange.status in (200, 206):
            reached = self._position + self._filled
            if self._views is not None and self._end is not None and reached >= self._end:
                reply.status = exchange.status
            elif reply.ok or self._problem:
                reply.curl_code = 0
                reply.spoil(f"The reply cannot be used: {self._problem or 'it ended early'}")
            self.progressed, self._reached = reached > self._reached, reached
        return reply
