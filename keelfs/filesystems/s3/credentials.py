"""The keys to sign with, as botocore finds and refreshes them."""

import math
import threading
from collections.abc import Callable
from typing import Any

import botocore.credentials
import botocore.exceptions

from keelfs import tasks
from keelfs.filesystems.object_store.credentials import Credentials
from keelfs.filesystems.s3.settings import S3Settings
from keelfs.filesystems.s3.signing import Keys

BOTO_ERRORS = (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError)


class AwsCredentials(Credentials[Keys]):
    errors = BOTO_ERRORS
    complaint = "No usable AWS credentials ({}); a public bucket needs anonymous=True"

    def __init__(self, settings: S3Settings, session: Any, reopen: Callable[[], Any]) -> None:
        self._settings = settings
        self._session = session
        self._reopen = reopen
        self._source: Any = None

    @property
    def _refreshes(self) -> bool:
        return isinstance(self._source, botocore.credentials.RefreshableCredentials)

    def forked(self) -> None:
        if self._refreshes:
            self._source._refresh_lock = threading.Lock()

    def obtain(self, *, expired: bool) -> tuple[Keys, float]:
        if expired and self._refreshes:
            self._source._protected_refresh(is_mandatory=True)
        elif expired:  # the file or the variables may hold new keys by now
            self._session, self._source = self._reopen(), None
        self._source = self._source or self._find()
        self.origin = "the settings" if self._settings.access_key else self._source.method
        keys: Keys = self._source.get_frozen_credentials()
        if not keys.access_key.isprintable():
            raise RuntimeError("the access key holds a line break")
        if not self._refreshes:
            return keys, math.inf
        return keys, 1 if self._source.refresh_needed() else 60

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
