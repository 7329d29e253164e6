"""ListObjectsV2: keys and prefixes in order, with a long listing's pages fetched side by side."""

import bisect
import datetime
import errno
import functools
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import unquote_plus

from keelfs import tasks
from keelfs.errors import os_error
from keelfs.filesystems.s3.address import Address
from keelfs.filesystems.s3.exchange import Exchange
from keelfs.filesystems.s3.key_ranges import KeySpace
from keelfs.filesystems.s3.replies import Reply
from keelfs.filesystems.s3.requests import Requester, XmlRequest
from keelfs.filesystems.types import FileInfo

_MOST_AHEAD = 12
_FULL_PAGE = 500
# Guessing stops while more pages than this, plus half of the useful ones, brought nothing new.
_FREE_MISSES = 4


class Page(NamedTuple):
    """Entries in key order. A directory's URL ends in a slash here, as its key does."""

    entries: list[FileInfo]
    token: str | None
    in_order: bool
    """Whether the server sent them so. Only then can a key say where a listing goes on."""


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

    async def _page(self, query: dict[str, str]) -> Page:
        request = _ListRequest("ListObjectsV2", "GET", self._bucket, self._query | query)
        reply = await self._requester.send(request)
        encoded, root = reply.xml.findtext("EncodingType") == "url", self.root
        entries = []
        for item in reply.xml.findall("Contents"):
            text = item.findtext
            key = text("Key", "")
            url = root + (unquote_plus(key) if encoded and ("%" in key or "+" in key) else key)
            is_dir = url[-1] == "/"
            version = None if is_dir else text("ETag", "").strip('"') or None
            mtime_ns = iso_time_ns(text("LastModified", "")[:19])
            entries.append(FileInfo(url, int(text("Size", "0")), mtime_ns, is_dir, version))
        as_sent = entries.copy()
        entries.sort()
        in_order = entries == as_sent
        for item in reply.xml.findall("CommonPrefixes"):
            key = item.findtext("Prefix", "")
            entries.append(
                FileInfo(root + (unquote_plus(key) if encoded else key), 0, 0, True, None)
            )
        entries.sort()
        if (token := _token(reply)) and token == query.get("continuation-token"):
            raise os_error(errno.EIO, self._bucket.url, "The server's listing does not advance")
        return Page(entries, token, in_order)

    async def _continued(self, page: Page, query: dict[str, str]) -> Page:
        assert page.token is not None
        more = await self._page(query | {"continuation-token": page.token})
        follows = not page.entries or not more.entries or page.entries[-1] < more.entries[0]
        in_order = page.in_order and more.in_order and follows
        return Page(page.entries + more.entries, more.token, in_order)

    def first(self, count: int) -> list[FileInfo]:
        """At least `count` entries, or all that there are. A page may be empty and not the last."""
        query = {"max-keys": str(count)}
        page = tasks.run(self._page(query))
        while page.token and len(page.entries) < count:
            page = tasks.run(self._continued(page, query))
        return page.entries

    async def stretch(self, query: dict[str, str], until: str | None) -> Page:
        """A page that is not empty, and a little more if it falls short of the URL `until`."""
        page = await self._page(query)
        while page.token and not page.entries:
            page = await self._continued(page, {})
        if page.token and until is not None and page.entries[-1].url < until:
            page = await self._continued(page, {"max-keys": "200"})
        return page

    def __iter__(self) -> Iterator[FileInfo]:
        page = tasks.run(self.stretch({}, None))
        if not page.token:
            yield from page.entries
            return
        ahead = _Lookahead(self)
        try:
            entries = page.entries
            while page.token:
                ahead.extend(page)
                yield from entries
                page, entries = ahead.take(page)
        except BaseException:
            ahead.cancel()
            raise
        yield from entries


class _Lookahead:
    """Requests for later pages, from guessed starting points.

    A guessed page is used only once the listing has reached its starting point, so no key can
    fall between two pages. Where the guesses leave a gap, the server's token fills it.
    """

    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        self._space = KeySpace()
        self._guesses: deque[tuple[str, tasks.Future[Page]]] = deque()
        self._next: tasks.Future[Page] | None = None
        self._until: str | None = None
        self._useful = self._missed = 0
        self._trusted = True

    def extend(self, page: Page) -> None:
        """Have the requests that follow `page` under way."""
        reached, guesses = page.entries[-1].url, self._guesses
        self._useful += 1
        self._trusted = self._trusted and page.in_order
        if not self._trusted:
            self.cancel()
        while len(guesses) > 1 and guesses[1][0] <= reached:  # the later one reaches further
            guesses.popleft()
            self._missed += 1
        end_seen = any(
            guess.done and not guess.error and not guess.result().token for _, guess in guesses
        )
        affordable = self._missed <= _FREE_MISSES + self._useful // 2
        if self._trusted and affordable and len(page.entries) >= _FULL_PAGE:
            skip = len(self._listing.root) + len(self._listing.prefix)
            self._space.learn([info.url[skip:] for info in page.entries[-1000:]])
            self._guess(reached, 0 if end_seen else min(4 * self._useful, _MOST_AHEAD))
        if not guesses or guesses[0][0] > reached:
            assert page.token is not None
            query = {"continuation-token": page.token}
            self._next = tasks.spawn(self._listing.stretch(query, None))

    def _guess(self, reached: str, count: int) -> None:
        listing, guesses = self._listing, self._guesses
        base = listing.root + listing.prefix

        def after(url: str) -> str | None:
            guess = self._space.after(url[len(base) :])
            return guess and base + guess

        start = self._until if guesses and self._until and self._until > reached else None
        start = start or after(max(reached, guesses[-1][0]) if guesses else reached)
        while start and len(guesses) < count:
            self._until = after(start)
            query = {"start-after": start[len(listing.root) :]}
            guesses.append((start, tasks.spawn(listing.stretch(query, self._until))))
            start = self._until

    def take(self, page: Page) -> tuple[Page, list[FileInfo]]:
        """Return the page that the listing goes on from, and the entries that are new."""
        if self._next is not None:
            following, self._next = self._next.result(), None
            if following.entries and following.entries[0] <= page.entries[-1]:
                self._trusted = False
            return following, following.entries
        tasks.follow(self._guesses[0][1]).result()
        future = self._guesses.popleft()[1]
        if future.error is None and (guessed := future.result()).in_order:
            reached = page.entries[-1].url
            new = guessed.entries[bisect.bisect_right(guessed.entries, reached, key=_url) :]
            if new or not guessed.token:
                return guessed, new
        else:  # the server may refuse a name that no key has; the token will tell
            self._trusted = False
        self._missed += 1
        self._useful -= 1
        return page, []

    def cancel(self) -> None:
        while self._guesses:
            self._guesses.pop()[1].cancel()
        if self._next is not None:
            self._next.cancel()


def _url(info: FileInfo) -> str:
    return info.url
