"""Local files: plain paths and `file://`."""

from keelfs.filesystems.posix.filesystem import PosixFileSystem

__all__ = ["PosixFileSystem"]
