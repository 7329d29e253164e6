"""An instance: its client, and the translation between fsspec's paths and keelfs's URLs."""

import asyncio
from collections.abc import Mapping
from typing import Any, ClassVar

from fsspec.asyn import AsyncFileSystem, get_loop
from fsspec.utils import stringify_path

from keelfs import urls
from keelfs.client import Client, shared_client
from keelfs.errors import invalid_url
from keelfs.filesystems import FileInfo
from keelfs.fsspec.options import refuse_unknown, take_settings

LOCAL_SPELLINGS = ("keel+file://", "keel+local://", "file://", "local://", "file:", "local:")


def text_of(path: Any) -> str:
    text = getattr(path, "__keelfs_url__", None) or stringify_path(path)
    if not isinstance(text, str):
        raise TypeError(f"Expected a path, not {type(path).__name__}")
    return text


def local_text(path: Any) -> str:
    """Refuse another filesystem's URL, which fsspec would take for a directory named `s3:`."""
    scheme, rest = urls.split_scheme(text_of(path))
    if scheme and scheme.lower() not in LOCAL_SPELLINGS:
        raise invalid_url(scheme + rest, "A local path is needed here")
    return rest


def is_several(path: Any) -> bool:
    return isinstance(path, list | tuple | set)


class _Instances(type(AsyncFileSystem)):  # type: ignore[misc]
    def __call__(cls, *args: Any, **options: Any) -> Any:
        # fsspec tells instances apart by the `repr` of their options, and all sessions look alike.
        if options.get("session") is not None:
            options["skip_instance_cache"] = True
        return super().__call__(*args, **options)


class Base(AsyncFileSystem, metaclass=_Instances):  # type: ignore[misc]
    """The part of `KeelFileSystem` that holds its state."""

    protocol: ClassVar[str | tuple[str, ...]]
    mirror_sync_methods = False
    local_file: ClassVar[bool] = False
    keelfs_replaced: ClassVar[Any] = None
    """The class that had the scheme before `register`, for keelfs to use as its backend."""

    _url_start: ClassVar[str]
    """What a path needs in front to be a keelfs URL."""
    _spellings: ClassVar[tuple[str, ...]]
    """What may stand in front of a path."""
    _keeps_empty_directories: ClassVar[bool] = True

    def __init__(self, *, asynchronous: bool = False, loop: Any = None, **options: Any) -> None:
        super().__init__(asynchronous=True)  # or fsspec would start a thread that nothing needs
        self.asynchronous = asynchronous
        self._loop = loop
        self._rooted = self.root_marker == "/"
        self.client: Client = shared_client(**self._settings_for(options))
        """The `keelfs.Client` that does the work."""

    @classmethod
    def _settings_for(cls, options: dict[str, Any]) -> dict[str, Any]:
        values = take_settings(options)
        refuse_unknown(options)
        return values

    def _write_args(self, options: dict[str, Any]) -> Mapping[str, Any] | None:
        """Turn the options of one call that writes into `write_args`."""
        refuse_unknown(options)
        return None

    @property
    def loop(self) -> asyncio.AbstractEventLoop | None:
        """fsspec's event loop, for callers that ask; the blocking methods use none."""
        loop: asyncio.AbstractEventLoop | None = self._loop
        return loop or (None if self.asynchronous else get_loop())

    def __reduce__(self) -> tuple[Any, ...]:
        # The client first: where it cannot be pickled, it says why.
        return restore, (self.client, type(self), self.storage_options, *self.storage_args)

    # Names.

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        if type(path) is not str:
            if is_several(path):
                return [cls._strip_protocol(each) for each in path]
            path = text_of(path)
        scheme, rest = urls.split_scheme(path)
        if scheme.lower() in cls._spellings:
            path = rest
        elif path.startswith(cls._spellings):
            path = path.removeprefix(next(filter(path.startswith, cls._spellings)))
        return cls._tidy(path)

    @staticmethod
    def _tidy(path: str) -> str:
        return path.rstrip("/")

    def _to_url(self, path: Any) -> str:
        plain = type(path) is str and path and ":" not in path and path[-1] != "/"
        if not plain or (path[0] == "/") is not self._rooted:  # else there is nothing to strip
            path = self._strip_protocol(local_text(path) if self.local_file else path)
        return self._url_start + path  # type: ignore[no-any-return]

    def _as_given(self, path: Any) -> str:
        """As `_to_url`, but a final slash stays: it says that a directory is meant."""
        url = self._to_url(path)
        return url + "/" if text_of(path).endswith("/") and not url.endswith("/") else url

    def _all_as_given(self, paths: Any) -> list[str]:
        return list(map(self._as_given, paths if is_several(paths) else [paths]))

    def _name_of(self, info: FileInfo) -> str:
        return urls.without_slash(info.url[len(self._url_start) :])

    def _describe(self, info: FileInfo) -> dict[str, Any]:
        return {
            "name": self._name_of(info),
            "size": info.size,
            "type": "directory" if info.is_dir else "file",
            "mtime": info.mtime_ns / 1e9 if info.mtime_ns else None,
            "version": info.version,
        }


def restore(client: Client, kind: type[Base], options: dict[str, Any], *args: Any) -> Base:
    """Unpickle an instance, with what `keelfs.configure` had set where it was pickled."""
    fs: Base = kind(*args, **options)
    if fs.client.configuration != client.configuration:
        fs = kind(*args, **options, skip_instance_cache=True)
        fs.client = client
    return fs
