"""Aborting the uploads that were never finished."""

from keelfs.filesystems.object_store.address import Address
from keelfs.filesystems.object_store.replies import iso_time_ns
from keelfs.filesystems.object_store.requests import Request, Requester
from keelfs.filesystems.s3.listing import pages


def abort_uploads(requester: Requester, address: Address, before: float, prefix: str) -> int:
    """Abort the uploads to `address` or below it that began before a Unix time."""
    aborted = 0
    for reply, decode in pages(requester, address._replace(key=""), "uploads", prefix):
        # MinIO takes a prefix for a whole key. Given none, it lists the uploads of every bucket.
        is_minio = reply.headers.get("server", "").startswith("MinIO")
        for item in reply.xml.iterfind("Upload"):
            key, began = decode(item.findtext("Key", "")), item.findtext("Initiated", "")[:19]
            inside = key == address.key or key.startswith(address.prefix)
            if not inside or iso_time_ns(began) > before * 1e9:
                continue
            target, query = address._replace(key=key), {"uploadId": item.findtext("UploadId", "")}
            look = Request("ListParts", "GET", target, query)
            if not is_minio or requester.call(look, (404,)).ok:
                request = Request("AbortMultipartUpload", "DELETE", target, query)
                aborted += requester.call(request, (404,)).ok or request.unsure
    if is_minio and prefix:
        aborted += abort_uploads(requester, address, before, "")
    return aborted
