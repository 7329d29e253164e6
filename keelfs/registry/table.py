"""The table of schemes."""

import contextlib
import errno
import functools
import importlib
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

from keelfs import tasks, urls
from keelfs.errors import PluginError, SettingError, invalid_url, is_absence, os_error
from keelfs.filesystems import INTERFACE_VERSION, FileSystem
from keelfs.registry.built_in import BUILT_INS, RESERVED
from keelfs.settings import Settings
from keelfs.tasks import mutex, setup_lock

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
    stated = getattr(module, "KEELFS_INTERFACE", None)
    if not (isinstance(stated, tuple) and list(map(type, stated)) == [int, int]):
        raise ImportError(f"it must state its interface: KEELFS_INTERFACE = {INTERFACE_VERSION}")
    if stated[0] != INTERFACE_VERSION[0]:
        built, ours = ("{}.{}".format(*version) for version in (stated, INTERFACE_VERSION))
        raise ImportError(f"it was built for interface version {built}, and this keelfs has {ours}")


def _conflict(url: str, *claims: Registration) -> OSError:
    origins = "; ".join(claim.origin for claim in claims)
    reason = f"The scheme {claims[0].scheme!r} is claimed more than once ({origins}); "
    reason += "choose with keelfs.register(..., replace=True)"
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
    _sole_claim(claim.scheme, claim, url)


def add(claims: list[Registration]) -> None:
    """Register all of the claims, or none."""
    with mutex:
        accepted: dict[str, Registration] = {}
        for claim in claims:
            rival = accepted.get(claim.scheme) or registered.get(claim.scheme)
            if rival is None or claim.replaces or rival.inherited:
                accepted[claim.scheme] = claim
            elif rival.factory is not claim.factory:
                raise _conflict(f"{claim.scheme}://", rival, claim)
        registered.update(accepted)
        for scheme in accepted:
            resolved.pop(scheme, None)


def _installed() -> list[Registration]:
    """The claims of distributions. Each has its entry point in the place of its factory."""
    # Not `entry_points()`, which any one distribution's bad file would fail for all schemes.
    from importlib.metadata import distributions

    found: dict[str, list[Registration]] = {}
    for each in distributions():
        try:
            if ENTRY_POINT_GROUP in (each.read_text("entry_points.txt") or ""):
                entries: Any = each.entry_points.select(group=ENTRY_POINT_GROUP)
                claims = [Registration(e.name.lower(), e, each.name, each.version) for e in entries]
                found.setdefault(each.name, claims)  # the first on the path counts
        except (ValueError, TypeError) as error:
            log.warning("The entry points of %s cannot be read: %s", each.name, error)
    return [claim for claims in found.values() for claim in claims]


def _sole_claim(scheme: str, own: Registration | None, url: str) -> Registration | None:
    """The one claim on a scheme: `own`, which was registered, or else a distribution's."""
    if own and own.replaces:
        return own
    claims: list[Any] = [claim for claim in _installed() if claim.scheme == scheme]
    if own:  # an installed plugin may also register itself
        name = f"{own.origin}:{getattr(own.factory, '__qualname__', None)}"
        claims = [*(claim for claim in claims if claim.factory.value != name), own]
    if len(claims) > 1:
        raise _conflict(url, *claims)
    return _load(claims[0], url) if claims and not own else own


def _load(claim: Registration, url: str) -> Registration:
    entry: Any = claim.factory
    with blaming(claim.origin, url):
        check_interface(importlib.import_module(entry.module))
        if not callable(factory := entry.load()):
            raise TypeError("its entry point must name a FileSystem class or factory")
    return claim._replace(factory=factory)


def _fallback(scheme: str, url: str) -> Registration:
    """The backend for a scheme that nobody has claimed."""
    if scheme in BUILT_INS:
        return Registration(scheme, BUILT_INS[scheme], BUILT_IN)
    from keelfs.filesystems import fsspec_backend

    if not fsspec_backend.serves(scheme):
        known = ", ".join(schemes())
        raise invalid_url(url, f"Unknown scheme {scheme!r}; known: {known}, and fsspec's")
    return Registration(scheme, functools.partial(fsspec_backend.create, scheme), "fsspec")


def lookup(scheme: str, url: str) -> Registration:
    """Find the backend for a scheme, importing its plugin if this is the first use."""
    scheme = urls.usual_scheme(scheme)
    if claim := resolved.get(scheme):
        return claim
    with setup_lock:
        claim = _sole_claim(scheme, registered.get(scheme), url) or _fallback(scheme, url)
        with mutex:
            return resolved.setdefault(scheme, registered.get(scheme, claim))


def schemes() -> list[str]:
    """List the built-in, registered and installed schemes, without importing any plugin."""
    return sorted({*BUILT_INS, *registered, *(claim.scheme for claim in _installed())})


def plugins() -> list[PluginStatus]:
    """Load every scheme's plugin, and report on each."""
    installed, report = {claim.scheme: claim for claim in _installed()}, []
    for scheme in schemes():
        try:
            claim, reason = lookup(scheme, f"{scheme}://"), None
        except PluginError as error:
            claim, reason = installed[scheme], error.strerror
        report.append(PluginStatus(scheme, claim.origin, claim.version, reason))
    return report
