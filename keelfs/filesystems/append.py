"""Appending, for backends that can only replace a file on condition."""

import errno
import random
from typing import Protocol

from keelfs.errors import FileChangedError, os_error
from keelfs.filesystems.rules import check_condition, write_all
from keelfs.filesystems.spool import SpooledWriter
from keelfs.filesystems.types import FileInfo, WriteOptions, Writer
from keelfs.tasks.futures import pause

_MAX_RACES = 200
_jitter = random.SystemRandom()  # leaves the program's generator alone, and differs after a fork


class Appendable(Protocol):
    """The methods of `FileSystem` that an append is made of."""

    def file_to_extend(self, url: str, options: WriteOptions) -> FileInfo | None: ...
    def create(self, url: str, options: WriteOptions) -> Writer: ...
    def extend(self, old: FileInfo, options: WriteOptions) -> Writer: ...


def start_append(backend: Appendable, url: str, options: WriteOptions) -> Writer:
    """Keep the new bytes until they have landed, so that a lost race can be run again."""

    def attempt(new: SpooledWriter, *, first: bool) -> FileInfo:
        try:
            old = backend.file_to_extend(url, options)
        except PermissionError:
            # A bucket that cannot be listed says this of a missing file too. Creating it tells.
            if not first or options.if_version is not None:
                raise
            old = None
        check_condition(url, old, options)
        sized = options._replace(size_hint=new.size, caller_retries=True)
        if old is None:
            writer = backend.create(url, sized._replace(overwrite=False))
        elif not new.size:
            return old
        else:
            writer = backend.extend(old, sized._replace(if_version=old.version))
        return write_all(writer, new.chunks())

    def publish(new: SpooledWriter) -> FileInfo:
        for race in range(_MAX_RACES):
            try:
                return attempt(new, first=not race)
            except (FileChangedError, FileExistsError, BlockingIOError):
                if options.if_version is not None:
                    raise
                pause(_jitter.uniform(0, min(0.002 * 2**race, 0.25)))
        raise os_error(errno.EBUSY, url, "Nothing was appended: the file keeps changing")

    return SpooledWriter(url, publish)
