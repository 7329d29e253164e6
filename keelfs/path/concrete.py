"""The part of `Path` that reads and writes."""

import errno
import functools
import glob
import io
import itertools
import os
import pathlib
import posixpath
import shutil
from collections.abc import Callable, Iterator
from stat import S_IFDIR, S_IFREG
from typing import Any, Self

from pathlib_abc import ReadablePath, WritablePath

from keelfs import urls
from keelfs.buffers import Buffer
from keelfs.client import Client, stat_or_none
from keelfs.client.client import joint_client
from keelfs.errors import is_absence, os_error
from keelfs.path.pure import PurePath
from keelfs.urls import URL

_REFUSE = object()
# Whatever its settings, every client finds the same files under these schemes.
_SAME_FOR_ALL = ("file", "memory", "ram")


def _local_only(name: str, elsewhere: object = _REFUSE) -> Callable[..., Any]:
    """A method that is pathlib's own for a local path, and has no meaning for a URL."""

    @functools.wraps(getattr(pathlib.Path, name), assigned=("__name__", "__doc__"))
    def method(self: "Path", /, *args: Any, **options: Any) -> Any:
        if self.is_local:
            result = getattr(pathlib.Path(self), name)(*args, **options)
            return self.with_segments(result) if isinstance(result, pathlib.Path) else result
        if elsewhere is _REFUSE:
            raise os_error(errno.ENOTSUP, str(self), f"Only a local path has {name}()")
        return self if elsewhere is Self else elsewhere

    return method


class Path(PurePath, ReadablePath, WritablePath):  # type: ignore[misc]
    """A `pathlib.Path` for any URL: `Path(*segments, client=None, **settings)`.

    Only a local one works with `os.fspath`. Paths made from it share its client, and it pickles
    with that client's settings. Writes are whole or absent, and create missing parents.
    """

    __slots__ = ()

    @classmethod
    def cwd(cls) -> Self:
        """Return the working directory."""
        return cls(os.getcwd())

    @classmethod
    def home(cls) -> Self:
        """Return the user's home directory."""
        return cls(pathlib.Path.home())

    # Looking.

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        """As `os.stat`. For a URL, only the type, the size and the times mean something."""
        if self.is_local:
            return os.stat(self.__keelfs_url__, follow_symlinks=follow_symlinks)
        _, size, ns, is_dir, _ = self._client.stat(self.__keelfs_url__)
        mode = S_IFDIR | 0o755 if is_dir else S_IFREG | 0o644
        times = (ns // 10**9,) * 3 + (ns / 1e9,) * 3 + (ns,) * 3
        return os.stat_result((mode, 0, 0, 1, 0, 0, size, *times))

    def lstat(self) -> os.stat_result:
        """As `stat`, of a link itself."""
        return self.stat(follow_symlinks=False)

    @property
    def info(self) -> Self:
        """An object with `exists`, `is_dir`, `is_file` and `is_symlink`: the path itself."""
        return self

    def exists(self, *, follow_symlinks: bool = True) -> bool:
        """Tell whether something is there. A failure to find out is raised."""
        url = self.__keelfs_url__
        return (not follow_symlinks and self.is_symlink()) or self._client.exists(url)

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        """Tell whether a directory is there."""
        url = self.__keelfs_url__
        return (follow_symlinks or not self.is_symlink()) and self._client.isdir(url)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        """Tell whether a regular file is there."""
        if not follow_symlinks and self.is_symlink():
            return False
        info = stat_or_none(self._client, self.__keelfs_url__)
        # A device or a pipe has no version.
        return info is not None and not info.is_dir and bool(info.version or not self.is_local)

    def samefile(self, other: URL) -> bool:
        """Tell whether two paths, which must exist, lead to the same file."""
        peer = self._to_path(other)
        if self.is_local and peer.is_local:
            return os.path.samefile(self, peer)
        first, second = ((path.client, path.client.stat(path).url) for path in (self, peer))
        return _identity(*first) == _identity(*second)

    # Listing.

    def _listed(self, found: list[str]) -> Iterator[Self]:
        if self.__keelfs_url__ == ".":
            found = [url[2:] or "." for url in found]
        return map(self._exactly, found, itertools.repeat(self._client))

    def iterdir(self) -> Iterator[Self]:
        """Yield this directory's entries. One keeps its final slash if a file has its name."""
        entries = self._client.scandir(self.__keelfs_url__)
        files = {info.url for info in entries if not info.is_dir}
        return self._listed(
            [e.url + "/" if e.is_dir and e.url in files else e.url for e in entries]
        )

    def glob(self, pattern: URL) -> Iterator[Self]:
        """Yield the paths below this one that match a pattern with `*`, `?`, `[...]` and `**`."""
        if not (text := urls.to_url(pattern)):
            raise ValueError("Unacceptable pattern: ''")
        if self.with_segments(text).anchor:
            raise NotImplementedError("Non-relative patterns are unsupported")
        names = [name for name in text.split("/") if name != "." and (name or not self.is_local)]
        whole = urls.join(glob.escape(self.__keelfs_url__), "/".join(names).rstrip("/"))
        found = self._client.glob(whole + "/" * text.endswith("/"))
        if whole.endswith("/**"):  # here it also matches nothing at all
            found += self._client.glob(whole[:-2])
        if text.endswith("/") or whole.endswith(("/", "/**")):
            found = sorted(set(map(urls.without_slash, found)))
        return self._listed(found)

    def rglob(self, pattern: URL) -> Iterator[Self]:
        """As `glob`, at any depth."""
        return self.glob(posixpath.join("**", urls.to_url(pattern)))

    def walk(
        self,
        top_down: bool = True,
        on_error: Callable[[OSError], object] | None = None,
        follow_symlinks: bool = False,
    ) -> Iterator[tuple[Self, list[str], list[str]]]:
        top = self.__keelfs_url__
        for url, directories, files in self._client.walk(top, top_down, on_error, follow_symlinks):
            yield self._exactly(url.removeprefix("./"), self._client), directories, files

    # Reading and writing.

    def open(
        self,
        mode: str = "r",
        buffering: int = -1,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
        *,
        compression: str | None = None,
    ) -> Any:
        """As `keelfs.open`, but a writer that is dropped after a write is published.

        The file objects choose their own `buffering`.
        """
        text = {"encoding": encoding, "errors": errors, "newline": newline}
        file = self._client.open(self.__keelfs_url__, mode, compression=compression, **text)
        if "r" not in mode:
            file.draft.self_closing = True
        return file

    def __open_reader__(self) -> Any:
        return self.open("rb")

    def __open_writer__(self, mode: str) -> Any:
        return self.open(mode + "b")

    def read_bytes(self) -> bytes:
        return self._client.read_bytes(self.__keelfs_url__)

    def read_text(
        self, encoding: str | None = None, errors: str | None = None, newline: str | None = None
    ) -> str:
        """Return the file's content as text, UTF-8 unless told."""
        content = io.BytesIO(self.read_bytes())
        return io.TextIOWrapper(content, encoding or "utf-8", errors, newline).read()

    def write_bytes(self, data: Buffer) -> int:
        """Replace the file's content, and return the count of bytes."""
        self._client.write_bytes(self.__keelfs_url__, data)
        return memoryview(data).nbytes

    def write_text(
        self,
        data: str,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
    ) -> int:
        """Replace the file's content with text, UTF-8 unless told; return its length."""
        with self.open("w", -1, encoding, errors, newline) as file:
            return int(file.write(data))

    def touch(self, mode: int = 0o666, exist_ok: bool = True) -> None:
        """Create an empty file. One that exists gets a new time only if it is local."""
        url, client = self.__keelfs_url__, self._client
        if self.is_local:
            client.makedirs(self.parent)
            pathlib.Path(url).touch(mode, exist_ok)
            client.invalidate(url)
            return
        try:
            if stat_or_none(client, url, fresh=True):
                raise os_error(errno.EEXIST, url)
            atomic = client.backend(url).decides_conditions(url)
            client.write_bytes(url, b"", overwrite=not atomic)
        except FileExistsError:
            if not exist_ok:
                raise

    # Directories and deleting.

    def mkdir(self, mode: int = 0o777, parents: bool = False, exist_ok: bool = False) -> None:
        """Make this directory. `mode` counts for local paths only."""
        url, client = self.__keelfs_url__, self._client
        if mode != 0o777 and self.is_local:
            pathlib.Path(url).mkdir(mode, parents, exist_ok)
            client.invalidate(url)
            return
        try:
            client.makedirs(url, exist_ok=exist_ok) if parents else client.mkdir(url)
        except FileExistsError:
            if not exist_ok or not client.isdir(urls.as_directory(url)):
                raise

    def unlink(self, missing_ok: bool = False) -> None:
        """Delete this file."""
        try:
            self._client.remove(self.__keelfs_url__)
        except FileNotFoundError as error:
            if not missing_ok or not is_absence(error):
                raise

    def rmdir(self) -> None:
        """Delete this directory, which must be empty."""
        self._client.rmdir(self.__keelfs_url__)

    def rmtree(self) -> None:
        """Delete this directory and all that it holds."""
        self._client.rmtree(self.__keelfs_url__)

    # Copying and moving.

    def _to_path(self, other: URL) -> Self:
        return type(self)(other) if isinstance(other, PurePath) else self.with_segments(other)

    def _client_for(self, target: "Path") -> Client | None:
        """The client that reaches both paths as their own clients do, if there is one."""
        is_shared = _scheme(self) in _SAME_FOR_ALL and self._client.settings(self).manifest is None
        if is_shared or _can_serve(target._client, self):
            return target._client
        if _can_serve(self._client, target):
            return self._client
        if _scheme(self) == _scheme(target):
            return None
        return joint_client(
            self._client, self.__keelfs_url__, target._client, target.__keelfs_url__
        )

    def _transfer(self, target: URL, *, move: bool) -> Self:
        peer = self._to_path(target)
        if move and not self.is_local and not peer.anchor:
            raise ValueError(f"Moving {self!r} to {peer!r} would take it to the working directory")
        client = self._client_for(peer)
        is_tree = (not move or client is None) and self._client.stat(self, fresh=True).is_dir
        try:
            if client is not None:
                call = client.rename if move else client.copytree if is_tree else client.copy
                call(self, peer, overwrite=True)
            elif move or is_tree:
                reason = "The paths have different settings; use one client, and configure(prefix)"
                raise os_error(errno.EXDEV, str(peer), reason)
            else:
                with self.open("rb") as source, peer.open("wb") as output:
                    shutil.copyfileobj(source, output, 1 << 20)
        finally:
            for path in (self, peer):
                if client is not None and path._client is not client:
                    path._client.invalidate(path)
        return peer

    def copy(self, target: URL) -> Self:
        """Copy this file or tree to `target`, on any backend, replacing files; return that."""
        return self._transfer(target, move=False)

    def rename(self, target: URL) -> Self:
        """Move this file or tree to `target`, on any backend, replacing a file; return that."""
        return self._transfer(target, move=True)

    replace = move = rename

    def _inside(self, directory: URL) -> Self:
        if self.name in ("", ".", ".."):
            raise ValueError(f"{self!r} has no name that it could keep")
        return self._to_path(directory).joinpath(self.name)

    def copy_into(self, target_dir: URL) -> Self:
        return self.copy(self._inside(target_dir))

    def move_into(self, target_dir: URL) -> Self:
        """Move this file or tree into a directory, and return the new path."""
        return self.move(self._inside(target_dir))

    def resolve(self, strict: bool = False) -> Self:
        """Make a local path absolute, following links. A URL stays as it is."""
        if strict:
            self.stat()
        return self.with_segments(pathlib.Path(self).resolve()) if self.is_local else self

    absolute = _local_only("absolute", Self)
    expanduser = _local_only("expanduser", Self)

    is_block_device = _local_only("is_block_device", False)
    is_char_device = _local_only("is_char_device", False)
    is_fifo = _local_only("is_fifo", False)
    is_mount = _local_only("is_mount", False)
    is_socket = _local_only("is_socket", False)
    is_symlink = _local_only("is_symlink", False)

    chmod = _local_only("chmod")
    group = _local_only("group")
    hardlink_to = _local_only("hardlink_to")
    lchmod = _local_only("lchmod")
    owner = _local_only("owner")
    readlink = _local_only("readlink")
    symlink_to = _local_only("symlink_to")


def _scheme(path: Path) -> str:
    return urls.scheme_of(path.__keelfs_url__)


def _can_serve(client: Client, path: Path) -> bool:
    """Whether a client reaches and writes a path as the path's own does."""
    if client is path.client:
        return True
    own, other = path.client.settings(path), client.settings(path)
    if _scheme(path) in _SAME_FOR_ALL and own.manifest == other.manifest:
        return (own.durable, own.atomic_writes) == (other.durable, other.atomic_writes)
    return own == other


def _identity(client: Client, url: str) -> tuple[str, str]:
    backend = client.backend(url)
    return backend.store_id(url), backend.resolve(url)
