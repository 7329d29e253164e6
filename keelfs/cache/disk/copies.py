"""Whole local copies of files and folders, which are kept from eviction while they are in use.

`docs/caching.md` states the format.
"""

import contextlib
import errno
import fcntl
import json
import math
import os
import re
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator

from keelfs.cache.disk import locks
from keelfs.errors import os_error

FORMAT = 1
DISK_BLOCK = 4096

_COPY = re.compile(r"([0-9a-f]{16})-([0-9]+)(\.part)?")
_LEASES_LOCK = 0

# By process and directory: the open lease, and the copies that it names. A forked child leaves
# its parent's open, so that the paths which it has inherited stay valid.
_leases: dict[tuple[int, str], tuple[int, set[str]]] = {}


def space_for(size: int) -> int:
    return size + -size % DISK_BLOCK


def charge_for(sizes: Iterable[int]) -> int:
    """The disk space that a copy of such files takes, with its record."""
    return sum(map(space_for, sizes)) + DISK_BLOCK


def _names_in(directory: str) -> list[str]:
    try:
        return os.listdir(directory)
    except (FileNotFoundError, NotADirectoryError):
        return []


def _stamp(path: str) -> str:
    """Changes with any edit: the change time is one that no program can set back."""
    status = os.lstat(path)
    return f"{status.st_ino}-{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"


class Copy:
    """A directory with `files/`, and a record of where each file came from."""

    def __init__(self, directory: str) -> None:
        match = _COPY.fullmatch(os.path.basename(directory))
        assert match is not None
        self.directory = directory
        self.files = f"{directory}/files"
        self.id, self.charge, self.is_whole = match[1], int(match[2]), not match[3]

    def touch(self) -> None:
        """Mark the copy as used just now. Eviction goes by this."""
        with contextlib.suppress(FileNotFoundError):
            os.utime(self.directory)

    def note(self, name: str, version: str | None) -> None:
        """Record that a file, as it is now, holds this version of its source."""
        with open(f"{self.directory}/record", "a") as record:
            # On a line of its own, even after one that a crash has cut.
            record.write("\n" + json.dumps([name, version, _stamp(f"{self.files}/{name}")]))

    def versions(self) -> dict[str, str]:
        """The source's version for each file that has not been touched since it was fetched."""
        found = {}
        with contextlib.suppress(OSError), open(f"{self.directory}/record", "rb") as record:
            for line in record:
                with contextlib.suppress(OSError, ValueError, TypeError):
                    name, version, stamp = json.loads(line)
                    if version is not None and _stamp(f"{self.files}/{name}") == stamp:
                        found[name] = version
        return found

    def names(self) -> set[str]:
        """What is there: files, links, and empty directories, which end in a slash."""
        found, pending = set(), [""]
        while pending:
            directory = pending.pop()
            with contextlib.suppress(OSError), os.scandir(f"{self.files}/{directory}") as scan:
                entries = list(scan)
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(f"{directory}{entry.name}/")
                    else:
                        found.add(directory + entry.name)
                if directory and not entries:
                    found.add(directory)
        return found

    def remove_all_but(self, names: Collection[str]) -> None:
        """Delete the other files, and the directories that are then empty."""
        for name in self.names().difference(names):
            if not name.endswith("/"):
                os.unlink(f"{self.files}/{name}")
        for directory, _, _ in os.walk(self.files, topdown=False):
            with contextlib.suppress(OSError):
                os.rmdir(directory)


class Copies:
    """The copies in one disk cache, by source: 40 hex digits that stand for a URL."""

    def __init__(self, cache_directory: str) -> None:
        self._directory = f"{cache_directory}/copies-v{FORMAT}"
        self._lease_directory = f"{self._directory}/leases"

    @contextlib.contextmanager
    def _locked(self, number: int) -> Iterator[None]:
        os.makedirs(self._lease_directory, exist_ok=True)
        with locks.hold(f"{self._directory}/lock", number, math.inf) as descriptor:
            if descriptor is None:
                reason = "Files cannot be locked here; set cache_dir to a place on local disk"
                raise os_error(errno.ENOLCK, self._directory, reason)
            yield

    def lock(self, source: str) -> contextlib.AbstractContextManager[None]:
        """Held while the copies of one source are looked through, and while one is made."""
        return self._locked(1 + int(source[:15], 16))

    def of(self, source: str) -> list[Copy]:
        """The copies of one source."""
        names = filter(_COPY.fullmatch, _names_in(f"{self._directory}/{source}"))
        return [Copy(f"{self._directory}/{source}/{name}") for name in names]

    def lease(self, copy: Copy) -> bool:
        """Keep a copy as it is while this process lives. False if it has just been evicted."""
        with self._locked(_LEASES_LOCK):
            if not os.path.isdir(copy.directory):
                return False
            self._add_to_lease(copy)
        copy.touch()
        return True

    def create(self, source: str, charge: int, old: Copy | None = None) -> Copy:
        """Lease an unfinished copy: an empty one, or what `take_over` has returned."""
        copy = Copy(f"{self._directory}/{source}/{os.urandom(8).hex()}-{charge}.part")
        with self._locked(_LEASES_LOCK):
            os.rename(old.directory, copy.directory) if old else os.makedirs(copy.directory)
            self._add_to_lease(copy)
        return copy

    def take_over(self, copy: Copy) -> Copy | None:
        """Under its source's lock, lease a copy to change it, unless a live process has it."""
        with self._locked(_LEASES_LOCK):
            if not os.path.isdir(copy.directory) or (copy.is_whole and copy.id in self._leased()):
                return None
            self._add_to_lease(copy)
        return copy

    def finish(self, copy: Copy) -> Copy:
        """Mark a copy as whole."""
        whole = Copy(copy.directory.removesuffix(".part"))
        with self._locked(_LEASES_LOCK):
            os.rename(copy.directory, whole.directory)
        whole.touch()
        return whole

    def entries(self) -> list[tuple[int, int, str]]:
        """When each copy was last used, its charge and its directory."""
        found = []
        for source in _names_in(self._directory):
            for copy in self.of(source):
                with contextlib.suppress(FileNotFoundError):
                    found.append((os.stat(copy.directory).st_mtime_ns, copy.charge, copy.directory))
        return found

    @contextlib.contextmanager
    def evicting(self) -> Iterator[Callable[[str], bool]]:
        """Yield a function that deletes a copy, unless that is in use, and tells which."""

        def evict(directory: str) -> bool:
            if Copy(directory).id in leased:
                return False
            shutil.rmtree(directory, ignore_errors=True)
            with contextlib.suppress(OSError):  # the source has other copies
                os.rmdir(os.path.dirname(directory))
            return True

        if not os.path.isdir(self._directory):
            yield lambda directory: False
            return
        with self._locked(_LEASES_LOCK):
            leased = self._leased()
            yield evict

    def _add_to_lease(self, copy: Copy) -> None:
        """One locked file names all of a process's copies, so any number take one descriptor."""
        key = os.getpid(), self._directory
        if key not in _leases or not os.fstat(_leases[key][0]).st_nlink:
            self._leased()  # for the dead leases that it deletes
            path = f"{self._lease_directory}/{os.urandom(8).hex()}"
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            _leases[key] = descriptor, set()
        descriptor, named = _leases[key]
        if copy.id not in named:
            os.write(descriptor, f"{copy.id}\n".encode())
            named.add(copy.id)

    def _leased(self) -> set[str]:
        """The copies that live processes hold. The leases of the others are deleted."""
        found = set()
        for name in _names_in(self._lease_directory):
            with open(f"{self._lease_directory}/{name}") as lease:
                try:
                    fcntl.flock(lease, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    found.update(lease.read().split())
                else:
                    os.unlink(lease.name)
        return found
