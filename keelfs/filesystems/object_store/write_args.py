"""`write_args` as request headers. Every store takes these, under the names that boto3 has."""

import datetime
import email.utils
import re
from collections.abc import Mapping
from typing import Any

from keelfs.errors import SettingError

CONTENT = {
    "CacheControl": "cache-control",
    "ContentDisposition": "content-disposition",
    "ContentEncoding": "content-encoding",
    "ContentLanguage": "content-language",
    "ContentType": "content-type",
}
_HEADER_NAME = re.compile(r"[a-z0-9!#$%&'*+.^_`|~-]+").fullmatch


def pick(headers: Mapping[str, str], *prefixes: str) -> dict[str, str]:
    return {name: text for name, text in headers.items() if name.startswith(prefixes)}


def omit(headers: Mapping[str, str], *prefixes: str) -> dict[str, str]:
    return {name: text for name, text in headers.items() if not name.startswith(prefixes)}


def _text(name: str, value: Any) -> str:
    if isinstance(value, datetime.datetime):
        utc = value.replace(tzinfo=value.tzinfo or datetime.UTC).astimezone(datetime.UTC)
        return email.utils.format_datetime(utc, True) if name == "Expires" else utc.isoformat()
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if not (text.isascii() and text.isprintable()):
        raise SettingError(f"write_args: {name} must be one line of ASCII text")
    return text.strip()


def to_headers(arguments: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, str]:
    """`names` gives each argument's header, and for `Metadata` what its headers start with."""
    headers = {}
    for name, value in arguments.items():
        if name not in names:
            known = ", ".join(sorted(names))
            raise SettingError(f"write_args: unknown name {name!r}; known names: {known}")
        if name != "Metadata":
            headers[names[name]] = _text(name, value)
            continue
        if not isinstance(value, Mapping):
            raise SettingError("write_args: Metadata must map names to text")
        for key, text in value.items():
            if not (isinstance(key, str) and _HEADER_NAME(key.lower())):
                raise SettingError(f"write_args: {key!r} cannot be a metadata name")
            headers[names[name] + key.lower()] = _text(name, text)
    return headers
