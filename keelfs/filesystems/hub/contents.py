"""Where the versions of files are. The Hub allows few calls, so a file's pieces share one."""

import contextlib
import errno

import cachetools

from keelfs import tasks
from keelfs.errors import file_changed, os_error
from keelfs.filesystems.hub.address import Address
from keelfs.filesystems.hub.api import Api, Content

_LISTINGS_KEPT = 8


def _key(address: Address, version: str | None) -> tuple[str | None, ...]:
    return address.kind, address.name, address.path, version


def _branch(address: Address) -> tuple[str, ...]:
    return address.kind, address.name, address.revision


class Contents:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._known: cachetools.LRUCache[object, Content] = cachetools.LRUCache(4096)
        self._lookups: dict[object, tasks.Future[None]] = {}
        self._listed: dict[tuple[str, ...], list[str]] = {}
        """For each branch, the commits at which it was listed, newest first."""

    def note_listing(self, address: Address, commit: str) -> None:
        with tasks.mutex:
            commits = dict.fromkeys([commit, *self._listed.get(_branch(address), ())])
            self._listed[_branch(address)] = list(commits)[:_LISTINGS_KEPT]

    async def locate(self, address: Address) -> Content:
        """Ask the Hub what is there now."""
        content = await self._api.locate(address)
        with tasks.mutex:
            self._known[_key(address, content.info.version)] = content
        return content

    async def find(self, address: Address, version: str | None) -> Content:
        """Find a version, also one that was listed before its branch moved on."""
        key, own = _key(address, version), tasks.Future[None]()
        while True:
            with tasks.mutex:
                if content := self._known.get(key):
                    return content
                if (lookup := self._lookups.get(key)) is None or lookup.maybe_stranded:
                    self._lookups[key] = own
                    listed = self._listed.get(_branch(address), [])
                    break
            await tasks.follow(lookup)
        try:
            for revision in (address.revision, *listed):
                with contextlib.suppress(FileNotFoundError):
                    content = await self.locate(address._replace(revision=revision))
                    if content.info.version == version:
                        return content
            raise file_changed(address.url) if content else os_error(errno.ENOENT, address.url)
        finally:
            with tasks.mutex:
                self._lookups.pop(key, None)
            own.finish(None)
