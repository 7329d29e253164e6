"""The stat cache: answers about names, which expire and never outlive a change of our own."""

import copy
import itertools
from collections.abc import Awaitable, Callable, Iterator
from typing import NamedTuple

import cachetools

from keelfs import tasks, urls
from keelfs.counters import Counters
from keelfs.errors import is_absence
from keelfs.filesystems import FileInfo
from keelfs.filesystems.rules import same_content
from keelfs.settings import Settings
from keelfs.tasks.locks import mutex

MAX_ENTRIES = 32_768
MAX_LISTED = 100_000

Ask = Callable[[], Awaitable[FileInfo]]

_serials = itertools.count(1)


class Ticket(NamedTuple):
    """When a request left. The serial orders events that the clock cannot tell apart."""

    serial: int
    time: float


class _Answer(NamedTuple):
    expires: float
    serial: int
    outcome: FileInfo | OSError


class _Changes(cachetools.LRUCache[str, int]):
    """When we last changed each name. A name that is not here may have changed up to `floor`."""

    floor = 0

    def popitem(self) -> tuple[str, int]:
        name, serial = super().popitem()
        self.floor = max(self.floor, serial)
        return name, serial


def lineage(key: str) -> Iterator[str]:
    """A name and the directories above it."""
    name = key.removesuffix("/")
    while True:
        yield name
        name, slash, _ = name.rpartition("/")
        if not slash:
            return


class StatCache:
    def __init__(self, clock: Callable[[], float], counters: Counters) -> None:
        self._clock = clock
        self._counters = counters
        # An answer's life starts when its request left and depends on the URL's settings, so it
        # carries its own deadline.
        self._answers: cachetools.LRUCache[str, _Answer] = cachetools.LRUCache(MAX_ENTRIES)
        self._listings: cachetools.LRUCache[str, tuple[float, list[FileInfo]]]
        self._listings = cachetools.LRUCache(MAX_LISTED, lambda entry: len(entry[1]) + 1)
        self._listings_dropped = 0
        self._changes = _Changes(4096)
        self._changes.floor = next(_serials)
        self._flights: dict[str, tuple[Ticket, tasks.Future[FileInfo]]] = {}

    def ticket(self) -> Ticket:
        return Ticket(next(_serials), self._clock())

    def changed_since(self, key: str, serial: int) -> bool:
        """Whether we may have changed the name since then."""
        return serial < self._changes.floor or serial < self.last_change(key)

    def last_change(self, key: str) -> int:
        """The serial of our last change to this very name; 0 if none is remembered."""
        return self._changes.get(key.removesuffix("/"), 0)

    def get(self, key: str) -> FileInfo | None:
        """Return the cached description, raise the cached absence, or return None."""
        with mutex:
            try:
                expires, _, outcome = self._answers[key]
            except KeyError:
                return None
        if self._clock() >= expires:
            return None
        self._counters.stat_hits += 1
        if isinstance(outcome, OSError):
            raise copy.copy(outcome)
        return outcome

    def agrees(self, key: str, info: FileInfo) -> bool:
        """Whether the answer kept, fresh or not, shows this content. Call with the mutex held."""
        answer = self._answers.get(key)
        if answer is None or isinstance(answer.outcome, OSError):
            return False
        return same_content(answer.outcome, info)

    async def load(self, key: str, ask: Ask, settings: Settings) -> FileInfo:
        """Answer a miss. Callers that miss on the same key share one request."""
        began = self.ticket()
        while True:
            with mutex:
                if info := self.get(key):
                    return info
                ticket, flight = self._flights.get(key, (began, None))
                if (
                    flight is None
                    or flight.done
                    or flight.doubtful
                    or self.changed_since(key, ticket.serial)
                ):
                    ticket, flight = self._flights[key] = self.ticket(), tasks.Future()
                    break
            await tasks.follow(flight)
            error = flight.error
            if error is None or isinstance(error, OSError):
                # A request that left before this call is as good as an answer cached since then.
                absent = error is not None and is_absence(error)
                ttl = settings.missing_ttl if absent else settings.stat_ttl
                if ticket.serial > began.serial or began.time < ticket.time + ttl:
                    self._counters.stat_hits += 1
                    if error is not None:
                        raise copy.copy(error)
                    return flight.result()
        try:
            flight.finish(await self._ask_and_land(key, ask, settings, ticket))
        except BaseException as failure:
            flight.fail(failure)
            raise
        return flight.result()

    async def _ask_and_land(
        self, key: str, ask: Ask, settings: Settings, ticket: Ticket
    ) -> FileInfo:
        try:
            return await self.refresh(key, ask, settings, ticket)
        finally:
            with mutex:
                if self._flights.get(key, (None,))[0] is ticket:
                    del self._flights[key]

    async def refresh(self, key: str, ask: Ask, settings: Settings, ticket: Ticket) -> FileInfo:
        """Ask the backend, and keep its answer."""
        self._counters.stat_misses += 1
        try:
            info = await ask()
        except OSError as error:
            if is_absence(error):
                self.store(key, copy.copy(error), ticket, settings.missing_ttl)
            raise
        self.store(key, info, ticket, settings.stat_ttl)
        return info

    def store(self, key: str, outcome: FileInfo | OSError, ticket: Ticket, ttl: float) -> None:
        """Keep an answer, unless something newer is known. With no TTL it only hides older ones."""
        with mutex:
            known = self._answers.get(key)
            if not self.changed_since(key, ticket.serial) and not (
                known and known.serial > ticket.serial
            ):
                expires = ticket.time + ttl if ttl else float("-inf")
                self._answers[key] = _Answer(expires, ticket.serial, outcome)

    def drop(self, key: str) -> None:
        with mutex:
            self._answers.pop(key, None)

    def listing(self, key: str) -> list[FileInfo] | None:
        with mutex:
            expires, entries = self._listings.get(key.removesuffix("/"), (0, None))
        if entries is None or self._clock() >= expires:
            return None
        self._counters.stat_hits += 1
        return entries

    def store_listing(self, key: str, entries: list[FileInfo], ticket: Ticket, ttl: float) -> None:
        with mutex:
            stale = ticket.serial < self._listings_dropped or self.changed_since(key, ticket.serial)
            if len(entries) < MAX_LISTED and not stale:
                self._listings[key.removesuffix("/")] = (ticket.time + ttl, entries)

    def drop_listings(self) -> None:
        """Forget every listing, and refuse those that are under way."""
        with mutex:
            self._listings_dropped = next(_serials)
            self._listings.clear()

    def changed(self, key: str) -> None:
        """Forget a name and the directories above it, and refuse older answers about them."""
        with mutex:
            serial = next(_serials)
            for name in lineage(key):
                self._changes[name] = serial
                self._answers.pop(name, None)
                self._answers.pop(name + "/", None)
                self._listings.pop(name, None)

    def changed_tree(self, key: str | None) -> None:
        """As `changed`, with all that lies below. None stands for everything."""
        with mutex:
            self._changes.floor = next(_serials)
            for table in (self._answers, self._listings):
                for name in [name for name in table if key is None or urls.is_within(name, key)]:
                    del table[name]
            if key is not None:
                self.changed(key)
