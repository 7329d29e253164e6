"""One page of List Blobs."""

from collections.abc import Iterator
from urllib.parse import unquote
from xml.etree.ElementTree import Element

from keelfs.filesystems.object_store.address import Address
from keelfs.filesystems.object_store.objects import Page, Query
from keelfs.filesystems.object_store.replies import Reply, version_of
from keelfs.filesystems.object_store.requests import DocumentRequest, Requester
from keelfs.filesystems.types import FileInfo, Version
from keelfs.http import http_time

DIRECTORY_MARKS = ("hdi_isfolder", "is_directory")
"""Metadata by which an empty blob `name` stands for the directory `name/`."""
# Parts a token into Azure's marker and the directories that were held back. No name has it.
_SEPARATOR = "\0"


class Enumeration(DocumentRequest):
    """A page of blobs or of containers."""

    def check(self, reply: Reply) -> None:
        if reply.ok and reply.xml.tag != "EnumerationResults":
            reply.spoil("the reply is not a listing")


def request_for(container: Address, query: Query) -> Enumeration:
    sent = {"restype": "container", "comp": "list", "include": "metadata", "prefix": query.prefix}
    sent |= {"delimiter": "" if query.deep else "/", "maxresults": str(query.limit or "")}
    sent |= {"marker": (query.token or "").partition(_SEPARATOR)[0]}
    return Enumeration("ListBlobs", "GET", container, {k: v for k, v in sent.items() if v})


def _entry(item: Element, root: str) -> FileInfo:
    url = item.findtext("Name", "")
    if "%" in url and item.find("Name[@Encoded='true']") is not None:
        url = unquote(url)
    url = root + url
    if url[-1] == "/" or (properties := item.find("Properties")) is None:
        return FileInfo(url, 0, 0, True, None)
    text = properties.findtext
    size, mtime_ns = int(text("Content-Length") or 0), http_time(text("Last-Modified", "")) * 10**9
    if not size:
        marked = (each for each in item.iterfind("Metadata/*") if each.text == "true")
        if text("ResourceType") == "directory" or any(
            each.tag.lower() in DIRECTORY_MARKS for each in marked
        ):
            return FileInfo(url + "/", 0, mtime_ns, True, None)
    return FileInfo(url, size, mtime_ns, False, version_of(text("Etag")))


def versions(requester: Requester, address: Address) -> Iterator[Version]:
    """List the versions of the blobs that start with `address.key`, by name."""
    marker = None
    while marker != "":
        request = request_for(address._replace(key=""), Query(address.key, True, marker))
        request.query = {**request.query, "include": "metadata,versions"}
        xml = requester.call(request).xml
        for item in xml.iterfind("Blobs/Blob"):
            version_id = item.findtext("VersionId")
            is_current = not version_id or item.findtext("IsCurrentVersion") == "true"
            yield Version.of(_entry(item, address.root), version_id or "null", is_current)
        marker = xml.findtext("NextMarker", "")


def read_page(reply: Reply, root: str, query: Query) -> Page:
    """Azure may list the directory `a/` as `a`, before `a-b`: it then waits for a later page."""
    xml, blame = reply.xml, reply.transfer.blame
    held = (query.token or "").split(_SEPARATOR)[1:]
    found = {url: FileInfo(url, 0, 0, True, None) for url in held}
    listed = [_entry(item, root) for item in xml.iterfind("Blobs/*")]
    entries = sorted((found | {info.url: info for info in listed}).values())
    if not (marker := xml.findtext("NextMarker")):
        return Page(entries, None, False, blame)
    reached, held = max((info.url.removesuffix("/") for info in listed), default=""), []
    while entries and entries[-1].url > reached and not query.limit:
        held.append(entries.pop().url)
    return Page(entries, _SEPARATOR.join([marker, *held]), False, blame)
