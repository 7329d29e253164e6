"""Finding out whether two files hold the same bytes."""

import contextlib
import functools
import hashlib
from collections.abc import Iterable, Iterator

from keelfs import tasks
from keelfs.cache import CachedFileSystem
from keelfs.client.spool import Spool
from keelfs.client.transfers import CHUNK, CHUNKS_AHEAD, MEMORY, chunks
from keelfs.filesystems import FileInfo

_COMPARED_AT_ONCE = 8

# A path, and the files of equal size that two trees have there.
Comparison = tuple[str, FileInfo, FileInfo]


def _ahead_when_comparing(at_once: int) -> int:
    """Each comparison has two sides, and each side a copy of the chunk in hand."""
    return min(MEMORY // (2 * at_once * CHUNK) - 1, CHUNKS_AHEAD)


def different(
    origin: CachedFileSystem, target: CachedFileSystem, pairs: Iterable[Comparison]
) -> Iterator[Comparison]:
    """Yield the pairs whose contents differ. Those compared side by side share the memory."""
    # Apart, so that a large file among small ones gets all of it.
    small: Spool[Comparison] = Spool()
    large: Spool[Comparison] = Spool()
    for pair in pairs:
        fits = pair[1].size <= _ahead_when_comparing(_COMPARED_AT_ONCE) * CHUNK
        (small if fits else large).append(pair)

    def if_different(ahead: int, pair: Comparison) -> Comparison | None:
        return None if _same_bytes(origin, pair[1], target, pair[2], ahead) else pair

    for group in (small, large):
        if at_once := min(group.count, _COMPARED_AT_ONCE):
            compare = functools.partial(if_different, _ahead_when_comparing(at_once))
            yield from filter(None, tasks.parallel_map(compare, group, at_once))


def _same_bytes(
    origin: CachedFileSystem,
    source: FileInfo,
    target: CachedFileSystem,
    other: FileInfo,
    ahead: int,
) -> bool:
    """Compare two files of the same size, without downloading where their versions settle it."""
    known = [origin.backend.content_hash(source), target.backend.content_hash(other)]
    if known[0] and known[0] == known[1]:
        return True
    for expected, mount, info in ((known[0], target, other), (known[1], origin, source)):
        if expected and not mount.backend.capabilities.remote:
            digest = hashlib.md5(usedforsecurity=False)
            for chunk in chunks(mount, info, ahead=ahead):
                digest.update(chunk)
            if digest.hexdigest() == expected:
                return True
    with (
        contextlib.closing(chunks(origin, source, ahead=ahead)) as left,
        contextlib.closing(chunks(target, other, ahead=ahead)) as right,
    ):
        return all(bytes(one) == bytes(two) for one, two in zip(left, right, strict=True))
