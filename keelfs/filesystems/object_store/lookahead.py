"""Asking for the later pages of a long listing at once, from guessed starting points."""

import bisect
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple

from keelfs import tasks
from keelfs.filesystems.object_store.key_ranges import KeySpace
from keelfs.filesystems.object_store.objects import Page

_FEWEST_AHEAD, _MOST_AHEAD = 12, 16
_TOKEN_SECONDS = 0.035  # for a page from a server nearby
_TRIAL_AFTER_SECONDS = 1.5
_TRIAL_PAGES = 3
_FULL_PAGE = 500
_TOP_UP = 50
# Guessing stops while more pages than this, plus half of the useful ones, brought nothing new.
_FREE_MISSES = 4


class Pace:
    """How many pages to ask for at once, and whether tokens are faster than that.

    MinIO reads the whole directory again for each guess, but only once for a chain of tokens. So
    once guesses have lost enough time against quick tokens, those are tried, and kept if faster.
    """

    def __init__(self, clock: Callable[[], float]) -> None:
        self.clock = clock
        self.pages = 0
        self._began = clock()
        self._first_seconds = self._waited = self._lost = 0.0
        self._trials_left = _TRIAL_PAGES
        self._tokens_won = False

    @property
    def by_tokens(self) -> bool:
        return self._tokens_won or (self._lost > _TRIAL_AFTER_SECONDS and self._trials_left > 0)

    def ahead(self) -> int:
        """Twice as many as arrive while one is awaited: it grows until the server is the limit."""
        elapsed = self.clock() - self._began
        self._first_seconds = self._first_seconds or elapsed
        arriving = self.pages * self._first_seconds / elapsed if elapsed else 0
        return min(_FEWEST_AHEAD + int(2 * arriving), _MOST_AHEAD)

    def note(self, waited: float, *, guessed: bool) -> None:
        """Take in how long the reader had to wait for a page."""
        if self.by_tokens and not guessed:
            self._tokens_won |= waited < self._waited / self.pages
            self._trials_left -= 1
        elif guessed and not self.by_tokens:
            self._lost = max(self._lost + waited - _TOKEN_SECONDS, 0)
        self._waited += waited
        self.pages += 1


class _Guess(NamedTuple):
    start: str
    next_start: str | None
    page: tasks.Future[Page]


def _after(page: Page, url: str) -> Page:
    first = bisect.bisect_right(page.entries, url, key=lambda info: info.url)
    return page._replace(entries=page.entries[first:])


class Lookahead:
    """The requests that are under way for one listing.

    A guessed page is used only once the listing has reached its starting point, so no key can
    fall between two pages. A server that cannot be relied on for this is listed by its tokens.
    """

    def __init__(
        self, ask: Callable[..., Coroutine[Any, Any, Page]], root: str, prefix: str, pace: Pace
    ) -> None:
        """`ask` is `Listing.page`."""
        self._ask = ask
        self._root = root
        self._pace = pace
        self._base = root + prefix
        self._space = KeySpace(self._base)
        self._guesses: deque[_Guess] = deque()
        self._by_token: tasks.Future[Page] | None = None
        self._missed = 0
        self._trusted = True

    def extend(self, page: Page) -> None:
        """Have the requests that follow `page` under way."""
        reached, guesses, pace = page.entries[-1].url, self._guesses, self._pace
        self._trusted &= page.in_order
        if not self._trusted:
            self.close()
        while len(guesses) > 1 and guesses[1].start <= reached:  # the later one reaches further
            guesses.popleft()
            self._missed += 1
        pays = self._missed <= _FREE_MISSES + pace.pages // 2 and not pace.by_tokens
        guessing = self._trusted and pays and len(page.entries) >= _FULL_PAGE
        if guessing:
            self._space.learn(page.entries)
        if not guesses or guesses[0].start > reached:
            if guessing:  # with a token, MinIO would start a scan of all that is left
                guesses.appendleft(_Guess(reached, None, tasks.spawn(self._between(reached, None))))
            else:
                self._by_token = tasks.spawn(self._ask(token=page.token))
        if guessing and not any(map(_is_last, guesses)):
            self._guess(pace.ahead())

    def _guess(self, count: int) -> None:
        start = self._guesses[-1].next_start or self._space.after(self._guesses[-1].start)
        while start and len(self._guesses) < count:
            end = self._space.after(start)
            self._guesses.append(_Guess(start, end, tasks.spawn(self._between(start, end))))
            start = end

    async def _between(self, start: str, end: str | None) -> Page:
        """The page that follows `start`, and a little more if it falls short of `end`."""
        skip = len(self._root)
        page = await self._ask(after=start[skip:])
        goes_on = page.token and page.in_order and self._is_whole(start, page)
        if goes_on and end and (last := page.entries[-1].url) < end:
            more = _after(await self._ask(0, after=last[skip:], limit=_TOP_UP), last)
            if more.in_order and (more.entries or not more.token) and self._is_whole(last, more):
                return more._replace(entries=page.entries + more.entries)
        return page

    def _is_whole(self, start: str, page: Page) -> bool:
        """Whether a page surely lacks no key. If it may, the previous page's token is used.

        Asked to start inside `a/`, MinIO counts the keys of `a-b/` against the page's limit. At
        the limit it adds up to one file from each directory above, and reports no further page.
        """
        depths = [info.url.count("/", 0, -1) for info in page.entries[-2:]]
        return "/" not in start[len(self._base) :] or bool(page.token and depths == sorted(depths))

    def advance(self, page: Page) -> Page:
        """Return the entries that follow `page`."""
        began, reached = self._pace.clock(), page.entries[-1].url
        following = guessed = self._guessed_after(reached)
        if following is None:
            if self._by_token is None or self._by_token.orphaned:
                self._by_token = tasks.spawn(self._ask(token=page.token))
            following, self._by_token = self._by_token.result(), None
            if following.entries and following.entries[0].url <= reached:
                self._trusted = False
        if following.token:
            self.extend(following)
        self._pace.note(self._pace.clock() - began, guessed=guessed is not None)
        return _after(guessed, reached) if guessed else following

    def _guessed_after(self, reached: str) -> Page | None:
        while self._trusted and self._guesses and self._guesses[0].start <= reached:
            start, _, future = self._guesses.popleft()
            if not future.orphaned:
                tasks.follow(future).result()
            # The server may refuse a name that no key has; the token will tell.
            self._trusted = future.done and not future.error and (page := future.result()).in_order
            usable = self._trusted and self._is_whole(start, page)
            if usable and (not page.token or page.entries[-1].url > reached):
                return page
            self._missed += 1
        return None

    def close(self) -> None:
        while self._guesses:
            self._guesses.pop().page.cancel()
        if self._by_token is not None:
            self._by_token.cancel()


def _is_last(guess: _Guess) -> bool:
    return guess.page.done and guess.page.error is None and not guess.page.result().token
