"""Copies on the server, and what an object takes along when it is copied, moved or added to."""

import contextlib
from collections.abc import Callable
from urllib.parse import quote, urlencode

from keelfs.errors import file_changed
from keelfs.filesystems.object_store.filesystem import ObjectStore
from keelfs.filesystems.object_store.requests import DocumentRequest
from keelfs.filesystems.s3 import write_args
from keelfs.filesystems.s3.objects import S3Objects
from keelfs.filesystems.s3.upload import S3Upload
from keelfs.filesystems.types import FileInfo
from keelfs.http import http_time
from keelfs.tasks.futures import pause

_MARKS_OF_A_WRITE = ("last-modified", "x-amz-version-id", S3Objects.write_id_header)


def _as_written(text: str) -> str:
    """A reply's headers are read as Latin-1, and a request's are sent as UTF-8."""
    try:
        return text.encode("latin-1").decode()
    except UnicodeError:
        return text


class Source:
    """One version of an object, with the headers that it has now."""

    def __init__(self, store: ObjectStore, info: FileInfo) -> None:
        self._store = store
        self.address = store.objects.address_of(info)
        self.info = info
        self.headers = {name: _as_written(text) for name, text in store.headers_of(info).items()}

    def for_copy(self, *, tags: bool) -> dict[str, str]:
        """The headers that give another object this one's type, metadata and tags."""
        kept = write_args.content_headers(self.headers)
        with contextlib.suppress(PermissionError):  # the original still has them
            kept |= self._tags() if tags else {}
        return kept

    def for_move(self, *, encryption: bool, tags: bool = True) -> dict[str, str]:
        """As `for_copy`, for an object that takes this one's place, and so is stored alike."""
        kept = write_args.content_headers(self.headers) | write_args.storage_headers(self.headers)
        if encryption:
            kept |= write_args.encryption_headers(self.headers)
        return kept | self._tags() if tags else kept

    def _tags(self) -> dict[str, str]:
        if self.headers.get("x-amz-tagging-count", "0") == "0":
            return {}
        request = DocumentRequest("GetObjectTagging", "GET", self.address, {"tagging": ""})
        found = self._store.objects.requester.call(request).xml.iterfind("TagSet/Tag")
        tags = {tag.findtext("Key", ""): tag.findtext("Value", "") for tag in found}
        return {"x-amz-tagging": urlencode(tags, quote_via=quote)}

    def copy_parts(
        self, upload: S3Upload, size: int, progress: Callable[[int], object] | None = None
    ) -> None:
        """Add this version to an upload. Some servers ignore the condition that asks for it."""
        written, now = (self.headers.get(name, "") for name in ("last-modified", "date"))
        if self.info.size > size and http_time(written) >= http_time(now) > 0:
            pause(1)  # from then on the time shows a rewrite, even one that is undone
        for offset in range(0, self.info.size, size):
            upload.parts.make_room(progress, copied=True)
            upload.add_copied_part(self.info, offset, min(offset + size, self.info.size))
        upload.parts.drain(0, progress)
        after = self._store.headers_of(self.info)
        if any(after.get(name) != self.headers.get(name) for name in _MARKS_OF_A_WRITE):
            raise file_changed(self.info.url, "The file changed while it was being copied")
