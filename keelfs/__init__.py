"""A filesystem layer for training and serving models: local disk, memory, S3 and plugins.

Each function is the method of the same name of a default `Client`. Nothing is imported until it
is used.
"""

import importlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from keelfs.client import Client, Manifest
    from keelfs.errors import (
        FileChangedError,
        InvalidURLError,
        NoSuchBucketError,
        PluginError,
        SettingError,
    )
    from keelfs.filesystems import Capabilities, FileInfo, FileSystem, Version, WriteOptions, Writer
    from keelfs.path import Path
    from keelfs.registry import load_plugin, register, schemes
    from keelfs.settings import Settings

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

__version__ = "0.1.0"

__all__ = [
    "Capabilities",
    "Client",
    "FileChangedError",
    "FileInfo",
    "FileSystem",
    "InvalidURLError",
    "Manifest",
    "NoSuchBucketError",
    "Path",
    "PluginError",
    "SettingError",
    "Settings",
    "Version",
    "WriteOptions",
    "Writer",
    "clean",
    "configure",
    "copy",
    "copy_many",
    "copytree",
    "create_bucket",
    "exists",
    "find",
    "glob",
    "glob_entries",
    "invalidate",
    "isdir",
    "isfile",
    "listdir",
    "load_plugin",
    "local",
    "makedirs",
    "memory_map",
    "mkdir",
    "open",
    "read_bytes",
    "read_into",
    "read_many",
    "read_ranges",
    "register",
    "remove",
    "remove_bucket",
    "remove_many",
    "rename",
    "rename_many",
    "rmdir",
    "rmtree",
    "scandir",
    "schemes",
    "sign",
    "staged",
    "stat",
    "stat_many",
    "stats",
    "sync",
    "versions",
    "walk",
    "warm",
    "write_bytes",
    "write_many",
]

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


def __getattr__(name: str) -> "Any":
    if name in _SUBMODULES:
        return importlib.import_module(f"keelfs.{name}")
    if name not in __all__:
        raise AttributeError(f"module 'keelfs' has no attribute {name!r}")
    home = next((module for module, names in _HOMES.items() if name in names), None)
    module = importlib.import_module(f"keelfs.{home or 'client'}")
    value = globals()[name] = getattr(module if home else module.default_client(), name)
    return value


def __dir__() -> list[str]:
    # `help` fetches every name that is listed, and `testing` needs pytest.
    return sorted({*globals(), *__all__, *_SUBMODULES} - {"testing"})
