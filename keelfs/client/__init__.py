"""The client: every call of the public API."""

from keelfs.client.client import Client, default_client, shared_client
from keelfs.client.files.read_files import DirectReadFile, ReadFile, TextReadFile
from keelfs.client.files.write_files import TextWriteFile, WriteFile
from keelfs.client.listing import forget_listings, stat_or_none
from keelfs.client.manifests import Manifest
from keelfs.client.placing import distinct
from keelfs.client.selecting import look_at, patterns_among
from keelfs.client.transfer.batch import SyncResult
from keelfs.client.transfer.failures import Failures
from keelfs.client.writing import write_new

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
    "shared_client",
    "stat_or_none",
    "write_new",
]
