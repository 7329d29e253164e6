"""s3fs's ways to name an old version: `version_id=`, and `?versionId=` if it is `version_aware`."""

import contextlib
from collections.abc import Callable
from typing import Any

from keelfs.client.versions import VersionAwareClient
from keelfs.fsspec.filesystem import KeelFileSystem
from keelfs.urls import VERSION_QUERY


def _one_id(in_path: str, given: str | None) -> str | None:
    if in_path and given and in_path != given:
        raise ValueError(f"The path names the version {in_path!r}, and version_id {given!r}")
    return in_path or given or None


def _taking_version_id(name: str) -> Callable[..., Any]:
    plain = getattr(KeelFileSystem, name)

    def method(self: "Versions", *args: Any, version_id: str | None = None, **options: Any) -> Any:
        as_in_s3fs = args[1:] and (args[3:] or "start" in options or isinstance(args[1], str))
        if as_in_s3fs and name == "cat_file":  # it has the version where fsspec has `start`
            options.update(zip(("start", "end"), args[2:], strict=False))
            args, version_id = args[:1], args[1]
        if not version_id:
            return plain(self, *args, **options)
        given = args[0] if args else options.pop("rpath" if "rpath" in options else "path")
        path, in_path = self._split_version(given)
        aware: Any = object.__new__(type(self))
        vars(aware).update(vars(self), client=VersionAwareClient(self.client))
        path += f"{VERSION_QUERY}{_one_id(in_path, version_id)}"
        return plain(aware, path, *args[1:], **options)

    method.__doc__ = plain.__doc__
    return method


class Versions(KeelFileSystem):
    """The part of `KeelS3FileSystem` that reads old versions."""

    def __init__(self, *, version_aware: bool = False, **options: Any) -> None:
        super().__init__(**options)
        self.version_aware = bool(version_aware)
        if version_aware:
            self.client = VersionAwareClient(self.client)

    @staticmethod
    def _get_kwargs_from_urls(path: str) -> dict[str, Any]:
        return {"version_aware": True} if VERSION_QUERY in path else {}

    def _split_version(self, path: Any) -> tuple[str, str]:
        path = self._strip_protocol(path)
        return path.partition(VERSION_QUERY)[::2] if self.version_aware else (path, "")

    cat_file, get_file, info = map(_taking_version_id, ("cat_file", "get_file", "info"))

    def open(self, path: Any, mode: str = "rb", *args: Any, **options: Any) -> Any:
        """If `version_aware`, a reader keeps its version even when the object is replaced."""
        if self.version_aware:
            path, in_path = self._split_version(path)
            options["version_id"] = _one_id(in_path, options.get("version_id"))
            if "r" in mode and not options["version_id"]:
                backend: Any = self.client.backend(url := self._to_url(path))
                with contextlib.suppress(FileNotFoundError):  # opening says why
                    options["version_id"] = backend.headers(url).get("x-amz-version-id")
        return super().open(path, mode, *args, **options)
