"""Turning a read into requests: range planning, hedging and readahead."""

from keelfs.reading.read import Read
from keelfs.reading.snapshot import Snapshot

__all__ = ["Read", "Snapshot"]
