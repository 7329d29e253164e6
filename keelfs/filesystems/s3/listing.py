"""ListObjectsV2: pages of keys and prefixes, in order."""

import datetime
import functools
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import unquote_plus

from keelfs import tasks
from keelfs.filesystems.s3.address import Address
from keelfs.filesystems.s3.exchange import Exchange
from keelfs.filesystems.s3.replies import Reply
from keelfs.filesystems.s3.requests import Requester, XmlRequest
from keelfs.filesystems.types import FileInfo


class Page(NamedTuple):
    """Entries in key order. A directory's URL ends in a slash here, as its key does."""

    entries: list[FileInfo]
    token: str | None


@functools.lru_cache(1024)
def iso_time_ns(second: str) -> int:
    # Whole seconds, which is all that a HEAD gives: listings and `stat` must agree.
    return int(datetime.datetime.fromisoformat(second + "Z").timestamp()) * 10**9 if second else 0


class _ListRequest(XmlRequest):
    def judge(self, exchange: Exchange) -> Reply:
        reply = super().judge(exchange)
        if reply.ok and not reply.xml.tag.startswith("ListBucket"):
            reply.spoil("the reply is not a listing")
        elif reply.xml.findtext("IsTruncated") == "true" and not _token(reply):
            reply.spoil("the listing is cut short and does not say where it goes on")
        return reply


def _token(reply: Reply) -> str | None:
    truncated = reply.xml.findtext("IsTruncated") == "true"
    return reply.xml.findtext("NextContinuationToken") if truncated else None


class Listing:
    """The keys that start with a prefix: all of them, or one level."""

    def __init__(self, requester: Requester, address: Address, prefix: str, *, deep: bool) -> None:
        self._requester = requester
        self._bucket = address._replace(key="")
        self.root = f"{address.url.partition('://')[0]}://{address.bucket}/"
        self.prefix = prefix
        self._query = {"list-type": "2", "encoding-type": "url", "prefix": prefix}
        if not deep:
            self._query["delimiter"] = "/"

    async def page(self, **query: str) -> Page:
        query = self._query | {name.replace("_", "-"): text for name, text in query.items()}
        reply = await self._requester.send(
            _ListRequest("ListObjectsV2", "GET", self._bucket, query)
        )
        decode = unquote_plus if reply.xml.findtext("EncodingType") == "url" else str
        root = self.root
        entries = []
        for item in reply.xml.iterfind("Contents"):
            url = root + decode(item.findtext("Key", ""))
            is_dir = url[-1] == "/"
            entries.append(
                FileInfo(
                    url,
                    int(item.findtext("Size", "0")),
                    iso_time_ns(item.findtext("LastModified", "")[:19]),
                    is_dir,
                    None if is_dir else item.findtext("ETag", "").strip('"') or None,
                )
            )
        for item in reply.xml.iterfind("CommonPrefixes"):
            entries.append(FileInfo(root + decode(item.findtext("Prefix", "")), 0, 0, True, None))
        entries.sort()
        return Page(entries, _token(reply))

    def first(self, count: int) -> list[FileInfo]:
        """At least `count` entries, or all that there are. A page may be empty and not the last."""
        entries, token = tasks.run(self.page(max_keys=str(count)))
        while token and len(entries) < count:
            more, token = tasks.run(self.page(max_keys=str(count), continuation_token=token))
            entries += more
        return entries

    def __iter__(self) -> Iterator[FileInfo]:
        ahead = tasks.spawn(self.page())
        try:
            while True:
                entries, token = ahead.result()
                if token:
                    ahead = tasks.spawn(self.page(continuation_token=token))
                yield from entries
                if not token:
                    return
        finally:
            ahead.cancel()
