"""Azure copies a blob in the background, and adlfs returns as soon as it has begun."""

import errno
from typing import Any

from fsspec.asyn import sync

from keelfs.tasks.futures import pause

_LONGEST_PAUSE = 2.0


def wait_for_copy(fs: Any, path: str) -> None:
    """Return once the copy to `path` is whole. Azure itself ends a copy that cannot finish."""
    container, name, _ = fs.split_path(path)
    blob, seconds = fs.service_client.get_blob_client(container, name), 0.02
    while (copy := sync(fs.loop, blob.get_blob_properties).copy).status == "pending":
        pause(seconds := min(seconds * 2, _LONGEST_PAUSE))
    if copy.status not in (None, "success"):
        raise OSError(
            errno.EIO, f"The server's copy ended as {copy.status}: {copy.status_description}"
        )
