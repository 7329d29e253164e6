"""`scheme://bucket/key`, taken apart."""

from typing import NamedTuple


class Address(NamedTuple):
    url: str
    """What the caller named. Errors show it, also those about the bucket or another key."""
    bucket: str
    key: str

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
