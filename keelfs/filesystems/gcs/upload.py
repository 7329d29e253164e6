"""Creating an object: in one request, as a copy, or from parts in one of two ways."""

from keelfs import tasks
from keelfs.errors import file_changed
from keelfs.filesystems.gcs import composing, resources
from keelfs.filesystems.gcs.objects import GCSObjects
from keelfs.filesystems.gcs.requests import API, Call, GCSRequester, Insert, object_path
from keelfs.filesystems.gcs.resumable import Resumable
from keelfs.filesystems.object_store.replies import Reply
from keelfs.filesystems.object_store.upload import CONDITION_FAILED, SERVER_WORK_FACTOR, Upload
from keelfs.filesystems.types import FileInfo


class GCSUpload(Upload):
    objects: GCSObjects
    requester: GCSRequester
    max_size = 5 << 40

    def _condition(self) -> dict[str, str]:
        if (version := self.options.if_version) is None:
            return {} if self.options.overwrite else {"ifGenerationMatch": "0"}
        if not resources.is_generation(version):  # to Google, 0 means that there is no object
            raise file_changed(self.address.url)
        return {"ifGenerationMatch": version}

    def describe(self, reply: Reply) -> FileInfo:
        return resources.describe(self.address.url, reply.json.get("resource", reply.json))

    async def send_whole(self, data: memoryview) -> FileInfo:
        query = self._condition() | resources.query_for(self.headers, "predefinedAcl", "kmsKeyName")
        resource = resources.from_headers(self.headers)
        return await self.publish(Insert(self.address, data, resource, query))

    async def copy(self, source: FileInfo, *, keep_metadata: bool) -> FileInfo:
        if self.options.conditional:
            self.mark()
        origin = self.objects.address_of(source)
        pin = "sourceGeneration" if origin.version_id else "ifSourceGenerationMatch"
        query = resources.query_for(
            self.headers, "destinationPredefinedAcl", "destinationKmsKeyName"
        )
        query |= self._condition() | {pin: str(source.version)}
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
            await self.objects.headers_of(source)  # it may be the source that has changed
            return reply

        return await self.publish(call, rewrite())

    def compose(self, old: FileInfo | None) -> composing.Composition | None:
        """Open parts that go up in parallel and follow `old`, if the bucket allows that."""
        known, bucket = self.objects.composes, self.address.bucket
        if self.requester.settings.gcs_parallel_writes and bucket not in known:
            known[bucket] = tasks.run(composing.is_possible(self.objects, self.address))
        return composing.Composition(self, self._condition(), old) if known.get(bucket) else None

    def open_parts(self) -> composing.Composition | Resumable:
        return self.compose(None) or Resumable(self, self._condition())
