"""Passing on who may use a file. fsspec has no call for it, so each filesystem needs its own."""

import contextlib
import errno
import os
from typing import Any

from fsspec.implementations.local import LocalFileSystem

from keelfs.filesystems.posix import permissions as posix


def inherit(fs: Any, file: Any, path: str) -> None:
    """Make an open, empty file no more open than the one at `path`, if there is one."""
    with contextlib.suppress(FileNotFoundError):
        if isinstance(fs, LocalFileSystem):
            posix.inherit(file.fileno(), path, os.stat(path))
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
