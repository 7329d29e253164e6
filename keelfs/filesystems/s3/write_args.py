"""`write_args`, which has boto3's names, as request headers."""

import base64
import datetime
import email.utils
import hashlib
import re
from collections.abc import Mapping
from typing import Any

from keelfs.errors import SettingError

_SSE = "x-amz-server-side-encryption"
_CONTENT = {
    "CacheControl": "cache-control",
    "ContentDisposition": "content-disposition",
    "ContentEncoding": "content-encoding",
    "ContentLanguage": "content-language",
    "ContentType": "content-type",
    "Expires": "expires",
}
_HEADERS = _CONTENT | {
    "ACL": "x-amz-acl",
    "BucketKeyEnabled": f"{_SSE}-bucket-key-enabled",
    "ExpectedBucketOwner": "x-amz-expected-bucket-owner",
    "GrantFullControl": "x-amz-grant-full-control",
    "GrantRead": "x-amz-grant-read",
    "GrantReadACP": "x-amz-grant-read-acp",
    "GrantWriteACP": "x-amz-grant-write-acp",
    "ObjectLockLegalHoldStatus": "x-amz-object-lock-legal-hold",
    "ObjectLockMode": "x-amz-object-lock-mode",
    "ObjectLockRetainUntilDate": "x-amz-object-lock-retain-until-date",
    "SSECustomerAlgorithm": f"{_SSE}-customer-algorithm",
    "SSECustomerKey": f"{_SSE}-customer-key",
    "SSEKMSEncryptionContext": f"{_SSE}-context",
    "SSEKMSKeyId": f"{_SSE}-aws-kms-key-id",
    "ServerSideEncryption": _SSE,
    "StorageClass": "x-amz-storage-class",
    "Tagging": "x-amz-tagging",
    "WebsiteRedirectLocation": "x-amz-website-redirect-location",
}
_HEADER_NAME = re.compile(r"[a-z0-9!#$%&'*+.^_`|~-]+").fullmatch


def _text(name: str, value: Any) -> str:
    if isinstance(value, datetime.datetime):
        utc = value.replace(tzinfo=value.tzinfo or datetime.UTC).astimezone(datetime.UTC)
        return email.utils.format_datetime(utc, True) if name == "Expires" else utc.isoformat()
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if not (text.isascii() and text.isprintable()):
        raise SettingError(f"write_args: {name} must be one line of ASCII text")
    return text.strip()


def to_headers(write_args: Mapping[str, Any]) -> dict[str, str]:
    """The headers of a request that creates an object."""
    headers = {}
    for name, value in write_args.items():
        if name == "Metadata":
            if not isinstance(value, Mapping):
                raise SettingError("write_args: Metadata must map names to text")
            for key, text in value.items():
                if not (isinstance(key, str) and _HEADER_NAME(key.lower())):
                    raise SettingError(f"write_args: {key!r} cannot be a metadata name")
                headers[f"x-amz-meta-{key.lower()}"] = _text(name, text)
        elif name == "SSECustomerKey":
            secret = value.encode() if isinstance(value, str) else value
            if not isinstance(secret, bytes) or len(secret) != 32:
                raise SettingError("write_args: SSECustomerKey must be the key's 32 bytes")
            digest = hashlib.md5(secret, usedforsecurity=False).digest()
            headers[_HEADERS[name]] = base64.b64encode(secret).decode()
            headers[_HEADERS[name] + "-md5"] = base64.b64encode(digest).decode()
            headers.setdefault(_HEADERS["SSECustomerAlgorithm"], "AES256")
        elif name in _HEADERS:
            headers[_HEADERS[name]] = _text(name, value)
        else:
            known = ", ".join(sorted([*_HEADERS, "Metadata"]))
            raise SettingError(f"write_args: unknown name {name!r}; known names: {known}")
    return headers


def access_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Those that every request for the object's data needs, reads included."""
    wanted = (f"{_SSE}-customer-", "x-amz-expected-bucket-owner")
    return {name: text for name, text in headers.items() if name.startswith(wanted)}


def source_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Those that let the server read the source of a copy."""
    return {
        name.replace("x-amz-", "x-amz-copy-source-", 1): text
        for name, text in headers.items()
        if name.startswith(f"{_SSE}-customer-")
    }


def content_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Those that describe an object, and stay with it through a copy or an append."""
    return {
        name: text
        for name, text in headers.items()
        if name in _CONTENT.values() or name.startswith("x-amz-meta-")
    }


def storage_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Those that say how an object is stored and served, which an append or a move keeps."""
    kept = (_HEADERS["StorageClass"], _HEADERS["WebsiteRedirectLocation"])
    return {name: headers[name] for name in kept if name in headers}


def encryption_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Those that say how the server encrypts an object."""
    kept = (_SSE, _HEADERS["SSEKMSKeyId"], _HEADERS["BucketKeyEnabled"])
    return {name: headers[name] for name in kept if name in headers}


def scratch_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Those that suit an object that is deleted at once: no lock, and no archive's minimum term."""
    unfit = ("x-amz-object-lock-", _HEADERS["StorageClass"])
    return {name: text for name, text in headers.items() if not name.startswith(unfit)}


def laid_over(inherited: Mapping[str, str], given: Mapping[str, str]) -> dict[str, str]:
    """Add the caller's headers to an old object's. Two kinds of encryption do not mix."""
    if any(name.startswith(_SSE) for name in given) and given.get(_SSE) != inherited.get(_SSE):
        inherited = {name: text for name, text in inherited.items() if not name.startswith(_SSE)}
    return {**inherited, **given}
