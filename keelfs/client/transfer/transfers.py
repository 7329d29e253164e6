"""Copying files, one or many, within a bound on memory."""

import contextlib
import errno
import queue
from collections import deque
from collections.abc import Callable, Generator, Iterable
from typing import NamedTuple

from keelfs import buffers, tasks, urls
from keelfs.cache import Mount
from keelfs.cache.block_cache import FileBlocks
from keelfs.client.transfer.failures import Failures
from keelfs.errors import FileChangedError, file_changed, os_error
from keelfs.filesystems import FileInfo, Progress, WriteOptions
from keelfs.filesystems.rules import check_condition, same_content, write_all
from keelfs.filesystems.types import HasAttributes
from keelfs.reading.hedging import Hedger
from keelfs.reading.read import Read

CHUNK = 4 << 20
_LOCAL_COPIES_AT_ONCE = 4
_ATTEMPTS = 3


class Copy(NamedTuple):
    """A file to copy, as it was found just now, and where to."""

    origin: Mount
    source: FileInfo
    target: Mount
    url: str
    options: WriteOptions


def chunks_ahead(mount: Mount) -> int:
    """How far one file is fetched ahead: by readahead's share of the memory, if that helps."""
    return max(min(mount.settings.transfer_bytes * 3 // 8 // CHUNK, 2 * mount.backend.streams), 1)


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
    ahead = ahead or chunks_ahead(mount)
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


def after(before: int, progress: Progress | None) -> Progress | None:
    """Report a further stage of some work, when so many bytes have been done."""
    return progress and (lambda done, total: progress(before + done, before + total))


def copy_file(
    job: Copy, advance: Callable[[int], object], memory: tasks.Budget | None = None
) -> tuple[Copy, FileInfo]:
    """Copy one version of a file. If it has changed since it was listed, copy the new one.

    Returns the job with the version that was copied as its source, and the new file.
    """
    reported = 0

    def count(step: int) -> None:
        nonlocal reported
        reported += step
        advance(step)

    for attempt in range(_ATTEMPTS):
        if attempt:
            count(-reported)
            job = job._replace(source=job.origin.backend.stat(job.source.url))
        try:
            written = _copy_version(job, count, memory)
        except FileChangedError:
            if attempt == _ATTEMPTS - 1:
                raise
            continue
        if written.size == job.source.size or not job.target.backend.capabilities.remote:
            return job, written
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
        options = options._replace(
            inherited=origin.backend.attributes(source, moving=options.moving)
        )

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
        if source.size <= CHUNK:
            data = next(pieces, memoryview(b""))
            info = target.put(url, data, options)
            advance(source.size)
        else:
            info = write_all(target.create(url, options), reported(pieces))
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


def _outcome(
    job: Copy, future: tasks.Future[tuple[Copy, FileInfo]], failures: Failures
) -> tuple[Copy, FileInfo] | None:
    try:
        outcome = future.result()
    except OSError as error:
        if error.filename == job.source.url and not job.origin.backend.capabilities.remote:
            failures.add(error)  # a local file that cannot be read says nothing about the next
        else:
            failures.add_attempt(error)
        return None
    failures.add_attempt(None)
    return outcome


def copy_all(
    jobs: Iterable[Copy],
    total: int,
    failures: Failures,
    progress: Progress | None,
    finished: Callable[[Copy, FileInfo], object] | None = None,
) -> None:
    """Copy side by side. `progress` and `finished` are called on this thread.

    `finished` is given what `copy_file` returns.
    """
    running: dict[tasks.Future[tuple[Copy, FileInfo]], Copy] = {}
    ended: queue.SimpleQueue[tasks.Future[tuple[Copy, FileInfo]]] = queue.SimpleQueue()
    memory: tasks.Budget | None = None
    done = 0
    shown = -1

    def advance(count: int) -> None:
        nonlocal done
        with tasks.mutex:
            done += count

    def collect() -> None:
        nonlocal shown
        with contextlib.suppress(queue.Empty):
            future = ended.get(timeout=0.1)
            if (outcome := _outcome(running.pop(future), future, failures)) and finished:
                finished(*outcome)
        tasks.check_cancelled()
        if progress and shown < min(done, total):
            progress(shown := min(done, total), total)

    def start(job: Copy) -> None:
        running[future := tasks.in_thread(copy_file, job, advance, memory)] = job
        future.when_done(lambda: ended.put(future))

    try:
        for job in jobs:
            limit = max(job.origin.backend.parallelism, job.target.backend.parallelism)
            if not (
                job.origin.backend.capabilities.remote or job.target.backend.capabilities.remote
            ):
                limit = _LOCAL_COPIES_AT_ONCE
            while len(running) >= limit or not ended.empty():
                collect()
            memory = memory or tasks.Budget(job.target.settings.transfer_bytes)
            start(job)
        while running:
            collect()
    except BaseException:
        tasks.stop(running)
        raise
    if progress and shown < total and not failures:
        progress(total, total)
