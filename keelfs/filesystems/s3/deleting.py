"""Deleting many keys, and uploads that were never finished."""

import errno
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from urllib.parse import unquote_plus
from xml.sax.saxutils import escape

from keelfs import http, tasks
from keelfs.errors import os_error
from keelfs.filesystems.s3 import replies
from keelfs.filesystems.s3.address import Address
from keelfs.filesystems.s3.listing import iso_time_ns
from keelfs.filesystems.s3.objects import content_md5
from keelfs.filesystems.s3.requests import Request, Requester, XmlRequest

# A quarter of the protocol's limit: servers work through a batch key by key.
_BATCH = 250
_BATCHES_AT_ONCE = 16
_NAMED_FAILURES = 5
# XML cannot hold most of these, and parsers change the others.
_UNFIT_FOR_XML = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\ufffe\uffff]|^\s|\s$")


def delete_one(requester: Requester, address: Address) -> None:
    requester.call(Request("DeleteObject", "DELETE", address), (404,))


def delete_many(requester: Requester, addresses: Iterable[Address]) -> None:
    tasks.for_each(lambda batch: _delete(requester, batch), _batches(addresses), _BATCHES_AT_ONCE)


def _batches(addresses: Iterable[Address]) -> Iterator[list[Address]]:
    for (_, unfit), group in itertools.groupby(
        addresses, lambda address: (address.bucket, bool(_UNFIT_FOR_XML.search(address.key)))
    ):
        while batch := list(itertools.islice(group, 1 if unfit else _BATCH)):
            yield batch


def _delete(requester: Requester, batch: list[Address]) -> None:
    if len(batch) == 1:
        return delete_one(requester, batch[0])
    retry = http.Retry(requester.session, "DeleteObjects", batch[0].url)
    while failures := _delete_batch(requester, batch):
        troubles = {key: replies.TROUBLE_BY_CODE.get(code) for key, (code, _) in failures.items()}
        final = {key: why for key, why in failures.items() if troubles[key] is None}
        error = _failure(batch, final or failures)
        trouble = None if final else next(iter(troubles.values()))
        if len(failures) < len(batch):
            retry.progressed()
        if not tasks.run(retry.again(trouble, None, str(error.strerror))):
            raise error
        batch = [address for address in batch if address.key in failures] or batch


def _delete_batch(requester: Requester, batch: list[Address]) -> dict[str, tuple[str, str]]:
    """Return the code and the message of each key that was not deleted."""
    # A server with real directories deletes one only after what it holds.
    inner_first = sorted((address.key for address in batch), key=lambda key: -key.count("/", 0, -1))
    keys = "".join(f"<Object><Key>{escape(key)}</Key></Object>" for key in inner_first)
    body = memoryview(f"<Delete><Quiet>true</Quiet>{keys}</Delete>".encode())
    bucket = batch[0]._replace(key="")
    request = XmlRequest("DeleteObjects", "POST", bucket, {"delete": ""}, content_md5(body), body)
    request.timeout_factor = 3
    reply = requester.call(request, (501,))
    if not reply.ok:  # this server has no bulk delete
        tasks.for_each(lambda address: delete_one(requester, address), batch, _BATCHES_AT_ONCE)
        return {}
    return {
        item.findtext("Key", ""): (item.findtext("Code", ""), item.findtext("Message", ""))
        for item in reply.xml.iterfind("Error")
        if item.findtext("Code") != "NoSuchKey"
    }


def _failure(batch: list[Address], failures: dict[str, tuple[str, str]]) -> OSError:
    first = next((address for address in batch if address.key in failures), batch[0])
    code, message = next(iter(failures.values()))
    named = ", ".join(map(repr, itertools.islice(failures, _NAMED_FAILURES)))
    if len(failures) > _NAMED_FAILURES:
        named += f" and {len(failures) - _NAMED_FAILURES} more"
    return replies.refusal(first.url, code, f"Could not delete {named}: {code}: {message}")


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
    query = {"uploads": "", "prefix": prefix, "encoding-type": "url"}
    while True:
        reply = requester.call(XmlRequest("ListMultipartUploads", "GET", bucket, query))
        # MinIO takes a prefix for a whole key. Given none, it lists the uploads of every bucket.
        xml, is_minio = reply.xml, reply.headers.get("server", "").startswith("MinIO")
        decode = unquote_plus if xml.findtext("EncodingType") == "url" else str
        for item in xml.iterfind("Upload"):
            key, began = decode(item.findtext("Key", "")), item.findtext("Initiated", "")[:19]
            yield _Unfinished(key, item.findtext("UploadId", ""), iso_time_ns(began), not is_minio)
        if xml.findtext("IsTruncated") != "true":
            break
        markers = {
            "key-marker": decode(xml.findtext("NextKeyMarker", "")),
            "upload-id-marker": xml.findtext("NextUploadIdMarker", ""),
        }
        if markers.items() <= query.items():
            raise os_error(errno.EIO, bucket.url, "The listing of uploads does not advance")
        query |= markers
    if is_minio and prefix:
        yield from _uploads(requester, bucket, "")
