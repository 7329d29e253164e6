"""Settings: their names, defaults, checks and `KEELFS_<NAME>` variables."""

import dataclasses
import datetime
import difflib
import json
import os
import re
import time
from collections.abc import Callable, Mapping
from typing import Any

from keelfs.errors import SettingError, redact

# The caches belong to the whole client, so these cannot differ under a prefix.
CLIENT_WIDE = frozenset({"stat_entries", "cache_bytes", "block_ttl", "clock"})

_SIZE = re.compile(r"(\d+(?:\.\d+)?) *(?:([kmgt])(i?))?b?", re.IGNORECASE)
_SECONDS_IN = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_DURATION_PART = re.compile(r"(\d+(?:\.\d+)?) *(ms|s|min|m|h|d) *")
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\})")
_FLAGS = {"1": True, "true": True, "yes": True, "on": True}
_FLAGS |= {"0": False, "false": False, "no": False, "off": False}


def _flag(value: Any) -> bool:
    if (flag := _FLAGS.get(str(value).strip().lower())) is None:
        raise ValueError("expected true or false")
    return flag


def _duration(value: Any) -> float:
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, str) and (text := value.strip()) and not _DURATION_PART.sub("", text):
        return sum(float(n) * _SECONDS_IN[unit] for n, unit in _DURATION_PART.findall(text))
    try:
        return float(value)
    except ValueError:
        raise ValueError("expected seconds, or a time such as '500ms', '5s' or '1h30m'") from None


def _seconds(value: Any) -> float:
    if not (seconds := _duration(value)) >= 0:
        raise ValueError("expected seconds, zero or more")
    return seconds


def _timeout(value: Any) -> float:
    if not 0 < (seconds := _duration(value)) <= 86400:
        raise ValueError("expected seconds, above zero and at most a day")
    return seconds


def _count(value: Any) -> int:
    if int(value) < 1:
        raise ValueError("expected 1 or more")
    return int(value)


def parse_size(value: Any) -> int:
    """Read a count of bytes, which may have a unit as in `500MB` or `2GiB`."""
    if not (match := _SIZE.fullmatch(str(value).strip())):
        raise ValueError("expected a size such as 1048576, '500MB' or '2GiB'")
    number, unit, binary = match.groups()
    power = "kmgt".index(unit.lower()) + 1 if unit else 0
    return int(float(number) * (1024 if binary else 1000) ** power)


def _text(value: Any) -> str:
    if not isinstance(value, str) or not value.strip().isprintable():
        raise ValueError("expected one line of text")
    return value.strip()


def _variable(match: re.Match[str]) -> str:
    # `expandvars` would leave an unset one as it is, to become a directory of that name.
    if not (value := os.environ.get(match[1] or match[2])):
        raise ValueError(f"the variable {match[0]} is not set")
    return value


def _path(value: Any) -> str:
    path = os.fsdecode(value)
    if isinstance(value, str):  # a `PathLike` may hold a `$` of its own
        path = _VARIABLE.sub(_variable, path)
    if "://" in path:
        raise ValueError("expected a local path, not a URL")
    return os.path.abspath(os.path.expanduser(path))


def _http_url(value: Any) -> str:
    if not re.fullmatch(r"https?://[^\s/@?#]+(/[^\s?#]*)?", _text(value)):
        raise ValueError("expected http://host[:port] or https://host[:port]")
    return _text(value)


def _addressing(value: Any) -> str:
    if value not in ("auto", "path", "virtual"):
        raise ValueError("expected 'auto', 'path' or 'virtual'")
    return str(value)


def _mapping(value: Any) -> dict[str, Any]:
    return dict(json.loads(value) if isinstance(value, str) else value)


def _session(value: Any) -> Any:
    if not hasattr(value, "get_credentials"):
        raise ValueError("expected a boto3.Session")
    return value


def _function(value: Any) -> Any:
    if not callable(value):
        raise ValueError("expected a function")
    return value


def _setting(default: Any, parse: Callable[[Any], Any], *, secret: bool = False) -> Any:
    return dataclasses.field(default=default, repr=not secret, metadata={"parse": parse})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """The settings in force for a URL; a backend's factory receives them."""

    stat_ttl: float = _setting(5.0, _seconds)
    missing_ttl: float = _setting(0.0, _seconds)
    listing_ttl: float = _setting(0.0, _seconds)
    stat_entries: int = _setting(32_768, _count)
    block_ttl: float = _setting(900.0, _seconds)
    cache: bool | None = _setting(None, _flag)
    cache_bytes: int = _setting(256 << 20, parse_size)
    cache_dir: str | None = _setting(None, _path)
    cache_dir_bytes: int = _setting(32 << 30, parse_size)
    immutable: bool = _setting(False, _flag)
    durable: bool = _setting(False, _flag)
    atomic_writes: bool = _setting(True, _flag)
    concurrency: int = _setting(128, _count)
    clock: Callable[[], float] | None = _setting(None, _function)
    backend_options: Mapping[str, Any] | None = _setting(None, _mapping, secret=True)

    endpoint_url: str | None = _setting(None, _http_url)
    region: str | None = _setting(None, _text)
    profile: str | None = _setting(None, _text)
    session: Any = _setting(None, _session, secret=True)
    anonymous: bool = _setting(False, _flag)
    access_key: str | None = _setting(None, _text, secret=True)
    secret_key: str | None = _setting(None, _text, secret=True)
    session_token: str | None = _setting(None, _text, secret=True)
    requester_pays: bool = _setting(False, _flag)
    write_args: Mapping[str, Any] | None = _setting(None, _mapping, secret=True)
    ca_bundle: str | None = _setting(None, _path)
    verify: bool = _setting(True, _flag)
    proxy: str | None = _setting(None, _text, secret=True)
    addressing_style: str | None = _setting(None, _addressing)
    timeout: float = _setting(20.0, _timeout)
    connect_timeout: float = _setting(3.0, _timeout)
    retry_timeout: float = _setting(180.0, _seconds)
    max_attempts: int | None = _setting(None, _count)

    @property
    def transfer_bytes(self) -> int:
        """The memory that streams and copies may hold. Below a few parts, they would crawl."""
        return max(self.cache_bytes, 64 << 20)

    @property
    def now(self) -> Callable[[], float]:
        """The clock that the caches expire by."""
        return self.clock or time.monotonic


_FIELDS = {field.name: field for field in dataclasses.fields(Settings)}


def _unknown(name: str, shown_as: str) -> SettingError:
    close = difflib.get_close_matches(name, _FIELDS, 1)
    hint = f"did you mean {close[0]!r}?" if close else f"known settings: {', '.join(_FIELDS)}"
    return SettingError(f"Unknown setting {shown_as!r}; {hint}")


def _parse(name: str, value: Any, shown_as: str) -> Any:
    if (field := _FIELDS.get(name)) is None:
        raise _unknown(name, shown_as)
    if value is None:
        return field.default
    try:
        return field.metadata["parse"](value)
    except (TypeError, ValueError, OverflowError) as error:
        shown = f" {redact(repr(value))}" if field.repr else ""
        raise SettingError(f"Bad value{shown} for the setting {shown_as!r}: {error}") from None


def parse(values: Mapping[str, Any]) -> dict[str, Any]:
    """Check settings given in code. `None` stands for the default."""
    return {name: _parse(name, value, name) for name, value in values.items()}


def from_environment() -> dict[str, Any]:
    """Read the `KEELFS_<NAME>` variables. An empty one counts as unset."""
    found = {}
    for variable, value in os.environ.items():
        if variable.startswith("KEELFS_") and value:
            name = variable.removeprefix("KEELFS_").lower()
            found[name] = _parse(name, value, variable)
    return found


def describe(values: Mapping[str, Any]) -> str:
    """Show settings as keyword arguments, with secrets hidden."""
    return ", ".join(
        f"{name}={value!r}" if _FIELDS[name].repr else f"{name}=***"
        for name, value in values.items()
    )
