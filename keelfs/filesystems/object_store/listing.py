"""Keys and prefixes in order, with a long listing's pages fetched side by side."""

import bisect
import contextlib
import errno
import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator

from keelfs import tasks
from keelfs.errors import os_error
from keelfs.filesystems.object_store.address import Address
from keelfs.filesystems.object_store.key_ranges import KeySpace
from keelfs.filesystems.object_store.listing_pace import Pace
from keelfs.filesystems.object_store.objects import Blame, Objects, Page, Query
from keelfs.filesystems.object_store.sorting import sorted_once
from keelfs.filesystems.types import FileInfo

_MOST_AHEAD = 12
_FULL_PAGE = 500
_TOP_UP = 50
# Guessing stops while more pages than this, plus half of the useful ones, brought nothing new.
_FREE_MISSES = 4
_NO_ADVANCE = "The server's listing does not advance"


def _after(page: Page, url: str) -> list[FileInfo]:
    return page.entries[bisect.bisect_right(page.entries, url, key=lambda info: info.url) :]


class Listing:
    """The keys that start with a prefix: one level, or all of them if `deep`."""

    def __init__(
        self, objects: Objects, address: Address, prefix: str | None = None, *, deep: bool = False
    ) -> None:
        """With no `prefix`, list the directory `address`."""
        self._objects = objects
        self._deep = deep
        self._bucket = Address(address.url, address.bucket, "")
        self.blame: Blame = lambda error: error
        """That of the latest page."""
        self.root = address.root
        self.prefix = address.prefix if prefix is None else prefix

    async def page(
        self,
        at_least: int = 1,
        token: str | None = None,
        after: str | None = None,
        limit: int | None = None,
    ) -> Page:
        """A page with so many entries, unless it is the last. A server's own may be empty."""
        page = Page([], token, True, self.blame)
        while True:
            query = Query(self.prefix, self._deep, page.token, after, limit)
            more = await self._objects.list_page(self._bucket, query)
            if more.token and more.token == page.token:
                raise os_error(errno.EIO, self._bucket.url, _NO_ADVANCE)
            follows = not page.entries or not more.entries or page.entries[-1] < more.entries[0]
            in_order = page.in_order and more.in_order and follows
            page = more._replace(entries=page.entries + more.entries, in_order=in_order)
            after, self.blame = None, more.blame
            if not page.token or len(page.entries) >= at_least:
                return page

    def first(self, count: int) -> list[FileInfo]:
        """At least `count` entries, or all that there are."""
        return tasks.run(self.page(count, limit=count)).entries

    async def page_after(self, url: str, until: str | None) -> Page:
        """The page that follows a URL, and a little more if it falls short of `until`."""
        skip = len(self.root)
        page = await self.page(after=url[skip:])
        if page.token and page.in_order and until and (last := page.entries[-1].url) < until:
            more = await self.page(0, after=last[skip:], limit=_TOP_UP)
            if more.in_order and ((new := _after(more, last)) or not more.token):
                return more._replace(entries=page.entries + new)
        return page

    def __iter__(self) -> Iterator[FileInfo]:
        with contextlib.closing(self._pages()) as pages:
            doubted = not self._objects.lists_in_order
            for number, (page, entries) in enumerate(pages):
                if doubted and not number and page.token and self._loses_files(page):
                    yield from sorted_once(self._one_level_of_all())
                    return
                if doubted and (page.token or number) and not self._in_order(page):
                    rest = itertools.chain([(page, entries)], pages)
                    yield from sorted_once(self._unordered(rest))
                    return
                yield from entries

    def _pages(self) -> Generator[tuple[Page, list[FileInfo]], None, None]:
        """Each page, with those of its entries that are new."""
        page = tasks.run(self.page())
        entries = page.entries
        if page.token:
            ahead = _Lookahead(self, self._objects.requester.session.clock)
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
        if (kind := (self._bucket.bucket, is_directory)) not in self._objects.orders:
            if not "!" <= stem[-1] <= "~":
                return True  # no such name is at hand; a later page may have one
            before = stem[len(self.root) : -1] + chr(ord(stem[-1]) - 1) + "~~~~"
            try:
                found = (await self.page(after=before, limit=1)).entries
            except OSError as error:
                if error.errno not in (errno.EINVAL, errno.ENOTSUP):
                    raise
                found = []
            self._objects.orders[kind] = bool(found) and found[0].url.startswith(stem)
        return self._objects.orders[kind]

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
        if (known := self._objects.orders.get((self._bucket.bucket, False))) is not None:
            return not known
        inside = self._all_below(first.entries[-1].url[len(self.root) :])
        files = [info.url for info in inside.first(2) if not info.is_dir]
        return bool(files) and not tasks.run(self._all_below(self.prefix)._finds(files[0], False))

    def _all_below(self, prefix: str) -> "Listing":
        return Listing(self._objects, self._bucket, prefix, deep=True)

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
                self._by_token = tasks.spawn(self._listing.page(token=page.token))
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
            if (new := _after(guessed, page.entries[-1].url)) or not guessed.token:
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
