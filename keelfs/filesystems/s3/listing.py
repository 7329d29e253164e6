"""Listings of objects, of their versions and of uploads."""

import errno
from collections.abc import Callable, Iterator
from urllib.parse import unquote_plus
from xml.etree.ElementTree import Element

from keelfs.errors import os_error
from keelfs.filesystems.object_store.address import Address
from keelfs.filesystems.object_store.objects import Page, Query
from keelfs.filesystems.object_store.replies import Reply, iso_time_ns, version_of
from keelfs.filesystems.object_store.requests import DocumentRequest, Request, Requester
from keelfs.filesystems.types import FileInfo, Version

# Starts a token of our own making, which holds a key. No XML has this character.
_MARKER = "\0"
_PAGED = {
    "uploads": ("ListMultipartUploads", "upload-id-marker", "NextUploadIdMarker"),
    "versions": ("ListObjectVersions", "version-id-marker", "NextVersionIdMarker"),
}

_Row = tuple[str, str, str | None, str | None]
"""An object's key, time to the second, version and size."""


class ListRequest(Request):
    page: Page

    def __init__(self, bucket: Address, query: Query) -> None:
        token, _, marker = (query.token or "").partition(_MARKER)
        optional = {
            "continuation-token": token,
            "delimiter": "" if query.deep else "/",
            "marker": marker,
            "max-keys": str(query.limit or ""),
            "start-after": query.after or marker,
        }
        sent = {"list-type": "2", "encoding-type": "url", "prefix": query.prefix}
        sent |= {name: text for name, text in optional.items() if text}
        super().__init__("ListObjectsV2", "GET", bucket, sent)

    def check(self, reply: Reply) -> None:
        rows: list[_Row] = []

        def take_objects(children: list[Element]) -> list[Element]:
            rows.extend([_row(item) for item in children if item.tag == "Contents"])
            return [item for item in children if item.tag != "Contents"]

        if reply.ok:
            reply.read_xml(reply.transfer.content, take_objects)
        if not reply.ok:
            return
        xml, root = reply.xml, self.address.root
        if not xml.tag.startswith("ListBucket"):
            return reply.spoil("the reply is not a listing")
        decode, entries = _decoder(xml), []
        for key, second, etag, size in rows:
            url = root + (decode(key) if "%" in key or "+" in key else key)
            is_dir = url[-1] == "/"
            version = None if is_dir else etag or None
            fields = (url, int(size or 0), iso_time_ns(second), is_dir, version)
            entries.append(tuple.__new__(FileInfo, fields))  # half the time of `FileInfo(...)`
        in_order, last_sent = entries == sorted(entries), entries[-1] if entries else None
        for item in xml.iterfind("CommonPrefixes"):
            entries.append(FileInfo(root + decode(item.findtext("Prefix", "")), 0, 0, True, None))
        entries.sort()
        token = xml.findtext("NextContinuationToken")
        if xml.findtext("IsTruncated", str(bool(token))).strip().lower() != "true":
            token = None
        elif not token and entries and in_order:
            # Some servers answer as to this call's first version, which goes on from a key.
            token = _MARKER + entries[-1].url[len(root) :]
        elif not token:
            reply.spoil("the listing is cut short and does not say where it goes on")
        if is_seaweedfs := reply.headers.get("server", "").startswith("SeaweedFS"):
            # It calls a full page the last one if all that is left lies behind its last marker.
            is_full = str(len(rows)) == xml.findtext("MaxKeys")
            if is_full and not token and last_sent and last_sent.is_dir:
                token = _MARKER + last_sent.url[len(root) :]
        self.page = Page(entries, token, in_order, reply.transfer.blame, is_seaweedfs)
        reply.transfer.content.clear()  # the page keeps the transfer


def _row(item: Element) -> _Row:
    text = item.findtext
    return text("Key", ""), text("LastModified", "")[:19], version_of(text("ETag")), text("Size")


def _decoder(xml: Element) -> Callable[[str], str]:
    return unquote_plus if xml.findtext("EncodingType") == "url" else str


def pages(
    requester: Requester, bucket: Address, kind: str, prefix: str
) -> Iterator[tuple[Reply, Callable[[str], str]]]:
    """List uploads or versions, which go on from a key and an id. Yield how to decode keys too."""
    operation, id_name, id_tag = _PAGED[kind]
    query = {kind: "", "prefix": prefix, "encoding-type": "url"}
    while True:
        reply = requester.call(DocumentRequest(operation, "GET", bucket, query))
        text = reply.xml.findtext
        yield reply, (decode := _decoder(reply.xml))
        if text("IsTruncated") != "true":
            return
        markers = {"key-marker": decode(text("NextKeyMarker", "")), id_name: text(id_tag, "")}
        if not any(markers.values()) or markers.items() <= query.items():
            raise os_error(errno.EIO, bucket.url, "The listing is cut short and does not advance")
        query = query | markers


def list_versions(requester: Requester, address: Address) -> Iterator[Version]:
    """As `Objects.versions`."""
    for reply, decode in pages(requester, address._replace(key=""), "versions", address.key):
        if not (xml := reply.xml).tag.startswith(("ListVersions", "ListObjectVersions")):
            raise os_error(errno.ENOTSUP, address.url, "This server keeps no versions")
        page = []
        for item in (*xml.iterfind("Version"), *xml.iterfind("DeleteMarker")):
            key, second, etag, size = _row(item)
            url, text = address.root + decode(key), item.findtext
            version = etag if item.tag == "Version" else None
            info = FileInfo(url, int(size or 0), iso_time_ns(second), False, version)
            page.append(Version.of(info, text("VersionId") or "null", text("IsLatest") == "true"))
        yield from sorted(page, key=lambda version: version.url)
