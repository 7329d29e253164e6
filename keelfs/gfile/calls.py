"""The functions of `tf.io.gfile`."""

import errno
import os
import posixpath
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import keelfs
from keelfs import registry, urls
from keelfs.errors import is_absence
from keelfs.gfile import errors, names
from keelfs.gfile.errors import OpError, failure, translated, translating
from keelfs.gfile.names import Name, stat_now, text_of, url_of


class FileStatistics(NamedTuple):
    """What `stat` returns."""

    length: int
    mtime_nsec: int
    is_directory: bool


def exists(path: Name) -> bool:
    """Tell whether a file or a directory is there."""
    try:
        return path not in ("", b"") and keelfs.exists(url_of(path))
    except OSError as error:
        raise translated(error) from None


def isdir(path: Name) -> bool:
    """Tell whether a directory is there. A failure to find out is raised."""
    try:
        return path not in ("", b"") and keelfs.isdir(url_of(path))
    except OSError as error:
        raise translated(error) from None


def stat(path: Name) -> FileStatistics:
    """Describe a file or a directory."""
    try:
        # The slice is (size, mtime_ns, is_dir). Calling the class would take twice as long.
        return tuple.__new__(FileStatistics, keelfs.stat(url_of(path))[1:4])
    except OSError as error:
        raise translated(error) from None


def _not_a_directory(error: OSError) -> OpError:
    return translated(error, errors.NotFoundError if is_absence(error) else None)


def listdir(path: Name) -> list[str]:
    """Return the names in a directory, sorted."""
    try:
        return keelfs.listdir(url_of(path))
    except OSError as error:
        raise _not_a_directory(error) from None


def walk(
    top: Name, topdown: bool = True, onerror: Callable[[OpError], object] | None = None
) -> Iterator[tuple[str, list[str], list[str]]]:
    """Yield `(directory, its directories, its files)` for a tree, following links.

    `onerror` is told of a directory that is not there; other failures are raised.
    """

    def on_failure(error: OSError) -> None:
        if not is_absence(error):
            raise error
        if onerror is not None:
            onerror(_not_a_directory(error))

    if not (given := text_of(top)):
        return on_failure(failure(errno.ENOENT, given))
    url = url_of(given)
    prefix, skip = urls.as_directory(given), len(urls.as_directory(url))
    try:
        for directory, directories, files in keelfs.walk(url, topdown, on_failure, True):
            yield given if directory == url else prefix + directory[skip:], directories, files
    except OSError as error:
        raise translated(error) from None


@translating
def glob(pattern: Name | Iterable[Name]) -> list[str]:
    """Return the paths that match a pattern, or each of several.

    Patterns have `*`, `?`, `[...]`, `[^...]` and backslash escapes. Nothing crosses a `/`.
    """
    patterns = [pattern] if isinstance(pattern, str | bytes | os.PathLike) else pattern
    return [path for each in patterns for path in _matches(text_of(each))]


def _matches(pattern: str) -> list[str]:
    directory, segments = names.split_pattern(pattern)
    if not segments:
        return [pattern] if pattern and stat_now(url_of(pattern)) else []
    segments = list(map(names.to_fnmatch, segments))
    if names.is_local(directory):
        if "." in segments or ".." in segments:  # TensorFlow matches only what a listing gives
            return []
        segments = list(filter(None, segments))
    base = urls.as_directory(url_of(directory))
    found = keelfs.glob(base + "/".join(segments))
    return found if base == directory else [directory + url[len(base) :] for url in found]


@translating
def mkdir(path: Name) -> None:
    """Make a directory, which may exist. On a local disk its parent must exist."""
    if text_of(path):
        url = url_of(path)
        try:
            keelfs.mkdir(url) if names.is_local(url) else keelfs.makedirs(url)
        except FileExistsError:
            if not keelfs.isdir(url):
                raise


@translating
def makedirs(path: Name) -> None:
    """Make a directory, which may exist, and its parents."""
    try:
        if text_of(path):
            keelfs.makedirs(url_of(path))
    except FileExistsError as error:
        raise translated(error, errors.FailedPreconditionError) from None


@translating
def remove(path: Name) -> None:
    """Delete a file."""
    keelfs.remove(url_of(path))


@translating
def rmtree(path: Name) -> None:
    """Delete a directory with all that it holds, or a file. Links are never followed."""
    url = url_of(path)
    try:
        keelfs.rmtree(url)
    except NotADirectoryError as error:
        if not stat_now(url):
            raise translated(error, errors.NotFoundError) from None
        if keelfs.isdir(url):  # a link to one
            raise
        keelfs.remove(url)


@translating
def _transfer(call: Callable[..., None], src: Name, dst: Name, overwrite: bool) -> None:
    target = url_of(dst)
    try:
        call(url_of(src), target, overwrite=overwrite)
    except OSError as error:
        # If the source is wrong and the target exists, TensorFlow reports the target.
        refused = is_absence(error) or error.errno in (errno.EISDIR, errno.EINVAL)
        if refused and not overwrite and stat_now(target):
            raise failure(errno.EEXIST, target) from None
        raise


def copy(src: Name, dst: Name, overwrite: bool = False) -> None:
    """Copy a file, between any two filesystems."""
    _transfer(keelfs.copy, src, dst, overwrite)


def rename(src: Name, dst: Name, overwrite: bool = False) -> None:
    """Move a file or a directory, between any two filesystems."""
    _transfer(keelfs.rename, src, dst, overwrite)


def join(path: Any, *paths: Any) -> Any:
    """Join names with `/`, as `posixpath.join`."""
    return posixpath.join(*(getattr(each, "__keelfs_url__", each) for each in (path, *paths)))


def get_registered_schemes() -> list[str]:
    """List the schemes, with the empty one for plain paths."""
    return ["", *registry.schemes()]
