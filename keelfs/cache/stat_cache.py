"""The stat cache: answers about names, which expire and never outlive a change of our own."""

import copy
import itertools
import math
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterator
from typing import NamedTuple

import cachetools

from keelfs import tasks, urls
from keelfs.counters import Counters
from keelfs.errors import is_absence
from keelfs.filesystems import FileInfo
from keelfs.filesystems.rules import same_content
from keelfs.settings import Settings

MAX_LISTED = 100_000
_MAX_CHANGES = 4096

Ask = Callable[[], Awaitable[FileInfo]]

_serials = itertools.count(1)


class Ticket(NamedTuple):
    """When a request left. The serial orders events that the clock cannot tell apart."""

    serial: int
    time: float


def lineage(key: str) -> Iterator[str]:
    """A name and the directories above it."""
    name = key.removesuffix("/")
    while True:
        yield name
        name, slash, _ = name.rpartition("/")
        if not slash:
            return


class StatCache:
    def __init__(self, capacity: int, clock: Callable[[], float], counters: Counters) -> None:
        self.capacity = capacity
        self._clock = clock
        self._counters = counters
        self._lock = tasks.table_lock()
        # When each answer expires, its request's serial, and the answer; least recently used first.
        self._answers: OrderedDict[str, tuple[float, int, FileInfo | OSError]] = OrderedDict()
        self._listings: cachetools.LRUCache[str, tuple[float, list[FileInfo]]]
        self._listings = cachetools.LRUCache(MAX_LISTED, lambda entry: len(entry[1]) + 1)
        self._listings_dropped = 0
        # When we last changed each name. One that is not here may have changed up to `_floor`.
        self._changes: OrderedDict[str, int] = OrderedDict()
        self._floor = next(_serials)
        self._in_flight: dict[str, tuple[Ticket, tasks.Future[FileInfo]]] = {}

    def ticket(self) -> Ticket:
        return Ticket(next(_serials), self._clock())

    def changed_since(self, key: str, serial: int) -> bool:
        """Whether we may have changed the name since then."""
        # With no lock: the floor is raised before a name goes, and is read after the name.
        return serial < self._changes.get(key.removesuffix("/"), 0) or serial < self._floor

    def last_change(self, key: str) -> int:
        """The serial of our last change to this very name; 0 if none is remembered."""
        return self._changes.get(key.removesuffix("/"), 0)

    def get(self, key: str) -> FileInfo | None:
        """Return the cached description, raise the cached absence, or return None."""
        with self._lock:
            try:
                expires, _, outcome = self._answers[key]
                self._answers.move_to_end(key)
            except KeyError:
                return None
        if self._clock() >= expires:
            return None
        self._counters.stat_hits += 1
        if isinstance(outcome, OSError):
            raise copy.copy(outcome)
        return outcome

    def agrees(self, key: str, info: FileInfo) -> bool:
        """Whether the answer kept, fresh or not, shows this content."""
        outcome = self._answers.get(key, (0, 0, None))[2]
        return isinstance(outcome, FileInfo) and same_content(outcome, info)

    async def load(self, key: str, ask: Ask, settings: Settings) -> FileInfo:
        """Answer a miss. Callers that miss on the same key share one request."""
        began = self.ticket()
        while True:
            with self._lock:
                if info := self.get(key):
                    return info
                ticket, request = self._in_flight.get(key, (began, None))
                if (
                    request is None
                    or request.done
                    or request.maybe_stranded
                    or self.changed_since(key, ticket.serial)
                ):
                    ticket, request = self._in_flight[key] = self.ticket(), tasks.Future()
                    break
            await tasks.follow(request)
            error = request.error
            if error is None or isinstance(error, OSError):
                # A request that left before this call is as good as an answer cached since then.
                absent = error is not None and is_absence(error)
                ttl = settings.missing_ttl if absent else settings.stat_ttl
                if ticket.serial > began.serial or began.time < ticket.time + ttl:
                    self._counters.stat_hits += 1
                    if error is not None:
                        raise copy.copy(error)
                    return request.result()
        try:
            request.finish(await self._ask_for_all(key, ask, settings, ticket))
        except BaseException as failure:
            request.fail(failure)
            raise
        return request.result()

    async def _ask_for_all(
        self, key: str, ask: Ask, settings: Settings, ticket: Ticket
    ) -> FileInfo:
        try:
            return await self.refresh(key, ask, settings, ticket)
        finally:
            with self._lock:
                if self._in_flight.get(key, (None,))[0] is ticket:
                    del self._in_flight[key]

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
        with self._lock:
            known = self._answers.get(key)
            if self.changed_since(key, ticket.serial) or (known and known[1] > ticket.serial):
                return
            self._answers[key] = (ticket.time + ttl if ttl else -math.inf, ticket.serial, outcome)
            if known:
                self._answers.move_to_end(key)
            elif len(self._answers) > self.capacity:
                self._answers.popitem(last=False)

    def drop(self, key: str) -> None:
        with self._lock:
            self._answers.pop(key, None)

    def listing(self, key: str) -> list[FileInfo] | None:
        with self._lock:
            expires, entries = self._listings.get(key.removesuffix("/"), (0, None))
        if entries is None or self._clock() >= expires:
            return None
        self._counters.stat_hits += 1
        return entries

    def store_listing(self, key: str, entries: list[FileInfo], ticket: Ticket, ttl: float) -> None:
        with self._lock:
            stale = ticket.serial < self._listings_dropped or self.changed_since(key, ticket.serial)
            if len(entries) < MAX_LISTED and not stale:
                self._listings[key.removesuffix("/")] = (ticket.time + ttl, entries)

    def drop_listings(self) -> None:
        """Forget every listing, and refuse those that are under way."""
        with self._lock:
            self._listings_dropped = next(_serials)
            self._listings.clear()

    def changed(self, key: str) -> None:
        """Forget a name and the directories above it, and refuse older answers about them."""
        with self._lock:
            serial = next(_serials)
            for name in lineage(key):
                self._changes[name] = serial
                self._changes.move_to_end(name)
                self._answers.pop(name, None)
                self._answers.pop(name + "/", None)
                self._listings.pop(name, None)
            while len(self._changes) > _MAX_CHANGES:
                oldest, serial = next(iter(self._changes.items()))
                self._floor = max(self._floor, serial)
                del self._changes[oldest]

    def wrote(self, key: str, info: FileInfo, began: Ticket, ttl: float) -> None:
        """As `changed`, and keep the new file's description."""
        with self._lock:
            # With two writes at once, the order of the replies is not that of the writes.
            alone = not self.changed_since(key, began.serial)
            self.changed(key)
            if alone:
                self.store(key, info, Ticket(next(_serials), began.time), ttl)

    def changed_tree(self, key: str | None) -> None:
        """As `changed`, with all that lies below. None stands for everything."""
        with self._lock:
            self._floor = next(_serials)
            for table in (self._answers, self._listings):
                for name in list(table):
                    if key is None or urls.is_within(name, key):
                        table.pop(name, None)
            if key is not None:
                self.changed(key)
