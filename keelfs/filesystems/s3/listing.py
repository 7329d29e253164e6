"""Listings of objects, of their versions and of uploads."""

import errno
from collections.abc import Callable, Iterator
from urllib.parse import unquote_plus
from xml.etree.ElementTree import Element

from keelfs.errors import os_error
from keelfs.filesystems.object_store.address import Address
from keelfs.filesystems.object_store.objects import Page, Query
from keelfs.filesystems.object_store.replies import Reply, iso_time_ns, version_of
from keelfs.filesystems.object_store.requests import DocumentRequest, Requester
from keelfs.filesystems.types import FileInfo, Version

# Starts a token of our own making, which holds a key. No XML has this character.
_MARKER = "\0"
_PAGED = {
    "uploads": ("ListMultipartUploads", "upload-id-marker", "NextUploadIdMarker"),
    "versions": ("ListObjectVersions", "version-id-marker", "NextVersionIdMarker"),
}


class ListRequest(DocumentRequest):
    page: Page

    def __init__(self, bucket: Address, query: Query) -> None:
        sent = {"list-type": "2", "encoding-type": "url", "prefix": query.prefix}
        token, _, marker = (query.token or "").partition(_MARKER)
        optional = {"continuation-token": token, "start-after": query.after or marker}
        optional |= {"marker": marker, "max-keys": str(query.limit or "")}
        sent |= {name: text for name, text in optional.items() if text}
        super().__init__(
            "ListObjectsV2", "GET", bucket, sent if query.deep else sent | {"delimiter": "/"}
        )

    def check(self, reply: Reply) -> None:
        if reply.ok and not reply.xml.tag.startswith("ListBucket"):
            reply.spoil("the reply is not a listing")
        elif reply.ok:
            xml, root = reply.xml, self.address.root
            entries, in_order = _read_entries(xml, root)
            token = xml.findtext("NextContinuationToken")
            if xml.findtext("IsTruncated", str(bool(token))).strip().lower() != "true":
                token = None
            elif not token and entries and in_order:
                # Some servers answer as to this call's first version, which goes on from a key.
                token = _MARKER + entries[-1].url[len(root) :]
            elif not token:
                reply.spoil("the listing is cut short and does not say where it goes on")
            self.page = Page(entries, token, in_order, reply.transfer.blame)
            reply.xml.clear()


def pages(
    requester: Requester, bucket: Address, kind: str, prefix: str
) -> Iterator[tuple[Reply, Callable[[str], str]]]:
    """List uploads or versions, which go on from a key and an id. Yield how to decode keys too."""
    operation, id_name, id_tag = _PAGED[kind]
    query = {kind: "", "prefix": prefix, "encoding-type": "url"}
    while True:
        reply = requester.call(DocumentRequest(operation, "GET", bucket, query))
        text = reply.xml.findtext
        yield reply, (decode := unquote_plus if text("EncodingType") == "url" else str)
        if text("IsTruncated") != "true":
            return
        markers = {"key-marker": decode(text("NextKeyMarker", "")), id_name: text(id_tag, "")}
        if not any(markers.values()) or markers.items() <= query.items():
            raise os_error(errno.EIO, bucket.url, "The listing is cut short and does not advance")
        query = query | markers


def _read_entries(xml: Element, root: str) -> tuple[list[FileInfo], bool]:
    encoded = xml.findtext("EncodingType") == "url"
    entries = []
    for item in xml.findall("Contents"):
        text = item.findtext
        key = text("Key", "")
        url = root + (unquote_plus(key) if encoded and ("%" in key or "+" in key) else key)
        is_dir = url[-1] == "/"
        version = None if is_dir else version_of(text("ETag")) or None
        mtime_ns = iso_time_ns(text("LastModified", "")[:19])
        # Half the time of `FileInfo(...)`, a thousand times a page.
        entries.append(
            tuple.__new__(FileInfo, (url, int(text("Size", "0")), mtime_ns, is_dir, version))
        )
    in_order = entries == sorted(entries)
    for item in xml.findall("CommonPrefixes"):
        key = item.findtext("Prefix", "")
        entries.append(FileInfo(root + (unquote_plus(key) if encoded else key), 0, 0, True, None))
    return sorted(entries), in_order


def list_versions(requester: Requester, address: Address) -> Iterator[Version]:
    """As `Objects.versions`."""
    for reply, decode in pages(requester, address._replace(key=""), "versions", address.key):
        if not (xml := reply.xml).tag.startswith(("ListVersions", "ListObjectVersions")):
            raise os_error(errno.ENOTSUP, address.url, "This server keeps no versions")
        page = []
        for item in (*xml.iterfind("Version"), *xml.iterfind("DeleteMarker")):
            text = item.findtext
            url, size = address.root + decode(text("Key", "")), int(text("Size") or 0)
            etag = version_of(text("ETag")) if item.tag == "Version" else None
            info = FileInfo(url, size, iso_time_ns(text("LastModified", "")[:19]), False, etag)
            page.append(Version.of(info, text("VersionId") or "null", text("IsLatest") == "true"))
        yield from sorted(page, key=lambda version: version.url)
