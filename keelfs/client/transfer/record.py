"""What `sync` remembers: which versions of the files in two trees hold the same bytes.

Each pair of trees has a file under the user's cache directory, which serves both directions. After
a header, it is a row of hashes, each of the trees, a path, the size and both versions. Damage, a
rival run or a lost file can only take a hash away, and then the contents are compared again.
"""

import contextlib
import hashlib
import os
import time
from collections import defaultdict
from collections.abc import Iterable
from stat import S_ISDIR

from keelfs import tasks, urls
from keelfs.client.transfer.trees import Tree
from keelfs.filesystems import FileInfo
from keelfs.tasks.futures import pause

log = tasks.logger("keelfs")

_HEADER = b"keelfs sync 1\n"
_HASH = 16
_MAX_BYTES = 256 << 20
_MAX_UNSEEN_BYTES = 16 << 20  # or outdated pairs would pile up
_MAX_FILES = 4096
_MAX_LAG_SECONDS = 2.0
_HURRY_SECONDS = 0.1


def _directory(trees: Iterable[Tree]) -> str | None:
    """A place that this user alone can write to, and that is not itself being synced."""
    cache, roots = os.environ.get("XDG_CACHE_HOME", ""), [tree.real_name() for tree in trees]
    for path in (
        f"{cache if os.path.isabs(cache) else os.path.expanduser('~/.cache')}/keelfs/sync",
        f"{os.environ.get('TMPDIR') or '/tmp'}/keelfs-sync-{os.geteuid()}",
    ):
        real = os.path.realpath(path)
        if os.path.isabs(path) and not any(urls.is_within(real, root) for root in roots):
            with contextlib.suppress(OSError):
                os.makedirs(path, 0o700, exist_ok=True)
                status = os.lstat(path)
                is_ours = S_ISDIR(status.st_mode) and status.st_uid == os.geteuid()
                if is_ours and os.access(path, os.W_OK, effective_ids=True):
                    return path
    return None


def _hash(*parts: str) -> bytes:
    text = "\0".join(parts).encode(errors="surrogatepass")
    return hashlib.blake2b(text, digest_size=_HASH).digest()


def _identity(tree: Tree) -> str:
    return f"{tree.mount.backend.store_id(tree.url)}\0{tree.real_name().rstrip('/')}"


def _version(info: FileInfo) -> str:
    return info.version or (f"at {info.mtime_ns}" if info.mtime_ns else "")


class Record:
    """The pairs that the last run knew to be equal, and those that this one does."""

    def __init__(self, source: Tree, target: Tree, *, partial: bool = False) -> None:
        """A `partial` run sees only some of the files, so it keeps the pairs that it does not."""
        self._partial = partial
        self._backends = source.mount.backend, target.mount.backend
        identities = _identity(source), _identity(target)
        self._step = 1 if identities[0] < identities[1] else -1
        self._name = _hash(*identities[:: self._step]).hex()
        directory = _directory([source, target])
        self._path = f"{directory}/{self._name}" if directory else ""
        # By their first byte and a half: a set would take six times the memory.
        self._old: defaultdict[int, bytearray] = defaultdict(bytearray)
        self._old_size = 0
        self._new = bytearray()
        self._has_learned = False
        self._settled_at = 0.0
        with contextlib.suppress(OSError), open(self._path, "rb") as file:
            if file.read(len(_HEADER)) == _HEADER:
                while self._old_size < _MAX_BYTES and len(entry := file.read(_HASH)) == _HASH:
                    self._old[int.from_bytes(entry[:2]) >> 4] += entry
                    self._old_size += _HASH

    def _entry(self, path: str, info: FileInfo, other: FileInfo) -> bytes:
        versions = (_version(info), _version(other))[:: self._step]
        return _hash(self._name, path, str(info.size), *versions)

    def confirm(self, path: str, info: FileInfo, other: FileInfo) -> bool:
        """Tell whether two files of one size are known to be equal; if so, go on knowing it."""
        entry = self._entry(path, info, other)
        row = self._old[int.from_bytes(entry[:2]) >> 4]
        if (start := row.find(entry)) >= 0:
            del row[start : start + _HASH]
            self._new += entry
        return start >= 0

    def _lag(self, side: int, info: FileInfo) -> float:
        return self._backends[side].version_lag(info) if _version(info) else float("inf")

    def saw(self, info: FileInfo | None, other: FileInfo | None) -> None:
        """Note versions of the source and the target that have just been seen, for `settle`."""
        for side, each in enumerate((info, other)):
            if each and (lag := self._lag(side, each)) <= _MAX_LAG_SECONDS:
                self._settled_at = max(self._settled_at, time.monotonic() + lag)

    def settle(self) -> None:
        """Wait until any rewrite of the files that were seen would give them a new version.

        Counting from when they were seen, and not from their times, takes no two clocks to agree.
        """
        if (left := self._settled_at - time.monotonic()) > 0:
            pause(left)

    def add(self, path: str, info: FileInfo, other: FileInfo, *, settled: bool = True) -> None:
        """Note that two files are equal. `settled` says that the source was read after `settle`."""
        lags = self._lag(0, info), self._lag(1, other)
        if max(lags) <= _MAX_LAG_SECONDS and (settled or not lags[0]) and info.size == other.size:
            self._new += self._entry(path, info, other)
            self._has_learned = True

    def save(self, *, hurry: bool = False) -> None:
        """Replace the last run's pairs with this run's; in a `hurry`, only if that is quick."""
        if not self._path or (hurry and self._settled_at > time.monotonic() + _HURRY_SECONDS):
            return
        self.settle()
        if self._partial and sum(map(len, self._old.values())) <= _MAX_UNSEEN_BYTES:
            self._new += b"".join(self._old.values())
        try:
            if self._has_learned or len(self._new) != self._old_size:
                self._write()
            elif self._new:
                os.utime(self._path)
        except OSError as error:
            log.info("The next sync will compare contents again: %s", error)

    def _write(self) -> None:
        staging = f"{self._path}.{os.urandom(8).hex()}"
        try:
            with open(staging, "xb") as file:
                file.writelines([_HEADER, memoryview(self._new)[: _MAX_BYTES - len(_HEADER)]])
            os.replace(staging, self._path)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(staging)
        if len(self._new) > self._old_size:
            _trim(os.path.dirname(self._path))


def _trim(directory: str) -> None:
    """Delete the files that have gone unused for longest, down to the limits."""
    files = []
    with os.scandir(directory) as entries:
        for entry in entries:
            with contextlib.suppress(FileNotFoundError):
                files.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
    total = 0
    for count, (_, size, path) in enumerate(sorted(files, reverse=True)):
        if (total := total + size) > _MAX_BYTES or count >= _MAX_FILES:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
