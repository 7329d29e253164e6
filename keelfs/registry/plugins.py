"""Loading a plugin from a `.py` file or a compiled extension."""

import errno
import importlib.machinery
import importlib.util
import itertools
import os
import sys
from types import ModuleType

from keelfs.errors import PluginError, os_error
from keelfs.registry import table
from keelfs.registry.table import Factory, Registration, describe_failure, plugin_error
from keelfs.tasks import setup_lock

_loaded: dict[str, list[str]] = {}
_numbers = itertools.count()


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
            table.add(claims := _claims(file))
            _loaded[file] = list(dict.fromkeys(claim.scheme for claim in claims))
        return list(_loaded[file])


def _claims(file: str) -> list[Registration]:
    claims = []
    try:
        module = _import(file)
        if not hasattr(module, "keelfs_init_plugin"):
            raise plugin_error(file, file, "it has no function keelfs_init_plugin(register)")
        table.check_interface(getattr(module, "KEELFS_INTERFACE", None), file, file)
        version = getattr(module, "__version__", None)

        def register(scheme: str, factory: Factory, *, replace: bool = False) -> None:
            table.check_claim(
                claim := Registration(scheme.lower(), factory, file, version, replace)
            )
            claims.append(claim)

        module.keelfs_init_plugin(register)
    except PluginError:
        raise
    except (Exception, SystemExit) as error:
        raise plugin_error(file, file, describe_failure(error)) from error
    return claims


def _import(file: str) -> ModuleType:
    # An extension is initialised by the last part of its name; the first keeps it from
    # shadowing an installed module.
    package = f"keelfs_plugin_{next(_numbers)}"
    name = f"{package}.{os.path.basename(file).partition('.')[0]}"
    spec = importlib.util.spec_from_file_location(name, file)
    if spec is None or spec.loader is None:
        suffixes = ", ".join([".py", *importlib.machinery.EXTENSION_SUFFIXES])
        raise plugin_error(file, file, f"its name must end in one of {suffixes}")
    sys.modules[package] = ModuleType(package)  # `pickle` and `import` look for it
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
