"""Data sets at any URL. They work in a torch `DataLoader`, and need no torch."""

from keelfs.data.files import Files
from keelfs.data.stream import Stream
from keelfs.errors import FormatError

__all__ = ["Files", "FormatError", "Stream"]
