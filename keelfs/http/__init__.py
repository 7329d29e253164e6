"""HTTP for every provider: connections, retries, ranged downloads and uploads in parts."""

from keelfs.http.download import Download
from keelfs.http.part_buffers import PartBuffers
from keelfs.http.retries import Retry, Trouble, backoff, trouble_of
from keelfs.http.session import Session
from keelfs.http.sinks import FileSink, Sink
from keelfs.http.transfer import Failure, Route, Transfer, http_time
from keelfs.http.upload import Parts

__all__ = [
    "Download",
    "Failure",
    "FileSink",
    "PartBuffers",
    "Parts",
    "Retry",
    "Route",
    "Session",
    "Sink",
    "Transfer",
    "Trouble",
    "backoff",
    "http_time",
    "trouble_of",
]
