"""What the requests of one backend share."""

import logging
import sys
import time

from keelfs import tasks
from keelfs.counters import Counters
from keelfs.http import reporting
from keelfs.http.engine import engine
from keelfs.http.limits import Limits
from keelfs.http.retries import Health, Retry
from keelfs.http.transfer import Transfer
from keelfs.settings import HttpSettings


class Session:
    """A backend's limits and retry policy, and what it has learnt of its servers."""

    def __init__(self, settings: HttpSettings, counters: Counters, log: logging.Logger) -> None:
        self.counters = counters
        self.log = log
        self.limits = Limits(settings.concurrency)
        self.budget = settings.transfer_bytes
        self.max_attempts = settings.max_attempts
        self.retry_timeout = settings.retry_timeout
        self.clock = settings.now
        self.health: dict[str, Health] = {}
        """By origin, for the servers that have answered."""
        self._timeout = settings.timeout

    def start(self) -> None:
        """Start the I/O and timer threads now: an exiting interpreter would refuse to."""
        engine()
        tasks.sleep(0)

    async def perform(self, transfer: Transfer, retry: Retry, timeout_factor: float = 1) -> None:
        """Make a request's next attempt, and report it."""
        self.counters.requests += 1
        retry.attempts += 1
        # A slow link is given longer each time, so that it gets through in the end.
        transfer.stall_seconds = self._timeout * timeout_factor * min(1 + retry.failures / 2, 3)
        queued_at, logs = time.monotonic(), self.log.isEnabledFor(logging.DEBUG) and not retry.quiet
        try:
            if not transfer.done:  # a mock may have answered it
                engine().send(transfer, self.limits)
            await transfer
        except KeyboardInterrupt:  # between sending and waiting
            transfer.cancel()
            raise
        finally:
            if transfer.done:
                self._report(transfer, retry, queued_at if logs else None)
        if logs:
            await tasks.logs_written()

    def _report(self, transfer: Transfer, retry: Retry, queued_at: float | None) -> None:
        if transfer.answered and transfer.began:
            kind = reporting.kind_of(retry.operation, transfer.method)
            self.counters.note_latency(kind, transfer.answered - transfer.began)
        if queued_at is not None:
            self.log.debug(
                reporting.log_line(transfer, retry.operation, retry.url, retry.attempts, queued_at)
            )
        if "opentelemetry" in sys.modules:
            reporting.export(transfer, retry.operation, retry.url, retry.attempts)

    def answered(self, origin: str, *, well: bool) -> None:
        """Note that the service itself replied, and not a gateway that failed to find it."""
        health = self.health.get(origin) or self.health.setdefault(origin, Health())
        if well:
            health.failing_since = None
