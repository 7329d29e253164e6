"""The settings that the backends declare. A name has one meaning, in every backend that has it."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Iterator
from typing import Any

from keelfs.errors import InvalidURLError, PluginError, SettingError, redact
from keelfs.registry import table
from keelfs.registry.built_in import BUILT_INS
from keelfs.settings import Settings, values
from keelfs.settings.sources import Given


@functools.cache
def all_built_in() -> type[Settings]:
    """Return a class that has the settings of every built-in backend."""
    kinds = dict.fromkeys(factory.settings_class for factory in BUILT_INS.values())
    bases = sorted(kinds, key=lambda kind: -len(kind.__mro__))  # a subclass before its base
    return dataclasses.make_dataclass("Settings", [], bases=tuple(bases), frozen=True)


def settings_class(claim: table.Registration) -> type[Settings]:
    """Return the class of the settings that a backend's factory receives."""
    return getattr(claim.factory, "settings_class", None) or all_built_in()


def claim_for(scheme: str) -> table.Registration | None:
    """As `lookup`, but None if the scheme has no backend yet, or a broken one."""
    with contextlib.suppress(InvalidURLError, PluginError):
        return table.lookup(scheme, f"{scheme}://")
    return None


def _classes() -> Iterator[type[Settings]]:
    """Every class of settings. Those that take longest to import come last."""
    yield from (factory.settings_class for factory in BUILT_INS.values())
    yield from map(settings_class, list(table.registered.values()))
    yield from map(settings_class, filter(None, map(claim_for, table.schemes())))


def is_secret(name: str) -> bool:
    """Tell whether a setting's value must not be shown."""
    for kind in _classes():
        if field := kind.__dataclass_fields__.get(name):
            return not field.repr
    return True


def field_for(given: Given, scheme: str) -> dataclasses.Field[Any]:
    """Find the declaration of a setting for the URLs of a scheme, or with "" for all."""
    if field := Settings.__dataclass_fields__.get(given.name):
        return field
    own = settings_class(claim) if scheme and (claim := claim_for(scheme)) else Settings
    known: dict[str, dataclasses.Field[Any]] = {}
    for kind in _classes() if own is Settings else [own]:
        known |= kind.__dataclass_fields__
        if given.name in known:
            return known[given.name]
    import difflib

    close = difflib.get_close_matches(given.name.lower(), known, 1)
    hint = f"did you mean {close[0]!r}?" if close else f"known settings: {', '.join(known)}"
    where = "" if own is Settings else f" for {scheme}://"
    raise SettingError(f"Unknown setting {given}{where}; {hint}")


def checked(given: Given, field: dataclasses.Field[Any]) -> Any:
    """Return a setting's value. `None` stands for the default."""
    if given.value is None and field.default is not dataclasses.MISSING:
        return field.default
    check = field.metadata.get("check", lambda value: value)
    try:
        if given.in_file and check in (values.path, values.manifest):
            return check(given.value, os.path.dirname(given.source))
        return check(given.value)
    except (TypeError, ValueError, OverflowError) as error:
        shown = f" {redact(repr(given.value))}" if field.repr else ""
        raise SettingError(f"Bad value{shown} for the setting {given}: {error}") from None
