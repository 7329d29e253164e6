"""Writing to a filesystem whose own files publish whatever they hold when they are closed."""

import contextlib
from collections.abc import Iterable
from typing import Any

from keelfs import tasks
from keelfs.filesystems.fsspec_backend import permissions


def upload(fs: Any, path: str, chunks: Iterable[bytes], *, replacing: str | None = None) -> int:
    """Write a file and return its size. After a failure it is not closed, which would publish it.

    A file that is `replacing` another path gets its permissions first. SFTP then does not wait
    for each reply, and the caller has to check the size.
    """
    file, size = fs.open(path, "wb"), 0
    try:
        if replacing is not None:
            permissions.inherit(fs, file, replacing)
            if hasattr(file, "set_pipelined"):
                file.set_pipelined()
        for chunk in chunks:
            tasks.check_cancelled()
            file.write(chunk)
            size += len(chunk)
        file.close()
        return size
    except BaseException:
        with contextlib.suppress(Exception):
            file.discard()
        with contextlib.suppress(AttributeError):
            file.closed = True  # or its finaliser would close it
        raise
