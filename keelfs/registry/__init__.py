"""Which backend serves which scheme: built in, registered, or from a plugin."""

from keelfs.registry.added import load_plugin, register
from keelfs.registry.table import Registration, lookup, plugins, schemes

__all__ = ["Registration", "load_plugin", "lookup", "plugins", "register", "schemes"]
