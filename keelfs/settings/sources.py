"""Reading settings from `KEELFS_<NAME>` variables and from the settings file, unchecked."""

import codecs
import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from keelfs.errors import SettingError, redact
from keelfs.settings import values

_NOT_SETTINGS = ("KEELFS_CONFIG", "KEELFS_LOG")
_MAX_FILE_BYTES = 1 << 20
_PREFIX = r"[:/]|^[~$]"
_UNDECODED_BYTE = r"\\udc[89a-f]"


class Given(NamedTuple):
    """A setting as somebody wrote it, and where."""

    name: str
    value: Any
    prefix: str = ""
    source: str = ""
    """The variable's name or the file's path; empty for code."""

    @property
    def in_file(self) -> bool:
        return os.path.isabs(self.source)

    def __str__(self) -> str:
        if not self.in_file:
            return repr(self.source or self.name)
        table = f" under [{redact(self.prefix)!r}]" if self.prefix else ""
        return f"{self.name!r}{table} in {self.source}"


def _variable(name: str) -> str:
    """Docker's `--env-file` leaves quotes in a value, and a file from Windows leaves a CR."""
    value = os.environ.get(name, "").strip()
    return value[1:-1].strip() if value[:1] in "'\"" and value[-1:] == value[:1] else value


def from_variables() -> Iterator[Given]:
    """An empty variable counts as unset."""
    for name in os.environ:
        if name.startswith("KEELFS_") and name not in _NOT_SETTINGS and (value := _variable(name)):
            yield Given(name.removeprefix("KEELFS_").lower(), value, "", name)


def file_path() -> str | None:
    """Find the settings file. It can redirect credentials, so the working directory has no say."""
    if not (named := _variable("KEELFS_CONFIG")):
        usual = os.path.expanduser("~/.config/keelfs/config.toml")
        return usual if os.path.isabs(usual) and os.path.lexists(usual) else None
    try:
        if not os.path.isabs(path := values.expanded(named)):
            raise ValueError("expected an absolute local path, as in $PWD/keelfs.toml")
    except ValueError as error:
        raise SettingError(f"Bad value {redact(named)!r} for KEELFS_CONFIG: {error}") from None
    return path


def from_file() -> Iterator[Given]:
    """The top-level keys are for all URLs, and each prefix has a table."""
    if (path := file_path()) is None:
        return
    try:
        content = _read_toml(path)
    except (OSError, ValueError, RecursionError) as error:
        reason = error.strerror if isinstance(error, OSError) else redact(str(error))
        raise SettingError(f"The settings file {path} cannot be read: {reason}") from None
    for key, entry in content.items():
        is_table = isinstance(entry, dict) and re.search(_PREFIX, key)
        for name, value in entry.items() if is_table else [(key, entry)]:
            given = Given(name, value, key if is_table else "", path)
            if re.search(_UNDECODED_BYTE, repr(given[:3])):
                raise SettingError(f"The setting {given} is not in UTF-8; save the file as that")
            yield given


def _read_toml(path: str) -> dict[str, Any]:
    import tomllib

    with open(path, "rb") as file:
        if len(data := file.read(_MAX_FILE_BYTES + 1)) > _MAX_FILE_BYTES:
            raise ValueError("it is larger than 1 MiB")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16")
    else:  # a comment may be in any encoding
        text = data.decode("utf-8-sig", "surrogateescape")
    text = re.sub(r"\r+\n?", "\n", text) if "\r" in text else text
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"{error}{_hint(text, str(error))}") from None


def _hint(text: str, complaint: str) -> str:
    """Name the key and the likely cause of a syntax error, but no value: it may be a secret."""
    number = re.search(r"at line (\d+)", complaint)
    line = text.split("\n")[int(number[1]) - 1 if number else -1]
    if re.search("[\u2018\u2019\u201c\u201d\u00a0]", line):
        return "; that line has a typographic quote or a no-break space"
    if re.match(r"\s*\[[^'\"]*[:/]", line):
        return '; a prefix takes quotes, as in ["s3://bucket/data"]'
    if not (key := re.match(r"\s*([\w-]+)\s*[=:]", line)):
        return ""
    cause = "is given twice" if "overwrite" in complaint else 'takes the form name = "text"'
    return f"; {key[1]!r} {cause}"
