"""Keeping the writers of one file apart when they are on several hosts.

Locks will not do: those on a directory cover one host, and so do all others under mount options
such as `nolock` and `localflock`. This needs only an atomic `rename`.

A writer moves its staging file into a hidden directory that is named after the destination, moves
any other file out of there, makes its check, and renames its file from there into place. One that
has been moved out can no longer do that. So a writer may take over at any time, from one that has
died or one that is only slow, and it waits first only to spare the other a second try.
"""

import contextlib
import errno
import functools
import hashlib
import os
import time
from collections.abc import Callable, Iterator
from stat import S_IMODE, S_ISDIR, S_ISVTX

from keelfs.errors import os_error
from keelfs.filesystems.posix import permissions
from keelfs.filesystems.posix.names import is_staging, new_staging_path
from keelfs.tasks.futures import pause

_PATIENCE_SECONDS = 1.0
_MOUNTS = "/proc/self/mountinfo"
_SHARED_TYPES = frozenset(
    {
        *("beegfs", "ceph", "cifs", "gfs2", "gpfs", "lustre", "nfs", "nfs4", "ocfs2", "panfs"),
        *("smb3", "wekafs", "fuse.ceph-fuse", "fuse.glusterfs", "fuse.juicefs"),
    }
)


@functools.cache
def is_shared(device: int) -> bool:
    """Whether a device holds one of the filesystems that several hosts mount."""
    number = f"{os.major(device)}:{os.minor(device)}"
    with contextlib.suppress(OSError), open(_MOUNTS, errors="replace") as mounts:
        for fields in map(str.split, mounts):
            if fields[2] == number:
                return fields[fields.index("-") + 1] in _SHARED_TYPES
    return False


def replace(staging: str, path: str, check: Callable[[], object]) -> None:
    """Call `check`, and rename `staging` to `path`, with no such rename by another in between."""
    while True:
        with _claim(staging, path) as claimed:
            check()
            with contextlib.suppress(FileNotFoundError):  # another writer has taken over
                return os.replace(claimed, path)


@contextlib.contextmanager
def holding(path: str) -> Iterator[None]:
    """Hold the claim on `path` with a placeholder, while the caller renames another file."""
    os.close(os.open(token := new_staging_path(os.path.dirname(path)), os.O_CREAT | os.O_EXCL))
    try:
        with _claim(token, path):
            yield
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(token)


@contextlib.contextmanager
def _claim(staging: str, path: str) -> Iterator[str]:
    directory, name = os.path.split(path)
    own = os.path.basename(staging)
    digest = hashlib.blake2b(os.fsencode(name), digest_size=8).hexdigest()
    claim_dir = f"{directory}/.keelfs-{digest}.tmp"
    try:
        while True:
            _make_claim_dir(claim_dir, directory)
            try:
                os.rename(staging, f"{claim_dir}/{own}")
                break
            except FileNotFoundError:  # another writer removed it, or else our file is gone
                os.lstat(staging)
        with contextlib.suppress(FileNotFoundError):
            for other in filter(is_staging, os.listdir(claim_dir)):
                if other != own:
                    with contextlib.suppress(FileNotFoundError):
                        os.rename(f"{claim_dir}/{other}", f"{directory}/{other}")
        yield f"{claim_dir}/{own}"
    finally:
        with contextlib.suppress(OSError):
            os.rename(f"{claim_dir}/{own}", staging)
        with contextlib.suppress(OSError):
            os.rmdir(claim_dir)


def _make_claim_dir(claim_dir: str, directory: str) -> None:
    """Create the directory, or return once another writer has had it for long enough."""
    began = time.monotonic()
    while True:
        with contextlib.suppress(FileExistsError):
            os.mkdir(claim_dir, 0o700)
            break
        if (waited := time.monotonic() - began) < _PATIENCE_SECONDS:
            pause(min(waited / 4, 0.02))
            continue
        try:
            os.rmdir(claim_dir)  # if empty, its maker may have died before opening it to others
        except FileNotFoundError:
            pass
        except OSError:
            with contextlib.suppress(FileNotFoundError):
                return _check_trusted(claim_dir, directory)
    with contextlib.suppress(FileNotFoundError):
        descriptor = os.open(claim_dir, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:  # whoever may write beside it must be able to take over
            permissions.inherit(descriptor, directory, os.stat(directory))
            if ~(mode := os.fstat(descriptor).st_mode) & 0o700:
                os.fchmod(descriptor, S_IMODE(mode) | 0o700)
        finally:
            os.close(descriptor)


def _check_trusted(claim_dir: str, directory: str) -> None:
    """In a place like /tmp, another user could swap our file while it is in their directory."""
    found, above = os.lstat(claim_dir), os.stat(directory)
    untrusted = above.st_mode & S_ISVTX and found.st_uid not in (os.geteuid(), above.st_uid)
    if untrusted or not S_ISDIR(found.st_mode):
        reason = f"{os.path.basename(claim_dir)} is in the way of this write"
        raise os_error(errno.EPERM, claim_dir, reason)
