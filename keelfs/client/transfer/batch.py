"""The copies of one call, which run side by side within a bound on memory."""

import contextlib
import mimetypes
import queue
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from keelfs import tasks, urls
from keelfs.client.routing import Routing
from keelfs.client.transfer.failures import Failures
from keelfs.client.transfer.transfers import Copied, Copy, check_file_copy, copy_file
from keelfs.filesystems import FileInfo, Progress, WriteOptions
from keelfs.filesystems.types import version_id_of

Report = Callable[[str, str], object]
Finished = Callable[[Copy, Copied], object]

_LOCAL_COPIES_AT_ONCE = 4


class SyncResult(NamedTuple):
    """What `sync` or `copytree` did."""

    copied: int
    bytes_copied: int
    deleted: int


class Batch:
    """Goes on after a copy fails, and calls back only on the caller's thread."""

    def __init__(
        self,
        client: Routing,
        options: WriteOptions,
        dry_run: bool = False,
        progress: Progress | None = None,
        report: Report | None = None,
    ) -> None:
        self.client, self.options, self.dry_run = client, options, dry_run
        self._progress, self._report = progress, report
        self.failures = Failures()
        self._counts = {"copy": 0, "delete": 0}
        self.size = 0

    def job(self, source: FileInfo, url: str, durable: bool | None = None, **changes: Any) -> Copy:
        """Prepare a copy, with `changes` to the options."""
        origin = self.client._mount_at(source.url, version_id_of(source))
        # Without the condition, since a copy looks first where the backend cannot decide one.
        plain = self.options._replace(overwrite=True, **changes)
        target, options = self.client._prepare_write(url, plain, durable)
        options = options._replace(overwrite=self.options.overwrite)
        # Between stores of one kind, a copy inherits the type.
        if target.backend.takes_content_type and type(origin.backend) is not type(target.backend):
            options = options._replace(content_type=_media_type(source.url) or _media_type(url))
        return Copy(origin, source, target, url, options)

    def run_checked(self, jobs: Iterable[Copy], finished: Finished | None = None) -> None:
        """As `run`, where a caller has chosen both names, which may be of one file."""
        checked = []
        for job in jobs:
            try:
                check_file_copy(job)
                checked.append(job)
            except OSError as error:
                self.failures.add(error)
        self.run(checked, sum(job.source.size for job in checked), finished)

    def run(self, jobs: Iterable[Copy], size: int, finished: Finished | None = None) -> None:
        """Copy files of `size` bytes in all. Progress goes on from where the last run ended."""
        running: dict[tasks.Future[Copied], Copy] = {}
        ended: queue.SimpleQueue[tasks.Future[Copied]] = queue.SimpleQueue()
        memory: tasks.Budget | None = None
        done, shown = self.size, -1
        self.size += size

        def advance(count: int) -> None:
            nonlocal done
            with tasks.mutex:
                done += count

        def start(job: Copy) -> None:
            running[future := tasks.in_thread(copy_file, job, advance, memory)] = job
            future.when_done(lambda: ended.put(future))

        def collect() -> None:
            nonlocal shown
            with contextlib.suppress(queue.Empty):
                future = ended.get(timeout=0.1)
                self._note_end(running.pop(future), future, finished)
            tasks.check_cancelled()
            if self._progress and shown < min(done, self.size):
                self._progress(shown := min(done, self.size), self.size)

        if self.dry_run:
            return tasks.for_each(lambda job: self.tell("copy", job.url), jobs, 1)
        try:
            for job in jobs:
                while len(running) >= _width(job) or not ended.empty():
                    collect()
                memory = memory or tasks.Budget(job.target.settings.transfer_bytes)
                start(job)
            while running:
                collect()
        except BaseException:
            tasks.stop(running)
            raise
        if self._progress and shown < self.size and not self.failures:
            self._progress(self.size, self.size)

    def _note_end(self, job: Copy, future: tasks.Future[Copied], finished: Finished | None) -> None:
        try:
            copied = future.result()
        except OSError as error:
            # A local file that cannot be read says nothing about the next.
            if error.filename == job.source.url and not job.origin.backend.capabilities.remote:
                return self.failures.add(error)
            return self.failures.add_attempt(error)
        self.failures.add_attempt(None)
        if finished:
            finished(job, copied)
        self.tell("copy", job.url)

    def tell(self, action: str, url: str) -> None:
        """Count and report a "copy" or a "delete"."""
        self._counts[action] += 1
        if self._report:
            self._report(action, url)

    def result(self) -> SyncResult:
        return SyncResult(self._counts["copy"], self.size, self._counts["delete"])


def _width(job: Copy) -> int:
    origin, target = job.origin.backend, job.target.backend
    if origin.capabilities.remote or target.capabilities.remote:
        return max(origin.parallelism, target.parallelism)
    return _LOCAL_COPIES_AT_ONCE


def _media_type(url: str) -> str | None:
    # With a slash first, no name passes for a URL.
    return mimetypes.guess_type("/" + urls.basename(url))[0]
