"""Calls on an fsspec filesystem, with what it takes for each to keep keelfs's promises."""

import contextlib
import errno
import glob
import os
from collections.abc import Iterable
from typing import Any

from fsspec.implementations.local import LocalFileSystem

from keelfs import tasks
from keelfs.errors import is_absence
from keelfs.filesystems.posix import permissions
from keelfs.filesystems.posix.names import new_staging_path


def forget(fs: Any, path: str) -> None:
    """fsspec's listings never expire, and `info` is answered from the parent's."""
    fs.invalidate_cache(path)
    with contextlib.suppress(ValueError):  # on the Hub, a bucket's parent is no path
        fs.invalidate_cache(fs._parent(path))


def read(fs: Any, path: str, offset: int, size: int) -> bytes:
    if fs.async_impl:
        data: bytes = fs.cat_file(path, start=offset, end=offset + size)
        return data
    with fs.open(path, "rb", cache_type="none") as file:  # or it would read megabytes ahead
        if hasattr(file, "readv"):  # SFTP, whose `read` waits for each 32 KiB in turn
            size = min(size, file.stat().st_size - offset)
            return b"".join(file.readv([(offset, size)])) if size > 0 else b""
        file.seek(offset)
        pieces = []
        while size > 0 and (piece := file.read(size)):
            pieces.append(piece)
            size -= len(piece)
    return b"".join(pieces)


def upload(fs: Any, path: str, chunks: Iterable[bytes], *, replacing: str | None = None) -> int:
    """Write a file and return its size. After a failure it is not closed, which would publish it.

    A file that is `replacing` another path gets its permissions first. SFTP then does not wait
    for each reply, and the caller has to check the size.
    """
    file, size = fs.open(path, "wb"), 0
    try:
        if replacing is not None:
            _inherit(fs, file, replacing)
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


def _inherit(fs: Any, file: Any, path: str) -> None:
    """Make an open, empty file no more open than the one at `path`, if there is one."""
    # fsspec has no call for it, so each filesystem needs its own.
    with contextlib.suppress(FileNotFoundError):
        if isinstance(fs, LocalFileSystem):
            permissions.inherit(file.fileno(), path, os.stat(path))
        elif hasattr(file, "sftp"):
            _inherit_over_sftp(file, file.sftp.stat(path))


def _inherit_over_sftp(file: Any, old: Any) -> None:
    if old.st_mode is None:
        return
    new, mode = file.stat(), old.st_mode & 0o777
    if (new.st_uid, new.st_gid) != (old.st_uid, old.st_gid):
        for owner in (old.st_uid, new.st_uid):  # a member may keep the group; only root, the owner
            with contextlib.suppress(OSError):
                file.chown(owner, old.st_gid)
                break
        if file.stat().st_gid != old.st_gid:  # people move between "group" and "others", both ways
            mode = mode & 0o700 | (mode >> 3 & mode & 0o7) * 0o011
    if new.st_mode & 0o777 != mode:
        try:
            file.chmod(mode)
        except OSError as error:
            if new.st_mode & ~mode & 0o077:
                reason = "The file's mode cannot be kept; atomic_writes=False writes in place"
                raise OSError(errno.EPERM, reason) from error


def upload_beside(fs: Any, path: str, chunks: Iterable[bytes]) -> None:
    staging = new_staging_path(path.rpartition("/")[0])
    if "/" not in path:
        staging = staging.removeprefix("/")
    try:
        size = upload(fs, staging, chunks, replacing=path)
        forget(fs, staging)
        if fs.info(staging).get("size") not in (size, None):
            raise OSError(errno.EIO, "The server has not stored all that was sent")
        move(fs, staging, path)
    except BaseException:
        with contextlib.suppress(Exception):
            remove(fs, staging)
        raise


def move(fs: Any, old: str, new: str) -> None:
    fs.mv(old, new)
    forget(fs, old)
    try:
        fs.info(old)
    except OSError as error:
        if is_absence(error):
            return
        raise
    # HDFS answers a rename onto an existing name with a success that says "false".
    raise OSError(errno.EIO, "The file was not renamed; atomic_writes=False writes in place")


def remove(fs: Any, path: str) -> None:
    try:
        fs.rm_file(path)
    except NotImplementedError:
        if glob.has_magic(path):  # `rm` would take it for a pattern
            raise
        fs.rm(path)
