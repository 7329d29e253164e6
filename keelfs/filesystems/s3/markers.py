"""Empty `name/` objects that stand for directories, and servers that have real ones instead."""

import contextlib
from collections.abc import Callable

from keelfs import tasks
from keelfs.filesystems.s3 import deleting
from keelfs.filesystems.s3.address import Address, parse
from keelfs.filesystems.s3.listing import Listing
from keelfs.filesystems.s3.objects import Objects, content_md5
from keelfs.filesystems.s3.requests import Request


class Markers:
    def __init__(self, objects: Objects, listing: Callable[..., Listing]) -> None:
        self._objects = objects
        self._listing = listing
        self._kept: dict[str, bool] = {}

    def kept_in(self, bucket: str) -> bool:
        """False once the server has shown that it cannot hold an empty directory."""
        return self._kept.get(bucket, True)

    def put(self, address: Address) -> None:
        if not address.key or not self.kept_in(address.bucket):
            return
        headers = self._objects.write_headers | content_md5(memoryview(b""))
        marker = address._replace(key=address.prefix)
        self._objects.requester.call(Request("PutObject", "PUT", marker, None, headers))
        if self._kept.get(address.bucket) is not True:
            with contextlib.suppress(PermissionError):
                self._kept[address.bucket] = not self._became_file(address)
            if not self.kept_in(address.bucket):
                self.delete(address)  # nothing could be written below it

    def _became_file(self, address: Address) -> bool:
        """Some servers drop the slash."""
        found = tasks.run(self._objects.head(address._replace(key=address.prefix[:-1] or "/")))
        return found is not None and not found[0].size and not self._listing(address).first(1)

    def delete(self, address: Address) -> None:
        if address.key:
            deleting.delete_one(self._objects.requester, address._replace(key=address.prefix))

    def delete_hollow(self, address: Address) -> bool:
        """Delete the subdirectories that some servers list after their last key has gone.

        Return False, and delete nothing, if there are keys below `address`.
        """
        listing = self._listing(address, deep=True)
        if any(info.url != listing.root + address.prefix for info in listing.first(2)):
            return False
        found = [address._replace(key=address.prefix)]
        for directory in found:
            below = (parse(info.url) for info in self._listing(directory) if info.is_dir)
            found += [each for each in below if each.key != directory.key]
        for directory in reversed(found):
            self.delete(directory)
        return True
