"""The table of schemes."""

import dataclasses
import errno
import functools
import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from keelfs import urls
from keelfs.errors import PluginError, SettingError, invalid_url, os_error
from keelfs.filesystems import INTERFACE_VERSION, FileSystem
from keelfs.settings import Settings
from keelfs.tasks import mutex, setup_lock

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

Factory: TypeAlias = Callable[[Settings], FileSystem]

ENTRY_POINT_GROUP = "keelfs.filesystems"
_BUILT_IN = "built in"


class Registration(NamedTuple):
    """A claim on a scheme."""

    scheme: str
    factory: Factory
    origin: str
    version: str | None = None
    replaces: bool = False

    def create(self, settings: Settings, url: str) -> FileSystem:
        """Make the backend. A plugin's own failure is reported as the plugin's."""
        try:
            backend = self.factory(settings)
        except (OSError, SettingError):
            raise
        except Exception as error:
            raise plugin_error(url, self.origin, describe_failure(error)) from error
        if not isinstance(backend, FileSystem):
            raise plugin_error(url, self.origin, "its factory did not return a keelfs.FileSystem")
        return backend


class PluginStatus(NamedTuple):
    """A scheme, where its backend comes from, and why it cannot be used, if so."""

    scheme: str
    origin: str
    version: str | None
    error: str | None


registered: dict[str, Registration] = {}
# What `lookup` has settled. Clients check it on every call, so that a new claim shows at once.
resolved: dict[str, Registration] = {}


def plugin_error(url: str, origin: str, reason: str) -> OSError:
    return os_error(
        errno.ENOEXEC, url, f"The plugin {origin} cannot be used: {reason}", PluginError
    )


def describe_failure(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def check_interface(stated: Any, url: str, origin: str) -> None:
    """Refuse another major version. Another minor one has defaults for what it lacks."""
    if not (isinstance(stated, tuple) and len(stated) == 2):
        reason = (
            f"it must state its interface version, as in KEELFS_INTERFACE = {INTERFACE_VERSION}"
        )
        raise plugin_error(url, origin, reason)
    if stated[0] != INTERFACE_VERSION[0]:
        built, ours = ("{}.{}".format(*version) for version in (stated, INTERFACE_VERSION))
        reason = f"it was built for interface version {built}, and this keelfs has {ours}"
        raise plugin_error(url, origin, reason)


def _conflict(url: str, scheme: str, origins: list[str]) -> OSError:
    reason = (
        f"The scheme {scheme!r} is claimed more than once ({'; '.join(origins)}); "
        "choose with keelfs.register(..., replace=True)"
    )
    return os_error(errno.EEXIST, url, reason, PluginError)


def add(claim: Registration) -> None:
    url = f"{claim.scheme}://"
    if not urls.SCHEME.fullmatch(claim.scheme):
        raise invalid_url(url, f"{claim.scheme!r} cannot be a scheme")
    if not callable(claim.factory):
        raise TypeError("The factory must be a FileSystem class, or a function that makes one")
    with mutex:
        if (rival := registered.get(claim.scheme)) and not claim.replaces:
            if rival.factory is claim.factory:
                return
            raise _conflict(url, claim.scheme, [rival.origin, claim.origin])
        registered[claim.scheme] = claim
        resolved.pop(claim.scheme, None)


def register(scheme: str, factory: Factory, *, replace: bool = False) -> None:
    """Serve `scheme://` URLs with the backends that `factory(settings)` makes.

    A `FileSystem` subclass is such a factory. A scheme that is taken needs `replace=True`.
    """
    module = getattr(factory, "__module__", None) or "unknown module"
    origin = _BUILT_IN if isinstance(factory, _BuiltIn) else module
    add(Registration(scheme.lower(), factory, origin, None, replace))


@dataclasses.dataclass(frozen=True)
class _BuiltIn:
    """A factory that imports its backend when first called."""

    module: str
    name: str

    def __call__(self, settings: Settings) -> FileSystem:
        module = importlib.import_module(f"keelfs.filesystems.{self.module}")
        backend: FileSystem = getattr(module, self.name)(settings)
        return backend


register("file", _BuiltIn("posix", "PosixFileSystem"))
register("memory", _BuiltIn("memory", "MemoryFileSystem"))
register("ram", _BuiltIn("memory", "MemoryFileSystem"))
register("s3", _BuiltIn("s3", "S3FileSystem"))


def _entry_points() -> "list[EntryPoint]":
    from importlib.metadata import entry_points

    return list(entry_points(group=ENTRY_POINT_GROUP))


def _origin(entry: "EntryPoint") -> tuple[str, str | None]:
    return (entry.dist.name, entry.dist.version) if entry.dist else (entry.value, None)


def _load(entry: "EntryPoint", url: str) -> Registration:
    origin, version = _origin(entry)
    try:
        module = importlib.import_module(entry.module)
        factory = entry.load()
    except (Exception, SystemExit) as error:
        raise plugin_error(url, origin, describe_failure(error)) from error
    check_interface(getattr(module, "KEELFS_INTERFACE", None), url, origin)
    return Registration(entry.name.lower(), factory, origin, version)


def _from_fsspec(scheme: str) -> Registration | None:
    from keelfs.filesystems import fsspec_backend

    if not fsspec_backend.serves(scheme):
        return None
    return Registration(scheme, functools.partial(fsspec_backend.create, scheme), "fsspec")


def lookup(scheme: str, url: str) -> Registration:
    """Find the backend for a scheme, importing its plugin if this is the first use."""
    if claim := resolved.get(scheme):
        return claim
    with setup_lock:
        claim = registered.get(scheme)
        if claim is None or not claim.replaces:
            entries = [entry for entry in _entry_points() if entry.name.lower() == scheme]
            origins = [_origin(entry)[0] for entry in entries] + ([claim.origin] if claim else [])
            if len(origins) > 1:
                raise _conflict(url, scheme, origins)
            claim = _load(entries[0], url) if entries else claim or _from_fsspec(scheme)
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
