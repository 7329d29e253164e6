"""What a reply means: its document, its file description, or the error that it stands for."""

import datetime
import errno
import functools
import re
from collections.abc import Callable, Container, Mapping
from typing import Any, ClassVar
from xml.etree import ElementTree

from keelfs.errors import NoSuchBucketError, file_changed, os_error
from keelfs.filesystems.types import FileInfo
from keelfs.http import Transfer, Trouble, http_time, trouble_of

_ERRNO_BY_STATUS = {
    400: errno.EINVAL,
    401: errno.EACCES,
    403: errno.EACCES,
    404: errno.ENOENT,
    405: errno.EPERM,
    429: errno.EBUSY,
    501: errno.ENOTSUP,
    503: errno.EBUSY,
    507: errno.ENOSPC,
}
_SPOILT = "InvalidReply"
_PIECE_BYTES = 8 << 10
_PLAIN_SENTENCE = re.compile(rb"[ -;=?-~]{1,1000}").fullmatch
# In the root's tag alone: further on, the same text may be a part of a name.
_NAMESPACE = re.compile(rb'\A([^<]*(?:<[?!][^>]*>\s*)*<[^>]*?) xmlns="[^"]*"')

Sift = Callable[[list[ElementTree.Element]], list[ElementTree.Element]]
"""Sees the root's children as they are parsed, and returns those that are to stay in it."""


class Reply:
    """The outcome of one attempt. `status` is 0 if the network failed.

    A provider fills in the tables of its error codes, and overrides `read` unless it speaks XML.
    """

    errno_by_code: ClassVar[Mapping[str, int]] = {}
    trouble_by_code: ClassVar[Mapping[str, Trouble]] = {}
    status_by_late_code: ClassVar[Mapping[str, int]] = {}
    """For errors inside a 200. Those that are not listed count as the server's own failure."""
    expired_codes: Container[str] = ()
    missing_bucket_code = "NoSuchBucket"

    code = message = ""
    xml = ElementTree.Element("nothing")
    json: Mapping[str, Any] = {}

    def __init__(self, transfer: Transfer, expects_document: bool) -> None:
        self.transfer = transfer
        self.status = 0 if transfer.failure else transfer.status
        self.headers = transfer.headers
        if self.status >= 300 or (expects_document and self.ok):
            self.read(transfer.content)

    def read(self, content: bytearray) -> None:
        """Parse a document, or set an error's `code` and `message`."""
        self.read_xml(content, list)

    def read_xml(self, content: bytearray, sift: Sift) -> None:
        try:
            # Without the namespace, which some servers leave out, tags are plain names.
            self.xml = _parse(_NAMESPACE.sub(rb"\1", content.lstrip(), 1), sift)
        except (ElementTree.ParseError, LookupError, ValueError):
            if self.ok:
                self.spoil("the reply is not XML")
            elif plain := _PLAIN_SENTENCE(content.strip()):
                self.message = plain[0].decode()
        if self.xml.tag == "Error":
            self.code = self.xml.findtext("Code", "")
            self.message = " ".join(filter(None, map(self.xml.findtext, ("Message", "Details"))))
            if self.ok:
                self.status = self.status_by_late_code.get(self.code, 500)
        elif self.ok and self.xml.tag.rpartition("}")[2].lower() == "html":
            self.spoil("the reply is a web page")

    def spoil(self, reason: str) -> None:
        """Count a reply that makes no sense as the server's failure, to be retried."""
        self.status, self.code, self.message = 500, _SPOILT, reason

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def trouble(self) -> Trouble | None:
        """What kind of passing failure this is, if it is one."""
        if self.code == _SPOILT:
            return Trouble.GLITCH
        # The reply to a HEAD has no body in which to say that its 503 means "slow down".
        usual = trouble_of(self.transfer.failure, 429 if self.status == 503 else self.status)
        return self.trouble_by_code.get(self.code, usual)

    @property
    def may_have_acted(self) -> bool:
        """Whether the server may have carried out the request, though it failed."""
        if self.transfer.failure:
            return self.transfer.may_have_arrived
        throttled = self.trouble_by_code.get(self.code) is Trouble.THROTTLED
        return self.status >= 500 and self.status != 501 and not throttled

    @property
    def reason(self) -> str:
        if self.transfer.failure:
            return self.transfer.reason
        said = ": ".join(filter(None, (self.code, self.message)))
        return f"{said} (HTTP {self.status})" if said else f"HTTP {self.status}"

    @classmethod
    def errno_of(cls, status: int, code: str) -> int:
        return cls.errno_by_code.get(code) or _ERRNO_BY_STATUS.get(status, errno.EIO)

    def error(self, url: str) -> OSError:
        """The built-in error that a failed reply stands for."""
        if self.transfer.failure:
            return self.transfer.network_error(url)
        if self.code == self.missing_bucket_code:
            error = os_error(errno.ENOENT, url, self.reason, NoSuchBucketError)
        elif self.status == 412:
            error = file_changed(url, f"The file has changed: {self.reason}")
        else:
            error = os_error(self.errno_of(self.status, self.code), url, self.reason)
        return self.transfer.blame(error)


def _parse(content: bytes, sift: Sift) -> ElementTree.Element:
    """Go piece by piece: all the elements of a listing at once keep the collector busy."""
    parser = ElementTree.XMLParser(target=(builder := ElementTree.TreeBuilder()))
    above_root, kept = builder.start("", {}), []
    for start in range(0, len(content), _PIECE_BYTES):
        parser.feed(content[start : start + _PIECE_BYTES])
        for root in above_root:  # its last child may be unfinished
            kept += sift(root[:-1])
            del root[:-1]
    parser.close()
    (root,) = above_root
    root[:] = kept + sift(root[:])
    return root


def version_of(etag: str | None) -> str | None:
    return etag.removeprefix("W/").strip('"') if etag else None


def describe(url: str, headers: Mapping[str, str], version_header: str) -> FileInfo | None:
    """Describe an object by the reply to a HEAD or a GET; None if that hides its size."""
    size = headers.get("content-range", "").rpartition("/")[2] or headers.get("content-length", "")
    if not size.isdecimal():
        return None
    mtime_ns = http_time(headers.get("last-modified", "")) * 10**9
    return FileInfo(url, int(size), mtime_ns, False, version_of(headers.get(version_header)))


@functools.lru_cache(1024)
def iso_time_ns(second: str) -> int:
    """Read the first 19 characters of a UTC time. A header has no more, and both must agree."""
    return int(datetime.datetime.fromisoformat(second + "Z").timestamp()) * 10**9 if second else 0
