"""One read call: making sure of the version, then fetching what the cache lacks."""

from collections.abc import Awaitable, Callable, Coroutine, Sequence
from functools import partial
from typing import Any

from keelfs import tasks
from keelfs.cache import Mount
from keelfs.cache.block_cache import FileBlocks
from keelfs.cache.stat_cache import Ticket
from keelfs.errors import FileChangedError, file_changed, is_absence
from keelfs.filesystems import FileInfo, Progress
from keelfs.filesystems.rules import same_content
from keelfs.filesystems.types import Span
from keelfs.reading import ranges
from keelfs.reading.hedging import Hedger
from keelfs.reading.plan import Layout, Plan
from keelfs.reading.ranges import Probe, Range

# A file that changes under this many reads in a row is reported, not chased.
_ATTEMPTS = 8
_SMALL_PIECE = 1 << 20


class Read:
    """Reads ranges of one version of a file, into new `bytes` or into the caller's buffers."""

    _plan: Plan | None = None
    _remainder: tasks.Future[None] | None = None  # the download of what the probes leave out
    _on_version: Callable[[], None] | None = None
    _key = ""
    _done = 0

    def __init__(
        self,
        mount: Mount,
        url: str,
        wanted: Sequence[Range],
        into: Sequence[memoryview] | None = None,
        *,
        exact: bool = True,
        keep: bool = True,
        split: bool = True,
        hedger: Hedger | None = None,
    ) -> None:
        """Unless `exact`, a buffer may reach past the end of the file. Unless `keep`, nothing is
        cached. A caller that runs many reads side by side has no need to `split` long ranges.
        """
        self._mount = mount
        self._url = url
        self._wanted = wanted
        self._into = into
        self._exact = exact
        self._keep = keep
        self._split = split
        self._hedger = hedger
        # Never finished: its `maybe_stranded` reveals a fork or a Ctrl-C since this read began.
        self._unfinished: tasks.Future[None] = tasks.Future()

    @property
    def plan(self) -> Plan:
        assert self._plan is not None
        return self._plan

    def wait(
        self, work: Coroutine[Any, Any, list[bytes]], progress: Progress | None
    ) -> list[bytes]:
        """Run `newest` or `pinned`, reporting progress on the calling thread."""
        if progress is None:
            return tasks.run(work)

        def report() -> None:
            if (plan := self._plan) is not None:
                progress(min(self._done, plan.total), plan.total)

        results = tasks.spawn(work).result(report)
        progress(self.plan.total, self.plan.total)
        return results

    async def pinned(self, file: FileBlocks) -> list[bytes]:
        """Read the version that `file` stands for."""
        return await self._complete(self._make_plan(file, keep=self._keep))

    async def newest(self, version: str | None = None) -> list[bytes]:
        """Read the version that is current, which must be `version` if that is given."""
        if manifest := self._mount.manifest:  # it says which version that is, so nobody is asked
            info = manifest.recorded(self._url, version)
            ticket = self._mount.caches.stat_cache.ticket()
            file = self._mount.observed(manifest.key(self._url), info, ticket)
            return await self._complete(self._make_plan(file, keep=self._keep and file.shared))
        attempt = 1
        while True:
            try:
                return await self._newest(version)
            except FileChangedError:
                self._mount.outdated(self._url)
                if version is not None or attempt == _ATTEMPTS:
                    raise
            except OSError as error:
                if is_absence(error):
                    self._mount.outdated(self._url)
                    if version is not None:
                        raise file_changed(self._url, "The file has been deleted") from None
                raise
            attempt += 1

    async def _newest(self, version: str | None) -> list[bytes]:
        """Use the cache if it is current. Reads with the same first range share its request."""
        mount, caches = self._mount, self._mount.caches
        limit = mount.settings.concurrency if mount.reads_describe else 1
        probes = ranges.probes(self._wanted, limit)
        began = caches.stat_cache.ticket()
        if not mount.enabled:
            return await self._probe(probes, began, version, None)
        key = self._key = mount.backend.key(self._url)
        in_flight, request_key = caches.blocks.in_flight, (key, probes[0])
        while True:
            with caches.blocks.lock:
                cached = caches.blocks.known(key)
                if cached is not None and version not in (None, cached.info.version):
                    cached = None
                shared_serial, shared = in_flight.get(request_key, (0, None))
                if shared and shared.maybe_stranded:
                    shared = None
                elif shared and cached and cached.confirmed == shared_serial:
                    cached = None  # that request has yet to put its blocks in the cache
                current = cached and (mount.settings.immutable or cached.confirmed > began.serial)
                # A request that left before this read cannot confirm a version for it. It is worth
                # waiting for only if it brings data that the cache lacks.
                if not current and (not shared or (cached and shared_serial < began.serial)):
                    ticket = caches.stat_cache.ticket()
                    own: tasks.Future[None] = tasks.Future()
                    in_flight[request_key] = (ticket.serial, own)
                    break
            if cached and current:
                return await self.pinned(cached)
            assert shared is not None
            await tasks.follow(shared)
            if shared_serial < began.serial and caches.blocks.known(key) is None:
                # It left nothing in the cache, so waiting for the next one would be no use either.
                return await self._probe(probes, began, version, None)

        def wake_others() -> None:
            self._on_version = None
            with caches.blocks.lock:
                if in_flight.get(request_key, (0, None))[1] is own:
                    del in_flight[request_key]
            own.finish(None)

        self._on_version = wake_others
        try:
            if cached is not None:
                return await self._revalidate(probes, ticket, version, cached)
            return await self._probe(probes, ticket, version, None)
        finally:
            self._version_known()

    def _version_known(self) -> None:
        if wake_others := self._on_version:
            wake_others()

    async def _revalidate(
        self, probes: list[Probe], ticket: Ticket, version: str | None, cached: FileBlocks
    ) -> list[bytes]:
        """Read a file that has blocks in the cache, which may be stale."""
        # Fetching the missing bytes at the cached version confirms the rest, unless they come
        # from the disk cache.
        if self._mount.disk is None and self.lacks_something(cached):
            try:
                plan = self._make_plan(cached, keep=self._keep)
            except ValueError:  # the buffers may fit a newer version
                return await self._probe(probes, ticket, version, None)
            if plan.missing.spans:
                self._version_known()
                results = await self._complete(plan)
                self._mount.observed(self._key, cached.info, ticket, described=False)
                return results
        return await self._probe(probes[:1], ticket, version, cached)

    def lacks_something(self, file: FileBlocks) -> bool:
        for start, end in ranges.resolve(self._wanted, file.info.size):
            for block in self._mount.caches.blocks.find(file, start, end):
                if block.start <= start:
                    start = block.end
            if start < end:
                return True
        return False

    async def _probe(
        self, probes: list[Probe], ticket: Ticket, version: str | None, cached: FileBlocks | None
    ) -> list[bytes]:
        """Send the first requests. The first reply's head tells the size, and starts the rest.

        With `cached`, the request is conditional, and brings no body if that version is current.
        """
        mount, url = self._mount, self._url
        self._plan = self._remainder = None
        self._done = 0
        planning = tasks.RLock()  # the heads of several probes may arrive at once

        def buffers_for(probe: Probe, info: FileInfo) -> list[memoryview]:
            if version is not None and info.version != version:
                raise file_changed(url)
            with planning:
                if first := self._plan is None:
                    file = mount.observed(self._key, info, ticket)
                    self._make_plan(file, keep=self._keep and file.shared)
            plan, span = self.plan, ranges.resolve([probe], info.size)[0]
            if first:
                if plan.missing.spans != [span]:
                    covered = ranges.resolve(probes, info.size)
                    if runs := ranges.subtract(ranges.merge(plan.missing.spans), covered):
                        self._remainder = tasks.spawn(self._download(plan.missing, runs))
                self._version_known()
            elif not same_content(plan.file.info, info):
                raise file_changed(url)
            return plan.missing.buffers(*span)

        unless = cached.info.version if cached else None

        def send(probe: Probe) -> Awaitable[None]:
            async def fetch() -> None:
                info = await mount.fetch(url, *probe, partial(buffers_for, probe), None, unless)
                if info is None and self._plan is not None:  # it has changed, and changed back
                    raise file_changed(url)

            return self._hedged(fetch, abs((probe[1] or 0) - probe[0]))

        try:
            await tasks.each(send, probes, len(probes))
            if self._remainder is not None:
                await self._remainder
        except BaseException:
            if self._remainder is not None:
                await tasks.settle(self._remainder)
            if self._plan is not None:
                self._plan.abandon()
            raise
        if self._plan is not None:
            return await self._complete(self._plan, downloaded=True)
        assert cached is not None  # and the server says that it is current
        mount.observed(self._key, cached.info, ticket, described=False)
        self._version_known()
        return await self.pinned(cached)

    def _make_plan(self, file: FileBlocks, *, keep: bool) -> Plan:
        mount, into = self._mount, self._into
        spans = ranges.resolve(self._wanted, file.info.size)
        if into is not None and self._exact:
            ranges.check_fit(spans, into, self._url)
        elif into is not None:
            into = [view[: end - start] for (start, end), view in zip(spans, into, strict=True)]
        # A read that Ctrl-C has stranded must not offer blocks that it will never fill.
        keep = keep and not self._unfinished.maybe_stranded
        self._plan = Plan(mount.caches.blocks, file, spans, into, mount.counters, keep=keep)
        return self._plan

    async def _complete(self, plan: Plan, *, downloaded: bool = False) -> list[bytes]:
        try:
            if plan.missing.spans and not downloaded:
                await self._download(plan.missing, ranges.merge(plan.missing.spans))
            if plan.borrows and (lost := await plan.copy_from_cache()).spans:
                await self._download(lost, ranges.merge(lost.spans))
            return plan.conclude()
        except BaseException:
            plan.abandon()
            raise

    async def _download(self, layout: Layout, runs: list[Span]) -> None:
        mount, url, info = self._mount, self._url, self.plan.file.info
        total = sum(end - start for start, end in runs)
        width = mount.backend.streams_for(total)
        pieces = ranges.split(runs, layout.spans, width) if self._split else runs
        # The longest go first, so that none is left for last. Those of a size stay in order.
        pieces.sort(key=lambda piece: (piece[0] - piece[1] + 1) >> 20)
        small = total < _SMALL_PIECE * len(pieces)
        limit = mount.backend.parallelism
        if not small:
            limit = min(ranges.connections(pieces, width), limit)

        def download(piece: Span) -> Awaitable[None]:
            fetch = partial(mount.fetch, url, *piece, lambda _: layout.buffers(*piece), info, None)
            return self._hedged(fetch, piece[1] - piece[0])

        # Page faults can take as long as the download, and need not take the I/O thread's time.
        faults = None if small or len(pieces) < 4 else tasks.in_thread(self.plan.populate)
        try:
            await tasks.each(download, pieces, limit)
        except OSError as error:
            if is_absence(error):
                raise file_changed(url, "The file has been deleted") from None
            raise
        finally:
            if faults is not None:
                await tasks.settle(faults)

    async def _hedged(self, start: Callable[[], Awaitable[object]], size: int) -> None:
        if self._mount.reads_describe:
            self._hedger = self._hedger or Hedger(self._mount.counters)
            await self._hedger.run(start, size)
        else:  # a read on a worker thread cannot be stopped, so overtaking it gains nothing
            await start()
        self._done += size
