"""A filesystem layer for training and serving models: local disk, cloud stores and plugins.

Each function is the method of the same name of a default `Client`. Nothing is imported until it
is used.
"""

import importlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from keelfs.client import Client as Client
    from keelfs.client import Manifest as Manifest
    from keelfs.errors import FileChangedError as FileChangedError
    from keelfs.errors import InvalidURLError as InvalidURLError
    from keelfs.errors import NoSuchBucketError as NoSuchBucketError
    from keelfs.errors import PluginError as PluginError
    from keelfs.errors import SettingError as SettingError
    from keelfs.filesystems import Capabilities as Capabilities
    from keelfs.filesystems import FileInfo as FileInfo
    from keelfs.filesystems import FileSystem as FileSystem
    from keelfs.filesystems import Version as Version
    from keelfs.filesystems import WriteOptions as WriteOptions
    from keelfs.filesystems import Writer as Writer
    from keelfs.path import Path as Path
    from keelfs.registry import load_plugin as load_plugin
    from keelfs.registry import register as register
    from keelfs.registry import schemes as schemes
    from keelfs.settings import Settings as Settings

    _client = Client()
    clean = _client.clean
    configure = _client.configure
    copy = _client.copy
    copy_many = _client.copy_many
    copytree = _client.copytree
    create_bucket = _client.create_bucket
    exists = _client.exists
    find = _client.find
    glob = _client.glob
    glob_entries = _client.glob_entries
    invalidate = _client.invalidate
    isdir = _client.isdir
    isfile = _client.isfile
    listdir = _client.listdir
    local = _client.local
    makedirs = _client.makedirs
    memory_map = _client.memory_map
    mkdir = _client.mkdir
    open = _client.open
    read_bytes = _client.read_bytes
    read_into = _client.read_into
    read_many = _client.read_many
    read_ranges = _client.read_ranges
    remove = _client.remove
    remove_bucket = _client.remove_bucket
    remove_many = _client.remove_many
    rename = _client.rename
    rename_many = _client.rename_many
    rmdir = _client.rmdir
    rmtree = _client.rmtree
    scandir = _client.scandir
    sign = _client.sign
    staged = _client.staged
    stat = _client.stat
    stat_many = _client.stat_many
    stats = _client.stats
    sync = _client.sync
    versions = _client.versions
    walk = _client.walk
    warm = _client.warm
    write_bytes = _client.write_bytes
    write_many = _client.write_many

__version__ = "0.2.0"

# The methods of `Client` that are functions here, and in `keelfs.aio`.
FUNCTIONS = (
    *("open", "read_bytes", "read_into", "read_ranges", "read_many", "memory_map"),
    *("write_bytes", "write_many", "mkdir", "makedirs", "create_bucket", "remove_bucket"),
    *("remove", "remove_many", "rmdir", "rmtree", "clean"),
    *("stat", "stat_many", "exists", "isdir", "isfile", "versions", "sign"),
    *("listdir", "scandir", "find", "walk", "glob", "glob_entries"),
    *("copy", "copy_many", "copytree", "rename", "rename_many", "sync", "local", "staged"),
    *("configure", "invalidate", "stats", "warm"),
)
_SUBMODULES = ("aio", "data", "fsspec", "gfile", "tensors", "testing")
_HOMES = {
    "client": ("Client", "Manifest"),
    "errors": (
        "FileChangedError",
        "InvalidURLError",
        "NoSuchBucketError",
        "PluginError",
        "SettingError",
    ),
    "filesystems": ("Capabilities", "FileInfo", "FileSystem", "Version", "WriteOptions", "Writer"),
    "path": ("Path",),
    "registry": ("load_plugin", "register", "schemes"),
    "settings": ("Settings",),
}
_HOME_OF = {name: module for module, names in _HOMES.items() for name in names}

__all__ = sorted([*FUNCTIONS, *_HOME_OF])


def __getattr__(name: str) -> "Any":
    if name in _SUBMODULES:
        return importlib.import_module(f"keelfs.{name}")
    if name not in __all__:
        raise AttributeError(f"module 'keelfs' has no attribute {name!r}")
    home = _HOME_OF.get(name)
    module = importlib.import_module(f"keelfs.{home or 'client'}")
    value = globals()[name] = getattr(module if home else module.default_client(), name)
    return value


def __dir__() -> list[str]:
    # `help` fetches every name that is listed, and `testing` needs pytest.
    return sorted({*globals(), *__all__, *_SUBMODULES} - {"testing"})
