"""Signature Version 4. The same output as botocore's signer, in a tenth of the time."""

import functools
import hashlib
import hmac
import time
from typing import Protocol

from keelfs.filesystems.object_store.requests import encode_query

EMPTY_PAYLOAD = hashlib.sha256().hexdigest()
UNSIGNED_PAYLOAD = "UNSIGNED-PAYLOAD"


class Keys(Protocol):
    access_key: str
    secret_key: str
    token: str | None


@functools.lru_cache(32)
def _signer(secret: str, day: str, region: str) -> hmac.HMAC:
    key = f"AWS4{secret}".encode()
    for part in (day, region, "s3", "aws4_request"):
        key = hmac.digest(key, part.encode(), "sha256")
    return hmac.new(key, digestmod="sha256")


@functools.lru_cache(2)
def _timestamp(second: int) -> str:
    return time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(second))


def sign(
    method: str, path: str, query: str, headers: dict[str, str], keys: Keys, region: str, now: float
) -> None:
    """Add the signature to `headers`, which have lower-case names and hold the payload's hash."""
    headers["x-amz-date"] = stamp = _timestamp(int(now))
    if keys.token:
        headers["x-amz-security-token"] = keys.token
    names = sorted(headers)
    signed = ";".join(names)
    lines = "".join([f"{name}:{' '.join(headers[name].split())}\n" for name in names])
    request = f"{method}\n{path}\n{query}\n{lines}\n{signed}\n{headers['x-amz-content-sha256']}"
    headers["authorization"] = (
        f"AWS4-HMAC-SHA256 Credential={keys.access_key}/{_scope(stamp, region)}, "
        f"SignedHeaders={signed}, Signature={_signature(request, keys, stamp, region)}"
    )


def sign_query(
    method: str, host: str, path: str, query: dict[str, str], keys: Keys, region: str, now: float
) -> None:
    """Add the signature to the `query` of a URL that is handed out."""
    query["X-Amz-Date"] = stamp = _timestamp(int(now))
    query["X-Amz-Credential"] = f"{keys.access_key}/{_scope(stamp, region)}"
    query |= {"X-Amz-Algorithm": "AWS4-HMAC-SHA256", "X-Amz-SignedHeaders": "host"}
    if keys.token:
        query["X-Amz-Security-Token"] = keys.token
    request = f"{method}\n{path}\n{encode_query(query)}\nhost:{host}\n\nhost\n{UNSIGNED_PAYLOAD}"
    query["X-Amz-Signature"] = _signature(request, keys, stamp, region)


def _scope(stamp: str, region: str) -> str:
    return f"{stamp[:8]}/{region}/s3/aws4_request"


def _signature(request: str, keys: Keys, stamp: str, region: str) -> str:
    digest = hashlib.sha256(request.encode()).hexdigest()
    signer = _signer(keys.secret_key, stamp[:8], region).copy()
    signer.update(f"AWS4-HMAC-SHA256\n{stamp}\n{_scope(stamp, region)}\n{digest}".encode())
    return signer.hexdigest()
