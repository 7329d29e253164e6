"""The settings that a client was given, by prefix, and where each came from."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

from keelfs import urls
from keelfs.errors import InvalidURLError, SettingError, redact
from keelfs.registry import declared
from keelfs.settings import Settings, sources, values
from keelfs.settings.sources import Given

S = TypeVar("S", bound=Settings)


class Unavailable:
    """As a setting's value: the parent process had one that could not be brought to this worker."""


def comparable(url: str) -> str:
    """One spelling of a URL, to match against prefixes."""
    scheme, path = urls.scheme_of(url), urls.split_scheme(url)[1]
    if scheme == "file":
        if path != url and path.startswith("localhost/"):
            path = path.removeprefix("localhost")
        return urls.as_directory("file://" + os.path.abspath(path))
    if scheme in ("memory", "ram"):
        return urls.as_directory("memory:/" + os.path.normpath("/" + path.lstrip("/")))
    if scheme == "hf":  # a repository's settings hold for all its revisions
        path = path.replace("@", "/@", 1)
    return urls.as_directory(f"{scheme}://{path}")


class Configuration:
    """Checked settings. Code wins over variables, and those over the file, whatever the prefix."""

    def __init__(self, settings: Iterable[Given]) -> None:
        """Of two with the same prefix and name, the later one counts."""
        self._given = {(given.prefix, given.name): given for given in settings}

    @classmethod
    def initial(cls, given: Mapping[str, Any]) -> "Configuration":
        """Read the file and the variables, and add what code gives for all URLs."""
        from_file = cls(map(_checked, sources.from_file()))
        return from_file | cls(map(_checked, sources.from_variables())) | cls.from_code(given)

    @classmethod
    def from_code(cls, given: Mapping[str, Any], prefix: str = "") -> "Configuration":
        return cls(_checked(Given(name, value, prefix)) for name, value in given.items())

    def __iter__(self) -> Iterator[Given]:
        return iter(self._given.values())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Configuration) and self._given == other._given

    def __or__(self, newer: "Configuration") -> "Configuration":
        def is_overruled(old: Given) -> bool:
            return any(old.name == new.name and old.prefix.startswith(new.prefix) for new in newer)

        kept = [given for given in self if not (given.source and is_overruled(given))]
        return Configuration([*kept, *newer])

    def explain(self, prefix: str) -> list[Given]:
        """Return what is in force under a prefix: for each name, what the longest prefix sets."""
        above = [given for given in self if prefix.startswith(given.prefix)]
        above.sort(key=lambda given: len(given.prefix))
        return list({given.name: given for given in above}.values())

    def under(self, prefix: str, kind: type[S]) -> S:
        """Return the settings in force under a prefix, as far as `kind` declares them."""
        names = kind.__dataclass_fields__
        return kind(
            **{each.name: each.value for each in self.explain(prefix) if each.name in names}
        )

    def __repr__(self) -> str:
        groups: dict[str, list[str]] = {}
        for name, value, prefix, _ in sorted(self, key=lambda given: given.prefix):
            shown = "***" if declared.is_secret(name) else repr(value)
            groups.setdefault(prefix and f"{redact(prefix)!r}: ", []).append(f"{name}={shown}")
        return "; ".join(heading + ", ".join(pairs) for heading, pairs in groups.items())


def _prefix(given: Given) -> str:
    try:
        prefix = values.expanded(given.prefix) if given.in_file else given.prefix
        is_absolute = urls.split_scheme(prefix)[1].startswith(("/", "localhost/"))
        if given.in_file and urls.scheme_of(prefix) == "file" and not is_absolute:
            raise ValueError("expected a URL or an absolute path")
        if prefix.endswith("*"):
            raise ValueError("a prefix is no pattern, and holds for all that lies below it")
        return comparable(prefix)
    except ValueError as error:
        if isinstance(error, InvalidURLError) and not given.in_file:
            raise
        raise SettingError(f"Bad prefix for the setting {given}: {error}") from None


def _checked(given: Given) -> Given:
    prefix = given.prefix and _prefix(given)
    field = declared.field_for(given, prefix.partition(":")[0])
    if prefix and field.metadata.get("scope") == "client":
        raise SettingError(f"The setting {given} is for the whole client, not a prefix")
    if not prefix and given.name == "manifest" and given.value is not None:
        raise SettingError(f"The setting {given} needs a prefix: configure(prefix, manifest=...)")
    return given._replace(prefix=prefix, value=declared.checked(given, field))
