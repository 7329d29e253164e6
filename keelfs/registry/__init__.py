"""Which backend serves which scheme: built in, registered, or from a plugin."""

from keelfs.filesystems import INTERFACE_VERSION
from keelfs.registry.plugins import load_plugin
from keelfs.registry.table import (
    Factory,
    PluginStatus,
    Registration,
    lookup,
    plugins,
    register,
    schemes,
)

__all__ = [
    "INTERFACE_VERSION",
    "Factory",
    "PluginStatus",
    "Registration",
    "load_plugin",
    "lookup",
    "plugins",
    "register",
    "schemes",
]
