"""Google's JSON description of an object, to and from the headers that all stores share."""

import re
from collections.abc import Mapping
from typing import Any

from keelfs.filesystems.object_store import write_args
from keelfs.filesystems.object_store.replies import iso_time_ns
from keelfs.filesystems.types import FileInfo

NO_TYPE = "application/octet-stream"
METADATA = "x-goog-meta-"
ACL = "x-goog-acl"
KMS_KEY = "x-goog-encryption-kms-key-name"
MD5 = "content-md5"
STORAGE_CLASS = "x-goog-storage-class"

ARGUMENTS = write_args.CONTENT | {
    "ACL": ACL,
    "Metadata": METADATA,
    "SSEKMSKeyId": KMS_KEY,
    "StorageClass": STORAGE_CLASS,
}
_FIELDS = {header: name[0].lower() + name[1:] for name, header in write_args.CONTENT.items()}
_FIELDS |= {"x-goog-custom-time": "customTime", STORAGE_CLASS: "storageClass"}

is_generation = re.compile(r"[1-9][0-9]{0,18}").fullmatch


def describe(url: str, resource: Mapping[str, Any]) -> FileInfo:
    mtime_ns = iso_time_ns(resource.get("updated", "")[:19])
    if url[-1] == "/":
        return FileInfo(url, 0, mtime_ns, True, None)
    return FileInfo(url, int(resource.get("size", 0)), mtime_ns, False, str(resource["generation"]))


def to_headers(resource: Mapping[str, Any]) -> dict[str, str]:
    found = {header: resource.get(field) for header, field in _FIELDS.items()}
    found[KMS_KEY] = resource.get("kmsKeyName", "").partition("/cryptoKeyVersions/")[0]
    found[MD5] = resource.get("md5Hash")
    # Google's testbench notes a checksum here, and would hold an append to it.
    items = (resource.get("metadata") or {}).items()
    metadata = {METADATA + name: text for name, text in items if not name.startswith("x_emulator_")}
    return {name: text for name, text in found.items() if text} | metadata


def from_headers(headers: Mapping[str, str]) -> dict[str, Any]:
    resource: dict[str, Any] = {"contentType": NO_TYPE}
    resource |= {_FIELDS[name]: headers[name] for name in _FIELDS.keys() & headers}
    names = [name for name in headers if name.startswith(METADATA)]
    if metadata := {name.removeprefix(METADATA): headers[name] for name in names}:
        resource["metadata"] = metadata
    return resource


def query_for(headers: Mapping[str, str], acl_name: str, key_name: str) -> dict[str, str]:
    """What the API takes in the query, where each call has its own names for it."""
    acl = re.sub("-(.)", lambda match: match[1].upper(), headers.get(ACL, ""))
    query = {acl_name: acl, key_name: headers.get(KMS_KEY, "")}
    return {name: text for name, text in query.items() if text}
