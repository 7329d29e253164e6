"""The settings of `gs://`. Checking them must not import google-auth."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from keelfs.errors import SettingError
from keelfs.settings import StoreSettings, setting, values

# These tune what keelfs plans itself, or ask for what it always does.
_GCSFS_TUNING = ("access", "block_size", "cache_timeout", "consistency", "check_connection")


def _credentials(value: Any) -> Any:
    if hasattr(value, "before_request"):
        return value
    if isinstance(value, Mapping) or (isinstance(value, str) and value.lstrip()[:1] == "{"):
        return values.mapping(value)
    return values.path(value)


@dataclasses.dataclass(frozen=True, kw_only=True)
class GCSSettings(StoreSettings):
    """What is None here comes from Google's variables and files."""

    gcs_endpoint_url: str | None = setting(None, values.http_url)
    gcs_project: str | None = setting(None, values.text)
    gcs_credentials: Any = setting(None, _credentials, secret=True)
    gcs_token: str | None = setting(None, values.text, secret=True)
    gcs_parallel_writes: bool = setting(True, values.flag, "requests")
    requester_pays: bool = setting(False, values.flag)


def completed(settings: GCSSettings) -> GCSSettings:
    """Fill in what gcsfs's options and `STORAGE_EMULATOR_HOST` say."""
    found: dict[str, Any] = {}
    for name, value in (settings.backend_options or {}).items():
        try:
            found |= {} if value is None else _from_gcsfs(name, value)
        except (TypeError, ValueError) as error:
            raise SettingError(f"Bad option {name!r} for gs://: {error}") from None
    settings = dataclasses.replace(settings, **found)
    host = os.environ.get("STORAGE_EMULATOR_HOST", "").strip()
    if settings.gcs_endpoint_url or not host:
        return settings
    try:
        url = values.http_url(host if "://" in host else f"http://{host}")
    except ValueError as error:
        raise SettingError(f"Bad value for STORAGE_EMULATOR_HOST: {error}") from None
    # As with Google's client, an emulator is not sent the user's own token.
    anonymous = settings.anonymous or not (settings.gcs_credentials or settings.gcs_token)
    return dataclasses.replace(settings, gcs_endpoint_url=url, anonymous=anonymous)


def _from_gcsfs(name: str, value: Any) -> dict[str, Any]:
    match name, value:
        case "token", "anon":
            return {"anonymous": True}
        case "token", "google_default" | "cloud":
            return {}
        case "token", "browser" | "cache":
            raise ValueError("sign in with `gcloud auth application-default login`")
        case "token", str() if not (os.path.exists(value) or value.endswith((".json", "}"))):
            return {"gcs_token": values.text(value)}
        case "token", _:
            return {"gcs_credentials": _credentials(value)}
        case "project", _:
            return {"gcs_project": values.text(value)}
        case "endpoint_url", _:
            return {"gcs_endpoint_url": values.http_url(value)}
        case "requester_pays", str():
            return {"requester_pays": True, "gcs_project": values.text(value)}
        case "requester_pays", _:
            return {"requester_pays": values.flag(value)}
    if name not in _GCSFS_TUNING:
        raise ValueError("keelfs takes gcsfs's token, project, endpoint_url and requester_pays")
    return {}
