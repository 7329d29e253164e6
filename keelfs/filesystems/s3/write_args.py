"""`write_args`, which has boto3's names, as request headers."""

import base64
import re
from collections.abc import Mapping
from typing import Any

from keelfs.errors import SettingError
from keelfs.filesystems.object_store import write_args
from keelfs.filesystems.object_store.checksums import ALGORITHMS, content_md5
from keelfs.filesystems.object_store.write_args import pick

_SSE = "x-amz-server-side-encryption"
ALGORITHM = "x-amz-checksum-algorithm"
STORAGE_CLASS = "x-amz-storage-class"
_CONTENT = write_args.CONTENT | {"Expires": "expires"}
_HEADERS = _CONTENT | {
    "ACL": "x-amz-acl",
    "BucketKeyEnabled": f"{_SSE}-bucket-key-enabled",
    "ChecksumAlgorithm": ALGORITHM,
    "ExpectedBucketOwner": "x-amz-expected-bucket-owner",
    "GrantFullControl": "x-amz-grant-full-control",
    "GrantRead": "x-amz-grant-read",
    "GrantReadACP": "x-amz-grant-read-acp",
    "GrantWriteACP": "x-amz-grant-write-acp",
    "Metadata": "x-amz-meta-",
    "ObjectLockLegalHoldStatus": "x-amz-object-lock-legal-hold",
    "ObjectLockMode": "x-amz-object-lock-mode",
    "ObjectLockRetainUntilDate": "x-amz-object-lock-retain-until-date",
    "SSECustomerAlgorithm": f"{_SSE}-customer-algorithm",
    "SSECustomerKey": f"{_SSE}-customer-key",
    "SSEKMSEncryptionContext": f"{_SSE}-context",
    "SSEKMSKeyId": f"{_SSE}-aws-kms-key-id",
    "ServerSideEncryption": _SSE,
    "StorageClass": STORAGE_CLASS,
    "Tagging": "x-amz-tagging",
    "WebsiteRedirectLocation": "x-amz-website-redirect-location",
}

# Groups of headers, by what their names start with.
CONTENT = (*_CONTENT.values(), _HEADERS["Metadata"])
STORAGE = (STORAGE_CLASS, _HEADERS["WebsiteRedirectLocation"])
CUSTOMER_KEY = f"{_SSE}-customer-"
ACCESS = (CUSTOMER_KEY, _HEADERS["ExpectedBucketOwner"])
"""Every request for an object's data needs these, reads included."""

_OWN_CLASSES = r".*_.*|GLACIER|OUTPOSTS|SNOW"
# For the names that another store takes too, the values that are S3's and not that store's.
_OWN_VALUES = {
    "gs": {"ACL": r".*-.*", "SSEKMSKeyId": r"(?!projects/).*", "StorageClass": _OWN_CLASSES},
    "az": {"StorageClass": f"{_OWN_CLASSES}|STANDARD"},
}


def for_store(scheme: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out the names and values that S3 knows and another store does not."""
    own = dict.fromkeys(_HEADERS.keys() - {*write_args.CONTENT, "Metadata"}, ".*")
    own |= _OWN_VALUES[scheme]
    return {
        name: value
        for name, value in arguments.items()
        if name not in own or not re.fullmatch(own[name], str(value))
    }


def to_headers(arguments: Mapping[str, Any]) -> dict[str, str]:
    """The headers of a request that creates an object."""
    plain, headers = dict(arguments), {}
    if "SSECustomerKey" in plain:
        secret = key.encode() if isinstance(key := plain["SSECustomerKey"], str) else key
        if not isinstance(secret, bytes) or len(secret) != 32:
            raise SettingError("write_args: SSECustomerKey must be the key's 32 bytes")
        headers[f"{CUSTOMER_KEY}key-md5"] = content_md5(memoryview(secret))["content-md5"]
        plain["SSECustomerKey"] = base64.b64encode(secret).decode()
        plain.setdefault("SSECustomerAlgorithm", "AES256")
    if "ChecksumAlgorithm" in plain:
        plain["ChecksumAlgorithm"] = algorithm = str(plain["ChecksumAlgorithm"]).upper()
        if algorithm not in ALGORITHMS:
            raise SettingError(f"write_args: ChecksumAlgorithm is one of {', '.join(ALGORITHMS)}")
    return headers | write_args.to_headers(plain, _HEADERS)


def source_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Those that let the server read the source of a copy."""
    key = pick(headers, CUSTOMER_KEY).items()
    return {name.replace("x-amz-", "x-amz-copy-source-", 1): text for name, text in key}


def kept_encryption(headers: Mapping[str, str], given: Mapping[str, str]) -> dict[str, str]:
    """An old object's encryption by the server, unless the caller has `given` another kind."""
    if pick(given, CUSTOMER_KEY) or given.get(_SSE) == "AES256":
        return {}
    kept = (_SSE, _HEADERS["SSEKMSKeyId"], _HEADERS["BucketKeyEnabled"])
    return {name: headers[name] for name in kept if name in headers}
