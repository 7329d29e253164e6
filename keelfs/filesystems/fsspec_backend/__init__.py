"""Any fsspec filesystem as a backend."""

import pkgutil
from typing import Any

import fsspec
from fsspec.registry import known_implementations

from keelfs.filesystems.base import FileSystem
from keelfs.settings import Settings
from keelfs.tasks import setup_lock

_OWN_FACE = "keelfs.fsspec"


def _implementation(scheme: str) -> Any:
    """The class that fsspec has for a scheme, or its name; never keelfs's own face."""
    found = fsspec.registry.get(scheme)
    # A face that took a scheme over remembers the class that it replaced.
    found = getattr(found, "keelfs_replaced", found)
    if found is None and scheme in known_implementations:
        found = known_implementations[scheme]["class"]
        if found.startswith(_OWN_FACE):
            return None
    return found


def serves(scheme: str) -> bool:
    """Tell whether fsspec knows a scheme, without importing its filesystem."""
    # `generic` only looks the URL's scheme up again, and would find itself.
    return scheme != "generic" and _implementation(scheme) is not None


def create(scheme: str, settings: Settings) -> FileSystem:
    """Make the backend for a scheme that fsspec knows."""
    with setup_lock:
        kind = _implementation(scheme)
        if isinstance(kind, str):
            try:
                kind = pkgutil.resolve_name(kind)
            except ImportError as error:
                raise ImportError(known_implementations[scheme].get("err") or str(error)) from error
        from keelfs.filesystems.fsspec_backend.filesystem import FsspecBackend

    return FsspecBackend(kind, settings)
