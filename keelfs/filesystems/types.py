"""The values and objects that cross the backend contract."""

import abc
import io
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias, runtime_checkable

from keelfs import urls

Progress: TypeAlias = Callable[[int, int], object]
"""Called with the bytes done so far and the bytes in all."""

Span: TypeAlias = tuple[int, int]


class FileInfo(NamedTuple):
    """What is known about a file or a directory.

    `version` is an opaque string that changes whenever the content does. It is None for a
    directory, and on a backend that has no versions.
    """

    url: str
    size: int
    mtime_ns: int
    is_dir: bool
    version: str | None

    @property
    def name(self) -> str:
        """The last part of the URL."""
        return urls.basename(self.url)


class Version(FileInfo):
    """One of the versions that a store keeps of a file. It unpacks as any `FileInfo`."""

    version_id: str
    is_current: bool | None
    """Whether the file's name leads to it. Only `versions` knows that; `stat` gives None."""

    @classmethod
    def of(cls, info: FileInfo, version_id: str, is_current: bool | None = None) -> "Version":
        version = cls(*info)
        version.version_id, version.is_current = version_id, is_current
        return version

    def _replace(self, /, **changes: Any) -> "Version":
        return self.of(super()._replace(**changes), self.version_id, self.is_current)

    __replace__ = _replace

    # Versions of equal content, written in the same second, differ in nothing but their ids.
    def __eq__(self, other: object) -> bool:
        return super().__eq__(other) is True and version_id_of(other) in (None, self.version_id)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = FileInfo.__hash__

    def __repr__(self) -> str:
        more = f"version_id={self.version_id!r}, is_current={self.is_current}"
        return f"{super().__repr__()[:-1]}, {more})"


def version_id_of(info: object) -> str | None:
    """Return None for a description of whichever version is current."""
    return info.version_id if isinstance(info, Version) else None


class Capabilities(NamedTuple):
    """What a backend can do."""

    writable: bool = True
    remote: bool = False
    """Calls are slow, so they are cached and run in parallel."""
    versions: bool = True
    """Every file has a version. Without one, content is never cached."""
    conditional_writes: bool = False
    """`overwrite=False` and `if_version` are decided atomically.

    Where that depends on the server, a write that it cannot decide is refused with `ENOTSUP`.
    """
    directories: bool = False
    """Empty directories can exist: `mkdir` and `rmdir` are implemented."""
    listable: bool = True
    """If not, `scandir` raises `OSError` with `ENOTSUP`."""
    write_args: bool = False
    """A write can carry `WriteOptions.write_args`."""
    flat: bool = False
    """Names are keys: a file and a directory may share one, and `..` means nothing special.

    With `directories` too, `remove_many` is also given directories, to delete their markers.
    """
    mtime_resolution_ns: int = 1


class WriteOptions(NamedTuple):
    """How a file is to be written."""

    overwrite: bool = True
    if_version: str | None = None
    durable: bool = False
    size_hint: int | None = None
    caller_retries: bool = False
    """A failed condition makes the caller write again, so report one only when it is certain."""
    write_args: Mapping[str, Any] | None = None
    """This write's additions to the setting of that name."""
    follow_symlinks: bool = True
    """If not, a symbolic link of this name is replaced, and what it leads to is left alone."""
    may_check_first: bool = False
    """If the server cannot decide the condition, looking just before the write will do."""
    moving: bool = False
    """The source of this copy is to be deleted, so the copy should also be stored as it was."""
    inherited: Mapping[str, str] | None = None
    """What `HasAttributes.attributes` said of the source, if that is of the same kind."""
    content_type: str | None = None
    """The file's media type, unless `write_args` or `inherited` gives one."""

    @property
    def conditional(self) -> bool:
        """Whether the write depends on what is there when it commits."""
        return not self.overwrite or self.if_version is not None


class Writer(abc.ABC):
    """A file being written. Nobody sees it before `commit`."""

    seekable = False
    in_place = False
    """Whether bytes show as they are written, against the rule."""

    @abc.abstractmethod
    def write(self, data: memoryview) -> None:
        """Take all of `data`. The caller may change it afterwards."""

    @abc.abstractmethod
    def commit(self) -> FileInfo:
        """Publish the file in one step, if the conditions of its `WriteOptions` hold."""

    @abc.abstractmethod
    def abort(self) -> None:
        """Discard what was written. Also called after a `write` or `commit` that failed."""

    def seek(self, position: int) -> None:
        """Move the place of the next write, if `seekable`."""
        raise io.UnsupportedOperation("this filesystem writes files from start to end")


@runtime_checkable
class HasAttributes(Protocol):
    """A backend whose files carry more than their bytes, such as a content type."""

    def attributes(self, info: FileInfo, *, moving: bool) -> Mapping[str, str]:
        """Return what a copy of this version should inherit."""


class DirectFile(Protocol):
    """An open file so cheap to read that it needs no cache: a raw stream, plus these."""

    info: FileInfo

    def readall(self) -> bytes:
        """Read to the end of the file, wherever that is by now."""

    def read_spans_into(
        self, spans: Sequence[Span], views: Sequence[memoryview], progress: Progress | None
    ) -> None:
        """Fill one view per span, without moving the position."""

    def check_unchanged(self) -> None:
        """Raise `FileChangedError` if the content was changed in place since opening."""

    def memory_map(self) -> memoryview:
        """Return the content as a read-only view that outlives the file object."""

    def close(self) -> None:
        """Release the file."""
