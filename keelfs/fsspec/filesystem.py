"""`KeelFileSystem`: the blocking methods, and fsspec's asynchronous twin of each."""

import functools
from collections.abc import AsyncIterator
from typing import Any

from keelfs.aio.bridge import clean_up, offload, stream
from keelfs.aio.readers import BinaryReader
from keelfs.aio.writers import FileWriter, discard
from keelfs.client import WriteFile
from keelfs.fsspec.contents import Contents
from keelfs.fsspec.deleting import Deleting
from keelfs.fsspec.transfers import Transfers


def add_twins(kind: type, names: str) -> None:
    """Give each named method fsspec's asynchronous twin, which runs it on a worker thread."""

    def twin(name: str) -> Any:
        async def call(self: Any, /, *args: Any, **options: Any) -> Any:
            return await offload(functools.partial(getattr(self, name), *args, **options))

        return call

    for name in names.split():
        setattr(kind, f"_{name}", twin(name))


class KeelFileSystem(Contents, Deleting, Transfers):
    """An fsspec filesystem on a `keelfs.Client`. It takes keelfs's settings as options."""

    def _walk(self, *args: Any, **options: Any) -> AsyncIterator[tuple[str, Any, Any]]:
        return stream(functools.partial(self.walk, *args, **options), 1)

    async def open_async(self, path: Any, mode: str = "rb", **options: Any) -> Any:
        """Open one of `keelfs.aio`'s binary file objects."""
        if "b" not in mode:
            raise ValueError("open_async takes binary modes only")
        file = await offload(functools.partial(self.open, path, mode, **options), undo=discard)
        if isinstance(file, WriteFile):
            return FileWriter(file)
        if not hasattr(file, "info"):
            await clean_up(file.close)
            raise ValueError("open_async reads no compression but gzip, zstd, bz2 and xz")
        reader: Any = BinaryReader(file)
        reader.fs, reader.path = self, self._strip_protocol(path)
        reader.size = getattr(file, "size", None)  # unknown, if it is compressed
        return reader


add_twins(
    KeelFileSystem,
    "cat cat_file cat_ranges checksum copy cp_file du exists expand_path find get get_file glob "
    "info isdir isfile ls makedirs mkdir mv mv_file pipe pipe_file put put_file rm rm_file rmdir "
    "size sizes touch",
)
