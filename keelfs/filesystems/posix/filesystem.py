"""The POSIX backend."""

import contextlib
import errno
import os
import shutil
from collections.abc import Callable, Iterator

from keelfs import tasks, urls
from keelfs.errors import file_changed, os_error
from keelfs.filesystems.base import FileSystem, tick_of
from keelfs.filesystems.posix import permissions, publish, removing, writer
from keelfs.filesystems.posix.names import absolute, describe, is_staging, local_path, naming
from keelfs.filesystems.posix.reader import PosixFile
from keelfs.filesystems.types import Capabilities, FileInfo, WriteOptions, Writer

_COPY_STEP = 32 << 20


class PosixFileSystem(FileSystem):
    """Local and mounted files."""

    capabilities = Capabilities(conditional_writes=True, directories=True)

    def path(self, url: str) -> str:
        return local_path(url)

    def key(self, url: str) -> str:
        path = local_path(url)
        # `link/..` is not the directory that holds `link`, so only the kernel can shorten it.
        key = os.path.realpath(path) if ".." in path else os.path.abspath(path)
        return urls.as_directory(key) if path.endswith("/") else key

    def resolve(self, url: str) -> str:
        return os.path.realpath(local_path(url))

    def is_link(self, url: str) -> bool:
        return os.path.islink(local_path(url))

    def version_lag(self, info: FileInfo) -> float:
        # The version ends in the change time. An even second may be FAT's, which has no odd ones.
        changed = int((info.version or "0").rpartition("-")[2])
        return 2.0 if changed % (2 * 10**9) == 0 else tick_of(changed)

    def stat(self, url: str) -> FileInfo:
        try:
            return describe(url, os.stat(local_path(url)))
        except OSError as error:
            error.filename = url
            raise

    def scandir(self, url: str) -> list[FileInfo]:
        return self.scandir_prefix(url, "")

    def scandir_prefix(self, url: str, prefix: str) -> list[FileInfo]:
        directory = urls.as_directory(url)
        found = []
        with naming(url), os.scandir(local_path(url)) as entries:
            for entry in entries:
                name = entry.name
                if not name.startswith(prefix) or (name[0] == "." and is_staging(name)):
                    continue
                try:
                    status = entry.stat()
                except OSError:
                    try:
                        status = entry.stat(follow_symlinks=False)  # a broken link
                    except FileNotFoundError:  # deleted just now
                        continue
                found.append(describe(directory + name, status))
        return found

    def names(self, url: str) -> tuple[list[str], list[str]]:
        directories, files = [], []
        with naming(url), os.scandir(local_path(url)) as entries:
            for entry in entries:
                name = entry.name
                if name[0] == "." and is_staging(name):
                    continue
                # Only a link takes a system call to tell, and only that can fail.
                if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                    directories.append(name)
                else:
                    files.append(name)
        return directories, files

    def open_direct(self, url: str) -> PosixFile:
        return PosixFile(url)

    def _open_at(self, url: str, version: str | None) -> PosixFile:
        file = PosixFile(url)
        if version is not None and file.info.version != version:
            file.close()
            raise file_changed(url)
        return file

    def read_into(self, url: str, offset: int, buffer: memoryview, version: str | None) -> int:
        with self._open_at(url, version) as file, naming(url):
            wanted = buffer[: max(file.info.size - offset, 0)]
            file.fill(offset, [wanted])
            file.check_unchanged()
        return len(wanted)

    def create(self, url: str, options: WriteOptions) -> Writer:
        return writer.create(url, options, self.settings.atomic_writes)

    def append(self, url: str, options: WriteOptions) -> Writer:
        if options.if_version is not None:  # only a replacement can be decided in one step
            return super().append(url, options)
        return writer.append(url, options)

    def copy(
        self, source: FileInfo, url: str, options: WriteOptions, progress: Callable[[int], object]
    ) -> FileInfo:
        with self._open_at(source.url, source.version) as file:
            status, path = os.fstat(file.fileno()), local_path(url)
            in_place = not self.settings.atomic_writes and options.overwrite
            writes_through = in_place and (options.follow_symlinks or not self.is_link(url))
            if writes_through and os.path.exists(path) and os.path.samestat(os.stat(path), status):
                reason = "Cannot copy a file onto itself"  # opening it would empty the source
                raise os_error(errno.EINVAL, url, reason, shutil.SameFileError)
            # A private file stays private, and the next `sync` may replace a read-only one.
            mode = permissions.mode_of_copy(file.fileno(), status) | 0o200
            moved = local_path(source.url) if options.moving else None
            output = writer.create(url, options, self.settings.atomic_writes, mode, moved)
            try:
                while count := _copy_step(file, output):
                    tasks.check_cancelled()
                    progress(count)
                file.check_unchanged()
                return output.commit()
            except BaseException:
                output.abort()
                raise

    def rename(self, source: str, url: str, options: WriteOptions) -> bool:
        old, new = local_path(source), local_path(url)
        with naming(source):
            os.lstat(old)
        with naming(url):
            directory = os.path.dirname(absolute(new.rstrip("/") or "/"))
            publish.make_parents(directory, durable=options.durable)
            try:
                if options.overwrite:
                    publish.rename_over(old, new)
                else:
                    publish.rename_to_free_name(old, new)
            except OSError as error:
                if error.errno in (errno.EXDEV, errno.ENOSYS, errno.ENOTSUP):
                    return False
                raise
            if options.durable:
                publish.sync_directory(directory)
        return True

    def remove(self, url: str) -> None:
        with naming(url):
            try:
                os.unlink(local_path(url))
            except PermissionError:
                if os.path.isdir(local_path(url)):  # how macOS says it
                    raise os_error(errno.EISDIR, url) from None
                raise

    def mkdir(self, url: str) -> None:
        with naming(url):
            os.mkdir(local_path(url))

    def makedirs(self, url: str) -> None:
        path = local_path(url)
        with naming(url):
            try:
                try:
                    os.mkdir(path)
                except FileNotFoundError:
                    publish.make_parents(os.path.dirname(absolute(path)), durable=False)
                    os.mkdir(path)
            except OSError:
                if not os.path.isdir(path):
                    raise

    def rmdir(self, url: str) -> None:
        with naming(url):
            try:
                os.rmdir(local_path(url))
            except OSError as error:
                if error.errno == errno.ENOTEMPTY and not self.scandir(url):
                    error.strerror = "The directory holds unfinished writes; see keelfs.clean"
                raise

    def rmtree(self, url: str) -> None:
        path = local_path(url)
        # With a trailing slash, the link would be followed and its target emptied.
        if os.path.islink(path.rstrip("/")) or not self.stat(url).is_dir:
            raise os_error(errno.ENOTDIR, url)
        with _naming_below(url):
            removing.remove_tree(path)

    def clean(self, url: str, before: float) -> int:
        with _naming_below(url):
            return removing.remove_leftovers(local_path(url), before)


@contextlib.contextmanager
def _naming_below(url: str) -> Iterator[None]:
    """Turn the path in an error into a URL below `url`."""
    try:
        yield
    except OSError as error:
        error.filename = url + os.fspath(error.filename or "").removeprefix(local_path(url))
        raise


def _copy_step(file: PosixFile, output: Writer) -> int:
    """Copy the next piece, in the kernel where it can."""
    if isinstance(output, writer.StagedWriter) and hasattr(os, "copy_file_range"):
        start = file.tell()
        # Whatever makes this fail, such as two devices, is either avoided or reported below.
        with contextlib.suppress(OSError):
            if count := os.copy_file_range(file.fileno(), output.file.fileno(), _COPY_STEP, start):
                file.seek(start + count)
                return count
    with naming(file.info.url):
        data = file.read(1 << 20)
    output.write(memoryview(data))
    return len(data)
