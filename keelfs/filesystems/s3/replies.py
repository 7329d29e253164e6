"""What a reply means: its XML, its file description, or the error that it stands for."""

import errno
import re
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
_ERRNO_BY_CODE = {
    "AccessDenied": errno.EACCES,
    "AuthorizationHeaderMalformed": errno.EACCES,
    "BadDigest": errno.EIO,
    "BucketAlreadyExists": errno.EEXIST,
    "BucketAlreadyOwnedByYou": errno.EEXIST,
    "BucketNotEmpty": errno.ENOTEMPTY,
    "ConditionalRequestConflict": errno.EAGAIN,
    "EntityTooLarge": errno.EFBIG,
    "ExpiredToken": errno.EACCES,
    "InvalidToken": errno.EACCES,
    "KeyTooLongError": errno.ENAMETOOLONG,
    "NoSuchUpload": errno.EIO,
    "RequestTimeout": errno.ETIMEDOUT,
}
# A long operation fails after its 200 was sent. Other errors there count as the server's own.
_STATUS_BY_LATE_CODE = {
    "AccessDenied": 403,
    "ConditionalRequestConflict": 409,
    "NoSuchKey": 404,
    "NoSuchUpload": 404,
    "PreconditionFailed": 412,
}
TROUBLE_BY_CODE = {
    **dict.fromkeys(("InternalError", "ServiceUnavailable"), Trouble.UNAVAILABLE),
    **dict.fromkeys(
        (
            *("BandwidthLimitExceeded", "LimitExceededException", "RequestLimitExceeded"),
            *("RequestThrottled", "RequestThrottledException", "SlowDown", "SlowDownRead"),
            *("SlowDownWrite", "ThrottledException", "Throttling", "ThrottlingException"),
            *("TooManyRequests", "TooManyRequestsException"),
        ),
        Trouble.THROTTLED,
    ),
    **dict.fromkeys(
        (
            *("BadDigest", "IncompleteBody", "InvalidReply", "OperationAborted"),
            *("PriorRequestNotComplete", "RequestTimeout", "RequestTimeoutException"),
            "XAmzContentChecksumMismatch",
        ),
        Trouble.GLITCH,
    ),
}


class Reply:
    """The outcome of one attempt. `status` is 0 if the network failed."""

    __slots__ = ("code", "headers", "message", "status", "transfer", "xml")

    def __init__(self, transfer: Transfer, *, expects_xml: bool) -> None:
        self.transfer = transfer
        self.status = 0 if transfer.failure else transfer.status
        self.headers = transfer.headers
        self.code = self.message = ""
        self.xml = _NO_XML
        if (self.status >= 300 and transfer.content) or (expects_xml and self.ok):
            self._read_xml(transfer.content)

    def _read_xml(self, content: bytearray) -> None:
        try:
            # Without the namespace, which some servers leave out, tags are plain names.
            self.xml = ElementTree.fromstring(_NAMESPACE.sub(b"", content.lstrip(), 1))
        except (ElementTree.ParseError, LookupError, ValueError):
            if self.ok:
                self.spoil("the reply is not XML")
            elif plain := _PLAIN_SENTENCE(content.strip()):
                self.message = plain[0].decode()
        if self.xml.tag == "Error":
            self.code = self.xml.findtext("Code", "")
            self.message = self.xml.findtext("Message", "")
            if self.ok:
                self.status = _STATUS_BY_LATE_CODE.get(self.code, 500)
        elif self.ok and self.xml.tag.rpartition("}")[2].lower() == "html":
            self.spoil("the reply is a web page")

    def spoil(self, reason: str) -> None:
        """Count a reply that makes no sense as the server's failure, to be retried."""
        self.status, self.code, self.message = 500, "InvalidReply", reason

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def trouble(self) -> Trouble | None:
        """What kind of passing failure this is, if it is one."""
        if self.status == 503 and self.code not in TROUBLE_BY_CODE:
            return Trouble.THROTTLED  # the reply to a HEAD has no body to say SlowDown in
        return TROUBLE_BY_CODE.get(self.code) or trouble_of(self.transfer.failure, self.status)

    @property
    def may_have_acted(self) -> bool:
        """Whether the server may have carried out the request, though it failed."""
        if self.transfer.failure:
            return self.transfer.may_have_arrived
        return self.status >= 500 and TROUBLE_BY_CODE.get(self.code) is not Trouble.THROTTLED

    @property
    def reason(self) -> str:
        if self.transfer.failure:
            return self.transfer.reason
        said = ": ".join(filter(None, (self.code, self.message)))
        return f"{said} (HTTP {self.status})" if said else f"HTTP {self.status}"

    def error(self, url: str) -> OSError:
        """The built-in error that a failed reply stands for."""
        if self.transfer.failure:
            return self.transfer.network_error(url)
        if self.code == "NoSuchBucket":
            return os_error(errno.ENOENT, url, self.reason, NoSuchBucketError)
        if self.status == 412:
            return file_changed(url, f"The file has changed: {self.reason}")
        return refusal(url, self.code, self.reason, self.status)


_NO_XML = ElementTree.Element("nothing")
_PLAIN_SENTENCE = re.compile(rb"[ -;=?-~]{1,200}").fullmatch
_NAMESPACE = re.compile(rb' xmlns="[^"]*"')


def refusal(url: str, code: str, reason: str, status: int = 0) -> OSError:
    number = _ERRNO_BY_CODE.get(code) or _ERRNO_BY_STATUS.get(status, errno.EIO)
    return os_error(number, url, reason)


def not_a_bucket(url: str, host: str) -> OSError:
    """For a bare 404 about a bucket, which must not pass for a missing file."""
    reason = f"{host} has no such bucket, or is not an S3 server (HTTP 404)"
    return os_error(errno.ENOENT, url, reason, NoSuchBucketError)


def version_of(etag: str | None) -> str | None:
    return etag.removeprefix("W/").strip('"') if etag else None


def describe(url: str, headers: dict[str, str]) -> FileInfo | None:
    """Describe an object by the reply to a HEAD or a GET; None if that hides its size."""
    size = headers.get("content-range", "").rpartition("/")[2] or headers.get("content-length", "")
    if not size.isdecimal():
        return None
    mtime_ns = http_time(headers.get("last-modified", "")) * 10**9
    return FileInfo(url, int(size), mtime_ns, False, version_of(headers.get("etag")))
