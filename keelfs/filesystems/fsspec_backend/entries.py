"""From an fsspec `info` dict, whose keys each filesystem names its own way, to a `FileInfo`."""

import contextlib
import datetime
from collections.abc import Mapping
from typing import Any

from keelfs.filesystems.types import FileInfo

# Those that change with the content, best first.
_VERSION_KEYS = (
    *("generation", "ETag", "etag", "blob_id", "xet_hash", "sha", "hex", "md5Hash", "md5", "CRC"),
)
_TIME_KEYS = (
    *("mtime", "LastModified", "last_modified", "updated", "modified", "modificationTime"),
    *("modify", "created"),
)


def _nanoseconds(key: str, value: Any) -> int:
    if isinstance(value, int | float):
        return int(value * (10**6 if key == "modificationTime" else 10**9))
    with contextlib.suppress(ValueError):
        if key == "modify":  # FTP
            value = datetime.datetime.strptime(value[:14] + "Z", "%Y%m%d%H%M%S%z")
        elif isinstance(value, str):
            value = datetime.datetime.fromisoformat(value)
    return int(value.timestamp() * 10**9) if isinstance(value, datetime.datetime) else 0


def describe(url: str, entry: Mapping[str, Any]) -> FileInfo:
    mtime = next((_nanoseconds(key, entry[key]) for key in _TIME_KEYS if entry.get(key)), 0)
    if entry["type"] == "directory":
        return FileInfo(url, 0, mtime, True, None)
    size = int(entry["size"])
    version = next((str(entry[key]).strip('"') for key in _VERSION_KEYS if entry.get(key)), None)
    if version is None and mtime:
        version = f"{mtime}-{size}"
    return FileInfo(url, size, mtime, False, version)


def is_link(entry: Mapping[str, Any]) -> bool:
    return bool(entry.get("islink")) or entry["type"] == "link"
