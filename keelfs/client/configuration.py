"""The settings that a client was given, by prefix, and where each came from."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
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


@dataclasses.dataclass(frozen=True)
class Configuration:
    """Checked settings. Code wins over variables, and those over the file, whatever the prefix."""

    by_prefix: dict[str, dict[str, Any]]
    """Those for all URLs are under ""."""
    sources: dict[tuple[str, str], str] = dataclasses.field(default_factory=dict, compare=False)
    """The variable or the file, by prefix and name, for those that code did not give."""

    @classmethod
    def initial(cls, given: Mapping[str, Any]) -> "Configuration":
        """Read the file and the variables, and add what code gives for all URLs."""
        outside = _checked(sources.from_file()) | _checked(sources.from_variables())
        return outside | cls.from_code(given)

    @classmethod
    def from_code(cls, given: Mapping[str, Any], prefix: str = "") -> "Configuration":
        return _checked(Given(name, value, prefix) for name, value in given.items())

    def __or__(self, newer: "Configuration") -> "Configuration":
        by_prefix = {prefix: dict(each) for prefix, each in self.by_prefix.items()}
        kept = {}
        for (prefix, name), source in self.sources.items():
            if any(prefix.startswith(p) and name in each for p, each in newer.by_prefix.items()):
                del by_prefix[prefix][name]
            else:
                kept[prefix, name] = source
        for prefix, each in newer.by_prefix.items():
            by_prefix[prefix] = by_prefix.get(prefix, {}) | each
        return Configuration(by_prefix, kept | newer.sources)

    def _deciding(self, prefix: str) -> dict[str, str]:
        """For each name that is set under a prefix, the longest prefix that sets it."""
        above = sorted(filter(prefix.startswith, self.by_prefix), key=len)
        return {name: each for each in above for name in self.by_prefix[each]}

    def under(self, prefix: str, kind: type[S]) -> S:
        """Return the settings in force under a prefix, as far as `kind` declares them."""
        names = kind.__dataclass_fields__
        deciding = self._deciding(prefix).items()
        return kind(**{name: self.by_prefix[at][name] for name, at in deciding if name in names})

    def explain(self, prefix: str) -> list[Given]:
        """Return what is set under a prefix, with the prefix and the source that set it."""
        return [
            Given(name, self.by_prefix[at][name], at, self.sources.get((at, name), ""))
            for name, at in self._deciding(prefix).items()
        ]

    def __str__(self) -> str:
        shown = []
        for prefix, each in self.by_prefix.items():
            pairs = (f"{n}={'***' if declared.is_secret(n) else repr(v)}" for n, v in each.items())
            if text := ", ".join(pairs):
                shown.append(f"{redact(prefix)!r}: {text}" if prefix else text)
        return "; ".join(shown)


def _prefix(given: Given) -> str:
    try:
        prefix = values.expanded(given.prefix) if given.in_file else given.prefix
        if given.in_file and urls.scheme_of(prefix) == "file" and not _is_absolute(prefix):
            raise ValueError("expected a URL or an absolute path")
        if prefix.endswith("*"):
            raise ValueError("a prefix is no pattern, and holds for all that lies below it")
        return comparable(prefix)
    except ValueError as error:
        if isinstance(error, InvalidURLError) and not given.in_file:
            raise
        raise SettingError(f"Bad prefix for the setting {given}: {error}") from None


def _is_absolute(url: str) -> bool:
    return urls.split_scheme(url)[1].startswith(("/", "localhost/"))


def _checked(settings: Iterable[Given]) -> Configuration:
    found = Configuration({"": {}})
    for given in settings:
        prefix = _prefix(given) if given.prefix else ""
        field = declared.field_for(given, prefix.partition(":")[0] if prefix else None)
        if prefix and field.metadata.get("scope") == "client":
            raise SettingError(f"The setting {given} is for the whole client, not a prefix")
        if not prefix and given.name == "manifest" and given.value is not None:
            raise SettingError(
                f"The setting {given} needs a prefix: configure(prefix, manifest=...)"
            )
        found.by_prefix.setdefault(prefix, {})[given.name] = declared.checked(given, field)
        if given.source:
            found.sources[prefix, given.name] = given.source
    return found
