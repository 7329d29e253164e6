"""Azure's requests that look at, read, list and delete blobs."""

import errno
import itertools
import os
import re
import time
from collections.abc import Iterator, Mapping
from typing import Any

from keelfs import http, tasks
from keelfs.errors import SettingError, invalid_url, os_error
from keelfs.filesystems.azure import listing
from keelfs.filesystems.azure.requests import AzureRequester
from keelfs.filesystems.downloads import VersionedDownload
from keelfs.filesystems.object_store import replies, write_args
from keelfs.filesystems.object_store.address import Address
from keelfs.filesystems.object_store.download import Download
from keelfs.filesystems.object_store.objects import Objects, Page, Query, Refusals
from keelfs.filesystems.object_store.replies import Reply
from keelfs.filesystems.object_store.requests import Request
from keelfs.filesystems.types import FileInfo, Version

METADATA = "x-ms-meta-"
TIER = "x-ms-access-tier"
COPY_STATUS = "x-ms-copy-status"
COPY_FAILURES = ("failed", "aborted")

_ARGUMENTS = write_args.CONTENT | {"Metadata": METADATA, "StorageClass": TIER}
_IS_CONTAINER = re.compile(r"[A-Za-z0-9$][A-Za-z0-9-]{0,62}(@[A-Za-z0-9.-]+)?").fullmatch
_ANSWER = re.compile(r"(?is)content-id: *(\d+).*?\nHTTP/\S+ (\d{3}) ?([^\r\n]*)(.*?)(?=\n--)")
_ERROR_CODE = re.compile(r"(?i)x-ms-error-code: *(\w+)")
_NO_BATCH = ("400", "401", "403")  # some accounts and tokens allow none
_LONGEST_PAUSE = 2.0


class _Download(Download):
    """An empty blob may be a directory or an unfinished copy. A 416 leaves it to `head` to say."""

    version_id_header = "x-ms-version-id"
    _hollow = False

    def choose_sink(self, transfer: http.Transfer) -> http.Sink | None:
        info = replies.describe(self.address.url, transfer.headers, self.version_header)
        empty = info is not None and not info.size
        hollow = empty or transfer.headers.get(COPY_STATUS) == "pending"
        self._hollow = hollow and transfer.status in (200, 206)
        return http.Sink() if self._hollow else super().choose_sink(transfer)

    def check(self, reply: Reply) -> None:
        if not self._hollow:
            return super().check(reply)
        reply.transfer.failure, reply.status = None, 416


class AzureObjects(Objects):
    requester: AzureRequester
    write_id_header = f"{METADATA}keelfs_write"
    delete_batch_size = 256
    reads_from_end = False

    def __init__(self, requester: AzureRequester, arguments: Mapping[str, Any] | None) -> None:
        super().__init__(requester, arguments)
        self.hierarchical: set[str] = set()
        """The containers whose listings have shown real directories."""

    @staticmethod
    def objection_to(bucket: str) -> str | None:
        if not _IS_CONTAINER(bucket):
            return "Malformed URL: expected container, or container@account.dfs.core.windows.net"
        return None

    def parse(self, url: str, *, in_bucket: bool = True) -> Address:
        if "?" in url and re.search(r"[?&]sig=", url):
            raise invalid_url(url.partition("?")[0], "A SAS goes in azure_sas_token, not the URL")
        address = super().parse(url, in_bucket=in_bucket)
        self.requester.account.endpoint(url, address.bucket.partition("@")[2])
        return address

    def add_write_args(self, arguments: Mapping[str, Any]) -> None:
        headers = write_args.to_headers(arguments, _ARGUMENTS)
        for name in arguments.get("Metadata", ()):
            if not name.isidentifier():
                reason = "on Azure, a metadata name has only letters, digits and _"
                raise SettingError(f"write_args: {name!r} cannot be used; {reason}")
        self.write_headers = self.write_headers | headers

    async def head(
        self, address: Address, patience: float | None = None
    ) -> tuple[FileInfo, dict[str, str]] | None:
        """While a copy is pending, Azure shows an empty blob: wait so many seconds for its end."""
        deadline = time.monotonic() + (patience or self.requester.session.retry_timeout)
        request, seconds = Request("HeadBlob", "HEAD", address), 0.02
        while (reply := await self.requester.send(request, (404,))).ok:
            address.check_version(reply.headers.get(_Download.version_id_header))
            if reply.headers.get(COPY_STATUS) != "pending":
                return self._described(address.url, reply)
            if time.monotonic() > deadline:
                busy = os_error(errno.EBUSY, address.url, "A copy to this name has not ended yet")
                raise reply.transfer.blame(busy)
            await tasks.sleep(seconds := min(seconds * 2, _LONGEST_PAUSE))
        return None

    async def describe(self, address: Address) -> FileInfo | None:
        found = await self.head(address)
        if found and not found[0].size and found[1].get(COPY_STATUS) in COPY_FAILURES:
            reason = "A copy to this name failed and left an empty blob; delete or replace it"
            raise os_error(errno.EPERM, address.url, reason)
        return found and found[0]

    def _described(self, url: str, reply: Reply) -> tuple[FileInfo, dict[str, str]]:
        headers = reply.headers
        headers.pop("x-ms-copy-source", None)  # it may hold a SAS
        if (info := replies.describe(url, headers, "etag")) is None:
            raise reply.transfer.blame(os_error(errno.EIO, url, "The reply gives no size"))
        marks = (headers.get(METADATA + name) for name in listing.DIRECTORY_MARKS)
        if not info.size and ("true" in marks or headers.get("x-ms-resource-type") == "directory"):
            info = info._replace(is_dir=True, version=None)
        return info, headers

    async def _head_directory(self, address: Address) -> tuple[FileInfo, dict[str, str]] | None:
        name = address._replace(key=address.key.removesuffix("/"))
        return None if name.names_directory else await self.head(name)

    async def is_directory(self, address: Address) -> bool:
        found = await self._head_directory(address)
        return found is not None and found[0].is_dir

    def download(self, address: Address, into: VersionedDownload, unless: str | None) -> Download:
        return _Download(address, {"if-none-match": f'"{unless}"'} if unless else {}, into)

    async def list_page(self, bucket: Address, query: Query) -> Page:
        reply = await self.requester.send(listing.request_for(bucket, query))
        if reply.xml.find("Blobs/*[1]/Properties/ResourceType") is not None:
            self.hierarchical.add(bucket.bucket)
        return listing.read_page(reply, bucket.root, query)

    def versions(self, address: Address) -> Iterator[Version]:
        listed = listing.versions(self.requester, address)
        for _, alike in itertools.groupby(listed, lambda version: version.url):
            # A version's id is its time.
            yield from sorted(alike, key=lambda each: each.version_id, reverse=True)

    def buckets(self, address: Address) -> Iterator[FileInfo]:
        query = {"comp": "list"}
        while True:
            xml = self.requester.call(
                listing.Enumeration("ListContainers", "GET", address, query)
            ).xml
            for item in xml.iterfind("Containers/Container"):
                changed = http.http_time(item.findtext("Properties/Last-Modified", "")) * 10**9
                yield FileInfo(address.url + item.findtext("Name", ""), 0, changed, True, None)
            if not (marker := xml.findtext("NextMarker")):
                return
            query["marker"] = marker

    def put_marker(self, address: Address) -> None:
        def put(key: str, *accept: int) -> Reply:
            headers = {"x-ms-blob-type": "BlockBlob", "if-none-match": "*"}
            headers[METADATA + listing.DIRECTORY_MARKS[0]] = "true"
            request = Request("PutBlob", "PUT", address._replace(key=key), None, headers)
            return self.requester.call(request, (412, *accept))

        if put(address.prefix, 400).status == 400:  # with real directories, no name ends in a slash
            put(address.prefix[:-1])

    async def delete(self, address: Address) -> None:
        found = await self._head_directory(address) if address.names_directory else None
        if found and found[0].is_dir:
            await self.delete_blob(address._replace(key=address.key[:-1]), found[1].get("etag"))
        if not (found and "x-ms-resource-type" in found[1]):
            await self.delete_blob(address, None)

    async def delete_blob(self, address: Address, etag: str | None) -> None:
        """With an `etag`, a blob that has another is left alone. So is a directory with files."""
        request = Request("DeleteBlob", "DELETE", address, None, {"if-match": etag} if etag else {})
        reply = await self.requester.send(request, (400, 404, 409, 412))
        no_such_name = reply.status == 400 and address.names_directory
        if reply.status in (400, 409) and not (no_such_name or reply.code == "DirectoryIsNotEmpty"):
            raise reply.error(address.url)

    def delete_batch(self, batch: list[Address]) -> tuple[Reply, Refusals] | None:
        container, boundary = batch[0]._replace(key=""), f"batch_{os.urandom(12).hex()}"
        secret, lines = self.requester.secret(container.url), []
        for number, address in enumerate(batch):
            headers: dict[str, str] = {}
            _, target = self.requester.authorise(Request("", "DELETE", address), headers, secret)
            lines += [f"--{boundary}", "Content-Type: application/http"]
            lines += ["Content-Transfer-Encoding: binary", f"Content-ID: {number}", ""]
            lines += [f"DELETE {target} HTTP/1.1"]
            lines += [f"{name.replace('auth', 'Auth')}: {text}" for name, text in headers.items()]
            lines += ["Content-Length: 0", "", ""]
        body = memoryview("\r\n".join([*lines, f"--{boundary}--", ""]).encode())
        query = {"restype": "container", "comp": "batch"}
        kind = {"content-type": f"multipart/mixed; boundary={boundary}"}
        request = Request("DeleteBlobs", "POST", container, query, kind, body)
        request.timeout_factor = 3
        reply = self.requester.call(request, (400, 403, 409, 501))
        found = _ANSWER.findall(reply.transfer.content.decode("latin-1"))
        answered = {int(number) for number, status, *_ in found if status not in _NO_BATCH}
        if answered != set(range(len(batch))):
            return None
        refused = {}
        for number, status, message, rest in found:
            code = "".join(_ERROR_CODE.findall(rest)[:1])
            if int(status) >= 300 and (status != "404" or code == reply.missing_bucket_code):
                refused[batch[int(number)].key] = int(status), code, message
        return reply, refused
