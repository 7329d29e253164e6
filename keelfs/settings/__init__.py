"""Settings: the classes that declare them, the checks of their values, and where they are read."""

from keelfs.settings.classes import HttpSettings, Settings, StoreSettings, setting

__all__ = ["HttpSettings", "Settings", "StoreSettings", "setting"]
