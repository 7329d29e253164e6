"""ListObjectsV2: keys and prefixes in order, with a long listing's pages fetched side by side."""

import bisect
import contextlib
import datetime
import errno
import functools
import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import NamedTuple
from urllib.parse import unquote_plus
from xml.etree.ElementTree import Element

from keelfs import tasks
from keelfs.errors import os_error
from keelfs.filesystems.s3.address import Address
from keelfs.filesystems.s3.key_ranges import KeySpace
from keelfs.filesystems.s3.listing_pace import Pace
from keelfs.filesystems.s3.replies import Reply, version_of
from keelfs.filesystems.s3.requests import Requester, XmlRequest
from keelfs.filesystems.s3.sorting import sorted_once
from keelfs.filesystems.types import FileInfo
from keelfs.http import Transfer

_MOST_AHEAD = 12
_FULL_PAGE = 500
_TOP_UP = 50
# Guessing stops while more pages than this, plus half of the useful ones, brought nothing new.
_FREE_MISSES = 4
_NO_ADVANCE = "The server's listing does not advance"

# Whether a bucket's server has kept S3's order: for names, and (True) for directories.
Orders = dict[tuple[str, bool], bool]


class Page(NamedTuple):
    """Entries in key order. A directory's URL ends in a slash here, as its key does."""

    entries: list[FileInfo]
    token: str | None
    in_order: bool
    """Whether the server sent them so. Only then can a key say where a listing goes on."""

    def after(self, url: str) -> list[FileInfo]:
        return self.entries[bisect.bisect_right(self.entries, url, key=lambda info: info.url) :]


@functools.lru_cache(1024)
def iso_time_ns(second: str) -> int:
    # Whole seconds, which is all that a HEAD gives: listings and `stat` must agree.
    return int(datetime.datetime.fromisoformat(second + "Z").timestamp()) * 10**9 if second else 0


class _ListRequest(XmlRequest):
    root: str
    page: Page

    def judge(self, transfer: Transfer) -> Reply:
        reply = super().judge(transfer)
        truncated = reply.xml.findtext("IsTruncated") == "true"
        token = reply.xml.findtext("NextContinuationToken") if truncated else None
        if reply.ok and not reply.xml.tag.startswith("ListBucket"):
            reply.spoil("the reply is not a listing")
        elif truncated and not token:
            reply.spoil("the listing is cut short and does not say where it goes on")
        elif reply.ok:
            self.page = _read_page(reply.xml, self.root, token)
            reply.xml.clear()
        return reply


def _read_page(xml: Element, root: str, token: str | None) -> Page:
    encoded = xml.findtext("EncodingType") == "url"
    entries = []
    for item in xml.findall("Contents"):
        text = item.findtext
        key = text("Key", "")
        url = root + (unquote_plus(key) if encoded and ("%" in key or "+" in key) else key)
        is_dir = url[-1] == "/"
        version = None if is_dir else version_of(text("ETag")) or None
        mtime_ns = iso_time_ns(text("LastModified", "")[:19])
        # Half the time of `FileInfo(...)`, a thousand times a page.
        entries.append(
            tuple.__new__(FileInfo, (url, int(text("Size", "0")), mtime_ns, is_dir, version))
        )
    in_order = entries == sorted(entries)
    for item in xml.findall("CommonPrefixes"):
        key = item.findtext("Prefix", "")
        entries.append(FileInfo(root + (unquote_plus(key) if encoded else key), 0, 0, True, None))
    return Page(sorted(entries), token, in_order)


class Listing:
    """The keys that start with a prefix: all of them, or one level."""

    def __init__(
        self, requester: Requester, address: Address, prefix: str, orders: Orders, *, deep: bool
    ) -> None:
        self._orders = orders
        self._deep = deep
        self._requester = requester
        self._bucket = address._replace(key="")
        self.root = f"{address.url.partition('://')[0]}://{address.bucket}/"
        self.prefix = prefix
        self._query = {"list-type": "2", "encoding-type": "url", "prefix": prefix}
        if not deep:
            self._query["delimiter"] = "/"

    async def _page(self, query: dict[str, str]) -> Page:
        request = _ListRequest("ListObjectsV2", "GET", self._bucket, self._query | query)
        request.root = self.root
        await self._requester.send(request)
        if request.page.token and request.page.token == query.get("continuation-token"):
            raise os_error(errno.EIO, self._bucket.url, _NO_ADVANCE)
        return request.page

    async def _continued(self, page: Page, query: dict[str, str]) -> Page:
        assert page.token is not None
        more = await self._page(query | {"continuation-token": page.token})
        follows = not page.entries or not more.entries or page.entries[-1] < more.entries[0]
        in_order = page.in_order and more.in_order and follows
        return Page(page.entries + more.entries, more.token, in_order)

    def first(self, count: int) -> list[FileInfo]:
        return tasks.run(self.first_async(count))

    async def first_async(self, count: int) -> list[FileInfo]:
        """At least `count` entries, or all that there are. A page may be empty and not the last."""
        query = {"max-keys": str(count)}
        page = await self._page(query)
        while page.token and len(page.entries) < count:
            page = await self._continued(page, query)
        return page.entries

    async def filled_page(self, query: dict[str, str]) -> Page:
        """A page that is empty only if it is the last."""
        page = await self._page(query)
        while page.token and not page.entries:
            page = await self._continued(page, {})
        return page

    async def page_after(self, url: str, until: str | None) -> Page:
        """The page that follows a URL, and a little more if it falls short of `until`."""
        skip = len(self.root)
        page = await self.filled_page({"start-after": url[skip:]})
        if page.token and page.in_order and until and (last := page.entries[-1].url) < until:
            more = await self._page({"start-after": last[skip:], "max-keys": str(_TOP_UP)})
            if more.in_order and ((new := more.after(last)) or not more.token):
                return more._replace(entries=page.entries + new)
        return page

    def __iter__(self) -> Iterator[FileInfo]:
        with contextlib.closing(self._pages()) as pages:
            for number, (page, entries) in enumerate(pages):
                if not number and page.token and self._loses_files(page):
                    yield from sorted_once(self._one_level_of_all())
                    return
                if (page.token or number) and not self._in_order(page):
                    rest = itertools.chain([(page, entries)], pages)
                    yield from sorted_once(self._unordered(rest))
                    return
                yield from entries

    def _pages(self) -> Generator[tuple[Page, list[FileInfo]], None, None]:
        """Each page, with those of its entries that are new."""
        page = tasks.run(self.filled_page({}))
        entries = page.entries
        if page.token:
            ahead = _Lookahead(self, self._requester.settings.now)
            try:
                ahead.extend(page)
                while page.token:
                    yield page, entries
                    page, entries = ahead.advance(page)
            finally:
                ahead.cancel()  # guesses past the end too
        yield page, entries

    def _in_order(self, page: Page) -> bool:
        """Whether later pages can be trusted to hold only later names.

        Some servers list by age. Others walk directories, and so put `a/b` before `a-b`.
        """
        if not page.in_order or not page.token:
            return page.in_order
        last = page.entries[-1].url
        directory_end = last.find("/", len(self.root + self.prefix)) + 1
        stems = [(False, last)] if last[-1] != "/" else []
        if directory_end:
            stems.append((True, last[:directory_end]))
        asked = [tasks.spawn(self._finds(stem, is_directory)) for is_directory, stem in stems]
        tasks.gather(asked).result()
        return all(answer.result() for answer in asked)

    async def _finds(self, stem: str, is_directory: bool) -> bool:
        """Whether the server, asked for what follows a name just before `stem`, answers with it."""
        if (kind := (self._bucket.bucket, is_directory)) not in self._orders:
            if not "!" <= stem[-1] <= "~":
                return True  # no such name is at hand; a later page may have one
            before = stem[len(self.root) : -1] + chr(ord(stem[-1]) - 1) + "~~~~"
            try:
                found = (await self.filled_page({"start-after": before, "max-keys": "1"})).entries
            except OSError as error:
                if error.errno not in (errno.EINVAL, errno.ENOTSUP):
                    raise
                found = []
            self._orders[kind] = bool(found) and found[0].url.startswith(stem)
        return self._orders[kind]

    def _unordered(self, pages: Iterable[tuple[Page, list[FileInfo]]]) -> Iterator[FileInfo]:
        tokens = set()
        for page, entries in pages:
            yield from entries
            if entries and page.token in tokens:
                raise os_error(errno.EIO, self._bucket.url, _NO_ADVANCE)
            tokens.add(page.token)

    def _loses_files(self, first: Page) -> bool:
        """A server that can go on only from a key is lost after a page of nothing but prefixes."""
        if self._deep or not all(info.is_dir for info in first.entries):
            return False
        if (known := self._orders.get((self._bucket.bucket, False))) is not None:
            return not known
        inside = self._all_below(first.entries[-1].url[len(self.root) :])
        files = [info.url for info in inside.first(2) if not info.is_dir]
        return bool(files) and not tasks.run(self._all_below(self.prefix)._finds(files[0], False))

    def _all_below(self, prefix: str) -> "Listing":
        return Listing(self._requester, self._bucket, prefix, self._orders, deep=True)

    def _one_level_of_all(self) -> Iterator[FileInfo]:
        skip = len(self.root + self.prefix)
        for info in self._all_below(self.prefix):
            end = info.url.find("/", skip) + 1
            yield FileInfo(info.url[:end], 0, 0, True, None) if end else info


class _Lookahead:
    """Requests for later pages, from guessed starting points.

    A guessed page is used only once the listing has reached its starting point, so no key can
    fall between two pages. A server that cannot be relied on for this is listed by its tokens.
    """

    def __init__(self, listing: Listing, clock: Callable[[], float]) -> None:
        self._listing = listing
        self._clock = clock
        self._pace = Pace()
        self._base = listing.root + listing.prefix
        self._space = KeySpace()
        self._guesses: deque[tuple[str, tasks.Future[Page]]] = deque()
        self._by_token: tasks.Future[Page] | None = None
        self._next_guess: str | None = None
        self._useful = self._missed = 0
        self._trusted = self._advanced = True

    def extend(self, page: Page) -> None:
        """Have the requests that follow `page` under way."""
        assert page.token is not None
        reached, guesses = page.entries[-1].url, self._guesses
        self._useful += self._advanced
        self._trusted = self._trusted and page.in_order
        if not self._trusted:
            self.cancel()
        while len(guesses) > 1 and guesses[1][0] <= reached:  # the later one reaches further
            guesses.popleft()
            self._missed += 1
        affordable = self._missed <= _FREE_MISSES + self._useful // 2
        guessing = self._trusted and self._advanced and affordable
        guessing = guessing and len(page.entries) >= _FULL_PAGE and not self._pace.by_tokens
        if not guesses or guesses[0][0] > reached:
            if guessing:  # with a token, MinIO would start a scan of all that is left
                guesses.appendleft((reached, tasks.spawn(self._listing.page_after(reached, None))))
            else:
                query = {"continuation-token": page.token}
                self._by_token = tasks.spawn(self._listing.filled_page(query))
        if guessing and not any(_is_last(future) for _, future in guesses):
            self._space.learn([info.url[len(self._base) :] for info in page.entries[-1000:]])
            self._guess(min(4 * self._useful + 1, _MOST_AHEAD))

    def _guess(self, count: int) -> None:
        start, furthest = self._next_guess, self._guesses[-1][0]
        if start is None or start <= furthest:
            start = self._page_later(furthest)
        while start and len(self._guesses) < count:
            until = self._page_later(start)
            self._guesses.append((start, tasks.spawn(self._listing.page_after(start, until))))
            start = self._next_guess = until

    def _page_later(self, url: str) -> str | None:
        guess = self._space.after(url[len(self._base) :])
        return guess and self._base + guess

    def advance(self, page: Page) -> tuple[Page, list[FileInfo]]:
        """Return the page that the listing goes on from, and the entries that are new."""
        began, guessed = self._clock(), self._by_token is None
        page, entries = self._take(page)
        if page.token:
            self.extend(page)
        self._pace.note(self._clock() - began, guessed=guessed)
        return page, entries

    def _take(self, page: Page) -> tuple[Page, list[FileInfo]]:
        self._advanced = True
        if self._by_token is not None:
            following, self._by_token = self._by_token.result(), None
            if following.entries and following.entries[0] <= page.entries[-1]:
                self._trusted = False
            return following, following.entries
        tasks.follow(self._guesses[0][1]).result()
        future = self._guesses.popleft()[1]
        if future.error is None and (guessed := future.result()).in_order:
            if (new := guessed.after(page.entries[-1].url)) or not guessed.token:
                return guessed, new
        else:  # the server may refuse a name that no key has; the token will tell
            self._trusted = False
        self._missed += 1
        self._advanced = False
        return page, []

    def cancel(self) -> None:
        while self._guesses:
            self._guesses.pop()[1].cancel()
        if self._by_token is not None:
            self._by_token.cancel()


def _is_last(future: tasks.Future[Page]) -> bool:
    return future.done and future.error is None and not future.result().token
