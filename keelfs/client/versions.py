"""A client whose URLs may name a version, as those of s3fs do."""

from typing import Any

from keelfs.cache import Mount
from keelfs.client.client import Client
from keelfs.client.configuration import Configuration
from keelfs.filesystems import FileInfo, Version
from keelfs.urls import VERSION_QUERY


def plain_url(info: FileInfo) -> str:
    """A file's URL without the version that it may name."""
    if isinstance(info, Version):
        return info.url.removesuffix(VERSION_QUERY + info.version_id)
    return info.url


class VersionAwareClient(Client):
    """Takes `s3://...?versionId=id` for a read-only file. All its state is another client's."""

    _routes: Any = property(lambda self: self._client._routes)
    _caches: Any = property(lambda self: self._client._caches)

    def __init__(self, client: Client) -> None:
        self._client = client

    def _amend(self, changes: Configuration) -> None:
        self._client._amend(changes)

    def _twin(self) -> "VersionAwareClient":
        return VersionAwareClient(self._client._twin())

    def __reduce__(self) -> tuple[Any, ...]:
        return VersionAwareClient, (self._client,)

    def _mount(self, url: str, build: Any = True) -> Any:
        plain, named, version_id = url.partition(VERSION_QUERY)
        if not (named and url.startswith("s3://")):
            return self._client._mount(url, build)
        mount: Mount | None = self._client._mount(plain, build)
        return mount and mount.at_version(plain, version_id)
