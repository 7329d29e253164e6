"""Writes the files of a save, so that saves which run at once cannot damage one another.

A set of data files belongs to the index that names them. Only the save that takes that index
away removes them, so exactly one save may do so: a conditional write decides which, or a lock.
"""

import contextlib
import errno
import os
import random
import re
import time
import warnings
from collections.abc import Callable, Collection, Iterator
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from keelfs import urls
from keelfs.client import Client, WriteFile
from keelfs.errors import FileChangedError, FormatError, file_changed, is_absence, os_error
from keelfs.tasks import sleep
from keelfs.tensors.files import File
from keelfs.tensors.locations import is_file

T = TypeVar("T")

# A lock is held for a few small requests. One that stays this long is a killed process's.
LOCK_SECONDS = 10.0

_is_lock = re.compile(r"\.keelfs-[0-9a-f]{16}\.lock").fullmatch
# Locks that this process has given up but could not remove. It does not wait for them.
_undeletable: set[str] = set()


class Found(NamedTuple, Generic[T]):
    """An index as it was read. `content` is None if it cannot be understood."""

    content: T | None
    version: str | None


def create(client: Client, url: str, *, exclusive: bool = False, **options: Any) -> WriteFile:
    """Open a durable file. A link is replaced: it may lead to a blob that other models share."""
    mode: Literal["wb", "xb"] = "xb" if exclusive else "wb"
    return client.open(url, mode, durable=True, follow_symlinks=False, **options)


def reserve(client: Client, url: str) -> None:
    """Take a name with an empty file, or raise `FileExistsError`.

    Writing the whole file on that condition would fail only after the upload, and some servers
    decide none for an upload in parts.
    """
    with _unless_unsupported():
        client.write_bytes(url, b"", overwrite=False, durable=False)
        return
    with locked(client, urls.parent(url)):
        if is_file(client, url):
            raise os_error(errno.EEXIST, url)
        client.write_bytes(url, b"", durable=False)


def find(client: Client, url: str, read: Callable[[File], T]) -> Found[T] | None:
    """The index that is at `url` now, if any."""
    try:
        with File(client, url, check=False) as file:
            try:
                return Found(read(file), file.version)
            except FormatError:
                return Found(None, file.version)
    except OSError as error:
        if is_absence(error) or error.errno in (errno.EISDIR, errno.ENAMETOOLONG):
            return None
        raise


def replace(client: Client, url: str, data: bytes, earlier: Found[Any] | None) -> None:
    """Write an index in place of `earlier`, or raise `FileChangedError` if another save did."""
    if not _replace_atomically(client, url, data, earlier):
        with locked(client, urls.parent(url)):
            replace_locked(client, url, data, earlier)


def replace_locked(client: Client, url: str, data: bytes, earlier: Found[Any] | None) -> None:
    """As `replace`, for a caller that holds the directory's lock."""
    if not _replace_atomically(client, url, data, earlier):
        now = find(client, url, lambda _: None)
        if (now and [now.version]) != (earlier and [earlier.version]):
            raise _overtaken(url)
        with create(client, url) as stream:
            stream.write(data)


def _replace_atomically(client: Client, url: str, data: bytes, earlier: Found[Any] | None) -> bool:
    """Replace `earlier` by a conditional write; False if none can decide that."""
    version = earlier.version if earlier else None
    if version is None and (earlier or client.backend(url).is_link(url)):
        return False
    try:
        with _unless_unsupported():
            with create(client, url, exclusive=not earlier, if_version=version) as stream:
                stream.write(data)
            return True
    except (FileExistsError, FileChangedError):
        raise _overtaken(url) from None
    return False


def may_still_land(error: BaseException) -> bool:
    """Whether a write that ended with this error may be on its way."""
    return not isinstance(error, Exception) or isinstance(error, TimeoutError | ConnectionError)


def _overtaken(url: str) -> OSError:
    return file_changed(url, "Another save has finished at the same moment, and this one is lost")


@contextlib.contextmanager
def _unless_unsupported() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise


@contextlib.contextmanager
def locked(client: Client, directory: str) -> Iterator[None]:
    """Keep other saves out, with no help from the backend.

    Each writes a lock file and then lists. Of two that do so at once, at least one sees the other.
    """
    first_seen: dict[str, float] = {}

    def is_free(own: str = "") -> bool:
        others = set(filter(_is_lock, names_in(client, directory))) - {own} - _undeletable
        now = time.monotonic()
        ages = [now - first_seen.setdefault(other, now) for other in others]
        return min(ages, default=LOCK_SECONDS) >= LOCK_SECONDS

    longest_wait = 0.01
    while True:
        if is_free():
            name = f".keelfs-{os.urandom(8).hex()}.lock"
            try:
                client.write_bytes(urls.join(directory, name), b"", durable=False)
                if is_free(name):
                    _unlock(client, directory, first_seen)
                    yield
                    return
            finally:
                _unlock(client, directory, [name])
        sleep(random.SystemRandom().uniform(0, longest_wait)).result()
        longest_wait = min(2 * longest_wait, 0.5)


def _unlock(client: Client, directory: str, names: Collection[str]) -> None:
    try:
        client.remove_many([urls.join(directory, name) for name in names])
    except OSError as error:
        _undeletable.update(names)
        warnings.warn(f"A save's lock file remains: {error}", RuntimeWarning, stacklevel=1)


def names_in(client: Client, directory: str) -> list[str]:
    """The names in a directory that need not exist yet."""
    try:
        return client.listdir(directory)
    except OSError as error:
        if is_absence(error):
            return []
        raise
