"""The plugins that a program adds, in code or from a file. Its spawned workers get them too."""

import contextlib
import errno
import functools
import importlib.machinery
import importlib.util
import itertools
import os
import sys
from types import ModuleType
from typing import NoReturn

from keelfs.errors import PluginError, os_error
from keelfs.registry import table, workers
from keelfs.registry.table import Factory, Registration
from keelfs.settings import Settings
from keelfs.tasks import mutex, setup_lock

_loaded: dict[str, list[str]] = {}
_numbers = itertools.count()


def register(scheme: str, factory: Factory, *, replace: bool = False) -> None:
    """Serve `scheme://` URLs with the backends that `factory(settings)` makes.

    A `FileSystem` subclass is such a factory. A scheme that is taken needs `replace=True`.
    """
    origin = getattr(factory, "__module__", None) or "unknown module"
    table.check_claim(claim := Registration(scheme.lower(), factory, origin, None, replace))
    _add([claim])


def load_plugin(path: str | os.PathLike[str]) -> list[str]:
    """Run a plugin file's `keelfs_init_plugin(register)`, and return the schemes that it added.

    If anything fails, no scheme is added. Loading a file again does nothing.
    """
    file = os.path.realpath(path)
    with setup_lock:
        if file not in _loaded:
            if not os.path.isfile(file):
                code = errno.EISDIR if os.path.isdir(file) else errno.ENOENT
                raise os_error(code, os.fspath(path))
            with table.blaming(file, file, PluginError):
                claims = _claims(file)
            _add(claims)
            _loaded[file] = list(dict.fromkeys(claim.scheme for claim in claims))
        return list(_loaded[file])


def _claims(file: str) -> list[Registration]:
    module, claims = _import(file), []
    if not hasattr(module, "keelfs_init_plugin"):
        raise ImportError("it has no function keelfs_init_plugin(register)")
    table.check_interface(module)
    version = getattr(module, "__version__", None)

    def collect(scheme: str, factory: Factory, *, replace: bool = False) -> None:
        table.check_claim(claim := Registration(scheme.lower(), factory, file, version, replace))
        claims.append(claim)

    module.keelfs_init_plugin(collect)
    return claims


def _import(file: str) -> ModuleType:
    # An extension is initialised by the last part of its name; the first keeps it from
    # shadowing an installed module.
    package = f"keelfs_plugin_{next(_numbers)}"
    name = f"{package}.{os.path.basename(file).partition('.')[0]}"
    spec = importlib.util.spec_from_file_location(name, file)
    if spec is None or spec.loader is None:
        suffixes = ", ".join([".py", *importlib.machinery.EXTENSION_SUFFIXES])
        raise ImportError(f"its name must end in one of {suffixes}")
    sys.modules[package] = ModuleType(package)  # `pickle` and `import` look for it
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _add(claims: list[Registration]) -> None:
    table.add(claims)
    workers.carry(workers.Stage.PLUGINS, _pack_claims)


def _missing_factory(scheme: str, settings: Settings) -> NoReturn:
    """Fails when used, so that the scheme does not fall back to another backend unnoticed."""
    reason = (
        f"The parent process's backend for {scheme!r} could not be brought to this "
        "worker; define its factory at the top level of a module, or register it here too"
    )
    raise os_error(errno.ENOEXEC, f"{scheme}://", reason, PluginError)


def _pack_claims() -> workers.Step:
    """Each claim travels with a factory that fails, and beside it the real one, if that pickles."""
    with mutex:
        claims = [claim for claim in table.registered.values() if claim.origin != table.BUILT_IN]
    return _inherit_claims, [
        (
            claim._replace(factory=functools.partial(_missing_factory, claim.scheme)),
            None if os.path.isabs(claim.origin) else workers.pack(claim.factory),
        )
        for claim in claims
    ]


def _inherit_claims(claims: list[tuple[Registration, bytes | None]]) -> None:
    # Files first: one may also claim a scheme that the parent has since given to another.
    for file in filter(os.path.isabs, (claim.origin for claim, _ in claims)):
        with contextlib.suppress(OSError):  # using the scheme reports it
            load_plugin(file)
    for claim, packed in claims:
        factory = workers.unpack(packed, claim.factory)
        # Importing the main module again may have made the same claim.
        own = table.registered.get(claim.scheme)
        is_made = own and claim.origin in (
            own.origin,
            own.origin.replace("__mp_main__", "__main__"),
        )
        if factory is not claim.factory or not is_made:
            _add([claim._replace(factory=factory, replaces=True, inherited=True)])
