"""Copying one file, within a bound on memory."""

import contextlib
import errno
import shutil
from collections import deque
from collections.abc import Callable, Generator, Iterable
from typing import NamedTuple

from keelfs import buffers, tasks, urls
from keelfs.cache import Mount
from keelfs.cache.block_cache import FileBlocks
from keelfs.errors import FileChangedError, file_changed, os_error
from keelfs.filesystems import FileInfo, WriteOptions
from keelfs.filesystems.rules import check_condition, same_content, write_all
from keelfs.filesystems.types import HasAttributes
from keelfs.reading.hedging import Hedger
from keelfs.reading.read import Read

CHUNK = 4 << 20
_ATTEMPTS = 3


class Copy(NamedTuple):
    """A file to copy, as it was found just now, and where to."""

    origin: Mount
    source: FileInfo
    target: Mount
    url: str
    options: WriteOptions


class Copied(NamedTuple):
    """The version of a file that was copied, and its copy."""

    source: FileInfo
    written: FileInfo


def chunks(
    mount: Mount, info: FileInfo, *, direct: bool = True, ahead: int | None = None
) -> Generator[memoryview, None, None]:
    """Yield one version of a file, past the memory cache. Each chunk lasts until the next."""
    spans = ((start, min(start + CHUNK, info.size)) for start in range(0, info.size, CHUNK))
    if direct and (file := mount.backend.open_direct(info.url)) is not None:
        with contextlib.closing(file):
            if file.info.version != info.version:
                raise file_changed(info.url)
            room = buffers.scratch(min(info.size, CHUNK))
            for start, end in spans:
                tasks.check_cancelled()
                file.read_spans_into([(start, end)], [room[: end - start]], None)
                file.check_unchanged()
                yield room[: end - start]
        return
    # By default, readahead's share of the memory, as far as that helps.
    share = mount.settings.transfer_bytes * 3 // 8 // CHUNK
    ahead = ahead or max(min(share, 2 * mount.backend.streams), 1)
    version, hedger = FileBlocks(info), Hedger(mount.counters)
    window: deque[tuple[tasks.Future[list[bytes]], memoryview]] = deque()
    try:
        for start, end in spans:
            if len(window) < ahead:
                room = buffers.scratch(end - start)
            else:
                window[0][0].result()
                yield (room := window.popleft()[1])
            view = room[: end - start]
            read = Read(
                mount, info.url, [(start, end)], [view], keep=False, split=False, hedger=hedger
            )
            window.append((tasks.spawn(read.pinned(version)), view))
        while window:
            window[0][0].result()
            yield window.popleft()[1]
    finally:
        tasks.stop(read for read, _ in window)


def is_regular(mount: Mount, info: FileInfo) -> bool:
    """Tell a file from a pipe, a device or a link that leads nowhere, which have no version."""
    can = mount.backend.capabilities
    return info.version is not None or not can.versions or can.remote


def not_regular(info: FileInfo) -> OSError:
    return os_error(errno.EINVAL, info.url, "Not a regular file, or a link that leads nowhere")


def check_file_copy(job: Copy) -> None:
    """Refuse to copy a directory, or a file onto or below itself."""
    src, origin, target = job.source.url, job.origin.backend, job.target.backend
    if job.source.is_dir:
        raise os_error(errno.EISDIR, src)
    if job.options.overwrite and origin.resolve(src) == target.resolve(job.url):
        reason = "Cannot copy a file onto itself"
        raise os_error(errno.EINVAL, job.url, reason, shutil.SameFileError)
    # S3 servers that keep real directories would lose both `a` and its copy `a/b`.
    if (
        target.key(job.url).startswith(origin.key(src) + "/")
        and origin.store_id(src) == target.store_id(job.url)
        and not origin.find_entry(src + "/")
    ):
        raise os_error(errno.ENOTDIR, job.url, "The source is a file, and cannot hold its copy")


def copy_file(
    job: Copy, advance: Callable[[int], object], memory: tasks.Budget | None = None
) -> Copied:
    """Copy one version of a file. If it has changed since it was listed, copy the new one."""
    for attempt in range(_ATTEMPTS):
        if attempt:
            job = job._replace(source=job.origin.backend.stat(job.source.url))
        try:
            written = _copy_version(job, advance, memory)
        except FileChangedError:
            if attempt == _ATTEMPTS - 1:
                raise
            continue
        if written.size == job.source.size or not job.target.backend.capabilities.remote:
            return Copied(job.source, written)
        if same_content(job.origin.backend.stat(job.source.url), job.source):
            reason = f"The copy has {written.size} of the source's {job.source.size} bytes"
            raise os_error(errno.EIO, job.url, reason)
        # The server has copied a newer version than it was asked for.
        job = job._replace(options=job.options._replace(overwrite=True))
    raise file_changed(job.source.url)


def _copy_version(
    job: Copy, advance: Callable[[int], object], memory: tasks.Budget | None
) -> FileInfo:
    origin, source, target, url, options = job
    backend = target.backend
    if source.is_dir:
        raise os_error(errno.EISDIR, source.url)
    if not is_regular(origin, source):
        raise not_regular(source)
    if not options.overwrite and not backend.capabilities.conditional_writes:
        check_condition(url, backend.find_entry(url), options)
        options = options._replace(overwrite=True)
    options = options._replace(size_hint=source.size, may_check_first=True)
    if shares_backend(origin, source.url, target, url) and (
        info := target.copy(source, url, options, advance)
    ):
        return info
    if type(origin.backend) is type(backend) and isinstance(origin.backend, HasAttributes):
        inherited = origin.backend.attributes(source, moving=options.moving)
        options = options._replace(inherited=inherited)

    def reported(pieces: Iterable[memoryview]) -> Iterable[memoryview]:
        for piece in pieces:
            yield piece
            advance(len(piece))

    # Only now: a copy that the backend makes takes none of our memory.
    share = min(source.size, target.settings.transfer_bytes // 2)
    with (
        memory.hold(share) if memory else contextlib.nullcontext(),
        contextlib.closing(chunks(origin.copying_to(url), source)) as pieces,
    ):
        if source.size > CHUNK:
            return write_all(target.create(url, options), reported(pieces))
        info = target.put(url, next(pieces, memoryview(b"")), options)
    advance(source.size)
    return info


def shares_backend(origin: Mount, src: str, target: Mount, dst: str) -> bool:
    """Whether `target` can reach `src`. Remote backends may differ in server or account."""
    if origin is target:
        return True
    one, other = origin.backend, target.backend
    if type(one) is not type(other) or one.store_id("") != other.store_id(""):
        return False
    return not one.capabilities.remote or (
        urls.scheme_of(one.key(src)) == urls.scheme_of(other.key(dst))
        and one.settings.within("store") == other.settings.within("store")
    )
