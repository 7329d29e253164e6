"""The backends that come with keelfs. Each is imported when it is first used."""

import importlib
from typing import Any

from keelfs.filesystems import FileSystem
from keelfs.settings import Settings
from keelfs.tasks import setup_lock


def _imported(name: str) -> Any:
    module, _, member = name.partition(":")
    with setup_lock:
        return getattr(importlib.import_module(f"keelfs.{module}"), member)


class BuiltIn:
    """A factory, given the names of a backend's class and of its settings' class."""

    def __init__(self, backend: str, settings: str = "settings:Settings") -> None:
        self.backend, self.settings = backend, settings

    @property
    def settings_class(self) -> type[Settings]:
        kind: type[Settings] = _imported(self.settings)
        return kind

    def __call__(self, settings: Settings) -> FileSystem:
        backend: FileSystem = _imported(f"filesystems.{self.backend}")(settings)
        return backend


BUILT_INS = {
    "file": BuiltIn("posix.filesystem:PosixFileSystem"),
    "memory": BuiltIn("memory:MemoryFileSystem"),
    "ram": BuiltIn("memory:MemoryFileSystem"),
    "s3": BuiltIn("s3.filesystem:S3FileSystem", "filesystems.s3.settings:S3Settings"),
    "gs": BuiltIn("gcs.filesystem:GCSFileSystem", "filesystems.gcs.settings:GCSSettings"),
    "az": BuiltIn("azure.filesystem:AzureFileSystem", "filesystems.azure.settings:AzureSettings"),
    "http": BuiltIn("web.filesystem:WebFileSystem", "settings:HttpSettings"),
    "https": BuiltIn("web.filesystem:WebFileSystem", "settings:HttpSettings"),
    "hf": BuiltIn("hub.filesystem:HubFileSystem", "settings:HttpSettings"),
}

RESERVED = ("file", "memory", "ram", "s3")
"""A plugin needs `replace=True` for these. It may simply claim the others."""
