"""Which backend serves which scheme: built in, registered, or from a plugin."""

from keelfs.registry.plugins import load_plugin
from keelfs.registry.table import Registration, lookup, plugins, register, schemes

__all__ = ["Registration", "load_plugin", "lookup", "plugins", "register", "schemes"]
