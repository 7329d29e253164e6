"""The requests that a provider supplies to look at, read, list and delete objects."""

import abc
import copy
import errno
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

from keelfs import tasks
from keelfs.errors import file_changed, invalid_url, os_error
from keelfs.filesystems.downloads import VersionedDownload
from keelfs.filesystems.object_store.address import Address
from keelfs.filesystems.object_store.download import Download
from keelfs.filesystems.object_store.replies import Reply
from keelfs.filesystems.object_store.requests import Requester
from keelfs.filesystems.rules import same_content
from keelfs.filesystems.types import FileInfo, Version

MAX_KEY_BYTES = 1024
DELETES_AT_ONCE = 16

Blame: TypeAlias = Callable[[OSError], OSError]
"""`Transfer.blame` of the reply."""
Refusals: TypeAlias = dict[str, tuple[int, str, str]]
"""The keys of a batch that were not deleted, each with its status, code and message."""


class Page(NamedTuple):
    """A listing's entries, sorted. A directory's URL ends in a slash here, as its key does."""

    entries: list[FileInfo]
    token: str | None
    in_order: bool
    """Whether the server sent them so. Only then can a key say where a listing goes on."""
    blame: Blame
    hides_directories: bool = False
    """Whether the server, asked for the names that start with `1`, may omit `11/` after `1/`."""


class Query(NamedTuple):
    """Which page of a listing is wanted."""

    prefix: str
    deep: bool
    token: str | None = None
    after: str | None = None
    """A key to begin after, or at. A server that cannot do that fails with `ENOTSUP`."""
    limit: int | None = None


class Objects(abc.ABC):
    """A requester, with the headers that `write_args` adds to the requests about objects."""

    write_id_header: str
    """The metadata that names the write that made an object, so that a retry can recognise it."""
    delete_batch_size: int
    reads_from_end = True
    """Whether the server takes a range that counts from the end."""
    lists_in_order = True
    """If not, a long listing finds out, and is read whole and sorted where it has to be."""

    version_id: str | None = None
    """Set in a copy that reads old versions."""

    def __init__(self, requester: Requester, write_args: Mapping[str, Any] | None) -> None:
        self.requester = requester
        self.write_headers: dict[str, str] = {}
        self.orders: dict[tuple[str, bool], bool] = {}
        """Whether a bucket's server has listed in order: names, and (True) directories."""
        self.add_write_args(write_args or {})

    def writing_with(self, arguments: Mapping[str, Any] | None) -> Self:
        """The same, with one call's `write_args` laid over those of the settings."""
        if not arguments:
            return self
        (objects := copy.copy(self)).add_write_args(arguments)
        return objects

    def parse(self, url: str, *, in_bucket: bool = True) -> Address:
        """Take a URL apart. Unless `in_bucket`, it may be `scheme://` alone."""
        path = url.partition("://")[2]
        bucket, _, key = path.partition("/")
        if (path or in_bucket) and (objection := self.objection_to(bucket)):
            raise invalid_url(url, objection)
        if ":" in bucket and "@" in path:  # a secret key may hold slashes
            raise invalid_url(url, "Credentials cannot be given in the URL")
        try:
            too_long = len(key.encode()) > MAX_KEY_BYTES
        except UnicodeEncodeError:
            raise invalid_url(url, "A key must be valid Unicode") from None
        if too_long:
            raise os_error(errno.ENAMETOOLONG, url, f"A key has at most {MAX_KEY_BYTES} bytes")
        address = Address(url, bucket, key)
        return address if self.version_id is None else address.at(self.version_id)

    def address_of(self, info: FileInfo) -> Address:
        """Where the source of a copy is, which may be an old version."""
        address = self.parse(info.url)
        return address.at(info.version_id) if isinstance(info, Version) else address

    def versions(self, address: Address) -> Iterator[Version]:
        """List the versions of the keys that start with `address.key`: by key, newest first.

        A delete marker has no `version`.
        """
        raise os_error(errno.ENOTSUP, address.url, "This store's versions cannot be listed")

    async def describe(self, address: Address) -> FileInfo | None:
        """As `head`, for a caller that takes the object for a file."""
        found = await self.head(address)
        return found and found[0]

    async def headers_of(self, info: FileInfo) -> dict[str, str]:
        """Return the headers of this version, or raise `FileChangedError`."""
        found = await self.head(self.address_of(info))
        if found is None or not same_content(found[0], info):
            raise file_changed(info.url)
        return found[1]

    def delete_each(self, addresses: Sequence[Address]) -> None:
        tasks.run(tasks.each(self.delete, addresses, DELETES_AT_ONCE))

    def keeps_markers(self, bucket: str) -> bool:
        """False once the server has shown that it cannot hold an empty directory."""
        return True

    async def is_directory(self, address: Address) -> bool:
        """Whether a directory below which nothing is listed exists, as `head` says of its name."""
        return False

    @staticmethod
    @abc.abstractmethod
    def objection_to(bucket: str) -> str | None:
        """Say why this cannot be a bucket's name."""

    @abc.abstractmethod
    def add_write_args(self, arguments: Mapping[str, Any]) -> None:
        """Replace `write_headers` by a new dictionary that has these too."""

    @abc.abstractmethod
    async def head(self, address: Address) -> tuple[FileInfo, dict[str, str]] | None:
        """Return an object's description and headers; None if there is no such key."""

    @abc.abstractmethod
    def download(self, address: Address, into: VersionedDownload, unless: str | None) -> Download:
        """Build a read, to which the server answers 304 if the version is `unless`."""

    @abc.abstractmethod
    async def list_page(self, bucket: Address, query: Query) -> Page:
        """The entries' URLs start with `bucket.root`."""

    @abc.abstractmethod
    def buckets(self, address: Address) -> Iterable[FileInfo]:
        """List `scheme://`."""

    @abc.abstractmethod
    def put_marker(self, address: Address) -> None:
        """Make a directory exist: an empty object at `address.prefix`."""

    @abc.abstractmethod
    async def delete(self, address: Address) -> object:
        """Delete a key. One that is missing counts as deleted, in a batch too."""

    @abc.abstractmethod
    def delete_batch(self, batch: list[Address]) -> tuple[Reply, Refusals] | None:
        """Delete keys of one bucket in one request. Return None if the server takes no batch."""
