"""Appending, for backends that can only replace a file on condition."""

import errno
import random
import tempfile
from typing import TYPE_CHECKING

from keelfs.errors import FileChangedError, os_error
from keelfs.filesystems.rules import check_condition, write_all
from keelfs.filesystems.types import FileInfo, WriteOptions, Writer
from keelfs.tasks.futures import pause

if TYPE_CHECKING:
    from keelfs.filesystems.base import FileSystem

_STEP = 8 << 20
_MAX_RACES = 200


class AppendWriter(Writer):
    """Keeps the new bytes until they have landed, so that a lost race can be run again."""

    def __init__(self, backend: "FileSystem", url: str, options: WriteOptions) -> None:
        self._backend = backend
        self._url = url
        self._options = options
        # Unbuffered, so that a forked child has nothing to flush into its parent's file.
        self._spool = tempfile.SpooledTemporaryFile(_STEP, buffering=0)  # noqa: SIM115
        self._size = 0

    def write(self, data: memoryview) -> None:
        self._size += len(data)
        while data:
            data = data[self._spool.write(data[:_STEP]) :]

    def commit(self) -> FileInfo:
        with self._spool:
            for race in range(_MAX_RACES):
                try:
                    return self._attempt()
                except (FileChangedError, FileExistsError, BlockingIOError):
                    if self._options.if_version is not None:
                        raise
                    pause(random.uniform(0, min(0.002 * 2**race, 0.25)))
        raise os_error(errno.EBUSY, self._url, "Nothing was appended: the file keeps changing")

    def _attempt(self) -> FileInfo:
        old = self._backend.find_entry(self._url)
        if old and old.is_dir:
            if not self._backend.capabilities.flat:
                raise os_error(errno.EISDIR, self._url)
            old = None
        check_condition(self._url, old, self._options)
        options = self._options._replace(size_hint=self._size, once=True)
        if old is None:
            writer = self._backend.create(self._url, options._replace(overwrite=False))
        elif not self._size:
            return old
        else:
            writer = self._backend.extend(old, options._replace(if_version=old.version))
        self._spool.seek(0)
        return write_all(writer, map(memoryview, iter(lambda: self._spool.read(_STEP), b"")))

    def abort(self) -> None:
        self._spool.close()
