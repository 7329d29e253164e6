"""A private directory of checksummed entries, held to a size across processes.

Format 1. An entry is a file named by 40 hex digits. It holds a little-endian CRC-32C for each
128 KiB of its data, seeded with the first 32 bits of the name plus the chunk's number, and then
the data. `ledger` holds the bytes in use, in decimal, and its bytes serve as locks.
"""

import contextlib
import errno
import os
import pathlib
import re
import stat
import struct
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fastcrc import crc32

from keelfs import tasks
from keelfs.buffers import new_bytes, scratch
from keelfs.cache.disk import locks
from keelfs.cache.disk.copies import DISK_BLOCK, Copies, space_for
from keelfs.errors import os_error

log = tasks.logger("keelfs.cache")

FORMAT = 1

_CHUNK = 128 << 10
_IS_OURS = re.compile(r"[0-9a-f]{40}(\.[0-9a-f]{8}\.part)?").fullmatch
_LEDGER_LOCK = 0
_LEDGER_PATIENCE = 5
# Eviction scans the whole directory, so it makes room for many entries at once.
_FILL_AFTER_EVICTION = 0.85
# A process reserves this fraction of the limit at a time, and stores entries out of that credit.
_PORTIONS = 512
_MOST_CREDITORS = 32
_TOUCH_AFTER_SECONDS = 1
_pack = struct.Struct("<I").pack


class Usage(NamedTuple):
    """How full the disk cache is."""

    bytes: int
    blocks: int
    limit: int


class _Credit:
    def __init__(self) -> None:
        self.lock = tasks.RLock()
        self.left = 0


def _chunks(size: int) -> int:
    return -(-size // _CHUNK)


def _checksum(name: str, number: int, parts: Iterable[memoryview]) -> int:
    checksum = (int(name[:8], 16) + number) & 0xFFFFFFFF
    for part in filter(None, parts):
        checksum = crc32.iscsi(part, checksum)
    return checksum


def _read_checked(descriptor: int, name: str, size: int, offset: int, view: memoryview) -> bool:
    """Read and check the chunks that `view` overlaps, in few calls: each gives up the GIL."""
    count, end = _chunks(size), offset + len(view)
    sums = struct.unpack(f"<{count}I", os.pread(descriptor, 4 * count, 0))
    first, last = offset - offset % _CHUNK, min(_chunks(end) * _CHUNK, size)
    parts = [(first, scratch(offset - first)), (offset, view), (end, scratch(last - end))]
    if os.preadv(descriptor, [part for _, part in parts], 4 * count + first) != last - first:
        return False
    for start in range(first, last, _CHUNK):
        chunk = (part[max(start - at, 0) : max(start + _CHUNK - at, 0)] for at, part in parts)
        if _checksum(name, start // _CHUNK, chunk) != sums[start // _CHUNK]:
            return False
    return True


def _user_cache_dir() -> str:
    home = os.environ.get("XDG_CACHE_HOME", "")
    return os.path.join(home if os.path.isabs(home) else pathlib.Path.home() / ".cache", "keelfs")


class DiskCache:
    """The files of the disk tier. Failing to store is never an error; a bad entry is a miss."""

    def __init__(self, cache_dir: str | None, limit: int) -> None:
        cache_dir = cache_dir or _user_cache_dir()
        self.directory = os.path.join(cache_dir, f"keelfs-v{FORMAT}-{os.geteuid()}")
        self.limit = limit
        self._ledger = os.path.join(self.directory, "ledger")
        self.copies = Copies(self.directory)
        self._warned = False
        self._patience = _LEDGER_PATIENCE
        self._credit = tasks.PerProcess(_Credit)
        try:
            self._make_directory()
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise

    def _make_directory(self) -> None:
        os.makedirs(os.path.dirname(self.directory), 0o700, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            os.mkdir(self.directory, 0o700)
        status = os.lstat(self.directory)
        if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid():
            reason = "The disk cache must be a directory that belongs to this user"
            raise os_error(errno.EACCES, self.directory, reason)
        if status.st_mode & 0o077:
            os.chmod(self.directory, 0o700)

    def lock(self, name: str, patience: float) -> contextlib.AbstractContextManager[object]:
        """Held while an entry is fetched. It gives None if it is not to be had in time."""
        return locks.hold(self._ledger, 1 + int(name[:15], 16), patience)

    # Reading.

    def read_into(self, name: str, size: int, offset: int, view: memoryview) -> bool:
        """Fill `view` from an entry of `size` bytes; tell whether it was there and sound."""
        try:
            descriptor = os.open(f"{self.directory}/{name}", os.O_RDONLY)
        except OSError:
            return False
        try:
            if _read_checked(descriptor, name, size, offset, view):
                with contextlib.suppress(OSError):
                    if time.time() - os.fstat(descriptor).st_mtime > _TOUCH_AFTER_SECONDS:
                        os.utime(descriptor)  # eviction goes by this
                return True
        except (OSError, struct.error):
            pass
        finally:
            os.close(descriptor)
        log.info("Fetching a damaged cache entry again: %s", name)
        return False

    def read_small(self, name: str) -> bytes | None:
        """Return an entry of one chunk whose size is not known."""
        try:
            size = os.stat(f"{self.directory}/{name}").st_size - 4
        except OSError:
            return None
        if not 0 < size <= _CHUNK:
            return None
        data, view = new_bytes(size)
        return data if self.read_into(name, size, 0, view) else None

    # Changing.

    def store(self, name: str, data: memoryview) -> None:
        """Publish an entry in one step. No sync: checksums catch what a crash tears."""
        chunks = (data[start : start + _CHUNK] for start in range(0, len(data), _CHUNK))
        table = b"".join(_pack(_checksum(name, n, [chunk])) for n, chunk in enumerate(chunks))
        size = len(table) + len(data)
        if space_for(size) + DISK_BLOCK > self.limit:
            return
        path = f"{self.directory}/{name}"
        staging = f"{path}.{os.urandom(4).hex()}.part"
        try:
            # With no credit, a file appears and is renamed under the lock: a scan cannot miss it.
            on_credit = self._spend(space_for(size))
            with contextlib.nullcontext() if on_credit else self.reserving(space_for(size)):
                descriptor = os.open(staging, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
                try:
                    if os.writev(descriptor, [table, data]) != size:
                        raise os_error(errno.ENOSPC, staging)
                finally:
                    os.close(descriptor)
                os.replace(staging, path)
        except BaseException as error:
            with contextlib.suppress(OSError):
                os.unlink(staging)
            if not isinstance(error, OSError):
                raise
            self._credit.get().left = 0  # the directory may be gone, and the ledger with it
            if not self._warned and not isinstance(error, FileNotFoundError):  # that is eviction
                self._warned = True
                log.warning("The disk cache cannot store blocks; reading goes on: %s", error)

    def _spend(self, charge: int) -> bool:
        """Take room for an entry from this process's credit, unless the entry is too large.

        Beside a thread that runs Python, a turn at the ledger takes 40 ms, and all others wait.
        """
        if charge > (portion := self.limit // _PORTIONS):
            return False
        credit = self._credit.get()
        with credit.lock:
            if credit.left < charge:
                with self.reserving(portion - credit.left):
                    credit.left = portion
            credit.left -= charge
        return True

    @contextlib.contextmanager
    def reserving(self, charge: int, patience: float | None = None) -> Iterator[None]:
        """Make room for so many bytes and add them to the ledger, which stays locked."""
        with self._locked_ledger(patience or self._patience) as ledger:
            noted = os.pread(ledger, 32, 0).strip()
            room = self.limit - DISK_BLOCK - charge
            # The ledger only ever overstates; eviction counts afresh.
            if not noted.isdigit() or (used := int(noted)) > room:
                used = self._evict(int(room * _FILL_AFTER_EVICTION))
            os.pwrite(ledger, b"%-32d" % (used + charge), 0)
            yield

    @contextlib.contextmanager
    def _locked_ledger(self, patience: float = _LEDGER_PATIENCE) -> Iterator[int]:
        if not os.path.exists(self._ledger):
            self._make_directory()
        with locks.hold(self._ledger, _LEDGER_LOCK, patience) as ledger:
            # Or a holder that has been stopped would hold up every block.
            self._patience = 0 if ledger is None else _LEDGER_PATIENCE
            if ledger is None:
                raise os_error(errno.EBUSY, self._ledger, "The disk cache cannot be locked")
            yield ledger

    def _entries(self) -> list[tuple[int, int, str]]:
        """When each file of ours was last used, its charge and its name."""
        found = []
        with os.scandir(self.directory) as entries:
            for entry in entries:
                if _IS_OURS(entry.name) and entry.is_file(follow_symlinks=False):
                    with contextlib.suppress(FileNotFoundError):
                        status = entry.stat()
                        found.append((status.st_mtime_ns, space_for(status.st_size), entry.name))
        return found

    def _evict(self, goal: int) -> int:
        """Delete the least recently used entries and copies, down to `goal` bytes.

        Return what is left, plus the credit that other processes may hold.
        """
        entries = sorted(self._entries() + self.copies.entries())
        used = sum(charge for _, charge, _ in entries)
        with self.copies.evicting() as evict_copy:
            for _, charge, name in entries:
                if used <= goal:
                    break
                if _IS_OURS(name):
                    self.discard(name)
                    used -= charge
                elif evict_copy(name):
                    used -= charge
        return used + self.limit // _PORTIONS * _MOST_CREDITORS

    def discard(self, name: str) -> None:
        with contextlib.suppress(OSError):
            os.unlink(f"{self.directory}/{name}")

    def usage(self) -> Usage:
        """Count what the cache holds."""
        entries = self._entries()
        used = sum(charge for _, charge, _ in entries + self.copies.entries())
        return Usage(used, len(entries), self.limit)

    def clear(self) -> None:
        """Delete every entry, every copy that is not in use, and nothing else."""
        with self._locked_ledger() as ledger:
            os.pwrite(ledger, b"%-32d" % self._evict(-1), 0)
