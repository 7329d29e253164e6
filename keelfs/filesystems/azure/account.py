"""Which account a URL leads to and who asks, from settings, adlfs's options or variables."""

import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from keelfs.errors import SettingError, invalid_url
from keelfs.filesystems.azure.settings import AzureSettings, in_connection_string
from keelfs.settings import values

PRINCIPAL = ("tenant_id", "client_id", "client_secret")
_ACCOUNT, _ENDPOINT = "azure_account", "azure_endpoint_url"
_PLACE = {_ACCOUNT, _ENDPOINT}
_OPTIONS = {
    "anon": "anonymous",
    "account_name": _ACCOUNT,
    "account_host": _ENDPOINT,
    "account_key": "azure_account_key",
    "connection_string": "azure_connection_string",
    "credential": "azure_credential",
    "sas_token": "azure_sas_token",
} | {name: name for name in PRINCIPAL}
# These tune what keelfs plans itself.
_ADLFS_TUNING = re.compile(
    r"blocksize|default_.*|max_.*|.*timeout|.*listings.*|assume_container_exists|location_mode"
).fullmatch
# The `az` command's names, then adlfs's.
_VARIABLES = {"AZURE_STORAGE_ACCOUNT": "account_name", "AZURE_STORAGE_KEY": "account_key"}
_VARIABLES |= {
    f"AZURE_STORAGE_{name.upper()}": name
    for name in _OPTIONS
    if name not in ("credential", "account_host")
}
# A URL can send the user's token to these domains only.
_AZURE_HOST = re.compile(
    r"([a-z0-9-]+)(?:\.(?:dfs|blob)\.(core\.(?:windows\.net|chinacloudapi\.cn|usgovcloudapi\.net)))?"
).fullmatch


class Endpoint(NamedTuple):
    account: str
    origin: str
    path: str
    """An emulator has the account's name here."""

    @classmethod
    def at(cls, url: str, account: str | None) -> "Endpoint":
        scheme, host, path, *_ = urlsplit(url.rstrip("/"))
        host = re.sub(r"\.dfs\.(?=core\.)", ".blob.", host.lower())
        return cls(account or path[1:] or host.partition(".")[0], f"{scheme}://{host}", path)

    def __str__(self) -> str:
        return self.origin + self.path


def _from_adlfs(name: str, value: Any, source: str) -> dict[str, Any]:
    if name == "credential" and isinstance(value, str):
        name = "sas_token" if "sig=" in value else "account_key"
    if name == "account_host" and "://" not in str(value):
        value = f"https://{value}"
    try:
        if name not in _OPTIONS:
            raise ValueError(f"keelfs takes adlfs's {', '.join(_OPTIONS)}")
        field = AzureSettings.__dataclass_fields__.get(_OPTIONS[name])
        return {_OPTIONS[name]: (field.metadata["check"] if field else values.text)(value)}
    except (TypeError, ValueError) as error:
        raise SettingError(f"Bad value for {source}: {error}") from None


def _expanded(given: Mapping[str, Any]) -> dict[str, Any]:
    found = {name: value for name, value in given.items() if value}
    if text := found.pop("azure_connection_string", None):
        inside = in_connection_string(text)
        if found.get(_ACCOUNT) not in (None, name := _account_in(inside)):
            raise SettingError(
                f"The account is {found[_ACCOUNT]!r}, but the connection string is for {name!r}; "
                "set azure_account or azure_connection_string to None"
            )
        return (inside if found.keys() <= _PLACE else _place(inside)) | found
    return found


def _place(given: Mapping[str, Any]) -> dict[str, Any]:
    return {name: given[name] for name in given.keys() & _PLACE}


def _account_in(given: Mapping[str, Any]) -> str | None:
    url, account = given.get(_ENDPOINT), given.get(_ACCOUNT)
    return Endpoint.at(url, account).account if url else account


def _in_settings(settings: AzureSettings) -> dict[str, Any]:
    given = {name: getattr(settings, name, None) for name in _OPTIONS.values()}
    for name, value in (settings.backend_options or {}).items():
        if value and not _ADLFS_TUNING(name):
            given |= _from_adlfs(name, value, f"the option {name!r} of az://")
    return _expanded(given)


def _in_variables() -> dict[str, Any]:
    given: dict[str, Any] = {}
    for variable, name in _VARIABLES.items():
        if value := os.environ.get(variable, "").strip():
            given |= _from_adlfs(name, value, variable)
    if text := given.get("azure_connection_string"):  # it wins, as with `az` and adlfs
        return in_connection_string(text)
    return {name: value for name, value in given.items() if value}


class Account:
    """The account of the URLs that name none, and the credentials, by their settings' names."""

    def __init__(self, settings: AzureSettings) -> None:
        given, self.origin = _in_settings(settings), "the settings"
        if given.keys() <= _PLACE:
            outside, self.origin = _in_variables(), "the AZURE_STORAGE_ variables"
        else:
            outside = {} if _ENDPOINT in given else _place(_in_variables())
        # One account's secrets are never sent to another.
        if len({_account_in(given), _account_in(outside)} - {None}) < 2:
            given = outside | given
        self.given = given
        self.anonymous = bool(given.get("anonymous"))
        self.default: Endpoint | None = None
        if name := _account_in(given):
            url = given.get(_ENDPOINT, f"https://{name}.blob.core.windows.net")
            self.default = Endpoint.at(url, name)

    def endpoint(self, url: str, host: str) -> Endpoint:
        """`host` is what follows `container@` in the URL, if anything."""
        default, name = self.default, host.lower().partition(".")[0]
        if default and (not host or (name == default.account and _ENDPOINT in self.given)):
            return default
        if not host:
            raise invalid_url(
                url,
                "No storage account is named: set azure_account or "
                "AZURE_STORAGE_CONNECTION_STRING, or write container@account.dfs.core.windows.net",
            )
        if not (found := _AZURE_HOST(host.lower())):
            reason = "Expected container@account.dfs.core.windows.net"
            raise invalid_url(url, f"{reason}; give any other host as azure_endpoint_url")
        is_bound = self.given.keys() & {"azure_account_key", "azure_sas_token", _ENDPOINT}
        if default and is_bound and name != default.account:
            reason = f"The endpoint or the credentials in force are for {default.account!r}"
            raise invalid_url(url, f"{reason}; configure azure_account={name!r} for this URL")
        return Endpoint.at(f"https://{name}.blob.{found[2] or 'core.windows.net'}", name)
