"""`KeelFileSystem`: the blocking methods, and fsspec's asynchronous twin of each."""

import functools
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from keelfs.aio.bridge import clean_up, offload
from keelfs.aio.readers import BinaryReader
from keelfs.aio.writers import FileWriter
from keelfs.client import WriteFile, callers
from keelfs.client.write_files import warn_discarded
from keelfs.fsspec.contents import Contents
from keelfs.fsspec.transfers import Transfers


def awaitable(name: str) -> Callable[..., Awaitable[Any]]:
    async def twin(self: Any, *args: Any, **options: Any) -> Any:
        return await offload(functools.partial(getattr(self, name), *args, **options))

    twin.__name__ = twin.__qualname__ = f"_{name}"
    twin.__doc__ = f"As `{name}`, on a worker thread."
    return twin


def _discard(file: Any) -> None:
    file.abort() if isinstance(file, WriteFile) else file.close()


def _uploads_a_failed_write() -> bool:
    """fsspec's caching layers write a local file, and `put` it however its block has ended."""
    if callers.Cause.FAILURE not in callers.causes().values():
        return False
    for frame in callers.outside_frames():
        if frame.f_code.co_qualname in ("LocalTempFile.commit", "OpenFiles.__exit__"):
            return "a" not in frame.f_locals["self"].mode
    return False


class KeelFileSystem(Contents, Transfers):
    """An fsspec filesystem on a `keelfs.Client`. It takes keelfs's settings as options."""

    _cat = awaitable("cat")
    _cat_file = awaitable("cat_file")
    _cat_ranges = awaitable("cat_ranges")
    _checksum = awaitable("checksum")
    _copy = awaitable("copy")
    _cp_file = awaitable("cp_file")
    _du = awaitable("du")
    _exists = awaitable("exists")
    _expand_path = awaitable("expand_path")
    _find = awaitable("find")
    _get = awaitable("get")
    _get_file = awaitable("get_file")
    _glob = awaitable("glob")
    _info = awaitable("info")
    _isdir = awaitable("isdir")
    _isfile = awaitable("isfile")
    _ls = awaitable("ls")
    _makedirs = awaitable("makedirs")
    _mkdir = awaitable("mkdir")
    _mv = awaitable("mv")
    _mv_file = awaitable("mv_file")
    _pipe = awaitable("pipe")
    _pipe_file = awaitable("pipe_file")
    _put = awaitable("put")
    _put_file = awaitable("put_file")
    _rm = awaitable("rm")
    _rm_file = awaitable("rm_file")
    _rmdir = awaitable("rmdir")
    _size = awaitable("size")
    _sizes = awaitable("sizes")
    _touch = awaitable("touch")

    def put(self, lpath: Any, rpath: Any, *args: Any, **options: Any) -> None:
        """Upload files in parallel."""
        if _uploads_a_failed_write():
            for path in rpath:
                warn_discarded(self._to_url(path))
        else:
            super().put(lpath, rpath, *args, **options)

    async def _walk(self, *args: Any, **options: Any) -> AsyncIterator[tuple[str, Any, Any]]:
        """As `walk`, on worker threads."""
        levels: Any = self.walk(*args, **options)
        try:
            while level := await offload(next, levels, None):
                yield level
        finally:
            await clean_up(levels.close)

    async def open_async(self, path: Any, mode: str = "rb", **options: Any) -> Any:
        """Open one of `keelfs.aio`'s binary file objects."""
        if "b" not in mode:
            raise ValueError("open_async takes binary modes only")
        file = await offload(functools.partial(self.open, path, mode, **options), undo=_discard)
        if isinstance(file, WriteFile):
            return FileWriter(file)
        if not hasattr(file, "info"):
            await clean_up(file.close)
            raise ValueError("open_async reads no compression but gzip, zstd, bz2 and xz")
        reader: Any = BinaryReader(file)
        reader.fs, reader.path = self, self._strip_protocol(path)
        reader.size = getattr(file, "size", None)  # unknown, if it is compressed
        return reader
