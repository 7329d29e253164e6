"""`Client`: opening files, pickling, and the clients that the process shares."""

import dataclasses
import functools
import io
import pickle
from collections.abc import Mapping
from typing import Any, Literal, overload

import cachetools

from keelfs import settings, urls
from keelfs.client.copying import Copying
from keelfs.client.disk import Disk
from keelfs.client.listing import Listing
from keelfs.client.read_files import DirectReadFile, ReadFile, TextReadFile
from keelfs.client.reading import Reading
from keelfs.client.routing import Configuration, comparable
from keelfs.client.write_files import TextWriteFile, WriteFile
from keelfs.client.writing import Writing
from keelfs.filesystems import FileInfo, WriteOptions
from keelfs.tasks import mutex
from keelfs.urls import URL, to_url

_MODES = {
    spelling: (kind, flavour == "b")
    for kind in "rwxa"
    for flavour in ("", "t", "b")
    for spelling in (kind + flavour, flavour + kind)
}


class Client(Reading, Writing, Listing, Copying, Disk):
    """Files at any URL, under one set of settings and one set of caches.

    Settings are keyword arguments, or `KEELFS_<NAME>` variables. A client may be shared by
    threads, survives `fork`, and pickles with its settings.
    """

    @overload
    def open(
        self, url: URL, mode: Literal["rb"], *, if_version: str | None = None
    ) -> DirectReadFile | ReadFile: ...

    @overload
    def open(self, url: URL, mode: Literal["wb", "xb", "ab"], **options: Any) -> WriteFile: ...

    @overload
    def open(self, url: URL, mode: Literal["r", "rt"] = "r", **options: Any) -> TextReadFile: ...

    @overload
    def open(self, url: URL, mode: Literal["w", "x", "a"], **options: Any) -> TextWriteFile: ...

    @overload
    def open(self, url: URL, mode: str, **options: Any) -> Any: ...

    def open(  # type: ignore[misc]
        self,
        url: URL,
        mode: str = "r",
        *,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
        if_version: str | None = None,
        size_hint: int | None = None,
        durable: bool | None = None,
        write_args: Mapping[str, Any] | None = None,
    ) -> Any:
        """Open a file in mode `r`, `w`, `x` or `a`, as text (UTF-8 unless told) or with `b`.

        A reader stays at the version that it opened. A writer publishes when it is closed, and
        discards on `abort()` or on an exception inside `with`. `size_hint` lets a large upload
        choose its part size; `durable` overrides the setting, and `write_args` adds to it.
        """
        url = to_url(url)
        if mode not in _MODES:
            raise ValueError(f"Invalid mode {mode!r}: use r, w, x or a, with an optional b or t")
        kind, binary = _MODES[mode]
        if binary and (encoding or errors or newline is not None):
            raise ValueError("Binary mode takes no encoding, errors or newline")
        text = {"encoding": encoding or "utf-8", "errors": errors, "newline": newline}
        if kind == "r":
            reader = self._open_for_reading(url, if_version, self._reduce_file)
            return reader if binary else TextReadFile(reader, self._reduce_file, **text)
        if not binary:  # bad arguments must fail before there is a file that could be published
            io.TextIOWrapper(io.BytesIO(), encoding or "utf-8", errors, newline)
        options = WriteOptions(kind != "x", if_version, size_hint=size_hint, write_args=write_args)
        writer = self._open_for_writing(url, kind, options, durable)
        return writer if binary else TextWriteFile(writer, **text)

    def _reduce_file(
        self, info: FileInfo, position: int, text: dict[str, Any] | None
    ) -> tuple[Any, ...]:
        # Another process may have another working directory.
        url = info.url if urls.split_scheme(info.url)[0] else self.backend(info.url).key(info.url)
        return _reopen, (self, url, info.version, position, text)

    def __reduce__(self) -> tuple[Any, ...]:
        configuration = self._routes.configuration
        if any(values.get("session") is not None for values in configuration.values()):
            raise _SessionPickleError(
                "A keelfs client that was given a boto3 session cannot be pickled; "
                "use the settings profile, region and endpoint_url instead"
            )
        return _configured, (configuration,)

    def __repr__(self) -> str:
        shown = [
            f"{prefix!r}: {settings.describe(values)}" if prefix else settings.describe(values)
            for prefix, values in self._routes.configuration.items()
        ]
        return f"keelfs.Client({'; '.join(filter(None, shown))})"


class _SessionPickleError(pickle.PicklingError, TypeError):
    """Code that probes for picklability catches one or the other."""


def _reopen(
    client: Client, url: str, version: str | None, position: int, text: dict[str, Any] | None
) -> Any:
    file = client.open(url, "rb" if text is None else "r", if_version=version, **(text or {}))
    file.seek(position)
    return file


@functools.cache
def _default() -> Client:
    return Client()


def default_client() -> Client:
    """Return the client behind the module's functions."""
    with mutex:
        return _default()


_shared: cachetools.LRUCache[Any, Client] = cachetools.LRUCache(64)


def _freeze(value: Any) -> Any:
    if isinstance(value, Mapping):
        return frozenset((name, _freeze(each)) for name, each in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(_freeze, value))
    return value if value.__hash__ else id(value)


def _configured(configuration: Configuration) -> Client:
    """The one client with this configuration, so that a worker's tasks share their caches."""
    key = _freeze(configuration)
    with mutex:
        client = _shared.get(key)
        if client is None or client._routes.configuration != configuration:
            client = _shared[key] = Client.__new__(Client)
            client._adopt(configuration)
        return client


def joint_client(first: Client, url: str, second: Client, other: str) -> Client:
    """Return a client that has, for two URLs of different schemes, the settings of their own."""
    fields = [field.name for field in dataclasses.fields(settings.Settings)]
    scheme = urls.split_scheme(comparable(other))[0]
    sides = {"": first.settings(url), scheme: second.settings(other)}
    return _configured(
        {prefix: {name: getattr(side, name) for name in fields} for prefix, side in sides.items()}
    )


def shared_client(**values: Any) -> Client:
    """Return the process's one client with these settings; with none, the default client."""
    if not values:
        return default_client()
    return _configured({"": settings.from_environment() | settings.parse(values)})
