"""Rules that hold on every backend."""

import errno
from collections.abc import Iterable

from keelfs import tasks, urls
from keelfs.errors import file_changed, os_error
from keelfs.filesystems.types import FileInfo, WriteOptions, Writer


def tree_order(info: FileInfo) -> str:
    """The sort key that puts a tree in the order in which S3 lists its keys."""
    return urls.as_directory(info.url) if info.is_dir else info.url


def same_content(one: FileInfo, other: FileInfo) -> bool:
    """Tell whether two descriptions of a file show the same content, as far as can be known."""
    if one.version is None and one.mtime_ns != other.mtime_ns:
        return False
    return one.version == other.version and one.size == other.size


def write_all(writer: Writer, chunks: Iterable[memoryview]) -> FileInfo:
    """Write and commit, or abort."""
    try:
        for chunk in chunks:
            writer.write(chunk)
        tasks.check_cancelled()
        return writer.commit()
    except BaseException:
        writer.abort()
        raise


def check_condition(url: str, current: FileInfo | None, options: WriteOptions) -> None:
    """Raise unless a write with these options may replace `current`."""
    if current is not None and not options.overwrite:
        raise os_error(errno.EEXIST, url)
    if options.if_version is not None and (not current or current.version != options.if_version):
        raise file_changed(url)
