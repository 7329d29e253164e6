"""The backend contract, and the built-in backends."""

from keelfs.filesystems.base import INTERFACE_VERSION, BuffersFor, FileSystem, ReadableFileSystem
from keelfs.filesystems.types import (
    Capabilities,
    DirectFile,
    FileInfo,
    Progress,
    Version,
    WriteOptions,
    Writer,
)

__all__ = [
    "INTERFACE_VERSION",
    "BuffersFor",
    "Capabilities",
    "DirectFile",
    "FileInfo",
    "FileSystem",
    "Progress",
    "ReadableFileSystem",
    "Version",
    "WriteOptions",
    "Writer",
]
