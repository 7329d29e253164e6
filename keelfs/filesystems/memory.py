"""`memory://`: a directory tree in this process, shared by all clients."""

import errno
import functools
import io
import itertools
import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from keelfs import urls
from keelfs.errors import file_changed, os_error
from keelfs.filesystems.base import FileSystem
from keelfs.filesystems.rules import check_condition, tree_order
from keelfs.filesystems.types import Capabilities, FileInfo, Progress, Span, WriteOptions, Writer
from keelfs.tasks import check_cancelled, mutex


class _File(NamedTuple):
    data: bytes
    mtime_ns: int
    version: str


class _Directory:
    __slots__ = ("entries", "mtime_ns")

    def __init__(self) -> None:
        self.entries: dict[str, _Node] = {}
        self.mtime_ns = time.time_ns()


_Node: TypeAlias = _File | _Directory

_root = _Directory()
# Versions reach other processes in pickled handles, and must mean nothing there.
_tree_id = os.urandom(6).hex()
_serial = itertools.count()


@functools.lru_cache(4096)
def _names(url: str) -> Sequence[str]:
    path = url.partition("://")[2]
    names = (os.path.normpath("/" + path) if "/." in url else path).split("/")
    return list(filter(None, names)) if "" in names else names


def _node(url: str) -> _Node:
    """Look a name up. That needs no lock, since each change to a table is one step."""
    node: Any = _root
    try:
        for name in _names(url):
            node = node.entries[name]
    except KeyError:
        raise os_error(errno.ENOENT, url) from None
    except AttributeError:
        raise os_error(errno.ENOTDIR, url) from None
    if url[-1] == "/" and type(node) is _File:
        raise os_error(errno.ENOTDIR, url)
    found: _Node = node
    return found


def _file(url: str, version: str | None = None) -> _File:
    if isinstance(node := _node(url), _Directory):
        raise os_error(errno.EISDIR, url)
    if version is not None and node.version != version:
        raise file_changed(url)
    return node


def _entries(url: str) -> dict[str, _Node]:
    if isinstance(node := _node(url), _File):
        raise os_error(errno.ENOTDIR, url)
    return node.entries


def _slot(url: str, *, create: bool = False) -> tuple[dict[str, _Node], str]:
    """The table that holds `url`, and its name there. `create` makes the directories above it."""
    entries: dict[str, _Node] = {"": _root}
    name = ""
    for below in _names(url):
        if (node := entries.get(name)) is None:
            if not create:
                raise os_error(errno.ENOENT, url)
            node = entries[name] = _Directory()
        if isinstance(node, _File):
            raise os_error(errno.ENOTDIR, url)
        entries, name = node.entries, below
    return entries, name


def _describe(url: str, node: _Node) -> FileInfo:
    if isinstance(node, _File):
        # Half the time of `FileInfo(...)`, which would be much of a lookup.
        return tuple.__new__(FileInfo, (url, len(node.data), node.mtime_ns, False, node.version))
    return FileInfo(url, 0, node.mtime_ns, True, None)


def _last_first(url: str, entries: dict[str, _Node]) -> list[tuple[FileInfo, _Node]]:
    directory = urls.as_directory(url)
    with mutex:
        named = list(entries.items())
    described = [(_describe(directory + name, node), node) for name, node in named]
    return sorted(described, key=lambda each: tree_order(each[0]), reverse=True)


def _check_target(url: str, options: WriteOptions) -> None:
    try:
        current = _describe(url, _node(url))
    except FileNotFoundError:
        current = None
    check_condition(url, current, options)
    if url.endswith("/") or (current and current.is_dir):
        raise os_error(errno.EISDIR, url)


def _store(url: str, data: bytes, options: WriteOptions) -> FileInfo:
    with mutex:
        _check_target(url, options)
        entries, name = _slot(url, create=True)
        version = f"{_tree_id}-{os.getpid()}-{next(_serial)}"
        entries[name] = file = _File(data, time.time_ns(), version)
    return _describe(url, file)


class _MemoryFile(io.BytesIO):
    """Shares the stored bytes, as `getvalue` does."""

    __slots__ = ("info",)
    info: FileInfo

    readall = io.BytesIO.read

    def writable(self) -> bool:
        return False

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if offset < 0 and offset + (0, self.tell(), self.info.size)[whence] < 0:
            raise os_error(errno.EINVAL, self.info.url, "Negative seek position")
        return super().seek(offset, whence)

    def read_spans_into(
        self, spans: Sequence[Span], views: Sequence[memoryview], progress: Progress | None
    ) -> None:
        content = self.memory_map()
        for (start, end), view in zip(spans, views, strict=True):
            view[:] = content[start:end]
        if progress:
            total = sum(map(len, views))
            progress(total, total)

    def check_unchanged(self) -> None:
        """Stored bytes never change."""

    def memory_map(self) -> memoryview:
        return memoryview(self.getvalue())


class _MemoryWriter(Writer):
    def __init__(self, url: str, options: WriteOptions) -> None:
        _check_target(url, options)
        self._url = url
        self._options = options
        self._content = io.BytesIO()

    def write(self, data: memoryview) -> None:
        self._content.write(data)

    def commit(self) -> FileInfo:
        with self._content:
            return _store(self._url, self._content.getvalue(), self._options)

    def abort(self) -> None:
        self._content.close()


class MemoryFileSystem(FileSystem):
    """Files in memory, with the directory rules of POSIX."""

    capabilities = Capabilities(conditional_writes=True, directories=True)

    def key(self, url: str) -> str:
        names = _names(url)
        return "memory://" + "/".join(names) + ("/" if names and url.endswith("/") else "")

    def stat(self, url: str) -> FileInfo:
        return _describe(url, _node(url))

    def scandir(self, url: str) -> list[FileInfo]:
        with mutex:
            entries = list(_entries(url).items())
        directory = urls.as_directory(url)
        return [_describe(directory + name, node) for name, node in entries]

    def names(self, url: str) -> tuple[list[str], list[str]]:
        with mutex:
            entries = _entries(url).copy()
        directories = [name for name, node in entries.items() if type(node) is _Directory]
        return directories, [name for name, node in entries.items() if type(node) is _File]

    def tree(self, url: str, *, follow_links: bool = False) -> Iterator[FileInfo]:
        # From node to node, since looking each directory up again would take a step for each level.
        pending = _last_first(url, _entries(url))
        while pending:
            info, node = pending.pop()
            yield info
            if isinstance(node, _Directory):
                pending += _last_first(info.url, node.entries)

    def read_into(self, url: str, offset: int, buffer: memoryview, version: str | None) -> int:
        piece = memoryview(_file(url, version).data)[offset : offset + len(buffer)]
        buffer[: len(piece)] = piece
        return len(piece)

    def open_direct(self, url: str) -> _MemoryFile:
        opened = _MemoryFile((file := _file(url)).data)
        opened.info = _describe(url, file)
        return opened

    def create(self, url: str, options: WriteOptions) -> Writer:
        return _MemoryWriter(url, options)

    def put(self, url: str, data: memoryview, options: WriteOptions) -> FileInfo:
        owner = data.obj
        immutable = type(owner) is bytes and len(owner) == len(data)
        content = bytes(owner if immutable else data)
        check_cancelled()
        return _store(url, content, options)

    def copy(
        self, source: FileInfo, url: str, options: WriteOptions, progress: Callable[[int], object]
    ) -> FileInfo:
        info = _store(url, _file(source.url, source.version).data, options)
        progress(info.size)
        return info

    def rename(self, source: str, url: str, options: WriteOptions) -> bool:
        with mutex:
            node = _node(source)
            if isinstance(node, _File):
                _check_target(url, options)
            elif current := self.find_entry(url):
                check_condition(url, current, options)
                if _entries(url):
                    raise os_error(errno.ENOTEMPTY, url)
            entries, name = _slot(url, create=True)
            old_entries, old_name = _slot(source)
            entries[name] = node  # first, so that a lookup finds it under one name or the other
            if entries is not old_entries or name != old_name:
                del old_entries[old_name]
        return True

    def remove(self, url: str) -> None:
        with mutex:
            _file(url)
            entries, name = _slot(url)
            del entries[name]

    def mkdir(self, url: str) -> None:
        with mutex:
            entries, name = _slot(url)
            if name in entries:
                raise os_error(errno.EEXIST, url)
            entries[name] = _Directory()

    def makedirs(self, url: str) -> None:
        with mutex:
            entries, name = _slot(url, create=True)
            if isinstance(entries.get(name) or entries.setdefault(name, _Directory()), _File):
                raise os_error(errno.EEXIST, url)

    def rmdir(self, url: str) -> None:
        with mutex:
            if _entries(url):
                raise os_error(errno.ENOTEMPTY, url)
            self.rmtree(url)

    def rmtree(self, url: str) -> None:
        with mutex:
            _entries(url).clear()
            entries, name = _slot(url)
            del entries[name]
