"""What a reply means: its XML, its file description, or the error that it stands for."""

import calendar
import email.utils
import errno
import functools
import re
from xml.etree import ElementTree

import pycurl

from keelfs.errors import NoSuchBucketError, file_changed, os_error, redact
from keelfs.filesystems.s3.exchange import Exchange
from keelfs.filesystems.types import FileInfo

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
_ERRNO_BY_CURL_CODE = {
    pycurl.E_COULDNT_CONNECT: errno.ECONNREFUSED,
    pycurl.E_OPERATION_TIMEDOUT: errno.ETIMEDOUT,
    pycurl.E_COULDNT_RESOLVE_HOST: errno.EHOSTUNREACH,
    pycurl.E_COULDNT_RESOLVE_PROXY: errno.EHOSTUNREACH,
}
# A long operation fails after its 200 was sent. Other errors there count as the server's own.
_STATUS_BY_LATE_CODE = {
    "AccessDenied": 403,
    "ConditionalRequestConflict": 409,
    "NoSuchKey": 404,
    "NoSuchUpload": 404,
    "PreconditionFailed": 412,
}
_RETRY_STATUSES = frozenset({408, 429, 500, 502, 503, 504})
RETRY_CODES = frozenset(
    {
        "BadDigest",
        "IncompleteBody",
        "InternalError",
        "OperationAborted",
        "RequestTimeout",
        "ServiceUnavailable",
        "SlowDown",
        "XAmzContentChecksumMismatch",
    }
)
_NEVER_CONNECTED = frozenset(_ERRNO_BY_CURL_CODE) - {pycurl.E_OPERATION_TIMEDOUT}
_HOPELESS_CURL_CODES = frozenset(
    {
        pycurl.E_FAILED_INIT,
        pycurl.E_PEER_FAILED_VERIFICATION,
        pycurl.E_SSL_CACERT_BADFILE,
        pycurl.E_SSL_CERTPROBLEM,
        pycurl.E_UNSUPPORTED_PROTOCOL,
        pycurl.E_URL_MALFORMAT,
    }
)


class Reply:
    """The outcome of one attempt. `status` is 0 if the network failed."""

    __slots__ = ("code", "curl_code", "headers", "message", "status", "xml")

    def __init__(self, exchange: Exchange, *, expects_xml: bool) -> None:
        self.curl_code = exchange.curl_code
        self.status = 0 if exchange.curl_code else exchange.status
        self.headers = exchange.headers
        self.code = ""
        self.message = exchange.curl_message
        self.xml = _NO_XML
        if (self.status >= 300 and exchange.content) or (expects_xml and self.ok):
            self._read_xml(exchange.content)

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
    def transient(self) -> bool:
        if self.curl_code:
            return self.curl_code not in _HOPELESS_CURL_CODES
        return self.status in _RETRY_STATUSES or self.code in RETRY_CODES

    @property
    def may_have_acted(self) -> bool:
        """Whether the server may have carried out the request, though it failed."""
        if self.curl_code:
            return self.transient and self.curl_code not in _NEVER_CONNECTED
        return self.status >= 500 and self.code != "SlowDown"

    @property
    def reason(self) -> str:
        if self.curl_code == pycurl.E_PEER_FAILED_VERIFICATION:
            return f"{self.message} (the setting ca_bundle names the authorities to trust)"
        if self.curl_code:
            return _PASSWORD.sub("***@", redact(self.message))  # libcurl quotes a proxy's URL
        said = ": ".join(filter(None, (self.code, self.message)))
        return f"{said} (HTTP {self.status})" if said else f"HTTP {self.status}"

    def error(self, url: str, host: str = "") -> OSError:
        """The built-in error that a failed reply stands for."""
        if self.curl_code:
            code = _ERRNO_BY_CURL_CODE.get(self.curl_code, errno.ECONNABORTED)
            kind = ConnectionError if code == errno.EHOSTUNREACH else OSError
            return os_error(code, url, f"The connection to {host} failed: {self.reason}", kind)
        if self.code == "NoSuchBucket":
            return os_error(errno.ENOENT, url, self.reason, NoSuchBucketError)
        if self.status == 412:
            return file_changed(url, f"The file has changed: {self.reason}")
        return refusal(url, self.code, self.reason, self.status)


_NO_XML = ElementTree.Element("nothing")
_PLAIN_SENTENCE = re.compile(rb"[ -;=?-~]{1,200}").fullmatch
_PASSWORD = re.compile(r"(?<=')[^'/]*@")
_NAMESPACE = re.compile(rb' xmlns="[^"]*"')


def refusal(url: str, code: str, reason: str, status: int = 0) -> OSError:
    number = _ERRNO_BY_CODE.get(code) or _ERRNO_BY_STATUS.get(status, errno.EIO)
    return os_error(number, url, reason)


def not_a_bucket(url: str, host: str) -> OSError:
    """For a bare 404 about a bucket, which must not pass for a missing file."""
    reason = f"{host} has no such bucket, or is not an S3 server (HTTP 404)"
    return os_error(errno.ENOENT, url, reason, NoSuchBucketError)


@functools.lru_cache(256)
def http_time(text: str) -> int:
    """An HTTP date as a Unix time; 0 if there is none."""
    parsed = email.utils.parsedate(text)
    return calendar.timegm(parsed) if parsed else 0


def version_of(etag: str | None) -> str | None:
    return etag.removeprefix("W/").strip('"') if etag else None


def describe(url: str, headers: dict[str, str]) -> FileInfo | None:
    """Describe an object by the reply to a HEAD or a GET; None if that hides its size."""
    size = headers.get("content-range", "").rpartition("/")[2] or headers.get("content-length", "")
    if not size.isdecimal():
        return None
    mtime_ns = http_time(headers.get("last-modified", "")) * 10**9
    return FileInfo(url, int(size), mtime_ns, False, version_of(headers.get("etag")))
