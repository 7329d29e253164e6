"""`local`: a current copy of a file or a folder, in the disk cache."""

import errno
import hashlib
import math
import os
import pathlib
import re
import shutil
import time
from typing import NamedTuple

from keelfs import urls
from keelfs.cache.disk import DiskCache
from keelfs.cache.disk.copies import Copy, charge_for
from keelfs.client.moving import Moving
from keelfs.client.transfer.patterns import Patterns, Selection
from keelfs.client.transfer.trees import Tree, refuse, storable, without_implied
from keelfs.errors import FileChangedError, SettingError, file_changed, is_absence, os_error, redact
from keelfs.filesystems import FileInfo, Progress
from keelfs.filesystems.posix.names import local_path
from keelfs.settings import Settings

_ATTEMPTS = 5
_ROOM_FOR_TWO = 0.8  # of the limit; eviction leaves a little more than this
# What keelfs keeps beside files while it writes them.
_is_transient = re.compile(r"(^|/)\.keelfs-(probe-)?[0-9a-f]{16}\b").search


class _Listing(NamedTuple):
    """What a copy must hold, by the paths below its `files/`. They all start with `top`."""

    top: str
    files: dict[str, FileInfo]
    versions: dict[str, str | None]  # None where a change might not show
    empty_directories: set[str]

    def is_held_by(self, copy: Copy) -> bool:
        names = self.files.keys() | self.empty_directories
        return copy.is_whole and copy.versions() == self.versions and copy.names() == names

    def current_in(self, copy: Copy) -> set[str]:
        return {name for name, _ in copy.versions().items() & self.versions.items()}


def local(
    client: Moving, url: str, include: Patterns, exclude: Patterns, progress: Progress | None
) -> pathlib.Path:
    if urls.scheme_of(url) == "file":
        client.stat(url, fresh=True)
        return pathlib.Path(local_path(url))
    backend, settings = client.backend(url), client.settings(url)
    cache = DiskCache(settings.cache_dir, settings.cache_dir_bytes)
    address = f"{backend.store_id(url)}\n{backend.key(url).rstrip('/')}"
    source = hashlib.sha256(address.encode(errors="surrogatepass")).hexdigest()[:40]
    with cache.copies.lock(source):
        listing = _list(client, url, include, exclude)
        for _ in range(_ATTEMPTS):
            for copy in cache.copies.of(source):
                if listing.is_held_by(copy) and cache.copies.lease(copy):
                    return pathlib.Path(copy.files, listing.top)
            copy = _start_copy(cache, source, listing, url)
            try:
                _fill(client, copy, cache.copies.of(source), listing, progress)
                failure = None
            except (FileNotFoundError, FileChangedError) as error:
                failure = error
            # Listed again, since a save that ran meanwhile would leave parts of two models.
            fetched, listing = listing, _list(client, url, include, exclude)
            same = [name for name, info in listing.files.items() if info == fetched.files.get(name)]
            if not failure and len(same) == len(listing.files) == len(fetched.files):
                return pathlib.Path(cache.copies.finish(copy).files, fetched.top)
            copy.remove_all_but(same)
    reason = "It changed each time it was copied; exclude the files that are being written"
    raise failure or file_changed(url, reason)


def _list(client: Moving, url: str, include: Patterns, exclude: Patterns) -> _Listing:
    is_http = urls.scheme_of(url) in ("http", "https")
    top = urls.basename((url.partition("?")[0] if is_http else url).rstrip("/"))
    top = "root" if top in ("", ".", "..") else top
    try:
        entries = list(Tree(client._mount(url), url).entries())
    except OSError as error:
        # It may be a file, also where listing is not possible or not allowed.
        if not (is_absence(error) or error.errno in (errno.ENOTSUP, errno.EACCES)):
            raise
        if (info := client.stat(url, fresh=True)).is_dir:
            raise
        return _Listing(top, {top: info}, {top: _version(client, info)}, set())

    selection = Selection(client, include, exclude, [url])
    wanted = [e for e in entries if not _is_transient(e[0]) and selection.takes(e[0])]
    selection.check_understood()
    named = {f"{top}/{path}": info for path, info in without_implied(storable(wanted, refuse))}
    files = {name: info for name, info in named.items() if not info.is_dir}
    if selection and not files and any(not info.is_dir for _, info in entries):
        raise os_error(errno.ENOENT, url, "The patterns select none of its files")
    versions = {name: _version(client, info) for name, info in files.items()}
    return _Listing(top, files, versions, named.keys() - files.keys() if named else {f"{top}/"})


def _version(client: Moving, info: FileInfo) -> str | None:
    lag = client.backend(info.url).version_lag(info)
    if not (info.version or info.mtime_ns) or (lag and time.time() - info.mtime_ns / 1e9 < lag):
        return None
    return f"{info.size}:{info.version or info.mtime_ns}"


def _start_copy(cache: DiskCache, source: str, listing: _Listing, url: str) -> Copy:
    """Make room, and return an unfinished copy that holds nothing but current files."""
    charge = charge_for(info.size for info in listing.files.values())
    # The default is no reason to refuse a large model: it then has the cache to itself.
    if charge > cache.limit and cache.limit != Settings.cache_dir_bytes:
        raise SettingError(
            f"A copy of {redact(url)!r} takes {charge:,} bytes, which is more than the setting "
            f"cache_dir_bytes ({cache.limit:,})"
        )

    def reusable_bytes(copy: Copy) -> int:
        return sum(listing.files[name].size for name in listing.current_in(copy))

    others = sorted(cache.copies.of(source), key=reusable_bytes, reverse=True)
    # A whole copy is used up only for want of room: `keelfs local` may have printed its path.
    room = cache.limit * _ROOM_FOR_TWO - charge
    spare = (copy for copy in others if not copy.is_whole or copy.charge > room)
    old = next(filter(None, map(cache.copies.take_over, spare)), None)
    if others:
        others[0].touch()  # so that making room does not evict the files that are needed
    with cache.reserving(max(charge - (old.charge if old else 0), 0), math.inf):
        copy = cache.copies.create(source, charge, old)
    copy.remove_all_but(listing.current_in(copy))
    return copy


def _fill(
    client: Moving, copy: Copy, others: list[Copy], listing: _Listing, progress: Progress | None
) -> None:
    """Add what is missing: from another copy where one has it, or else from the source."""
    present = listing.current_in(copy)
    missing = {name: info for name, info in listing.files.items() if name not in present}
    needed = sum(info.size for info in missing.values())
    if needed > shutil.disk_usage(copy.directory).free:
        reason = f"The copy needs {needed:,} more bytes; set cache_dir to a disk that has them"
        raise os_error(errno.ENOSPC, copy.directory, reason)
    for directory in listing.empty_directories:
        os.makedirs(f"{copy.files}/{directory}", exist_ok=True)

    def finished(path: str) -> None:
        name = path.removeprefix(f"{copy.files}/")
        copy.note(name, listing.versions[name])

    for other in others:
        # Not linked: an edit of one copy would then change the other, which may be in use.
        names = missing.keys() & listing.current_in(other)
        client.copy_many([(f"{other.files}/{name}", f"{copy.files}/{name}") for name in names])
        untouched = listing.current_in(other) if names else set()
        for name in names:
            if name in untouched:
                finished(f"{copy.files}/{name}")
                del missing[name]
            else:  # it was edited while it was copied
                os.unlink(f"{copy.files}/{name}")
    pairs = [(info, f"{copy.files}/{name}") for name, info in missing.items()]
    client.copy_many(pairs, progress=progress, finished=finished)
