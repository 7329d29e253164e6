"""Google's requests that look at, read, list and delete objects."""

import itertools
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from keelfs.errors import invalid_url
from keelfs.filesystems.downloads import VersionedDownload
from keelfs.filesystems.gcs import resources
from keelfs.filesystems.gcs.requests import API, Call, GCSRequester, Insert, object_path
from keelfs.filesystems.object_store import write_args
from keelfs.filesystems.object_store.address import Address
from keelfs.filesystems.object_store.download import Download
from keelfs.filesystems.object_store.objects import Objects, Page, Query, Refusals
from keelfs.filesystems.object_store.replies import Reply, iso_time_ns
from keelfs.filesystems.object_store.requests import encode_query
from keelfs.filesystems.types import FileInfo, Version

_LISTED = "kind,nextPageToken,prefixes,items(name,size,updated,generation)"
_IS_BUCKET = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,221}").fullmatch
_ANSWER = re.compile(r"(?is)content-id: *<?response-(\d+).*?\nHTTP/\S+ (\d{3})(.*?)(?=\n--)")
_ERROR_FIELD = re.compile(r'"(reason|message)": *"((?:[^"\\]|\\.)*)"')


class _Download(Download):
    version_header = version_id_header = "x-goog-generation"
    unless: str | None = None
    query: dict[str, str]

    def headers_now(self) -> dict[str, str]:
        self.query = {"alt": "media"}
        if self.unless:
            self.query["ifGenerationNotMatch"] = self.unless
        elif (info := self._download.info) and not self.address.version_id:
            self.query["ifGenerationMatch"] = str(info.version)
        if not (self.address.version_id or "ifGenerationMatch" in self.query):
            # Google's caches serve a public object for an hour after it has changed, but not for
            # a URL that they have never seen. This condition always holds.
            self.query["ifMetagenerationNotMatch"] = str(1 << 50 | int.from_bytes(os.urandom(6)))
        return super().headers_now()


class GCSObjects(Objects):
    requester: GCSRequester
    write_id_header = f"{resources.METADATA}keelfs-write"
    delete_batch_size = 100

    def __init__(self, requester: GCSRequester) -> None:
        super().__init__(requester, requester.settings.write_args)
        self.composes: dict[str, bool] = {}
        """Whether a bucket has been found to allow temporary objects."""

    @staticmethod
    def objection_to(bucket: str) -> str | None:
        if not _IS_BUCKET(bucket):
            return "Malformed URL: gs:// must be followed by a bucket's name"
        return None

    def parse(self, url: str, *, in_bucket: bool = True) -> Address:
        address = super().parse(url, in_bucket=in_bucket)
        if address.key in (".", ".."):  # in a path, these would lead to the bucket itself
            raise invalid_url(url, "Google Cloud Storage allows no object named . or ..")
        return address

    def add_write_args(self, arguments: Mapping[str, Any]) -> None:
        given = write_args.to_headers(arguments, resources.ARGUMENTS)
        self.write_headers = self.write_headers | given

    async def head(self, address: Address) -> tuple[FileInfo, dict[str, str]] | None:
        call = Call("HeadObject", "GET", address, API + object_path(address), needs="generation")
        if not (reply := await self.requester.send(call, (404,))).ok:
            return None
        address.check_version(str(reply.json["generation"]))
        return resources.describe(address.url, reply.json), resources.to_headers(reply.json)

    def download(self, address: Address, into: VersionedDownload, unless: str | None) -> Download:
        # Unless asked for gzip, Google inflates an object that is stored so, and ignores the range.
        request = _Download(address, {"accept-encoding": "gzip"}, into)
        request.unless = unless
        return request

    async def list_page(self, bucket: Address, query: Query) -> Page:
        sent = {"prefix": query.prefix, "delimiter": "" if query.deep else "/", "fields": _LISTED}
        sent |= {"pageToken": query.token or "", "startOffset": query.after or ""}
        sent |= {"maxResults": str(query.limit or "")}
        given, path = {name: text for name, text in sent.items() if text}, f"/b/{bucket.bucket}/o"
        call = Call("ListObjects", "GET", bucket, API + path, given, needs="kind")
        reply = await self.requester.send(call)
        found, root = reply.json, bucket.root
        entries = [
            resources.describe(root + item["name"], item) for item in found.get("items") or ()
        ]
        entries += [FileInfo(root + key, 0, 0, True, None) for key in found.get("prefixes") or ()]
        return Page(sorted(entries), found.get("nextPageToken"), True, reply.transfer.blame)

    def _items(
        self, operation: str, address: Address, path: str, query: dict[str, str]
    ) -> Iterator[dict[str, Any]]:
        while True:
            call = Call(operation, "GET", address, API + path, query, needs="kind")
            found = self.requester.call(call).json
            yield from found.get("items") or ()
            if not found.get("nextPageToken"):
                return
            query["pageToken"] = found["nextPageToken"]

    def buckets(self, address: Address) -> Iterator[FileInfo]:
        query = {"project": self.requester.project(self.requester.secret(address.url))}
        for item in self._items("ListBuckets", address, "/b", query):
            created = iso_time_ns(item.get("timeCreated", "")[:19])
            yield FileInfo(address.url + item["name"], 0, created, True, None)

    def versions(self, address: Address) -> Iterator[Version]:
        query, path = {"prefix": address.key, "versions": "true"}, f"/b/{address.bucket}/o"
        items = self._items("ListObjectVersions", address._replace(key=""), path, query)
        for name, generations in itertools.groupby(items, lambda item: item["name"]):
            for item in sorted(generations, key=lambda item: -int(item["generation"])):
                info = resources.describe(address.root + name, item)
                yield Version.of(info, str(item["generation"]), "timeDeleted" not in item)

    def put_marker(self, address: Address) -> None:
        marker, absent = address._replace(key=address.prefix), {"ifGenerationMatch": "0"}
        self.requester.call(Insert(marker, memoryview(b""), {}, absent), (412,))

    async def delete(self, address: Address) -> bool:
        """Tell whether the object was there."""
        call = Call("DeleteObject", "DELETE", address, API + object_path(address))
        return (await self.requester.send(call, (404,))).ok

    def delete_batch(self, batch: list[Address]) -> tuple[Reply, Refusals] | None:
        bucket, boundary = batch[0]._replace(key=""), os.urandom(12).hex()
        query = encode_query(self.requester.common_query(bucket, self.requester.secret(bucket.url)))
        parts = [
            f"--{boundary}\r\nContent-Type: application/http\r\nContent-ID: <{number}>\r\n\r\n"
            f"DELETE {API}{object_path(address)}{query and '?'}{query} HTTP/1.1\r\n\r\n\r\n"
            for number, address in enumerate(batch)
        ]
        call = Call("DeleteObjects", "POST", batch[0], f"/batch{API}")
        call.headers = {"content-type": f"multipart/mixed; boundary={boundary}"}
        call.body = memoryview(f"{''.join(parts)}--{boundary}--\r\n".encode())
        call.timeout_factor = 3
        reply = self.requester.call(call, (400, 404, 405, 501))
        found = _ANSWER.findall(reply.transfer.content.decode(errors="replace"))
        if {int(number) for number, *_ in found} != set(range(len(batch))):
            return None  # an emulator has no batches; any other reason shows again
        refused = {}
        for number, status, text in found:
            if int(status) >= 300 and status != "404":
                said = dict(_ERROR_FIELD.findall(text))
                why = said.get("reason", f"HTTP {status}"), said.get("message", "")
                refused[batch[int(number)].key] = int(status), *why
        return reply, refused
