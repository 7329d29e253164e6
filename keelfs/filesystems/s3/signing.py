"""Signature Version 4. The same output as botocore's signer, in a tenth of the time."""

import functools
import hashlib
import hmac
import time
from collections.abc import Mapping
from typing import Protocol
from urllib.parse import quote

EMPTY_PAYLOAD = hashlib.sha256().hexdigest()
UNSIGNED_PAYLOAD = "UNSIGNED-PAYLOAD"


class Keys(Protocol):
    access_key: str
    secret_key: str
    token: str | None


def encode_query(query: Mapping[str, str]) -> str:
    """Encode a query the one way that serves both the URL and the signature."""
    return "&".join([f"{name}={quote(query[name], safe='')}" for name in sorted(query)])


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
    scope = f"{stamp[:8]}/{region}/s3/aws4_request"
    digest = hashlib.sha256(request.encode()).hexdigest()
    signer = _signer(keys.secret_key, stamp[:8], region).copy()
    signer.update(f"AWS4-HMAC-SHA256\n{stamp}\n{scope}\n{digest}".encode())
    headers["authorization"] = (
        f"AWS4-HMAC-SHA256 Credential={keys.access_key}/{scope}, "
        f"SignedHeaders={signed}, Signature={signer.hexdigest()}"
    )
