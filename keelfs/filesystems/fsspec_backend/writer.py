"""Writing to a filesystem whose own files publish whatever they hold when they are closed."""

import contextlib
import tempfile
from collections.abc import Callable, Iterable
from typing import Any

from keelfs import tasks
from keelfs.filesystems.fsspec_backend import permissions
from keelfs.filesystems.types import FileInfo, Writer

_STEP = 8 << 20


class SpooledWriter(Writer):
    """Keeps the bytes here until the commit, so that the other side sees no abandoned write."""

    def __init__(self, publish: Callable[[Iterable[bytes]], FileInfo]) -> None:
        self._publish = publish
        # Unbuffered, so that a forked child has nothing to flush into its parent's file.
        self._spool = tempfile.SpooledTemporaryFile(_STEP, buffering=0)  # noqa: SIM115

    def write(self, data: memoryview) -> None:
        while data:
            data = data[self._spool.write(data[:_STEP]) :]

    def commit(self) -> FileInfo:
        with self._spool:
            self._spool.seek(0)
            return self._publish(iter(lambda: self._spool.read(_STEP), b""))

    def abort(self) -> None:
        self._spool.close()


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
