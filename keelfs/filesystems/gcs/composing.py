"""Uploads in parallel. Each part is a temporary object beside the file, and `compose` joins them.

Google's multipart uploads would need no such objects, but they take no conditions.
"""

import contextlib
import errno
import os
import re
import zlib
from typing import Any

from keelfs import tasks
from keelfs.errors import os_error
from keelfs.filesystems.gcs import resources
from keelfs.filesystems.gcs.requests import API, Call, Insert, object_path
from keelfs.filesystems.object_store.address import Address
from keelfs.filesystems.object_store.objects import MAX_KEY_BYTES, Objects
from keelfs.filesystems.object_store.upload import DATA_FACTOR, PART_LOST, Multipart, Upload
from keelfs.filesystems.types import FileInfo

_MOST_SOURCES = 32
_AT_ONCE = 32
_LONGEST_NAME = 64

upload_of = re.compile(r"(.*/\.keelfs-part-[0-9a-f]{24})-[0-9]+", re.DOTALL).fullmatch
"""Matches a part's URL. The group is what the parts of one upload have in common."""


def prefix_for(address: Address) -> str:
    """What the keys of the parts of every upload to `address` start with."""
    room = address.key.encode()[: MAX_KEY_BYTES - _LONGEST_NAME]
    directory = room[: room.rfind(b"/") + 1].decode()
    return f"{directory}.keelfs-part-{zlib.crc32(address.key.encode()):08x}"


async def is_possible(objects: Objects, address: Address) -> bool:
    """Ask, without storing anything, whether parts could be read and then deleted."""
    unused = address._replace(key=f"{prefix_for(address)}{os.urandom(8).hex()}-0")
    path, query = f"{API}/b/{address.bucket}", {"fields": "retentionPolicy,defaultEventBasedHold"}
    call = Call("GetBucket", "GET", address, path, query, needs="")
    bucket = tasks.spawn(objects.requester.send(call, range(400, 502)))
    tries = tasks.spawn(objects.head(unused)), tasks.spawn(objects.delete(unused))
    try:
        await tasks.gather([bucket, *tries])
    except PermissionError:
        return False
    return not any(map(bucket.result().json.get, query["fields"].split(",")))


class Composition(Multipart):
    def __init__(self, upload: Upload, condition: dict[str, str], old: FileInfo | None) -> None:
        """`old` is the version that is being appended to."""
        super().__init__(upload)
        self._objects = upload.objects
        self._condition = condition
        self._old = old
        self.size = old.size if old else 0
        self._stem = f"{prefix_for(upload.address)}{os.urandom(8).hex()}-"
        # Objects can be composed only if they are stored alike.
        storage_class, key = map(upload.headers.get, (resources.STORAGE_CLASS, resources.KMS_KEY))
        self._resource = {"storageClass": storage_class} if storage_class else {}
        self._query = {"kmsKeyName": key} if key else {}

    def _temporary(self, number: int) -> Address:
        return self.upload.address._replace(key=f"{self._stem}{number}")

    async def send(self, number: int, data: memoryview) -> None:
        call = Insert(self._temporary(number), data, self._resource, self._query)
        call.operation = "UploadPart"
        await self._objects.requester.send(call)

    def _compose(
        self, target: Address, numbers: range, resource: dict[str, Any], query: dict[str, str]
    ) -> Call:
        sources = [{"name": self._temporary(number).key} for number in numbers]
        if old := (self._old if target == self.upload.address else None):
            sources.insert(0, {"name": target.key, "generation": str(old.version)})
        # Deleted this way, parts are neither kept for recovery nor billed for a minimum term.
        body = {"sourceObjects": sources, "destination": resource, "deleteSourceObjects": not old}
        path = f"{API}{object_path(target)}/compose"
        call = Call("ComposeObject", "POST", target, path, query, body, needs="generation")
        call.timeout_factor = DATA_FACTOR
        return call

    async def _join_groups(self, numbers: range) -> range:
        """Compose temporary objects into fewer, and return the numbers of those."""
        groups = [numbers[at : at + _MOST_SOURCES] for at in range(0, len(numbers), _MOST_SOURCES)]
        joined = range(numbers.stop, numbers.stop + len(groups))
        self.count += len(groups)  # so that these are discarded too

        async def join(number: int) -> None:
            target, group = self._temporary(number), groups[number - joined.start]
            resource = {"contentType": resources.NO_TYPE, **self._resource}
            call = self._compose(target, group, resource, self._query)
            reply = await self._objects.requester.send(call, (404,))
            # An attempt whose reply was lost has used the sources up.
            if not reply.ok and not await self._objects.head(target):
                raise reply.transfer.blame(os_error(errno.EIO, self.upload.address.url, PART_LOST))

        await tasks.each(join, joined, _AT_ONCE)
        return joined

    async def join(self) -> FileInfo:
        upload, numbers = self.upload, range(1, self.count + 1)
        query = resources.query_for(upload.headers, "destinationPredefinedAcl", "kmsKeyName")
        resource = resources.from_headers(upload.headers)
        while len(numbers) + bool(self._old) > _MOST_SOURCES:
            numbers = await self._join_groups(numbers)
        call = self._compose(upload.address, numbers, resource, query | self._condition)
        info = await upload.publish(call)
        with contextlib.suppress(OSError):  # an append leaves its parts, and an emulator may too
            if not (self._old or await self._objects.delete(self._temporary(numbers.start))):
                return info
        await self.clean_up()
        return info

    async def discard(self) -> None:
        temporaries = [self._temporary(number + 1) for number in range(self.count)]
        await tasks.each(self._objects.delete, temporaries, _AT_ONCE)
