"""Keys and prefixes in order, whatever order the server has."""

import contextlib
import errno
from collections.abc import Iterator

from keelfs import tasks
from keelfs.errors import os_error
from keelfs.filesystems.object_store.address import Address
from keelfs.filesystems.object_store.lookahead import Lookahead, Pace
from keelfs.filesystems.object_store.objects import Blame, Objects, Page, Query
from keelfs.filesystems.object_store.sorting import sorted_once
from keelfs.filesystems.types import FileInfo

_NO_ADVANCE = "The server's listing does not advance"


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
        self._root = address.root
        self._prefix = address.prefix if prefix is None else prefix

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
            query = Query(self._prefix, self._deep, page.token, after, limit)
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

    def __iter__(self) -> Iterator[FileInfo]:
        return self.entries()

    def entries(self, *, to_delete: bool = False) -> Iterator[FileInfo]:
        """If `to_delete`, order does not matter, so the first page need not wait for its test."""
        doubted = not self._objects.lists_in_order
        pace = Pace(self._objects.requester.session.clock)
        page, reached = tasks.run(self.page()), ""
        if page.token and doubted and self._loses_files(page):
            yield from sorted_once(self._one_level_of_all())
            return
        by_name = self._prefix[-1:] not in ("", "/")
        may_hide = by_name and page.hides_directories
        if may_hide and (page.token or any(info.is_dir for info in page.entries)):
            yield from self._picked_from_directory("")
            return
        with contextlib.closing(Lookahead(self.page, self._root, self._prefix, pace)) as ahead:
            if page.token:
                ahead.extend(page)
            if to_delete and page.token and page.in_order and len(page.entries) > 2:
                # Both ends stay, since the server's answers about order depend on them.
                yield from page.entries[1:-1]
                page = page._replace(entries=[page.entries[0], page.entries[-1]])
            while page.token and (not doubted or self._in_order(page)):
                yield from page.entries
                reached, page = page.entries[-1].url, ahead.advance(page)
        if page.token and by_name:  # here SeaweedFS's tokens skip names
            yield from self._picked_from_directory(reached)
        else:
            yield from sorted_once(self._by_tokens(page)) if page.token else page.entries

    def _picked_from_directory(self, after: str) -> Iterator[FileInfo]:
        """The same entries, without asking the server for the start of a name."""
        directory, start = self._prefix[: self._prefix.rfind("/") + 1], self._root + self._prefix
        every = Listing(self._objects, self._bucket, directory, deep=self._deep)
        return (info for info in every if info.url.startswith(start) and info.url > after)

    def _by_tokens(self, page: Page) -> Iterator[FileInfo]:
        yield from page.entries
        tokens = set()
        while page.token:
            if page.token in tokens:
                raise os_error(errno.EIO, self._bucket.url, _NO_ADVANCE)
            tokens.add(page.token)
            page = tasks.run(self.page(token=page.token))
            yield from page.entries

    def _in_order(self, page: Page) -> bool:
        """Whether later pages can be trusted to hold only later names.

        Some servers list by age. Others walk directories, and so put `a/b` before `a-b`.
        """
        if not page.in_order:
            return False
        last = page.entries[-1].url
        stems = [last] if last[-1] != "/" else []
        if directory_end := last.find("/", len(self._root + self._prefix)) + 1:
            stems.append(last[:directory_end])
        asked = [tasks.spawn(self._finds(stem)) for stem in stems]
        tasks.gather(asked).result()
        return all(answer.result() for answer in asked)

    async def _finds(self, stem: str) -> bool:
        """Whether the server, asked for what follows a name just before `stem`, answers with it."""
        if (kind := (self._bucket.bucket, stem[-1] == "/")) not in self._objects.orders:
            if not (earlier := chr(max(ord(stem[-1]) - 1, 0))).isprintable():
                return True  # no such name is at hand; a later page may have one
            before = stem[len(self._root) : -1] + earlier + "~~~~"
            try:
                found = (await self.page(after=before, limit=1)).entries
            except OSError as error:
                if error.errno not in (errno.EINVAL, errno.ENOTSUP):
                    raise
                found = []
            self._objects.orders[kind] = bool(found) and found[0].url.startswith(stem)
        return self._objects.orders[kind]

    def _loses_files(self, first: Page) -> bool:
        """A server that can go on only from a key is lost after a page of nothing but prefixes."""
        if self._deep or not all(info.is_dir for info in first.entries):
            return False
        if (known := self._objects.orders.get((self._bucket.bucket, False))) is not None:
            return not known
        inside = self._all_below(first.entries[-1].url[len(self._root) :])
        files = [info.url for info in inside.first(2) if not info.is_dir]
        return bool(files) and not tasks.run(self._all_below(self._prefix)._finds(files[0]))

    def _all_below(self, prefix: str) -> "Listing":
        return Listing(self._objects, self._bucket, prefix, deep=True)

    def _one_level_of_all(self) -> Iterator[FileInfo]:
        skip = len(self._root + self._prefix)
        for info in self._all_below(self._prefix):
            end = info.url.find("/", skip) + 1
            yield FileInfo(info.url[:end], 0, 0, True, None) if end else info
