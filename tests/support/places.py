"""An empty directory on one backend, with a client that reaches it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from tests.support.servers import S3Server


@dataclass
class Place:
    """`place / "a/b"` is the URL of a name below `url`."""

    kind: str
    url: str
    server: S3Server | None = None
    settings: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def client(self):
        """A client that no other test has used."""
        import keelfs

        return keelfs.Client(**self.settings)

    def __truediv__(self, name: str) -> str:
        return f"{self.url}/{name}"


def bucket_place(kind: str, server: S3Server) -> Place:
    """The root of a new bucket."""
    return Place(kind, f"s3://{server.new_bucket()}", server, server.settings)
