"""A client whose URLs may name a version, as those of s3fs do."""

from typing import Any

from keelfs.cache import Mount
from keelfs.client.client import Client
from keelfs.client.configuration import Configuration
from keelfs.urls import VERSION_QUERY


class VersionAwareClient(Client):
    """Takes `url?versionId=id` for a file that cannot be changed. All state is another client's."""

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
        mount: Mount | None = self._client._mount(plain, build)
        return mount.at_version(plain, version_id) if named and mount else mount
