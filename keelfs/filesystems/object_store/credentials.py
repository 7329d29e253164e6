"""Keys or a token to sign with, fetched once for all requests and again before they expire."""

import abc
import errno
import time
from typing import Generic, Protocol, TypeVar

from keelfs import http, tasks
from keelfs.errors import os_error, redact

_ATTEMPTS = 4


class Secret(Protocol):
    @property
    def token(self) -> str | None: ...


S = TypeVar("S", bound=Secret)


class Credentials(abc.ABC, Generic[S]):
    """One worker thread asks the provider's library at a time, with no lock held: it is slow."""

    errors: tuple[type[Exception], ...]
    """How that library fails."""
    hopeless: tuple[type[Exception], ...] = ()
    """The failures that another attempt would only repeat."""
    complaint: str
    """The message for a failure, with `{}` for the library's own."""
    origin = "the provider's library"
    """Where `obtain` found the secret."""
    _secret: S | None = None
    _good_until = 0.0
    _fetching: tasks.Future[S] | None = None

    @abc.abstractmethod
    def obtain(self, *, expired: bool) -> tuple[S, float]:
        """Return a secret and the seconds to use it for. If the last has `expired`, renew it."""

    def forked(self) -> None:
        """Drop the locks of an `obtain` that stayed behind in the parent process."""

    def current(self) -> S | None:
        """The secret to sign with, or None if it has to be fetched."""
        return self._secret if time.time() < self._good_until else None

    def get(self, url: str) -> S:
        """As `fetch`, blocking."""
        return self.current() or tasks.run(self.fetch(url))

    async def fetch(self, url: str, rejected: S | None = None) -> S:
        """Find or refresh the secret. The server has said that a `rejected` one has expired."""
        # A missing token file or credential program must not pass for a missing object.
        failures: tuple[type[Exception], ...] = (*self.errors, OSError, RuntimeError, ValueError)
        attempt = 1
        while True:
            await tasks.follow(fetching := self._join(rejected))
            try:
                return await fetching
            except failures as error:
                # A metadata service that many workers ask at once turns some of them away.
                if attempt == _ATTEMPTS or isinstance(error, self.hopeless):
                    reason = redact(self.complaint.format(error))
                    raise os_error(errno.EACCES, url, reason) from None
            await tasks.sleep(0.05 + http.backoff(attempt + 2))
            attempt += 1

    def _join(self, rejected: S | None) -> tasks.Future[S]:
        with tasks.mutex:
            fetching = self._fetching
            if fetching is not None and fetching.orphaned:
                self.forked()
            if fetching is None or fetching.done or fetching.orphaned:
                fetching = self._fetching = tasks.in_thread(self._renew, rejected)
            return fetching

    def _renew(self, rejected: S | None) -> S:
        secret, seconds = self.obtain(expired=rejected is not None and rejected == self._secret)
        if not (secret.token or "").isprintable():
            raise RuntimeError("the token holds a line break")
        self._secret, self._good_until = secret, time.time() + seconds
        return secret
