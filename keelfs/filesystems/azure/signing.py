"""Shared Key signatures, and shared access signatures (SAS) for one blob."""

import base64
import hashlib
import hmac
import time
from collections.abc import Mapping

VERSION = "2023-11-03"

_SIGNED_HEADERS = (
    *("content-encoding", "content-language", "content-length", "content-md5", "content-type"),
    *("date", "if-modified-since", "if-match", "if-none-match", "if-unmodified-since", "range"),
)
_PERMISSIONS = {"GET": "r", "HEAD": "r", "PUT": "cw", "DELETE": "d"}
DELEGATION_FIELDS = {
    "skoid": "SignedOid",
    "sktid": "SignedTid",
    "skt": "SignedStart",
    "ske": "SignedExpiry",
    "sks": "SignedService",
    "skv": "SignedVersion",
}
"""The fields of a SAS that describe a user delegation key, with their tags in Azure's reply."""


def _signature(key: bytes, lines: list[str]) -> str:
    # Unlike `hmac.digest`, this keeps the GIL.
    digest = hmac.new(key, "\n".join(lines).encode(), hashlib.sha256).digest()
    return base64.b64encode(digest).decode()


def shared_key(
    key: bytes,
    account: str,
    method: str,
    path: str,
    query: Mapping[str, str],
    headers: Mapping[str, str],
) -> str:
    """Return a request's `Authorization`."""
    own = [name for name in headers if name.startswith("x-ms-")]
    own.sort(key=lambda name: name.replace("_", " "))  # Azure puts `_` before the digits
    lines = [method, *[headers.get(name, "") for name in _SIGNED_HEADERS]]
    lines += [f"{name}:{headers[name]}" for name in own]
    lines += [f"/{account}{path}", *[f"{name}:{query[name]}" for name in sorted(query)]]
    return f"SharedKey {account}:{_signature(key, lines)}"


def time_in(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + seconds))


def blob_sas(
    key: bytes, blob: str, method: str, expiry: str, delegation: Mapping[str, str]
) -> dict[str, str]:
    """Return the query for `account/container/name`. `delegation` describes a user's key."""
    query = {"sp": _PERMISSIONS[method], "se": expiry, "sv": VERSION, "sr": "b", **delegation}
    signer = [*DELEGATION_FIELDS, "saoid", "suoid", "scid"] if delegation else ["si"]
    names = ["sp", "st", "se", "blob", *signer, "sip", "spr", "sv", "sr", "snapshot", "ses"]
    names += ["rscc", "rscd", "rsce", "rscl", "rsct"]
    signed = query | {"blob": f"/blob/{blob}"}
    return query | {"sig": _signature(key, [signed.get(name, "") for name in names])}
