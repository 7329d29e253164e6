"""Counts of worker processes: each keeps a file of its own up to date, and the parent adds them."""

import contextlib
import marshal
import multiprocessing.util
import os
import shutil
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

from keelfs import counters, tasks
from keelfs.registry import workers

_REPORT_SECONDS = 0.2

_directory: Path | None = None
_reporter: "_Reporter | None" = None


def start() -> None:
    """Have the workers that start from now on report to this process."""
    with tasks.setup_lock:
        if _directory is None:
            directory = Path(tempfile.mkdtemp(prefix="keelfs-counts-"))
            # Unlike an `atexit` hook, this does not run in a forked child.
            multiprocessing.util.Finalize(None, shutil.rmtree, (directory, True), exitpriority=-100)
            _pass_on(directory)


def collected() -> counters.Totals:
    totals: counters.Totals = Counter()
    if _directory is not None and _reporter is None:
        for report in _directory.glob("*.counts"):
            totals.update(marshal.loads(report.read_bytes()))
    return totals


def _pass_on(directory: Path) -> None:
    global _directory
    _directory = directory
    workers.carry(workers.Stage.COUNTS, lambda: (_join, directory))
    multiprocessing.util.register_after_fork(_Reporter, lambda _: _report_to(directory))


def _join(directory: Path) -> None:
    """In a spawned worker, before it runs."""
    _pass_on(directory)
    _report_to(directory)


def _report_to(directory: Path) -> None:
    """A fork server's worker comes here twice, and loses its finalisers in between."""
    global _reporter
    if _reporter is None or _reporter.process.forked:
        _reporter = _Reporter(directory)
    multiprocessing.util.Finalize(None, _reporter.report, exitpriority=-2000)


class _Reporter:
    def __init__(self, directory: Path) -> None:
        self.process = tasks.this_process()
        self._path = directory / f"{os.getpid()}-{time.monotonic_ns()}.counts"
        self._lock = threading.Lock()
        counters.keep_all()
        self._inherited = self._written = self._totals()
        tasks.start_thread(self._keep_reporting)

    def _totals(self) -> counters.Totals:
        totals: counters.Totals = Counter({"wait_microseconds": tasks.waited_microseconds()})
        for each in list(counters.everyone):
            totals.update(each.totals())
        return totals

    def report(self) -> None:
        with self._lock, contextlib.suppress(OSError):  # the parent may be gone
            if (totals := self._totals()) != self._written:
                staging = self._path.with_suffix(".part")
                staging.write_bytes(marshal.dumps(dict(totals - self._inherited)))
                staging.replace(self._path)
                self._written = totals

    def _keep_reporting(self) -> None:
        while True:
            time.sleep(_REPORT_SECONDS)
            self.report()
