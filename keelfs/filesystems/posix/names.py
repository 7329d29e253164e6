"""From URLs to local paths, and from the kernel's answers back to URLs."""

import os
import re
from stat import S_ISDIR, S_ISREG

from keelfs import urls
from keelfs.errors import invalid_url
from keelfs.filesystems.types import FileInfo

is_staging = re.compile(r"\.keelfs-[0-9a-f]{16}\.tmp").fullmatch


def new_staging_path(directory: str) -> str:
    return f"{directory}/.keelfs-{os.urandom(8).hex()}.tmp"


def local_path(url: str) -> str:
    if "\0" in url:
        raise invalid_url(url, "A local path cannot hold a null character")
    if "://" not in url:
        return url
    scheme, path = urls.split_scheme(url)
    if not scheme or path.startswith("/"):
        return path
    if path.startswith("localhost/"):
        return path.removeprefix("localhost")
    raise invalid_url(url, "Malformed URL: file:// takes an absolute path, as in file:///tmp/x")


def absolute(path: str) -> str:
    """Unlike `os.path.abspath`, this leaves `..` for the kernel to resolve."""
    return path if path.startswith("/") else f"{os.getcwd()}/{path}"


def describe(url: str, status: os.stat_result) -> FileInfo:
    mtime, size = status.st_mtime_ns, status.st_size
    if S_ISREG(status.st_mode):
        # The change time catches a rewrite that puts the old mtime back, as `cp -p` does.
        version = f"{status.st_ino}-{size}-{mtime}-{status.st_ctime_ns}"
        # Listings spend much of their time here, and `FileInfo(...)` takes twice as long.
        return tuple.__new__(FileInfo, (url, size, mtime, False, version))
    return FileInfo(url, 0, mtime, S_ISDIR(status.st_mode), None)


class naming:
    """Makes errors name the URL, not a staging file or a bare descriptor."""

    __slots__ = ("_url",)

    def __init__(self, url: str) -> None:
        self._url = url

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, OSError) and error.errno is not None:
            error.filename = self._url
            del error.filename2
