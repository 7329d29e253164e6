"""Checks for the values of settings. Each also takes text, and fails with a `ValueError`."""

import datetime
import json
import os
import re
from collections.abc import Callable, Mapping
from typing import Any

_SIZE = r"(?i)(\d*\.?\d+(?:e\+?\d+)?) *(?:([kmgt])(i?))?b?"
_SECONDS_IN = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_UNITS = r"ms|s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?|w(?:eeks?)?"
_DURATION_PART = rf"(\d*\.?\d+) *({_UNITS}) *"
_VARIABLE = r"\$(?:(\w+)|\{([^}]*)\})"
_FLAGS = {"1": True, "true": True, "yes": True, "on": True}
_FLAGS |= {"0": False, "false": False, "no": False, "off": False}


def flag(value: Any) -> bool:
    """True or false, also as `1`, `yes`, `on` and their opposites."""
    if (found := _FLAGS.get(str(value).strip().lower())) is None:
        raise ValueError("expected true or false")
    return found


def seconds(value: Any) -> float:
    """Seconds, zero or more: a number, a `timedelta`, or text such as `1h30m`."""
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds()
    if (given := str(value).strip().lower()) and not re.sub(_DURATION_PART, "", given):
        parts = re.findall(_DURATION_PART, given)
        return sum(float(n) * _SECONDS_IN.get(unit, _SECONDS_IN[unit[0]]) for n, unit in parts)
    try:
        if (number := float(given)) >= 0:
            return number
    except ValueError:
        raise ValueError("expected seconds, or a time such as '500ms', '5s' or '1h30m'") from None
    raise ValueError("expected seconds, zero or more")


def timeout(value: Any) -> float:
    """As `seconds`, above zero and at most a day."""
    if not 0 < (number := seconds(value)) <= 86400:
        raise ValueError("expected seconds, above zero and at most a day")
    return number


def count(value: Any) -> int:
    """A whole number, 1 or more."""
    if not re.fullmatch(r"\+?\d[\d_]*(\.0*)?", given := str(value).strip()) or float(given) < 1:
        raise ValueError("expected a whole number, 1 or more")
    return int(float(given))


def size(value: Any) -> int:
    """A count of bytes, which may have a unit as in `500MB` or `2GiB`."""
    if not (match := re.fullmatch(_SIZE, str(value).strip().replace("_", ""))):
        raise ValueError("expected a size such as 1048576, '500MB' or '2GiB'")
    number, unit, binary = match.groups()
    power = "kmgt".index(unit.lower()) + 1 if unit else 0
    return int(float(number) * (1024 if binary else 1000) ** power)


def text(value: Any) -> str:
    """One line of text, without the blanks around it."""
    if not isinstance(value, str) or not value.strip().isprintable():
        raise ValueError("expected one line of text")
    return value.strip()


def one_of(*choices: str) -> Callable[[Any], str]:
    """Make a check for one of these lower-case words."""

    def check(value: Any) -> str:
        if (word := str(value).strip().lower()) not in choices:
            raise ValueError(f"expected one of {', '.join(map(repr, choices))}")
        return word

    return check


def _variable(match: re.Match[str]) -> str:
    # `expandvars` would leave an unset one as it is, to become a directory of that name.
    if not (value := os.environ.get(match[1] or match[2])):
        raise ValueError(f"the variable {match[0]} is not set")
    return value


def expanded(value: Any) -> str:
    """A path or a URL, with `~` and `$NAME` replaced as a shell would."""
    given = os.fsdecode(value)
    if isinstance(value, str):  # a `PathLike` may hold a `$` or a blank of its own
        if re.match(r"\s*(\$\(|`|%\w+%)", given):
            raise ValueError("only ~, $NAME and ${NAME} are expanded")
        given = re.sub(_VARIABLE, _variable, given.strip())
    if not given:
        raise ValueError("expected a path; None stands for the default")
    if (given := os.path.expanduser(given)).startswith("~"):
        raise ValueError(f"the home directory {given.partition('/')[0]} is not known")
    return given


def path(value: Any, start: str = "") -> str:
    """A local path, expanded, and made absolute from `start` or the working directory."""
    if re.match(r"[\w+.-]+:/", given := expanded(value)):
        raise ValueError("expected a local path, not a URL")
    return os.path.abspath(os.path.join(start, given))


def manifest(value: Any, start: str = "") -> Any:
    """A `Manifest`, or the URL or the path of one."""
    if hasattr(value, "table"):
        return value
    value = getattr(value, "__keelfs_url__", value)
    return value.strip() if isinstance(value, str) and "://" in value else path(value, start)


def http_url(value: Any) -> str:
    """The address of a server, without credentials or a query."""
    if not (match := re.fullmatch(r"(?i)(https?)(://[^\s/@?#]+(/[^\s?#]*)?)", text(value))):
        raise ValueError("expected http://host[:port] or https://host[:port]")
    return match[1].lower() + match[2]


def mapping(value: Any) -> dict[str, Any]:
    """A dict, or a JSON object."""
    try:
        found = json.loads(value) if isinstance(value, str) else value
    except ValueError as error:
        raise ValueError(f"expected a JSON object: {error}") from None
    if not isinstance(found, Mapping):
        raise ValueError("expected a dict, or a JSON object")
    return dict(found)


def function(value: Any) -> Any:
    """Anything that can be called."""
    if not callable(value):
        raise ValueError("expected a function")
    return value
