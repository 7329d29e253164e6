"""The table of schemes."""

import contextlib
import errno
import functools
import importlib
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from keelfs import tasks, urls
from keelfs.errors import PluginError, SettingError, invalid_url, is_absence, os_error
from keelfs.filesystems import INTERFACE_VERSION, FileSystem
from keelfs.registry.built_in import BUILT_INS, RESERVED
from keelfs.settings import Settings
from keelfs.tasks import mutex, setup_lock

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

Factory: TypeAlias = Callable[[Any], FileSystem]
"""It receives an instance of its attribute `settings_class`, or else all built-in settings."""

ENTRY_POINT_GROUP = "keelfs.filesystems"
BUILT_IN = "built in"

log = tasks.logger("keelfs")


class Registration(NamedTuple):
    """A claim on a scheme."""

    scheme: str
    factory: Factory
    origin: str
    version: str | None = None
    replaces: bool = False
    inherited: bool = False
    """Whether a worker has it from its parent. The worker's own claim then takes its place."""

    def create(self, settings: Settings, url: str) -> FileSystem:
        """Make the backend. A plugin's own failure is reported as the plugin's."""
        with blaming(self.origin, url, OSError, SettingError):
            if not isinstance(backend := self.factory(settings), FileSystem):
                raise TypeError("its factory did not return a keelfs.FileSystem")
        return backend


class PluginStatus(NamedTuple):
    """A scheme, where its backend comes from, and why it cannot be used, if so."""

    scheme: str
    origin: str
    version: str | None
    error: str | None


registered = {scheme: Registration(scheme, BUILT_INS[scheme], BUILT_IN) for scheme in RESERVED}
# What `lookup` has settled. Clients check it on every call, so that a new claim shows at once.
resolved: dict[str, Registration] = {}


@contextlib.contextmanager
def blaming(origin: str, url: str, *passing: type[Exception]) -> Iterator[None]:
    """Turn any failure but those of the kinds in `passing` into a `PluginError`."""
    try:
        yield
    except (Exception, SystemExit) as error:
        # A file that the plugin misses must not pass for the absence of the one at `url`.
        if isinstance(error, passing) and not is_absence(error):
            raise
        who = "The backend" if origin == BUILT_IN else f"The plugin {origin}"
        reason = f"{who} cannot be used: {type(error).__name__}: {error}"
        raise os_error(errno.ENOEXEC, url, reason, PluginError) from error


def check_interface(module: ModuleType) -> None:
    """Refuse another major version. Another minor one has defaults for what it lacks."""
    match getattr(module, "KEELFS_INTERFACE", None):
        case (int(major), int(minor)) if major != INTERFACE_VERSION[0]:
            ours = "{}.{}".format(*INTERFACE_VERSION)
            reason = (
                f"it was built for interface version {major}.{minor}, and this keelfs has {ours}"
            )
        case (int(), int()):
            return
        case _:
            reason = f"it must state its interface, as in KEELFS_INTERFACE = {INTERFACE_VERSION}"
    raise ImportError(reason)


def _conflict(url: str, scheme: str, origins: list[str]) -> OSError:
    reason = (
        f"The scheme {scheme!r} is claimed more than once ({'; '.join(origins)}); "
        "choose with keelfs.register(..., replace=True)"
    )
    return os_error(errno.EEXIST, url, reason, PluginError)


def check_claim(claim: Registration) -> None:
    """Refuse a claim that is malformed, or that an installed plugin disputes."""
    url = f"{claim.scheme}://"
    if not urls.SCHEME.fullmatch(claim.scheme):
        raise invalid_url(url, f"{claim.scheme!r} cannot be a scheme")
    if usual := urls.ALIASES.get(claim.scheme):
        raise invalid_url(url, f"{claim.scheme!r} is another spelling of {usual!r}; register that")
    if not callable(claim.factory):
        raise TypeError("The factory must be a FileSystem class, or a function that makes one")
    if not claim.replaces:
        _entry_point_for(claim.scheme, claim, url)


def add(claims: list[Registration]) -> None:
    """Register all of the claims, or none."""
    with mutex:
        accepted: dict[str, Registration] = {}
        for claim in claims:
            rival = accepted.get(claim.scheme) or registered.get(claim.scheme)
            if rival is None or claim.replaces or rival.inherited:
                accepted[claim.scheme] = claim
            elif rival.factory is not claim.factory:
                raise _conflict(f"{claim.scheme}://", claim.scheme, [rival.origin, claim.origin])
        registered.update(accepted)
        for scheme in accepted:
            resolved.pop(scheme, None)


def _entry_points() -> "list[EntryPoint]":
    # Not `entry_points()`, which any one distribution's bad file would fail for all schemes.
    from importlib.metadata import distributions

    found: dict[str, list[EntryPoint]] = {}
    for distribution in distributions():
        try:
            if ENTRY_POINT_GROUP in (distribution.read_text("entry_points.txt") or ""):
                entries = distribution.entry_points.select(group=ENTRY_POINT_GROUP)
                found.setdefault(distribution.name, list(entries))  # the first on the path counts
        except (ValueError, TypeError) as error:
            log.warning("The entry points of %s cannot be read: %s", distribution.name, error)
    return [entry for entries in found.values() for entry in entries]


def _entry_point_for(scheme: str, claim: Registration | None, url: str) -> "EntryPoint | None":
    """The installed plugin for a scheme, which must be its only claim besides `claim` itself."""
    entries = [entry for entry in _entry_points() if entry.name.lower() == scheme]
    origins = []
    if claim is not None:
        own = f"{claim.origin}:{getattr(claim.factory, '__qualname__', None)}"
        entries, origins = [entry for entry in entries if entry.value != own], [claim.origin]
    if len(entries) + len(origins) > 1:
        raise _conflict(url, scheme, [_origin(entry)[0] for entry in entries] + origins)
    return entries[0] if entries else None


def _origin(entry: "EntryPoint") -> tuple[str, str | None]:
    return (entry.dist.name, entry.dist.version) if entry.dist else (entry.value, None)


def _load(entry: "EntryPoint", url: str) -> Registration:
    origin, version = _origin(entry)
    with blaming(origin, url):
        check_interface(importlib.import_module(entry.module))
        if not callable(factory := entry.load()):
            raise TypeError("its entry point must name a FileSystem class or factory")
    return Registration(entry.name.lower(), factory, origin, version)


def _fallback(scheme: str) -> Registration | None:
    """The backend for a scheme that nobody has claimed."""
    if scheme in BUILT_INS:
        return Registration(scheme, BUILT_INS[scheme], BUILT_IN)
    from keelfs.filesystems import fsspec_backend

    if not fsspec_backend.serves(scheme):
        return None
    return Registration(scheme, functools.partial(fsspec_backend.create, scheme), "fsspec")


def lookup(scheme: str, url: str) -> Registration:
    """Find the backend for a scheme, importing its plugin if this is the first use."""
    scheme = urls.usual_scheme(scheme)
    if claim := resolved.get(scheme):
        return claim
    with setup_lock:
        claim = registered.get(scheme)
        if claim is None or not claim.replaces:
            entry = _entry_point_for(scheme, claim, url)
            claim = _load(entry, url) if entry else claim or _fallback(scheme)
        if claim is None:
            known = ", ".join(schemes())
            raise invalid_url(url, f"Unknown scheme {scheme!r}; known: {known}, and fsspec's")
        with mutex:
            return resolved.setdefault(scheme, registered.get(scheme, claim))


def schemes() -> list[str]:
    """List the built-in, registered and installed schemes, without importing any plugin."""
    return sorted({*registered, *(entry.name.lower() for entry in _entry_points())})


def plugins() -> list[PluginStatus]:
    """Load every scheme's plugin, and report on each."""
    claims = {entry.name.lower(): _origin(entry) for entry in _entry_points()}
    report = []
    for scheme in schemes():
        try:
            claim = lookup(scheme, f"{scheme}://")
        except PluginError as error:
            report.append(PluginStatus(scheme, *claims[scheme], error.strerror))
        else:
            report.append(PluginStatus(scheme, claim.origin, claim.version, None))
    return report
