"""ListObjectVersions."""

import errno
from collections.abc import Iterator
from urllib.parse import unquote_plus

from keelfs.errors import os_error
from keelfs.filesystems.object_store.address import Address
from keelfs.filesystems.object_store.replies import iso_time_ns, version_of
from keelfs.filesystems.object_store.requests import DocumentRequest, Requester
from keelfs.filesystems.types import FileInfo, Version


def list_versions(requester: Requester, address: Address) -> Iterator[Version]:
    """As `Objects.versions`."""
    bucket = address._replace(key="")
    query = {"versions": "", "encoding-type": "url", "prefix": address.key}
    while True:
        reply = requester.call(DocumentRequest("ListObjectVersions", "GET", bucket, query))
        if not (xml := reply.xml).tag.startswith(("ListVersions", "ListObjectVersions")):
            raise os_error(errno.ENOTSUP, address.url, "This server keeps no versions")
        decode = unquote_plus if xml.findtext("EncodingType") == "url" else str
        page = []
        for item in (*xml.iterfind("Version"), *xml.iterfind("DeleteMarker")):
            text = item.findtext
            url, size = address.root + decode(text("Key", "")), int(text("Size") or 0)
            etag = version_of(text("ETag")) if item.tag == "Version" else None
            info = FileInfo(url, size, iso_time_ns(text("LastModified", "")[:19]), False, etag)
            page.append(Version.of(info, text("VersionId") or "null", text("IsLatest") == "true"))
        yield from sorted(page, key=lambda version: version.url)
        if xml.findtext("IsTruncated") != "true":
            return
        following = {
            "key-marker": decode(xml.findtext("NextKeyMarker", "")),
            "version-id-marker": xml.findtext("NextVersionIdMarker", ""),
        }
        if not following["key-marker"] or following.items() <= query.items():
            reason = "The listing is cut short and does not say where it goes on"
            raise os_error(errno.EIO, address.url, reason)
        query = {**query, **following}
