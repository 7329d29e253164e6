"""Tokens and signatures, from the credentials that google-auth finds."""

import datetime
import errno
import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from keelfs import tasks
from keelfs.errors import SettingError, os_error, redact
from keelfs.filesystems.gcs.settings import GCSSettings
from keelfs.filesystems.object_store.credentials import Credentials
from keelfs.http import routes

try:
    import google.auth
    import google.auth.credentials
    import google.auth.exceptions
    import google.auth.iam
    import google.auth.transport.requests
    import google.oauth2.credentials
    import google.oauth2.service_account
    import requests
except ImportError as error:
    raise SettingError(
        "gs:// needs Google's credentials library: pip install 'keelfs[gcs]'. "
        "A public bucket needs only anonymous=True"
    ) from error

# A narrower scope would rule out ACLs, and having IAM sign a URL.
_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_RENEWED_EARLY = 180  # seconds; by then google-auth too counts a token as expired

# These report while a token is fetched, and a log handler may be waiting for that token.
for _name in ("auth._default", "auth.compute_engine._metadata", "auth.transport.requests"):
    tasks.logger(f"google.{_name}")
tasks.logger("urllib3.connectionpool")


class Token(NamedTuple):
    token: str | None
    headers: dict[str, str]
    project: str | None


class GoogleCredentials(Credentials[Token]):
    errors = (google.auth.exceptions.GoogleAuthError,)
    hopeless = (google.auth.exceptions.DefaultCredentialsError, FileNotFoundError, ValueError)
    complaint = "No usable Google credentials ({}); a public bucket needs anonymous=True"

    def __init__(self, settings: GCSSettings) -> None:
        self._settings = settings
        self._source: Any = None
        self._project: str | None = None
        self.origin = "the settings"

    @contextmanager
    def _transport(self) -> Iterator[Any]:
        """Each use has its own connections, which a forked child must not share."""
        settings = self._settings
        with requests.Session() as session:
            session.verify = settings.verify and (settings.ca_bundle or True)
            if settings.proxy:  # the metadata service speaks plain HTTP, and is reached directly
                session.proxies["https"] = routes.with_port(settings.proxy)
            yield google.auth.transport.requests.Request(session)

    def obtain(self, *, expired: bool) -> tuple[Token, float]:
        with self._transport() as transport:
            source = self._source = self._source or self._find(transport)
            if expired or not source.valid:
                source.refresh(transport)
        source.apply(headers := dict[str, str]())
        token = Token(source.token, headers, self._project or source.quota_project_id)
        if source.expiry is None:
            return token, math.inf
        left = source.expiry.replace(tzinfo=datetime.UTC) - datetime.datetime.now(datetime.UTC)
        return token, max(left.total_seconds() - _RENEWED_EARLY, 5)

    def _find(self, transport: Any) -> Any:
        given = self._settings.gcs_credentials
        if self._settings.gcs_token:
            return google.oauth2.credentials.Credentials(self._settings.gcs_token)
        if given is None:
            given, self._project = google.auth.default(_SCOPES, transport)
            self.origin = (given.get_cred_info() or {}).get("credential_source", "google-auth")
            return given
        if isinstance(given, str | dict):
            given = _from_json(_read(given) if isinstance(given, str) else given)
        self._project = getattr(given, "project_id", None)
        return google.auth.credentials.with_scopes_if_required(given, _SCOPES)

    def signer(self, url: str) -> tuple[str, Any]:
        """Return a service account's address, and a function that signs bytes in its name."""
        self.get(url)
        source = self._source
        if not (email := getattr(source, "service_account_email", None)):
            raise os_error(errno.ENOTSUP, url, "Only a service account can sign a URL")

        def sign(text: bytes) -> Any:
            try:
                if hasattr(source, "sign_bytes"):
                    return source.sign_bytes(text)
                with self._transport() as transport:
                    return google.auth.iam.Signer(transport, source, email).sign(text)
            except self.errors as error:
                raise os_error(errno.EACCES, url, redact(f"Cannot sign a URL: {error}")) from None

        return email, sign


def _read(path: str) -> Any:
    try:
        return json.loads(Path(path).read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from None


def _from_json(info: Any) -> Any:
    """Other kinds name programs to run and hosts to ask, so Google's variable must name them."""
    match info:
        case {"type": "service_account"}:
            return google.oauth2.service_account.Credentials.from_service_account_info(info)
        case {"refresh_token": _}:
            return google.oauth2.credentials.Credentials.from_authorized_user_info(info)
    raise ValueError(
        "gcs_credentials is neither a service account's key nor a user's; "
        "name any other kind in GOOGLE_APPLICATION_CREDENTIALS"
    )
