"""Finding out whether two files hold the same bytes."""

import contextlib
import functools
import hashlib
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from keelfs import tasks
from keelfs.cache import Mount
from keelfs.client.spool import Spool
from keelfs.client.transfer.failures import is_outage
from keelfs.client.transfer.transfers import CHUNK, chunks
from keelfs.filesystems import FileInfo

_COMPARED_AT_ONCE = 8
_FIRST_BYTES = 64 << 10
# An MD5, or S3's MD5 of the MD5s of parts, with their number. Zeros stand in for an unknown one.
_ETAG = re.compile(r"(?!0{32})([0-9a-f]{32})(?:-([1-9][0-9]{0,4}))?")
# The sizes of parts, in MiB, that keelfs and the common tools use.
_USUAL_PARTS = (8, 128, 16, 5, 50, 64, 15, 10, 32, 100)
_PART_SIZES_TRIED = 4


class Comparison(NamedTuple):
    """A path, the files of equal size that two trees have there, and any link on the way."""

    path: str
    source: FileInfo
    other: FileInfo
    link: str


def _ahead_when_comparing(mount: Mount, at_once: int) -> int:
    """Each comparison has two sides, and each side a copy of the chunk in hand."""
    return max(mount.settings.transfer_bytes // (2 * at_once * CHUNK) - 1, 1)


def judged(
    origin: Mount, target: Mount, pairs: Iterable[Comparison]
) -> Iterator[tuple[Comparison, bool]]:
    """Yield each pair and whether it is equal. Those compared side by side share the memory."""
    # Apart, so that a large file among small ones gets all of it.
    small: Spool[Comparison] = Spool()
    large: Spool[Comparison] = Spool()
    for pair in pairs:
        fits = pair.source.size <= _ahead_when_comparing(origin, _COMPARED_AT_ONCE) * CHUNK
        (small if fits else large).append(pair)

    def judge(ahead: int, pair: Comparison) -> tuple[Comparison, bool]:
        try:
            return pair, _same_bytes(origin, pair.source, target, pair.other, ahead)
        except OSError as error:
            if is_outage(error):
                raise
            return pair, False  # copying mends the target, or says what is wrong with the source

    for group in (small, large):
        if at_once := min(len(group), _COMPARED_AT_ONCE):
            compare = functools.partial(judge, _ahead_when_comparing(origin, at_once))
            yield from tasks.parallel_map(compare, group, at_once)


def _same_bytes(
    origin: Mount, source: FileInfo, target: Mount, other: FileInfo, ahead: int
) -> bool:
    """Compare two files of the same size, without downloading where their versions settle it."""
    known = [origin.backend.content_hash(source), target.backend.content_hash(other)]
    if known[0] and known[0] == known[1] and known[0][:32].strip("0"):
        return True
    for etag, mount, info in (
        (known[0] or source.version, target, other),
        (known[1] or other.version, origin, source),
    ):
        if etag and not mount.backend.capabilities.remote and _has_etag(mount, info, etag, ahead):
            return True
    # Another ETag proves nothing: it may be no hash, or one of other parts. Most files that
    # differ do so at once, which spares reading ahead.
    if source.size > CHUNK and _first_bytes(origin, source) != _first_bytes(target, other):
        return False
    with (
        contextlib.closing(chunks(origin, source, ahead=ahead)) as left,
        contextlib.closing(chunks(target, other, ahead=ahead)) as right,
    ):
        return all(bytes(one) == bytes(two) for one, two in zip(left, right, strict=True))


def _first_bytes(mount: Mount, info: FileInfo) -> bytearray:
    room = bytearray(_FIRST_BYTES)
    mount.count_request()
    mount.count_read(mount.backend.read_into(info.url, 0, memoryview(room), info.version))
    return room


def _has_etag(mount: Mount, info: FileInfo, etag: str, ahead: int) -> bool:
    """Whether an upload of this file could have been given that ETag."""
    if not (match := _ETAG.fullmatch(etag.strip('"').lower())):
        return False
    if not match[2]:
        return _part_hashes(mount, info, max(info.size, 1), ahead).hex() == match[1]
    return any(
        hashlib.md5(_part_hashes(mount, info, size, ahead), usedforsecurity=False).hexdigest()
        == match[1]
        for size in _part_sizes(info.size, int(match[2]))
    )


def _part_sizes(size: int, count: int) -> list[int]:
    """The likeliest sizes that cut a file into so many parts."""
    if count == 1:
        return [max(size, 1)]
    least = -(-size // count)
    sizes = [each << 20 for each in (*_USUAL_PARTS, -(-least >> 20))] + [least]
    fitting = (each for each in dict.fromkeys(sizes) if each and -(-size // each) == count)
    return list(fitting)[:_PART_SIZES_TRIED]


def _part_hashes(mount: Mount, info: FileInfo, part_size: int, ahead: int) -> bytes:
    """The MD5 of each part, one after another."""
    hashes, digest, left = [], hashlib.md5(usedforsecurity=False), part_size
    for chunk in chunks(mount, info, ahead=ahead):
        while chunk:
            if not left:
                hashes.append(digest.digest())
                digest, left = hashlib.md5(usedforsecurity=False), part_size
            digest.update(piece := chunk[:left])
            chunk, left = chunk[len(piece) :], left - len(piece)
    return b"".join([*hashes, digest.digest()])
