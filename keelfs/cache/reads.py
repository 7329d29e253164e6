"""One read call: making sure of the version, then fetching what the cache lacks."""

from collections.abc import Callable, Coroutine, Sequence
from typing import TYPE_CHECKING, Any

from keelfs import tasks
from keelfs.cache import ranges
from keelfs.cache.blocks import FileBlocks
from keelfs.cache.hedging import Hedger
from keelfs.cache.plan import Layout, Plan
from keelfs.cache.ranges import Probe, Range
from keelfs.cache.stats import Ticket
from keelfs.errors import FileChangedError, file_changed, is_absence
from keelfs.filesystems import FileInfo, Progress
from keelfs.filesystems.rules import same_content
from keelfs.filesystems.types import Span
from keelfs.tasks import locks, mutex

if TYPE_CHECKING:
    from keelfs.cache.cached import CachedFileSystem

# A file that changes under this many reads in a row is reported, not chased.
_ATTEMPTS = 8
_SMALL_PIECE = 1 << 20


class Read:
    """Reads ranges of one version of a file, into new `bytes` or into the caller's buffers."""

    def __init__(
        self,
        fs: "CachedFileSystem",
        url: str,
        wanted: Sequence[Range],
        into: Sequence[memoryview] | None = None,
        *,
        exact: bool = True,
        keep: bool = True,
        split: bool = True,
        hedger: Hedger | None = None,
    ) -> None:
        """Unless `exact`, a buffer may reach past the end of the file.

        A caller that runs many reads side by side has no need to `split` long ranges.
        """
        self._fs = fs
        self._url = url
        self._wanted = wanted
        self._into = into
        self._exact = exact
        self._keep = keep
        self._split = split
        self._hedger = hedger or Hedger(fs.counters)
        self._epoch = locks.epoch
        self._plan: Plan | None = None
        self._rest: tasks.Future[None] | None = None
        self._done = 0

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
        return await self._carry_out(self._make_plan(file, keep=self._keep))

    async def newest(self, version: str | None = None) -> list[bytes]:
        """Read the version that is current, which must be `version` if that is given."""
        attempt = 1
        while True:
            try:
                return await self._newest(version)
            except FileChangedError:
                self._fs.outdated(self._url)
                if version is not None or attempt == _ATTEMPTS:
                    raise
            except OSError as error:
                if is_absence(error):
                    self._fs.outdated(self._url)
                    if version is not None:
                        raise file_changed(self._url, "The file has been deleted") from None
                raise
            attempt += 1

    async def _newest(self, version: str | None) -> list[bytes]:
        fs = self._fs
        limit = fs.settings.concurrency if fs.reads_describe else 1
        probes = ranges.probes(self._wanted, limit)
        began = fs.caches.stat_cache.ticket()
        if not fs.enabled:
            return await self._discover(probes, began, version, None, None)
        key = fs.backend.key(self._url)
        # Reads that would send the same request share one: a flight, which one of them leads.
        flights, flight_key = fs.read_flights, (key, probes[0])
        while True:
            with mutex:
                file = fs.caches.blocks.known(key)
                if file is not None and version not in (None, file.info.version):
                    file = None
                fresh = file and (fs.settings.immutable or file.confirmed > began.serial)
                serial, flight = flights.get(flight_key, (0, None))
                # A request that left before this read cannot vouch for it, but may bring its data.
                if not fresh and (
                    not flight or flight.doubtful or (file and serial < began.serial)
                ):
                    ticket = fs.caches.stat_cache.ticket()
                    own: tasks.Future[None] = tasks.Future()
                    flights[flight_key] = (ticket.serial, own)
                    break
            if file and fresh:
                return await self.pinned(file)
            assert flight is not None
            await tasks.follow(flight)
            if serial < began.serial and fs.caches.blocks.known(key) is None:
                # Nothing came of it, so this file is not one that readers can share.
                return await self._discover(probes, began, version, None, None)

        def land() -> None:
            """Let the reads that wait for this one go on."""
            with mutex:
                if flights.get(flight_key, (0, None))[1] is own:
                    del flights[flight_key]
            own.finish(None)

        try:
            return await self._lead(probes, ticket, version, file, land)
        finally:
            land()

    async def _lead(
        self,
        probes: list[Probe],
        ticket: Ticket,
        version: str | None,
        held: FileBlocks | None,
        land: Callable[[], None],
    ) -> list[bytes]:
        """Ask the backend, for this read and those that wait. `held` may be out of date."""
        # Bytes that may come from the disk tier would confirm nothing.
        if held is not None and self._fs.disk is None and self.lacks_something(held):
            try:
                plan = self._make_plan(held, keep=self._keep)
            except ValueError:  # the buffers may fit a newer version
                return await self._discover(probes, ticket, version, None, land)
            if plan.missing.spans:  # fetching it at this version confirms the rest
                land()
                results = await self._carry_out(plan)
                self._fs.observed(self._url, held.info, ticket, described=False)
                return results
        return await self._discover(probes[:1] if held else probes, ticket, version, held, land)

    def lacks_something(self, file: FileBlocks) -> bool:
        with mutex:
            for start, end in ranges.resolve(self._wanted, file.info.size):
                for block in self._fs.caches.blocks.find(file, start, end):
                    if block.start <= start:
                        start = block.end
                if start < end:
                    return True
        return False

    async def _discover(
        self,
        probes: list[Probe],
        ticket: Ticket,
        version: str | None,
        held: FileBlocks | None,
        land: Callable[[], None] | None,
    ) -> list[bytes]:
        """Send the probes. The first reply's head tells the size, and sets the rest going."""
        fs, url = self._fs, self._url
        self._plan = self._rest = None
        self._done = 0

        def plan_for(info: FileInfo) -> Plan:
            if version is not None and info.version != version:
                raise file_changed(url)
            with mutex:
                if first := self._plan is None:
                    file = fs.observed(url, info, ticket)
                    self._make_plan(file, keep=self._keep and file.shared)
            plan = self.plan
            if not same_content(plan.file.info, info):
                raise file_changed(url)
            if first:
                covered = ranges.resolve(probes, info.size)
                if runs := ranges.subtract(ranges.merge(plan.missing.spans), covered):
                    self._rest = tasks.spawn(self._download(plan.missing, runs))
                if land:
                    land()
            return plan

        async def send(probe: Probe) -> None:
            def buffers_for(info: FileInfo) -> list[memoryview]:
                return plan_for(info).missing.buffers(*ranges.resolve([probe], info.size)[0])

            async def start() -> None:
                unless = held.info.version if held else None
                info = await fs.fetch(url, *probe, buffers_for, None, unless)
                if info is None and self._plan is not None:  # it has changed, and changed back
                    raise file_changed(url)

            await self._race(start, abs((probe[1] or 0) - probe[0]))

        try:
            await tasks.each(send, probes, len(probes))
            if self._rest is not None:
                await self._rest
        except BaseException:
            if self._rest is not None:
                await tasks.settle(self._rest)
            if self._plan is not None:
                self._plan.abandon()
            raise
        if self._plan is not None:
            return await self._carry_out(self._plan, downloaded=True)
        assert held is not None  # and not modified
        fs.observed(url, held.info, ticket, described=False)
        if land:
            land()
        return await self.pinned(held)

    def _make_plan(self, file: FileBlocks, *, keep: bool) -> Plan:
        spans = ranges.resolve(self._wanted, file.info.size)
        into = self._into
        if into is not None and self._exact:
            ranges.check_fit(spans, into, self._url)
        elif into is not None:
            into = [view[: end - start] for (start, end), view in zip(spans, into, strict=True)]
        # A read that Ctrl-C has stranded must not offer blocks that it will never fill.
        keep = keep and self._epoch == locks.epoch
        self._plan = Plan(self._fs.caches.blocks, file, spans, into, self._fs.counters, keep=keep)
        return self._plan

    async def _carry_out(self, plan: Plan, *, downloaded: bool = False) -> list[bytes]:
        try:
            if plan.missing.spans and not downloaded:
                await self._download(plan.missing, ranges.merge(plan.missing.spans))
            if (lost := await plan.copy_from_cache()).spans:
                await self._download(lost, ranges.merge(lost.spans))
            return plan.conclude()
        except BaseException:
            plan.abandon()
            raise

    async def _download(self, layout: Layout, runs: list[Span]) -> None:
        fs, url, info = self._fs, self._url, self.plan.file.info
        total = sum(end - start for start, end in runs)
        width = fs.backend.streams_for(total)
        pieces = ranges.split(runs, layout.spans, width) if self._split else runs
        pieces.sort(
            key=lambda piece: (piece[0] - piece[1] + 1) >> 20
        )  # so that no long one is left for last
        small = total < _SMALL_PIECE * len(pieces)
        # With more pieces than connections, some are always waiting for a reply to begin.
        limit = fs.backend.parallelism if small else width * 3 // 2

        async def download(piece: Span) -> None:
            def start() -> Coroutine[Any, Any, object]:
                return fs.fetch(url, *piece, lambda _: layout.buffers(*piece), info, None)

            await self._race(start, piece[1] - piece[0])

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

    async def _race(self, start: Callable[[], Coroutine[Any, Any, object]], size: int) -> None:
        if self._fs.reads_describe:
            await self._hedger.run(start, size)
        else:  # a read on a worker thread cannot be stopped, so overtaking it gains nothing
            await start()
        self._done += size
