"""The keys to sign with, as botocore finds and refreshes them."""

import errno
import threading
import time
from collections.abc import Callable
from typing import Any

import botocore.credentials
import botocore.exceptions

from keelfs import http, tasks
from keelfs.errors import os_error, redact
from keelfs.filesystems.s3.settings import S3Settings
from keelfs.filesystems.s3.signing import Keys

BOTO_ERRORS = (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError)

_ATTEMPTS = 4


class Credentials:
    """One worker thread asks botocore at a time, with no lock held: that may take seconds."""

    def __init__(self, settings: S3Settings, session: Any, reopen: Callable[[], Any]) -> None:
        self._settings = settings
        self._session = session
        self._reopen = reopen
        self._source: Any = None
        self._keys: Keys | None = None
        self._good_until = 0.0
        self._fetching: tasks.Future[Keys] | None = None

    def current(self) -> Keys | None:
        """The keys to sign with, or None if they have to be fetched."""
        return self._keys if time.time() < self._good_until else None

    def keys(self, url: str) -> Keys:
        """As `fetch`, blocking."""
        return self.current() or tasks.run(self.fetch(url))

    async def fetch(self, url: str, rejected: Keys | None = None) -> Keys:
        """Find or refresh the keys. `rejected` ones have expired."""
        attempt = 1
        while True:
            await tasks.follow(fetching := self._join(rejected))
            try:
                return await fetching
            # A missing token file or credential program must not pass for a missing object.
            except (*BOTO_ERRORS, OSError, RuntimeError, ValueError) as error:
                # A metadata service that many workers ask at once turns some of them away.
                if attempt == _ATTEMPTS:
                    reason = redact(f"No usable AWS credentials ({error}); a public bucket needs ")
                    raise os_error(errno.EACCES, url, reason + "anonymous=True") from None
            await tasks.sleep(0.05 + http.backoff(attempt + 2))
            attempt += 1

    def _join(self, rejected: Keys | None) -> tasks.Future[Keys]:
        with tasks.mutex:
            fetching = self._fetching
            if fetching is not None and fetching.orphaned and self._refreshes:
                # The thread that holds this lock stayed behind in the parent process.
                self._source._refresh_lock = threading.Lock()
            if fetching is None or fetching.done or fetching.orphaned:
                fetching = self._fetching = tasks.in_thread(self._ask, rejected)
            return fetching

    @property
    def _refreshes(self) -> bool:
        return isinstance(self._source, botocore.credentials.RefreshableCredentials)

    def _ask(self, rejected: Keys | None) -> Keys:
        if rejected is not None and rejected == self._keys:
            if self._refreshes:
                self._source._protected_refresh(is_mandatory=True)
            else:  # the file or the variables may hold new ones by now
                self._session, self._source = self._reopen(), None
        if self._source is None:
            self._source = self._find()
        keys: Keys = self._source.get_frozen_credentials()
        if not f"{keys.access_key}{keys.token or ''}".isprintable():
            raise RuntimeError("the access key or the token holds a line break")
        lifetime = (1 if self._source.refresh_needed() else 60) if self._refreshes else float("inf")
        self._keys, self._good_until = keys, time.time() + lifetime
        return keys

    def _find(self) -> Any:
        settings = self._settings
        if settings.access_key:
            return botocore.credentials.Credentials(
                settings.access_key, settings.secret_key, settings.session_token
            )
        with tasks.setup_lock:  # a session builds its parts lazily, and may be shared
            self._session.get_component("credential_provider")
        if (source := self._session.get_credentials()) is None:
            raise botocore.exceptions.NoCredentialsError
        return source
