"""The Azure Blob Storage backend."""

import errno
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from keelfs import tasks
from keelfs.errors import InvalidURLError, os_error
from keelfs.filesystems.azure.objects import METADATA, TIER, AzureObjects
from keelfs.filesystems.azure.requests import AzureRequester
from keelfs.filesystems.azure.settings import AzureSettings
from keelfs.filesystems.azure.upload import CONTENT, SMALLEST_KEPT_BLOCK, AzureUpload
from keelfs.filesystems.object_store import writing
from keelfs.filesystems.object_store.address import Address
from keelfs.filesystems.object_store.filesystem import ObjectStore
from keelfs.filesystems.object_store.requests import Request
from keelfs.filesystems.object_store.sorting import sorted_once
from keelfs.filesystems.object_store.write_args import pick
from keelfs.filesystems.rules import tree_order
from keelfs.filesystems.types import FileInfo, WriteOptions, Writer

# An emulator cannot copy blocks, and an account's firewall may keep Azure from reading its own.
_CANNOT_COPY = (errno.ENOTSUP, errno.EINVAL, errno.EACCES, errno.ENOENT)


class AzureFileSystem(ObjectStore):
    root = "az://"
    objects: AzureObjects

    def __init__(self, settings: AzureSettings) -> None:
        self._requester = AzureRequester(settings)
        self._account = self._requester.account
        super().__init__(settings, AzureObjects(self._requester, settings.write_args))

    def store_id(self, url: str) -> str:
        return str(self._account.default or "Azure")

    def key(self, url: str) -> str:
        bucket, slash, name = url.partition("://")[2].partition("/")
        container, _, host = bucket.partition("@")
        try:
            if host and (endpoint := self._account.endpoint(url, host)) != self._account.default:
                container += "@" + endpoint.origin.partition("://")[2]
        except InvalidURLError:
            container = bucket
        return f"az://{container}{slash}{name}"

    def describe(self, url: str) -> Iterator[tuple[str, str]]:
        endpoint, _ = self._requester.locate(self.objects.parse(url, in_bucket=False))
        yield "endpoint", str(endpoint)
        yield "account", endpoint.account
        yield from super().describe(url)

    def in_tree_order(self, address: Address, entries: Iterator[FileInfo]) -> Iterator[FileInfo]:
        entries = itertools.chain(list(itertools.islice(entries, 1)), entries)
        # The first page has shown whether the account has real directories, and so puts `a/b`
        # before `a-b`.
        return sorted_once(entries) if address.bucket in self.objects.hierarchical else entries

    def upload(self, url: str, options: WriteOptions) -> AzureUpload:
        return AzureUpload(self.objects, self.objects.parse(url), options)

    def attributes(self, info: FileInfo, *, moving: bool) -> dict[str, str]:
        headers = tasks.run(self.objects.headers_of(info))
        keeps_tier = moving and TIER in headers and headers.get(f"{TIER}-inferred") != "true"
        return pick(headers, *CONTENT, METADATA) | ({TIER: headers[TIER]} if keeps_tier else {})

    def file_to_extend(self, url: str, options: WriteOptions) -> FileInfo | None:
        info = tasks.run(self.objects.describe(self.objects.parse(url)))
        if info and info.is_dir:
            raise os_error(errno.EISDIR, url)
        return info

    def extend(self, old: FileInfo, options: WriteOptions) -> Writer:
        upload = self.upload(old.url, options._replace(inherited=self.attributes(old, moving=True)))
        if old.size >= SMALLEST_KEPT_BLOCK:
            upload.open_parts().keep(old)
        return self.rewrite(old, upload)

    def copy(
        self, source: FileInfo, url: str, options: WriteOptions, progress: Callable[[int], object]
    ) -> FileInfo | None:
        one, other = (self._requester.locate(self.objects.parse(u))[0] for u in (source.url, url))
        if one != other:
            return None
        kept = self.attributes(source, moving=options.moving)
        options = options._replace(inherited=kept, content_type=None)
        upload = self.upload(url, options._replace(overwrite=False))
        # Azure's copy of a whole blob can change the metadata, but not these.
        alike = all(upload.headers.get(name) == kept.get(name) for name in CONTENT)
        if alike and options.if_version is None:
            try:
                info = tasks.run(upload.copy(source))
                progress(source.size)
                return info
            except FileExistsError:
                if not options.overwrite:
                    raise
        if source.size <= writing.PART:
            return None  # through the client, it takes fewer requests
        upload = self.upload(url, options)
        try:
            return upload.in_parts(lambda: upload.open_parts().fill_from(source, progress))
        except OSError as error:
            if error.errno not in _CANNOT_COPY:
                raise
            return None  # any other reason will show again when the client streams it

    def remove_many(self, targets: Iterable[FileInfo]) -> None:
        by_depth: dict[int, list[Address]] = defaultdict(list)

        def files() -> Iterator[FileInfo]:
            for info in targets:
                if not (url := tree_order(info)).endswith("/"):
                    yield info
                elif (address := self.objects.parse(url, in_bucket=False)).key:
                    by_depth[address.key.count("/")].append(address)

        super().remove_many(files())
        for depth in sorted(by_depth, reverse=True):  # a real directory must be empty first
            self.objects.delete_each(by_depth[depth])

    def create_bucket(self, url: str, region: str | None = None) -> None:
        if region:
            raise os_error(errno.EINVAL, url, "A container is in the region of its account")
        self._change_container("CreateContainer", "PUT", url)

    def remove_bucket(self, url: str) -> None:
        # Azure would delete it with all that it holds.
        for _ in self.scandir(self.objects.parse(url).root):
            raise os_error(errno.ENOTEMPTY, url)
        self._change_container("DeleteContainer", "DELETE", url)

    def _change_container(self, operation: str, method: str, url: str) -> None:
        address = self.objects.parse(url)._replace(key="")
        self._requester.call(Request(operation, method, address, {"restype": "container"}))
