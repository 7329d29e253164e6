"""The settings of `az://`. Checking them must not import azure-identity."""

import base64
import dataclasses
import inspect
import re
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

from keelfs.settings import StoreSettings, setting, values

# Every Azurite has this account, and Microsoft publishes its key.
_EMULATOR = {
    "blobendpoint": "http://127.0.0.1:10000/devstoreaccount1",
    "accountkey": "Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr"
    "/KBHBeksoGMGw==",
}


def _unquoted(value: Any) -> str:
    """`az` prints secrets in quotes, and `docker --env-file` keeps them."""
    return values.text(value).strip("\"'")


def account_name(value: Any) -> str:
    if not re.fullmatch(r"[a-z0-9-]{3,40}", name := _unquoted(value).lower()):
        raise ValueError("expected a storage account's name alone: letters and digits")
    return name


def account_key(value: Any) -> str:
    try:
        if base64.b64decode(key := _unquoted(value), validate=True):
            return key
    except ValueError:
        pass
    raise ValueError("expected an account key, in Base64")


def sas_token(value: Any) -> str:
    """A query, encoded afresh. A `+` in it is part of the signature, and no blank."""
    query = _unquoted(value).rpartition("?")[2].replace("&amp;", "&").replace("+", "%2B")
    if "sig" not in (fields := dict(parse_qsl(query))):
        raise ValueError("expected a SAS, with its sig=; in a shell, put it in quotes")
    return urlencode(fields, quote_via=quote)


def in_connection_string(value: Any) -> dict[str, str]:
    """Return the settings that a connection string stands for."""
    pairs = (part.partition("=") for part in _unquoted(value).split(";"))
    given = {name.strip().lower(): text.strip() for name, _, text in pairs}
    if given.get("usedevelopmentstorage", "").lower() == "true":
        given = _EMULATOR | given
    if not given.get("blobendpoint"):
        if not given.get("accountname"):
            raise ValueError("expected AccountName= or BlobEndpoint=; in a shell, put it in quotes")
        host = f"{given['accountname']}.blob.{given.get('endpointsuffix', 'core.windows.net')}"
        given["blobendpoint"] = f"{given.get('defaultendpointsprotocol', 'https')}://{host}"
    meanings = {
        "accountname": ("azure_account", account_name),
        "accountkey": ("azure_account_key", account_key),
        "sharedaccesssignature": ("azure_sas_token", sas_token),
        "blobendpoint": ("azure_endpoint_url", values.http_url),
    }
    return {name: check(given[key]) for key, (name, check) in meanings.items() if given.get(key)}


def _connection_string(value: Any) -> str:
    in_connection_string(value)
    return _unquoted(value)


def _credential(value: Any) -> Any:
    if not hasattr(value, "get_token") or inspect.iscoroutinefunction(value.get_token):
        raise ValueError("expected a credential from azure.identity, and not azure.identity.aio")
    return value


@dataclasses.dataclass(frozen=True, kw_only=True)
class AzureSettings(StoreSettings):
    """What is None here comes from Azure's variables."""

    azure_account: str | None = setting(None, account_name)
    azure_endpoint_url: str | None = setting(None, values.http_url)
    azure_connection_string: str | None = setting(None, _connection_string, secret=True)
    azure_account_key: str | None = setting(None, account_key, secret=True)
    azure_sas_token: str | None = setting(None, sas_token, secret=True)
    azure_credential: Any = setting(None, _credential, secret=True)
