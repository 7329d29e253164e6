"""Writing local files: staged beside the destination, or in place."""

import contextlib
import errno
import functools
import io
import os
import time
from stat import S_ISDIR, S_ISREG

from keelfs import tasks
from keelfs.errors import os_error
from keelfs.filesystems.posix import claims, permissions, publish
from keelfs.filesystems.posix.names import absolute, describe, local_path, naming, new_staging_path
from keelfs.filesystems.rules import check_condition
from keelfs.filesystems.types import FileInfo, WriteOptions, Writer

# These may look like regular files, but a new file of the same name would not be the same thing.
_KERNEL_NAMES = ("/dev/std", "/dev/fd/", "/proc/", "/sys/")
_HINT = "the setting atomic_writes=False writes in place instead"


class _Target:
    """A destination, as it is when the writer opens."""

    def __init__(self, url: str, options: WriteOptions) -> None:
        self.url, self.options = url, options
        path = local_path(url)
        self.path = absolute(path)  # the working directory may change before the commit
        follows = options.follow_symlinks and not options.moving  # a rename replaces a link too
        self.replaces_link = not follows and os.path.islink(self.path)
        found = self.look() if options.conditional or not self.replaces_link else None
        # A file that replaces a link takes nothing from the one that the link leads to.
        self.status = None if self.replaces_link else found
        if path.endswith("/") or (self.status and S_ISDIR(self.status.st_mode)):
            raise os_error(errno.EISDIR, url)
        self.special = self.path.startswith(_KERNEL_NAMES) or bool(
            self.status and not S_ISREG(self.status.st_mode)
        )
        if not self.special and os.path.islink(self.path):
            if not options.overwrite:  # a link that leads nowhere
                raise os_error(errno.EEXIST, url)
            if not self.replaces_link:
                self.path = os.path.realpath(self.path)
        self.directory = os.path.dirname(self.path)

    def look(self) -> os.stat_result | None:
        """Return what is there now, if the write may replace it."""
        try:
            status = os.stat(self.path)
        except FileNotFoundError:
            status = None
        check_condition(self.url, status and describe(self.url, status), self.options)
        return status

    def open(self, path: str, flags: int, mode: int) -> io.FileIO:
        flags |= os.O_WRONLY | os.O_CREAT
        try:
            descriptor = os.open(path, flags, mode)
        except FileNotFoundError:
            publish.make_parents(self.directory, durable=self.options.durable)
            descriptor = os.open(path, flags, mode)
        return io.FileIO(descriptor, "w")

    def write(self, file: io.FileIO, data: memoryview) -> None:
        with naming(self.url):
            while data:
                data = data[os.write(file.fileno(), data) :]


def _access(status: os.stat_result) -> tuple[int, ...]:
    """What changes when a file's permissions do. An ACL shows only in the change time."""
    return status.st_mode, status.st_uid, status.st_gid, status.st_ctime_ns


class StagedWriter(Writer):
    """Writes a hidden file, and renames it over the destination."""

    seekable = True

    def __init__(self, target: _Target, mode: int, moved: str | None) -> None:
        self._target, self._moved = target, moved
        old = target.status
        denied = old and not os.access(target.path, os.W_OK, effective_ids=True)
        if denied and os.path.exists(target.path):  # else it has been deleted just now
            raise os_error(errno.EACCES, target.url)
        self._staging = new_staging_path(target.directory)
        mode = 0o600 if old or moved else mode  # private, until it has the other file's permissions
        try:
            self.file = target.open(self._staging, os.O_EXCL, mode)
        except PermissionError as error:
            if old:
                error.strerror = f"Cannot create a staging file in the directory; {_HINT}"
            raise
        try:
            self._prove_rename()
            if moved:
                permissions.inherit(self.file.fileno(), moved, os.stat(moved))
            elif old:
                self._inherit(old)
        except BaseException:
            self.abort()
            raise

    def _prove_rename(self) -> None:
        """Find out now, not after hours of writing, that the mount cannot rename."""
        second_name = new_staging_path(self._target.directory)
        try:
            os.replace(self._staging, second_name)
        except OSError as error:
            error.strerror = f"This mount cannot rename files ({error.strerror}); {_HINT}"
            raise
        self._staging = second_name

    def _inherit(self, old: os.stat_result) -> None:
        with contextlib.suppress(FileNotFoundError):  # deleted just now, so ours stays private
            permissions.inherit(self.file.fileno(), self._target.path, old)

    def _replaced(self) -> os.stat_result | None:
        """Describe what the commit replaces, and follow any `chmod` of it since opening."""
        try:
            now = os.lstat(self._target.path)
        except FileNotFoundError:
            return None
        old = self._target.status
        if S_ISREG(now.st_mode) and not self._moved and (not old or _access(old) != _access(now)):
            with contextlib.suppress(OSError):
                os.fchmod(self.file.fileno(), 0o600)
            self._inherit(now)
        return now

    def write(self, data: memoryview) -> None:
        self._target.write(self.file, data)

    def seek(self, position: int) -> None:
        self.file.seek(position)

    def commit(self) -> FileInfo:
        target, options = self._target, self._target.options
        with naming(target.url), self.file:
            # The kernel's clock is too coarse to tell quick writes apart when inodes are reused.
            with contextlib.suppress(OSError):
                os.utime(self.file.fileno(), ns=(now := time.time_ns(), now))
            old = self._replaced() if options.overwrite else None
            if options.durable or old:
                os.fsync(self.file.fileno())
            # NFS reports a failed write on close, and that must come before the rename.
            os.close(os.dup(self.file.fileno()))
            tasks.check_cancelled()
            if options.overwrite:
                self._replace(shared=old is not None and claims.is_shared(old.st_dev))
            else:
                publish.rename_to_free_name(self._staging, target.path)
            if options.durable:
                publish.sync_directory(target.directory)
            return describe(target.url, os.fstat(self.file.fileno()))

    def _replace(self, *, shared: bool) -> None:
        target, conditional = self._target, self._target.options.conditional

        def check() -> None:
            if conditional and shared:  # opening makes NFS ask the server, where `stat` need not
                with contextlib.suppress(OSError):
                    os.close(os.open(target.path, os.O_RDONLY | os.O_NONBLOCK))
            if conditional:
                target.look()

        with publish.directory_lock(target.directory, exclusive=conditional):
            try:
                if conditional or shared:
                    claims.replace(self._staging, target.path, check)
                else:
                    os.replace(self._staging, target.path)
            except OSError as error:
                if error.errno == errno.EBUSY:
                    error.strerror = f"The file is a mount point and cannot be replaced; {_HINT}"
                raise

    def abort(self) -> None:
        with contextlib.suppress(OSError):
            self.file.close()
        with contextlib.suppress(OSError):
            os.unlink(self._staging)


class InPlaceWriter(Writer):
    """Writes straight to the destination: appends, devices, pipes and `atomic_writes=False`."""

    in_place = True

    def __init__(self, target: _Target, flags: int, mode: int) -> None:
        self._target = target
        self._open = functools.partial(target.open, target.path, flags, mode)
        # An append that is given up before its first byte leaves no empty file.
        postponed = flags == os.O_APPEND and target.status is None
        self._file = None if postponed else self._open()

    def write(self, data: memoryview) -> None:
        if self._file is None:
            with naming(self._target.url):
                self._file = self._open()
        self._target.write(self._file, data)

    def commit(self) -> FileInfo:
        with naming(self._target.url), self._file or self._open() as file:
            if self._target.options.durable and not self._target.special:
                os.fsync(file.fileno())
                publish.sync_directory(self._target.directory)
            return describe(self._target.url, os.fstat(file.fileno()))

    def abort(self) -> None:
        if self._file:
            with contextlib.suppress(OSError):
                self._file.close()


def create(
    url: str, options: WriteOptions, atomic: bool, mode: int = 0o666, moved: str | None = None
) -> Writer:
    """Start a file. It has the permissions of the file at the path `moved`, if that is given."""
    with naming(url):
        target = _Target(url, options)
        if atomic and not target.special:
            return StagedWriter(target, mode, moved)
        if options.if_version is not None:
            raise os_error(errno.ENOTSUP, url, "A write in place cannot decide if_version")
        if target.replaces_link and not target.special:
            os.unlink(target.path)
        return InPlaceWriter(target, os.O_TRUNC if options.overwrite else os.O_EXCL, mode)


def append(url: str, options: WriteOptions) -> Writer:
    with naming(url):
        return InPlaceWriter(_Target(url, options), os.O_APPEND, 0o666)
