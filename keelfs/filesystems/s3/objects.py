"""S3's requests that look at, read, list and delete objects and unfinished uploads."""

import contextlib
import errno
import functools
import re
from collections.abc import Iterator, Mapping
from html import escape
from typing import Any

from keelfs import tasks
from keelfs.errors import os_error
from keelfs.filesystems.downloads import VersionedDownload
from keelfs.filesystems.object_store.address import Address
from keelfs.filesystems.object_store.checksums import content_md5
from keelfs.filesystems.object_store.download import Download
from keelfs.filesystems.object_store.listing import Listing
from keelfs.filesystems.object_store.objects import Objects, Page, Query, Refusals
from keelfs.filesystems.object_store.replies import Reply, describe, iso_time_ns
from keelfs.filesystems.object_store.requests import DocumentRequest, Request
from keelfs.filesystems.object_store.write_args import pick
from keelfs.filesystems.s3 import write_args
from keelfs.filesystems.s3.listing import ListRequest, list_versions, pages
from keelfs.filesystems.s3.requests import S3Requester
from keelfs.filesystems.types import FileInfo, Version
from keelfs.http import Sink, Transfer

_NEEDS_REASON = (400, 403, 409)
# XML cannot hold most of these, and parsers change the others.
_UNFIT_FOR_XML = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\ufffe\uffff]|^\s|\s$").search


class S3Objects(Objects):
    requester: S3Requester
    write_id_header = "x-amz-meta-keelfs-write"
    delete_batch_size = 250  # a quarter of the limit: servers work through a batch key by key
    lists_in_order = False
    algorithm: str | None = None
    """The checksum that `write_args` asks for."""

    def __init__(self, requester: S3Requester, arguments: Mapping[str, Any] | None) -> None:
        super().__init__(requester, arguments)
        self._keeps_markers: dict[str, bool] = {}
        self.probes: dict[tuple[str, str, str], tasks.Future[Any]] = {}
        """Whether a condition is honoured, by bucket, operation and header."""
        self.bare_etags: set[str] = set()
        """Buckets whose server matches an ETag only without its quotes."""
        self.no_source_condition: set[str] = set()
        """Buckets whose server refuses a true `x-amz-copy-source-if-match`."""

    @staticmethod
    @functools.lru_cache(256)
    def objection_to(bucket: str) -> str | None:
        if bucket.endswith(("--x-s3", "--xa-s3")):
            return "Directory buckets (S3 Express One Zone) are not supported"
        if bucket.startswith("arn:") or bucket.endswith(".mrap"):
            return "Access point ARNs are not supported; use the access point's alias as the bucket"
        if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9._:-]{0,254}", bucket):
            return "Malformed URL: s3:// must be followed by a bucket's name"
        return None

    def add_write_args(self, arguments: Mapping[str, Any]) -> None:
        self.write_headers = self.write_headers | write_args.to_headers(arguments)
        self.algorithm = self.write_headers.pop(write_args.ALGORITHM, self.algorithm)
        self.access_headers = pick(self.write_headers, *write_args.ACCESS)

    async def head(self, address: Address) -> tuple[FileInfo, dict[str, str]] | None:
        send, headers = self.requester.send, self.access_headers
        request = Request("HeadObject", "HEAD", address, None, headers)
        reply = await send(request, (*_NEEDS_REASON, 404))
        if reply.status in _NEEDS_REASON:
            # The reply to a HEAD has no body, and so no reason. The reason may be one that can
            # be mended, such as an expired token.
            first_byte = {**headers, "range": "bytes=0-0"}
            reply = await send(_HeadOnly("GetObject", "GET", address, None, first_byte), (404, 416))
            if reply.status == 416:
                reply = await send(Request("GetObject", "GET", address, None, headers))
        if reply.status == 404:
            return None
        if (info := describe(address.url, reply.headers, "etag")) is None:
            raise os_error(errno.EIO, address.url, "The server does not give the object's size")
        address.check_version(reply.headers.get(Download.version_id_header))
        return info, reply.headers

    def download(self, address: Address, into: VersionedDownload, unless: str | None) -> Download:
        condition = {} if unless is None else {"if-none-match": f'"{unless}"'}
        return Download(address, self.access_headers | condition, into)

    async def list_page(self, bucket: Address, query: Query) -> Page:
        await self.requester.send(request := ListRequest(bucket, query))
        return request.page

    def versions(self, address: Address) -> Iterator[Version]:
        return list_versions(self.requester, address)

    def buckets(self, address: Address) -> Iterator[FileInfo]:
        query: dict[str, str] = {}
        while True:
            xml = self.requester.call(DocumentRequest("ListBuckets", "GET", address, query)).xml
            for item in xml.iterfind("Buckets/Bucket"):
                created = iso_time_ns(item.findtext("CreationDate", "")[:19])
                yield FileInfo(address.url + item.findtext("Name", ""), 0, created, True, None)
            if not (token := xml.findtext("ContinuationToken")):
                return
            query = {"continuation-token": token}

    def keeps_markers(self, bucket: str) -> bool:
        return self._keeps_markers.get(bucket, True)

    def put_marker(self, address: Address) -> None:
        if not self.keeps_markers(address.bucket):
            return
        headers = self.write_headers | content_md5(memoryview(b""))
        marker = address._replace(key=address.prefix)
        self.requester.call(Request("PutObject", "PUT", marker, None, headers))
        if address.bucket not in self._keeps_markers:
            with contextlib.suppress(PermissionError):  # some servers drop the slash
                found = tasks.run(self.head(address._replace(key=address.prefix[:-1] or "/")))
                became_file = found and not found[0].size and not Listing(self, address).first(1)
                self._keeps_markers[address.bucket] = not became_file
        if not self.keeps_markers(address.bucket):
            tasks.run(self.delete(marker))  # nothing could be written below it

    async def delete(self, address: Address) -> None:
        await self.requester.send(Request("DeleteObject", "DELETE", address), (404,))

    def delete_batch(self, batch: list[Address]) -> tuple[Reply, Refusals] | None:
        if not (keys := [address.key for address in batch if not _UNFIT_FOR_XML(address.key)]):
            return None
        self.delete_each([address for address in batch if _UNFIT_FOR_XML(address.key)])
        # A server with real directories deletes one only after what it holds.
        keys.sort(key=lambda key: -key.count("/", 0, -1))
        listed = "".join([f"<Object><Key>{escape(key, False)}</Key></Object>" for key in keys])
        body = memoryview(f"<Delete><Quiet>true</Quiet>{listed}</Delete>".encode())
        bucket, query = batch[0]._replace(key=""), {"delete": ""}
        request = DocumentRequest("DeleteObjects", "POST", bucket, query, content_md5(body), body)
        request.timeout_factor = 3
        reply = self.requester.call(request, (400, 405, 501))
        refused = {
            item.findtext("Key", ""): (0, code, item.findtext("Message", ""))
            for item in reply.xml.iterfind("Error")
            if (code := item.findtext("Code", "")) != "NoSuchKey"
        }
        return (reply, refused) if reply.ok else None  # any other reason will show again

    def abort_uploads(self, address: Address, before: float, prefix: str) -> int:
        """Abort the uploads to `address` or below it that began before a Unix time."""
        aborted = 0
        for reply, decode in pages(self.requester, address._replace(key=""), "uploads", prefix):
            # MinIO takes a prefix for a whole key. Given none, it lists every bucket's uploads.
            is_minio = reply.headers.get("server", "").startswith("MinIO")
            for item in reply.xml.iterfind("Upload"):
                key, began = decode(item.findtext("Key", "")), item.findtext("Initiated", "")[:19]
                inside = key == address.key or key.startswith(address.prefix)
                if not inside or iso_time_ns(began) > before * 1e9:
                    continue
                target = address._replace(key=key)
                query = {"uploadId": item.findtext("UploadId", "")}
                look = Request("ListParts", "GET", target, query)
                if not is_minio or self.requester.call(look, (404,)).ok:
                    request = Request("AbortMultipartUpload", "DELETE", target, query)
                    aborted += self.requester.call(request, (404,)).ok or request.unsure
        if is_minio and prefix:
            aborted += self.abort_uploads(address, before, "")
        return aborted


class _HeadOnly(Request):
    """Takes the head of the reply only, in case the server ignores the range."""

    def choose_sink(self, transfer: Transfer) -> Sink | None:
        return Sink() if transfer.status == 200 else None

    def check(self, reply: Reply) -> None:
        if reply.transfer.status == 200:
            reply.transfer.failure, reply.status = None, 200
