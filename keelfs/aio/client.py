"""`keelfs.aio.Client`: the blocking client's calls. Small remote ones need no worker thread."""

import contextlib
import functools
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, Generic, Literal, ParamSpec, TypeVar, overload

from keelfs.aio.bridge import clean_up, offload, on_loop, outcome_of, stream
from keelfs.aio.readers import BinaryReader, TextReader
from keelfs.aio.writers import FileWriter, discard
from keelfs.buffers import Buffer
from keelfs.client import Client as Blocking
from keelfs.client import TextReadFile, TextWriteFile, WriteFile, shared_client
from keelfs.client.starting import Starter
from keelfs.errors import is_absence
from keelfs.filesystems import FileInfo
from keelfs.urls import URL, to_url

P = ParamSpec("P")
T = TypeVar("T")
File = TypeVar("File", bound=BinaryReader | TextReader | FileWriter)

_CALLBACKS = frozenset({"finished", "progress", "report"})
_BATCH_ITEMS = 2000


def _awaitable(
    method: Callable[Concatenate[Any, P], T],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    name = method.__name__

    @functools.wraps(method, assigned=("__name__", "__doc__"))
    async def call(self: "Client", /, *args: Any, **options: Any) -> Any:
        for option in options.keys() & _CALLBACKS:
            if options[option] is not None:
                options[option] = on_loop(options[option])
        return await offload(functools.partial(getattr(self.blocking, name), *args, **options))

    call.__qualname__ = f"Client.{name}"
    return call


class Opening(Generic[File]):
    """A file about to be opened: await it, or enter it with `async with`."""

    def __init__(self, open_file: Callable[[], Any]) -> None:
        self._open_file = open_file
        self._file: File

    async def _open(self) -> File:
        file = await offload(self._open_file, undo=discard)
        if isinstance(file, WriteFile | TextWriteFile):
            kind: Any = FileWriter
        else:
            kind = TextReader if isinstance(file, TextReadFile) else BinaryReader
        self._file = kind(file)
        return self._file

    async def __aenter__(self) -> File:
        await (await self._open()).__aenter__()
        return self._file

    async def __aexit__(self, *outcome: Any) -> None:
        await self._file.__aexit__(*outcome)

    def __await__(self) -> Generator[Any, None, File]:
        return self._open().__await__()


class Client:
    """The calls of `keelfs.Client` as awaitables.

    It works through the given client, or the shared one with the given settings, or else the
    default one. Cancelling a call stops its work. Callbacks are called on the loop.
    """

    def __init__(self, client: Blocking | None = None, **settings: Any) -> None:
        if client is not None and settings:
            raise TypeError("Give either a client or settings, not both")
        self.blocking = client or shared_client(**settings)
        """The `keelfs.Client` that does the work."""
        self._starter = Starter(self.blocking)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.blocking,)

    def __repr__(self) -> str:
        return f"keelfs.aio.Client({self.blocking!r})"

    @overload
    def open(self, url: URL, mode: Literal["rb"], **options: Any) -> Opening[BinaryReader]: ...

    @overload
    def open(
        self, url: URL, mode: Literal["r", "rt"] = "r", **options: Any
    ) -> Opening[TextReader]: ...

    @overload
    def open(
        self, url: URL, mode: Literal["w", "x", "a", "wb", "xb", "ab"], **options: Any
    ) -> Opening[FileWriter]: ...

    @overload
    def open(self, url: URL, mode: str, **options: Any) -> Opening[Any]: ...

    def open(self, url: URL, mode: str = "r", **options: Any) -> Opening[Any]:
        """As `keelfs.Client.open`. Await the result, or enter it with `async with`."""
        return Opening(functools.partial(self.blocking.open, url, mode, **options))

    def find(
        self,
        url: URL,
        *,
        directories: bool = False,
        maxdepth: int | None = None,
        onerror: Callable[[OSError], object] | None = None,
    ) -> AsyncGenerator[FileInfo, None]:
        """As `keelfs.Client.find`, for `async for`."""
        find = functools.partial(self.blocking.find, directories=directories, maxdepth=maxdepth)
        relay = onerror and on_loop(onerror)
        return stream(lambda: find(url, onerror=relay), _BATCH_ITEMS)

    def walk(
        self,
        url: URL,
        topdown: bool = True,
        onerror: Callable[[OSError], object] | None = None,
        followlinks: bool = False,
    ) -> AsyncGenerator[tuple[str, list[str], list[str]], None]:
        """As `keelfs.Client.walk`, for `async for`."""
        relay = onerror and on_loop(onerror)
        levels = functools.partial(self.blocking.walk, url, topdown, relay, followlinks)
        # From the top down, the caller may prune a directory's names before the walk goes on.
        return stream(levels, 1 if topdown else _BATCH_ITEMS)

    async def configure(self, prefix: URL | None = None, **values: Any) -> None:
        """As `keelfs.Client.configure`."""
        await offload(lambda: self.blocking.configure(prefix, **values))

    async def _ready(self, url: URL) -> str:
        if starting := self._starter.start_backend(url := to_url(url)):
            await outcome_of(starting)
        return url

    async def stat(
        self, url: URL, *, fresh: bool = False, version_id: str | None = None
    ) -> FileInfo:
        """As `keelfs.Client.stat`."""
        if version_id is not None:
            return await offload(lambda: self.blocking.stat(url, version_id=version_id))
        if not fresh and (cached := self.blocking.cached_stat(to_url(url))):
            return cached
        if started := self._starter.start_stat(await self._ready(url), fresh):
            return await outcome_of(started)
        return await offload(lambda: self.blocking.stat(url, fresh=fresh))

    async def _stat_or_none(self, url: URL) -> FileInfo | None:
        try:
            return await self.stat(url)
        except OSError as error:
            if is_absence(error):
                return None
            raise

    async def exists(self, url: URL) -> bool:
        """As `keelfs.Client.exists`."""
        return await self._stat_or_none(url) is not None

    async def isdir(self, url: URL) -> bool:
        """As `keelfs.Client.isdir`."""
        return (info := await self._stat_or_none(url)) is not None and info.is_dir

    async def isfile(self, url: URL) -> bool:
        """As `keelfs.Client.isfile`."""
        return (info := await self._stat_or_none(url)) is not None and not info.is_dir

    async def read_bytes(
        self,
        url: URL,
        start: int = 0,
        end: int | None = None,
        *,
        if_version: str | None = None,
        version_id: str | None = None,
    ) -> bytes:
        """As `keelfs.Client.read_bytes`."""
        url = await self._ready(url)
        if version_id is None and (
            started := self._starter.start_read(url, start, end, if_version)
        ):
            return (await outcome_of(started))[0]
        read = self.blocking.read_bytes
        return await offload(
            lambda: read(url, start, end, if_version=if_version, version_id=version_id)
        )

    async def write_bytes(self, url: URL, data: Buffer, **options: Any) -> FileInfo:
        """As `keelfs.Client.write_bytes`."""
        if started := self._starter.start_write(await self._ready(url), data, **options):
            return await outcome_of(started)
        return await offload(lambda: self.blocking.write_bytes(url, data, **options))

    async def read_many(
        self,
        urls: Iterable[URL],
        *,
        ranges: Sequence[tuple[int | None, int | None]] | None = None,
        return_exceptions: bool = False,
    ) -> list[Any]:
        """As `keelfs.Client.read_many`."""
        read = self.blocking.read_many
        return await offload(lambda: read(urls, ranges=ranges, return_exceptions=return_exceptions))

    async def stat_many(
        self, urls: Iterable[URL], *, fresh: bool = False, return_exceptions: bool = False
    ) -> list[Any]:
        """As `keelfs.Client.stat_many`."""
        stat = self.blocking.stat_many
        return await offload(lambda: stat(urls, fresh=fresh, return_exceptions=return_exceptions))

    @contextlib.asynccontextmanager
    async def staged(self, url: URL, **options: Any) -> AsyncGenerator[Any, None]:
        """As `keelfs.Client.staged`, for `async with`."""
        block = await _awaitable(Blocking.staged)(self, url, **options)
        directory = await offload(block.__enter__)
        try:
            yield directory
        except BaseException as error:
            await clean_up(block.__exit__, type(error), error, None)
            raise
        await offload(block.__exit__, None, None, None)

    clean = _awaitable(Blocking.clean)
    copy = _awaitable(Blocking.copy)
    copy_many = _awaitable(Blocking.copy_many)
    copytree = _awaitable(Blocking.copytree)
    create_bucket = _awaitable(Blocking.create_bucket)
    disk_cache = _awaitable(Blocking.disk_cache)
    glob = _awaitable(Blocking.glob)
    glob_entries = _awaitable(Blocking.glob_entries)
    invalidate = _awaitable(Blocking.invalidate)
    listdir = _awaitable(Blocking.listdir)
    local = _awaitable(Blocking.local)
    makedirs = _awaitable(Blocking.makedirs)
    memory_map = _awaitable(Blocking.memory_map)
    mkdir = _awaitable(Blocking.mkdir)
    read_into = _awaitable(Blocking.read_into)
    read_ranges = _awaitable(Blocking.read_ranges)
    remove = _awaitable(Blocking.remove)
    remove_bucket = _awaitable(Blocking.remove_bucket)
    remove_many = _awaitable(Blocking.remove_many)
    rename = _awaitable(Blocking.rename)
    rename_many = _awaitable(Blocking.rename_many)
    rmdir = _awaitable(Blocking.rmdir)
    rmtree = _awaitable(Blocking.rmtree)
    scandir = _awaitable(Blocking.scandir)
    settings = _awaitable(Blocking.settings)
    sign = _awaitable(Blocking.sign)
    stats = _awaitable(Blocking.stats)
    sync = _awaitable(Blocking.sync)
    versions = _awaitable(Blocking.versions)
    warm = _awaitable(Blocking.warm)
    write_many = _awaitable(Blocking.write_many)


if TYPE_CHECKING:  # the package's functions, which it makes on first use
    _client = Client()
    clean = _client.clean
    configure = _client.configure
    copy = _client.copy
    copy_many = _client.copy_many
    copytree = _client.copytree
    create_bucket = _client.create_bucket
    exists = _client.exists
    find = _client.find
    glob = _client.glob
    glob_entries = _client.glob_entries
    invalidate = _client.invalidate
    isdir = _client.isdir
    isfile = _client.isfile
    listdir = _client.listdir
    local = _client.local
    makedirs = _client.makedirs
    memory_map = _client.memory_map
    mkdir = _client.mkdir
    open = _client.open
    read_bytes = _client.read_bytes
    read_into = _client.read_into
    read_many = _client.read_many
    read_ranges = _client.read_ranges
    remove = _client.remove
    remove_bucket = _client.remove_bucket
    remove_many = _client.remove_many
    rename = _client.rename
    rename_many = _client.rename_many
    rmdir = _client.rmdir
    rmtree = _client.rmtree
    scandir = _client.scandir
    sign = _client.sign
    staged = _client.staged
    stat = _client.stat
    stat_many = _client.stat_many
    stats = _client.stats
    sync = _client.sync
    versions = _client.versions
    walk = _client.walk
    warm = _client.warm
    write_bytes = _client.write_bytes
    write_many = _client.write_many
