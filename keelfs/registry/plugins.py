"""Loading a plugin from a `.py` file or a compiled extension."""

import errno
import importlib.machinery
import importlib.util
import os
import sys
from types import ModuleType

from keelfs.errors import PluginError, os_error
from keelfs.registry import table
from keelfs.registry.table import Factory, Registration, describe_failure, plugin_error
from keelfs.tasks import mutex

_loaded: dict[str, list[str]] = {}


def load_plugin(path: str | os.PathLike[str]) -> list[str]:
    """Run a plugin file's `keelfs_init_plugin(register)`, and return the schemes that it added.

    If anything fails, no scheme is added. Loading a file again does nothing.
    """
    file = os.path.realpath(path)
    if file in _loaded:
        return list(_loaded[file])
    if not os.path.isfile(file):
        raise os_error(errno.ENOENT, os.fspath(path))
    claims: list[Registration] = []
    try:
        module = _import(file)
        table.check_interface(getattr(module, "KEELFS_INTERFACE", None), file, file)
        version = getattr(module, "__version__", None)

        def register(scheme: str, factory: Factory, *, replace: bool = False) -> None:
            claims.append(Registration(scheme.lower(), factory, file, version, replace))

        module.keelfs_init_plugin(register)
    except PluginError:
        raise
    except (Exception, SystemExit) as error:
        raise plugin_error(file, file, describe_failure(error)) from error
    with mutex:
        before = table.registered.copy()
        try:
            for claim in claims:
                table.add(claim)
        except BaseException:
            table.registered.clear()
            table.registered.update(before)
            raise
        _loaded[file] = [claim.scheme for claim in claims]
    return list(_loaded[file])


def _import(file: str) -> ModuleType:
    # An extension is initialised by the last part of its name; the first keeps it from
    # shadowing an installed module.
    name = f"keelfs_plugin_{len(_loaded)}.{os.path.basename(file).partition('.')[0]}"
    spec = importlib.util.spec_from_file_location(name, file)
    if spec is None or spec.loader is None:
        suffixes = ", ".join([".py", *importlib.machinery.EXTENSION_SUFFIXES])
        raise plugin_error(file, file, f"its name must end in one of {suffixes}")
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
