"""Whether and when a failed request is tried again, by the kind of trouble that it met."""

import enum
import random
import time
from typing import TYPE_CHECKING

from keelfs import tasks
from keelfs.http.transfer import Failure, Transfer

if TYPE_CHECKING:
    from keelfs.http.session import Session

_ATTEMPTS = 12
_STALLED_ATTEMPTS = 4
# An endpoint that has never answered is more likely mistyped than briefly away.
_FIRST_CONTACT_SECONDS = 2.5
_FIRST_CONTACT_ATTEMPTS = 5
_LONGEST_RETRY_AFTER = 30
_QUIET_SECONDS = 90

_jitter = random.SystemRandom()  # not the program's own generator, and not the same after a fork


class Trouble(enum.Enum):
    """What went wrong, of the things that may pass."""

    UNREACHABLE = enum.auto()
    """The connection could not be made, or broke."""
    STALLED = enum.auto()
    UNAVAILABLE = enum.auto()
    """The server said that it failed."""
    THROTTLED = enum.auto()
    GLITCH = enum.auto()
    """Worth a few more attempts, but no sign of an outage: a bad checksum, a senseless reply."""


_BY_STATUS = {
    408: Trouble.GLITCH,
    429: Trouble.THROTTLED,
    **dict.fromkeys((500, 502, 503, 504), Trouble.UNAVAILABLE),
    **dict.fromkeys(range(520, 525), Trouble.UNAVAILABLE),  # Cloudflare's, also in front of R2
}
_BY_FAILURE = {
    Failure.STALLED: Trouble.STALLED,
    Failure.UNUSABLE: Trouble.GLITCH,
    Failure.UNTRUSTED: None,
    Failure.MISCONFIGURED: None,
}


def trouble_of(failure: Failure | None, status: int) -> Trouble | None:
    """Classify an attempt by HTTP alone. None means that trying again would not help."""
    return _BY_FAILURE.get(failure, Trouble.UNREACHABLE) if failure else _BY_STATUS.get(status)


def backoff(failures: int) -> float:
    """Seconds to wait before the next attempt: doubling, capped, and spread by full jitter."""
    return _jitter.uniform(0, min(0.02 * 2 ** min(failures, 10), 4))


class Health:
    """What is known of a server that has answered."""

    failing_since: float | None = None
    failed_at = 0.0

    def note_failure(self, now: float) -> float:
        """Return how long every request has been failing."""
        if self.failing_since is None or now - self.failed_at > _QUIET_SECONDS:
            self.failing_since = now
        self.failed_at = now
        return now - self.failing_since


class Retry:
    """The attempts of one request."""

    attempts = failures = 0
    _glitches = 0
    _failing_since: float | None = None

    def __init__(self, session: "Session", operation: str, url: str) -> None:
        """`url` is for the log, and so must hold no secret."""
        self._session = session
        self.operation = operation
        self.url = url
        self._began = time.monotonic()
        # Reporting on the requests of a log handler would make it send more of them.
        self.quiet = tasks.is_logging()

    def progressed(self) -> None:
        """Start counting afresh, after an attempt that got some way."""
        self.failures, self._glitches, self._failing_since = 0, 0, None

    async def again(self, trouble: Trouble | None, transfer: Transfer | None, reason: str) -> bool:
        """Count a failed attempt. If another is worth making, wait for its time and say so."""
        session = self._session
        self.failures += 1
        session.limits.pacer.throttled += trouble is Trouble.THROTTLED
        session.counters.throttled += trouble is Trouble.THROTTLED
        health = session.health.get(transfer.route.origin) if transfer else Health()
        connected = transfer is not None and transfer.may_have_arrived
        if trouble is None or not self._worth_another(trouble, health, connected):
            return False
        session.counters.retries += 1
        if not self.quiet:
            message = "Retrying %s of %r after attempt %d: %r"
            session.log.info(message, self.operation, self.url, self.failures, reason)
            await tasks.logs_written()
        asked = transfer.headers.get("retry-after", "") if transfer else ""
        least = min(float(asked), _LONGEST_RETRY_AFTER) if asked.isdecimal() else 0
        await tasks.sleep(least + backoff(self.failures))
        return True

    def _worth_another(self, trouble: Trouble, health: Health | None, connected: bool) -> bool:
        now, most = time.monotonic(), self._session.max_attempts
        if most is not None and self.failures >= most:
            return False
        if health is None and trouble in (Trouble.UNREACHABLE, Trouble.STALLED):
            # One late failure is forgiven if something was there: it may have been a long upload.
            patient = now - self._began <= _FIRST_CONTACT_SECONDS
            forgiven = connected and self.failures == 1
            return self.failures < _FIRST_CONTACT_ATTEMPTS and (patient or forgiven)
        if most is not None:
            return True
        if health is None:
            return self.failures < _ATTEMPTS
        if trouble is Trouble.GLITCH:  # counted apart: a token may expire during a long outage
            self._glitches += 1
            return self._glitches < _ATTEMPTS
        self._failing_since = self._failing_since or now
        # Those that come late to a long outage do not each sit it out again.
        outage = max(now - self._failing_since, health.note_failure(now))
        fewest = _STALLED_ATTEMPTS if trouble is Trouble.STALLED else _ATTEMPTS
        return self.failures < fewest or outage < self._session.retry_timeout
