"""An account key, a SAS, or tokens from azure-identity."""

import base64
import math
import time
from typing import Any, NamedTuple
from urllib.parse import parse_qs, quote

from keelfs.errors import SettingError
from keelfs.filesystems.azure.account import PRINCIPAL, Account
from keelfs.filesystems.object_store.credentials import Credentials
from keelfs.tasks import setup_lock

_SCOPE = "https://storage.azure.com/.default"
_RENEWED_EARLY = 240  # seconds; by then azure-identity too asks for a new token


class Secret(NamedTuple):
    """A key, a SAS, or else a bearer token."""

    token: str | None = None
    """The bearer token, or the signature in the SAS."""
    sas: str = ""
    key: bytes = b""


class _Fixed(Credentials[Secret]):
    errors = ()

    def __init__(self, secret: Secret, origin: str) -> None:
        self._fixed, self.origin = secret, origin

    def obtain(self, *, expired: bool) -> tuple[Secret, float]:
        return self._fixed, math.inf


class _Identity(Credentials[Secret]):
    complaint = "No usable Azure credentials ({}); a public container needs anonymous=True"

    def __init__(self, given: dict[str, Any]) -> None:
        try:
            with setup_lock:
                from azure import identity
                from azure.core.exceptions import AzureError
        except ImportError as error:
            raise SettingError(
                "With no connection string, account key or SAS, az:// needs azure-identity: "
                "pip install 'keelfs[azure]'. A public container needs only anonymous=True"
            ) from error
        self.errors = (AzureError,)
        self._library, self._given = identity, given
        self.forked()

    def forked(self) -> None:
        self._source = self._given.get("azure_credential")

    def obtain(self, *, expired: bool) -> tuple[Secret, float]:
        if self._source is None and "client_secret" in self._given:
            principal = [self._given.get(name, "") for name in PRINCIPAL]
            self._source = self._library.ClientSecretCredential(*principal)
        elif self._source is None:
            self._source = self._library.DefaultAzureCredential()
        self.origin = type(self._source).__name__
        found = self._source.get_token(_SCOPE)
        return Secret(found.token), max(found.expires_on - time.time() - _RENEWED_EARLY, 5)


def credentials_of(account: Account) -> Credentials[Secret] | None:
    given = account.given
    if account.anonymous:
        return None
    if "azure_credential" not in given:
        if sas := given.get("azure_sas_token"):
            signature = quote(parse_qs(sas)["sig"][0], safe="")
            return _Fixed(Secret(signature, sas), f"a SAS in {account.origin}")
        if key := given.get("azure_account_key"):
            return _Fixed(Secret(key=base64.b64decode(key)), f"an account key in {account.origin}")
    return _Identity(given)
