"""The error for a file whose content is wrong."""

from keelfs.errors import FormatError, shown

__all__ = ["FormatError", "shown"]
