"""The client: every call of the public API."""

from keelfs.client.client import Client, default_client, shared_client
from keelfs.client.failures import Failures
from keelfs.client.listing import forget_listings, stat_or_none
from keelfs.client.manifests import Manifest
from keelfs.client.placing import distinct, place
from keelfs.client.read_files import DirectReadFile, ReadFile, TextReadFile
from keelfs.client.selecting import look_at, patterns_among
from keelfs.client.tree_copy import SyncResult
from keelfs.client.write_files import TextWriteFile, WriteFile

BinaryReadFile = DirectReadFile | ReadFile

__all__ = [
    "BinaryReadFile",
    "Client",
    "Failures",
    "Manifest",
    "SyncResult",
    "TextReadFile",
    "TextWriteFile",
    "WriteFile",
    "default_client",
    "distinct",
    "forget_listings",
    "look_at",
    "patterns_among",
    "place",
    "shared_client",
    "stat_or_none",
]
