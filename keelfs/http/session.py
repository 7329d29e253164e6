"""What the requests of one backend share."""

import logging

from keelfs import tasks
from keelfs.counters import Counters
from keelfs.http.engine import engine
from keelfs.http.limits import Limits
from keelfs.http.retries import Health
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

    def send(self, transfer: Transfer, failures: int, timeout_factor: float = 1) -> None:
        """Start a request's next attempt, which the caller then awaits."""
        # A slow link is given longer each time, so that it gets through in the end.
        transfer.stall_seconds = self._timeout * timeout_factor * min(1 + failures / 2, 3)
        engine().send(transfer, self.limits)

    def answered(self, origin: str, *, well: bool) -> None:
        """Note that the service itself replied, and not a gateway that failed to find it."""
        health = self.health.get(origin) or self.health.setdefault(origin, Health())
        if well:
            health.failing_since = None
