"""`scheme://bucket/key`, taken apart."""

import errno
from typing import NamedTuple

from keelfs import urls
from keelfs.errors import os_error


class Address(NamedTuple):
    url: str
    """What the caller named. Errors show it, also those about the bucket or another key."""
    bucket: str
    key: str
    version_id: str | None = None

    def at(self, version_id: str) -> "Address":
        """The address of one version, which the URL may name as well."""
        key = self.key.removesuffix(urls.VERSION_QUERY + version_id)
        return self._replace(key=key, version_id=version_id)

    def check_version(self, served: str | None) -> None:
        """A server that keeps no versions may ignore the id, and serve the current one."""
        if self.version_id in (None, served or "null"):
            return
        if self.version_id == "null":
            raise os_error(errno.ENOENT, self.url, "No such version: 'null'")
        raise os_error(errno.ENOTSUP, self.url, "This server keeps no versions")

    @property
    def prefix(self) -> str:
        """What the keys inside this directory start with, and the key of its marker."""
        return self.key if not self.key or self.key.endswith("/") else self.key + "/"

    @property
    def names_directory(self) -> bool:
        return not self.key or self.key.endswith("/")

    @property
    def root(self) -> str:
        """What the URLs of the bucket's keys start with."""
        return f"{self.url.partition('://')[0]}://{self.bucket}/"
