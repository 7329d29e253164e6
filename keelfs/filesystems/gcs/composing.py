"""Uploads in parallel. Each part is a temporary object beside the file, and `compose` joins them.

Google's multipart uploads would need no such objects, but they take no conditions.
"""

import contextlib
import os
import re
import zlib
from typing import Any

from keelfs import tasks
from keelfs.filesystems.gcs import resources
from keelfs.filesystems.gcs.inserting import Insert
from keelfs.filesystems.gcs.objects import GCSObjects
from keelfs.filesystems.gcs.requests import API, Call, log, object_path
from keelfs.filesystems.object_store.address import Address
from keelfs.filesystems.object_store.objects import MAX_KEY_BYTES
from keelfs.filesystems.object_store.upload import DATA_FACTOR, Upload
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


async def is_possible(objects: GCSObjects, address: Address) -> bool:
    """Ask, without storing anything, whether parts could be read and then deleted."""
    unused = address._replace(key=f"{prefix_for(address)}{os.urandom(8).hex()}-0")
    path, query = f"{API}/b/{address.bucket}", {"fields": "retentionPolicy,defaultEventBasedHold"}
    call = Call("GetBucket", "GET", address, path, query, needs="")
    bucket = tasks.spawn(objects.requester.send(call, range(400, 502)))
    tries = tasks.spawn(objects.head(unused)), tasks.spawn(objects.delete_async(unused))
    try:
        await tasks.gather([bucket, *tries])
    except PermissionError:
        return False
    return not any(map(bucket.result().json.get, query["fields"].split(",")))


class Composition:
    old: FileInfo | None = None
    """The version that is being appended to."""

    def __init__(self, upload: Upload, objects: GCSObjects, condition: dict[str, str]) -> None:
        self._upload = upload
        self._objects = objects
        self._condition = condition
        self._stem = f"{prefix_for(upload.address)}{os.urandom(8).hex()}-"
        self._count = 0
        """Of temporary objects: first the parts, then those that are composed of others."""
        # Objects can be composed only if they are stored alike.
        storage_class, key = map(upload.headers.get, (resources.STORAGE_CLASS, resources.KMS_KEY))
        self._resource = {"storageClass": storage_class} if storage_class else {}
        self._query = {"kmsKeyName": key} if key else {}

    def _temporary(self, number: int) -> Address:
        return self._upload.address._replace(key=f"{self._stem}{number}")

    async def send(self, number: int, data: memoryview) -> None:
        self._count = number
        call = Insert(self._temporary(number), data, self._resource, self._query)
        call.operation = "UploadPart"
        await self._objects.requester.send(call)

    def _compose(
        self, target: Address, numbers: range, resource: dict[str, Any], query: dict[str, str]
    ) -> Call:
        sources = [{"name": self._temporary(number).key} for number in numbers]
        if old := (self.old if target == self._upload.address else None):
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
        self._count += len(groups)

        async def join(number: int) -> None:
            target, group = self._temporary(number), groups[number - joined.start]
            resource = {"contentType": resources.NO_TYPE, **self._resource}
            call = self._compose(target, group, resource, self._query)
            reply = await self._objects.requester.send(call, (404,))
            # An attempt whose reply was lost has used the sources up.
            if not reply.ok and not await self._objects.head(target):
                raise reply.error(target.url)

        await tasks.each(join, joined, _AT_ONCE)
        return joined

    async def finish(self) -> FileInfo:
        upload, numbers = self._upload, range(1, self._count + 1)
        query = resources.query_for(upload.headers, "destinationPredefinedAcl", "kmsKeyName")
        resource = resources.from_headers(upload.headers)
        while len(numbers) + bool(self.old) > _MOST_SOURCES:
            numbers = await self._join_groups(numbers)
        call = self._compose(upload.address, numbers, resource, query | self._condition)
        info = await upload.publish(call)
        # An append leaves its parts, and an emulator may leave all.
        with contextlib.suppress(OSError):
            was_left = await self._objects.delete_async(self._temporary(numbers.start))
            if not was_left or self._count == 1:
                return info
        await self.discard()
        return info

    async def discard(self) -> None:
        temporaries = [self._temporary(number + 1) for number in range(self._count)]
        try:
            await tasks.each(self._objects.delete_async, temporaries, _AT_ONCE)
        except OSError as error:
            log.warning("An upload's parts stay until keelfs.clean removes them: %s", error)
            await tasks.logs_written()
