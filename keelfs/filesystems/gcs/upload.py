"""Creating an object: in one request, as a copy, or from parts in one of two ways."""

import errno
from typing import cast

from keelfs import tasks
from keelfs.errors import file_changed, is_absence, os_error
from keelfs.filesystems.gcs import composing, resources
from keelfs.filesystems.gcs.inserting import Insert
from keelfs.filesystems.gcs.objects import GCSObjects
from keelfs.filesystems.gcs.requests import API, Call, GCSRequester, object_path
from keelfs.filesystems.gcs.resumable import Resumable
from keelfs.filesystems.object_store.replies import Reply
from keelfs.filesystems.object_store.upload import CONDITION_FAILED, SERVER_WORK_FACTOR, Upload
from keelfs.filesystems.types import FileInfo


class GCSUpload(Upload):
    objects: GCSObjects
    requester: GCSRequester
    max_size = 5 << 40
    _way: composing.Composition | Resumable | None = None

    def _condition(self) -> dict[str, str]:
        if (version := self.options.if_version) is None:
            return {} if self.options.overwrite else {"ifGenerationMatch": "0"}
        if not resources.is_generation(version):  # to Google, 0 means that there is no object
            raise file_changed(self.address.url)
        return {"ifGenerationMatch": version}

    def describe(self, reply: Reply) -> FileInfo:
        return resources.describe(self.address.url, reply.json.get("resource", reply.json))

    # In one request.

    async def send_whole(self, data: memoryview) -> FileInfo:
        query = self._condition() | resources.query_for(self.headers, "predefinedAcl", "kmsKeyName")
        return await self.publish(
            Insert(self.address, data, resources.from_headers(self.headers), query)
        )

    async def copy(self, source: FileInfo, *, keep_metadata: bool) -> FileInfo:
        if self.options.conditional:
            self.mark()
        origin = self.objects.address_of(source)
        pin = "sourceGeneration" if origin.version_id else "ifSourceGenerationMatch"
        query = self._condition() | {pin: str(source.version)}
        query |= resources.query_for(
            self.headers, "destinationPredefinedAcl", "destinationKmsKeyName"
        )
        path = f"{API}{object_path(origin)}/rewriteTo{object_path(self.address)}"
        resource = None if keep_metadata else resources.from_headers(self.headers)
        call = Call("CopyObject", "POST", self.address, path, query, resource, needs="done")
        call.timeout_factor = SERVER_WORK_FACTOR if source.size > 1 << 20 else 1

        async def rewrite() -> Reply:
            # Between locations or storage classes, a copy takes several calls.
            while (reply := await self.requester.send(call, CONDITION_FAILED)).ok:
                if reply.json["done"]:
                    return reply
                call.query = query | {"rewriteToken": reply.json["rewriteToken"]}
            await self.check_source(source)
            return reply

        return await self.publish(call, rewrite())

    # In parts.

    def _composes(self) -> bool:
        known, bucket = self.objects.composes, self.address.bucket
        if self.requester.settings.gcs_parallel_writes and bucket not in known:
            known[bucket] = tasks.run(composing.is_possible(self.objects, self.address))
        return known.get(bucket, False)

    def open_parts(self) -> None:
        if self._composes():
            self._way = composing.Composition(self, self.objects, self._condition())
        else:
            self._way = Resumable(self, self._condition())

    def start_with(self, old: FileInfo) -> bool:
        """Put the version that is to be replaced before the parts, if the server can do that."""
        if self._composes():
            self.begin()
            self.size, cast(composing.Composition, self._way).old = old.size, old
        return self.begun

    async def send_part(self, number: int, data: memoryview) -> None:
        assert self._way is not None
        await self._way.send(number, data)
        self.requester.session.counters.bytes_written += len(data)

    async def join_parts(self) -> FileInfo:
        assert self._way is not None
        try:
            return await self._way.finish()
        except OSError as error:
            if not is_absence(error):
                raise
            reason = "A part of the upload was deleted before the file was complete"
            raise os_error(errno.EIO, self.address.url, reason) from None

    async def discard_parts(self) -> None:
        if self._way is not None:
            await self._way.discard()
