"""The client: every call of the public API."""

from keelfs.client.client import Client, default_client, shared_client
from keelfs.client.listing import forget_listings, look_at, patterns_among, stat_or_none
from keelfs.client.read_files import DirectReadFile, ReadFile, TextReadFile
from keelfs.client.trees import SyncResult
from keelfs.client.write_files import TextWriteFile, WriteFile

BinaryReadFile = DirectReadFile | ReadFile

__all__ = [
    "BinaryReadFile",
    "Client",
    "SyncResult",
    "TextReadFile",
    "TextWriteFile",
    "WriteFile",
    "default_client",
    "forget_listings",
    "look_at",
    "patterns_among",
    "shared_client",
    "stat_or_none",
]
