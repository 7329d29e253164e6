"""The settings of `s3://`. Checking them must not import botocore."""

import dataclasses
from typing import Any

from keelfs.settings import StoreSettings, setting, values


def _session(value: Any) -> Any:
    if not hasattr(value, "get_credentials"):
        raise ValueError("expected a boto3.Session")
    return value


@dataclasses.dataclass(frozen=True, kw_only=True)
class S3Settings(StoreSettings):
    """What is None here comes from boto3's variables and files."""

    endpoint_url: str | None = setting(None, values.http_url)
    region: str | None = setting(None, values.text)
    profile: str | None = setting(None, values.text)
    session: Any = setting(None, _session, secret=True)
    access_key: str | None = setting(None, values.text, secret=True)
    secret_key: str | None = setting(None, values.text, secret=True)
    session_token: str | None = setting(None, values.text, secret=True)
    requester_pays: bool = setting(False, values.flag)
    addressing_style: str | None = setting(
        None, values.one_of("auto", "path", "virtual"), "requests"
    )
