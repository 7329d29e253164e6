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


def _built_in_classes() -> Iterator[type[Settings]]:
    return (factory.settings_class for factory in BUILT_INS.values())


@functools.cache
def all_built_in() -> type[Settings]:
    """Return a class that has the settings of every built-in backend."""
    # A subclass has to come before its base.
    bases = sorted(dict.fromkeys(_built_in_classes()), key=lambda kind: -len(kind.__mro__))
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
    yield from _built_in_classes()
    yield from map(settings_class, list(table.registered.values()))
    yield from map(settings_class, filter(None, map(claim_for, table.schemes())))


def _find(name: str) -> dataclasses.Field[Any] | None:
    fields = (kind.__dataclass_fields__ for kind in _classes())
    return next((each[name] for each in fields if name in each), None)


def is_secret(name: str) -> bool:
    """Tell whether a setting's value must not be shown."""
    return not ((field := _find(name)) and field.repr)


def field_for(given: Given, scheme: str | None) -> dataclasses.Field[Any]:
    """Find the declaration of a setting for the URLs of a scheme, or for all."""
    if field := Settings.__dataclass_fields__.get(given.name):
        return field
    if scheme and (claim := claim_for(scheme)) and (kind := settings_class(claim)) is not Settings:
        names = list(kind.__dataclass_fields__)
        if field := kind.__dataclass_fields__.get(given.name):
            return field
    elif field := _find(given.name):
        return field
    else:
        names = list({name: None for kind in _classes() for name in kind.__dataclass_fields__})
        scheme = None
    import difflib

    close = difflib.get_close_matches(given.name.lower(), names, 1)
    hint = f"did you mean {close[0]!r}?" if close else f"known settings: {', '.join(names)}"
    raise SettingError(f"Unknown setting {given}{f' for {scheme}://' if scheme else ''}; {hint}")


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
