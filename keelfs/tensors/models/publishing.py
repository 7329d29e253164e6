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
from typing import Any, Generic, NamedTuple, TypeVar

from keelfs import urls
from keelfs.client import Client, WriteFile, write_new
from keelfs.errors import FileChangedError, FormatError, file_changed, is_absence
from keelfs.tasks import sleep
from keelfs.tensors.files import File

T = TypeVar("T")

# A lock is held for a few small requests. One that stays this long is a killed process's.
LOCK_SECONDS = 10.0

_is_lock = re.compile(r"\.keelfs-[0-9a-f]{16}\.lock").fullmatch
# Locks that this process has given up but could not remove. It does not wait for them.
_undeletable: set[str] = set()


class Found(NamedTuple, Generic[T]):
    """An index as it was read, or its absence."""

    content: T
    exists: bool = False
    version: str | None = None


def create(client: Client, url: str, size_hint: int) -> WriteFile:
    """Open a durable file. A link is replaced: it may lead to a blob that other models share."""
    return client.open(url, "wb", durable=True, follow_symlinks=False, size_hint=size_hint)


def find(client: Client, url: str, read: Callable[[File], T], empty: T) -> Found[T]:
    """The index that is at `url` now. One that is missing or damaged counts as `empty`."""
    try:
        with File(client, url) as file:
            try:
                return Found(read(file), True, file.version)
            except FormatError:
                return Found(empty, True, file.version)
    except OSError as error:
        if is_absence(error) or error.errno in (errno.EISDIR, errno.ENAMETOOLONG):
            return Found(empty)
        raise


def replace(
    client: Client,
    url: str,
    data: bytes,
    earlier: Found[Any],
    *,
    lock: contextlib.AbstractContextManager[None] | None = None,
    will_retry: bool = False,
) -> None:
    """Write a file in place of `earlier`, or raise `FileChangedError` if another save did.

    Without conditional writes it enters `lock`, by default `locked`. For a caller that
    `will_retry`, the error also means that the file was never there for another save to replace.
    """
    lost = file_changed(url, "Another save has finished at the same moment, and this one is lost")
    _, exists, version = earlier
    if (version or not exists) and not client.backend(url).is_link(url):
        try:
            if will_retry and not exists:
                write_new(client, url, data)
            else:
                durable = bool(data)  # an empty file only reserves a name
                client.write_bytes(url, data, overwrite=exists, if_version=version, durable=durable)
            return
        except (FileExistsError, FileChangedError):
            raise lost from None
        except OSError as error:
            if error.errno != errno.ENOTSUP:
                raise
    with lock or locked(client, urls.parent(url)):
        if find(client, url, lambda _: None, None) != (None, exists, version):
            raise lost
        with create(client, url, len(data)) as stream:
            stream.write(data)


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
