"""`http://` and `https://`."""

from keelfs.filesystems.web.filesystem import WebFileSystem

__all__ = ["WebFileSystem"]
