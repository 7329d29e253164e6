"""Aborting the uploads that were never finished."""

from collections.abc import Iterator
from typing import NamedTuple

from keelfs.filesystems.object_store.address import Address
from keelfs.filesystems.object_store.replies import iso_time_ns
from keelfs.filesystems.object_store.requests import Request, Requester
from keelfs.filesystems.s3.listing import pages


def abort_uploads(requester: Requester, address: Address, before: float) -> int:
    """Abort the uploads to `address` or below it that began before a Unix time."""
    aborted = 0
    for upload in _uploads(requester, address._replace(key=""), address.key):
        inside = upload.key == address.key or upload.key.startswith(address.prefix)
        if not inside or upload.began_ns > before * 1e9:
            continue
        target, query = address._replace(key=upload.key), {"uploadId": upload.id}
        if upload.certain or requester.call(Request("ListParts", "GET", target, query), (404,)).ok:
            request = Request("AbortMultipartUpload", "DELETE", target, query)
            aborted += requester.call(request, (404,)).ok or request.unsure
    return aborted


class _Unfinished(NamedTuple):
    key: str
    id: str
    began_ns: int
    certain: bool
    """Whether it is known to be in the bucket that was asked about."""


def _uploads(requester: Requester, bucket: Address, prefix: str) -> Iterator[_Unfinished]:
    for reply, decode in pages(requester, bucket, "uploads", prefix):
        # MinIO takes a prefix for a whole key. Given none, it lists the uploads of every bucket.
        xml, is_minio = reply.xml, reply.headers.get("server", "").startswith("MinIO")
        for item in xml.iterfind("Upload"):
            key, began = decode(item.findtext("Key", "")), item.findtext("Initiated", "")[:19]
            yield _Unfinished(key, item.findtext("UploadId", ""), iso_time_ns(began), not is_minio)
    if is_minio and prefix:
        yield from _uploads(requester, bucket, "")
