"""The calls that manage the disk cache."""

from typing import TYPE_CHECKING

from keelfs import tasks
from keelfs.client.routing import Routing
from keelfs.client.transfer.transfers import chunks
from keelfs.errors import SettingError
from keelfs.filesystems import FileInfo, Progress
from keelfs.urls import URL, to_url

if TYPE_CHECKING:
    from keelfs.cache.disk import DiskCache

_SMALL_FILE = 2 << 20
_LARGE_FILES_AT_ONCE = 2  # each is fetched ahead by three eighths of the memory


class Disk(Routing):
    """The part of `Client` that manages the disk cache."""

    def disk_cache(self) -> "DiskCache | None":
        """Return the disk cache, with `directory`, `usage()` and `clear()`, if there is one."""
        from keelfs.cache.disk import DiskCache

        values = self.settings()
        return DiskCache(values.cache_dir, values.cache_dir_bytes) if values.cache_dir else None

    def warm(self, url: URL, *, progress: Progress | None = None) -> int:
        """Bring a file, or all below a directory, into the disk cache; return their bytes."""
        url = to_url(url)
        mount = self._mount(url)
        if mount.disk is None:
            raise SettingError(
                "There is no disk cache for this URL: set cache_dir (and cache=True)"
            )
        top = mount.stat(url, fresh=True)
        files = [info for info in mount.tree(url) if not info.is_dir] if top.is_dir else [top]
        total, done = sum(info.size for info in files), 0
        if total > mount.settings.cache_dir_bytes:
            raise SettingError(f"{total} bytes do not fit the setting cache_dir_bytes")

        def warm(info: FileInfo) -> None:
            nonlocal done
            origin = self._mount(info.url)
            for chunk in chunks(origin, info, direct=False):
                with tasks.mutex:
                    done += len(chunk)
            if origin.disk is not None:
                origin.disk.record(info)

        def warm_all() -> None:
            small = (info for info in files if info.size <= _SMALL_FILE)
            tasks.for_each(warm, small, 2 * mount.backend.streams)
            large = (info for info in files if info.size > _SMALL_FILE)
            tasks.for_each(warm, large, _LARGE_FILES_AT_ONCE)

        tasks.in_thread(warm_all).result((lambda: progress(done, total)) if progress else None)
        if progress:
            progress(total, total)
        return total
