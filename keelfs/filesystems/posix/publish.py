"""Giving a finished file its name in one step."""

import contextlib
import ctypes
import errno
import fcntl
import os
import time
from collections.abc import Iterator

from keelfs import tasks
from keelfs.errors import os_error
from keelfs.filesystems.posix import claims
from keelfs.filesystems.posix.names import absolute
from keelfs.tasks.futures import pause

log = tasks.logger("keelfs")

UNSUPPORTED = frozenset({errno.ENOSYS, errno.ENOTSUP, errno.EINVAL, errno.EPERM})

_renameat2 = getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None)
_AT_FDCWD = -100
_RENAME_NOREPLACE = 1
# Our writers hold the lock for one rename. `flock DIRECTORY COMMAND` holds it for good.
_LOCK_SECONDS = 10.0


def rename_to_free_name(source: str, target: str) -> None:
    """Rename, or raise `FileExistsError`, by the best means that the filesystem has."""
    if _renameat2 is not None:
        old, new = os.fsencode(source), os.fsencode(target)
        if not _renameat2(_AT_FDCWD, old, _AT_FDCWD, new, _RENAME_NOREPLACE):
            return
        if (code := ctypes.get_errno()) not in UNSUPPORTED:
            raise os_error(code, target)
    try:
        os.link(source, target, follow_symlinks=False)  # what NFS offers
    except OSError as error:
        if error.errno not in UNSUPPORTED:
            raise
    else:
        return os.unlink(source)
    with directory_lock(os.path.dirname(target), exclusive=True), claims.holding(absolute(target)):
        if os.path.lexists(target):
            raise os_error(errno.EEXIST, target)
        os.rename(source, target)


def rename_over(source: str, target: str) -> None:
    """Rename, but not between another writer's check of `target` and its own rename."""
    directory = os.path.dirname(absolute(target.rstrip("/") or "/"))
    with directory_lock(directory, exclusive=False):
        if claims.is_shared(os.stat(directory).st_dev) and os.path.isfile(target):
            with claims.holding(absolute(target)):
                os.replace(source, target)
        else:
            os.replace(source, target)


@contextlib.contextmanager
def directory_lock(directory: str, *, exclusive: bool) -> Iterator[None]:
    """Keep a writer that checks and then renames (`exclusive`) apart from the host's others."""
    with contextlib.ExitStack() as held:
        try:
            descriptor = os.open(directory or ".", os.O_RDONLY | os.O_DIRECTORY)
            held.callback(os.close, descriptor)
            _lock(descriptor, directory, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)
            # Closing would not release it while a forked child has the descriptor.
            held.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
        except OSError as error:
            if exclusive:
                reason = f"Cannot lock the directory to decide the write ({error.strerror})"
                raise os_error(errno.ENOTSUP, directory, reason) from error
        yield


def _lock(descriptor: int, directory: str, kind: int) -> None:
    began = time.monotonic()
    while True:
        with contextlib.suppress(BlockingIOError):
            return fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
        if (waited := time.monotonic() - began) >= _LOCK_SECONDS:
            log.warning("Another program keeps the directory %r locked, slowing writes", directory)
            raise os_error(errno.EBUSY, directory, "another program keeps it locked")
        pause(min(waited / 4, 0.05))


def make_parents(directory: str, *, durable: bool) -> None:
    missing = []
    while not os.path.lexists(directory):
        missing.append(directory)
        directory = os.path.dirname(directory)
    for new in reversed(missing):
        with contextlib.suppress(FileExistsError):
            os.mkdir(new)
        if durable:
            sync_directory(os.path.dirname(new))


def sync_directory(directory: str) -> None:
    try:
        descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    except PermissionError:  # a drop box, which may be written but not read
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in UNSUPPORTED:
            raise
    finally:
        os.close(descriptor)
