"""Copies on the server, and what an object takes along when it is copied, moved or added to."""

import contextlib
import errno
from collections.abc import Callable
from urllib.parse import quote, urlencode

from keelfs import tasks
from keelfs.errors import file_changed
from keelfs.filesystems.rules import same_content
from keelfs.filesystems.s3 import write_args, writing
from keelfs.filesystems.s3.address import parse
from keelfs.filesystems.s3.objects import Objects
from keelfs.filesystems.s3.requests import XmlRequest
from keelfs.filesystems.s3.upload import WRITE_ID, Upload
from keelfs.filesystems.types import FileInfo
from keelfs.http import http_time
from keelfs.tasks.futures import pause

NO_PART_COPY = (errno.ENOTSUP, errno.EINVAL)
"""How servers fail that cannot copy a part, or not one of this size."""

_MARKS_OF_A_WRITE = ("last-modified", "x-amz-version-id", WRITE_ID)


def _as_written(text: str) -> str:
    """A reply's headers are read as Latin-1, and a request's are sent as UTF-8."""
    try:
        return text.encode("latin-1").decode()
    except UnicodeError:
        return text


class Source:
    """One version of an object, with the headers that it has now."""

    def __init__(self, objects: Objects, info: FileInfo) -> None:
        self._objects = objects
        self.info = info
        self.headers = self._look()

    def _look(self) -> dict[str, str]:
        found = tasks.run(self._objects.head(parse(self.info.url)))
        if found is None or not same_content(found[0], self.info):
            raise file_changed(self.info.url)
        return {name: _as_written(text) for name, text in found[1].items()}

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
        request = XmlRequest("GetObjectTagging", "GET", parse(self.info.url), {"tagging": ""})
        found = self._objects.requester.call(request).xml.iterfind("TagSet/Tag")
        tags = {tag.findtext("Key", ""): tag.findtext("Value", "") for tag in found}
        return {"x-amz-tagging": urlencode(tags, quote_via=quote)}

    def copy_in_parts(
        self, start: Callable[[], Upload], progress: Callable[[int], object]
    ) -> FileInfo | None:
        """Make a copy; None if the server cannot copy parts."""
        size = writing.part_size(self.info.size, writing.COPY_PART)
        try:
            return writing.in_parts(start, lambda upload: self.copy_parts(upload, size, progress))
        except OSError as error:
            if error.errno in NO_PART_COPY:
                return None
            raise

    def copy_parts(
        self, upload: Upload, size: int, progress: Callable[[int], object] | None = None
    ) -> None:
        """Add this version to an upload. Some servers ignore the condition that asks for it."""
        written, now = (self.headers.get(name, "") for name in ("last-modified", "date"))
        if self.info.size > size and http_time(written) >= http_time(now) > 0:
            pause(1)  # from then on the time shows a rewrite, even one that is undone
        writing.add_copied_parts(upload, self.info, size, progress)
        after = self._look()
        if any(after.get(name) != self.headers.get(name) for name in _MARKS_OF_A_WRITE):
            raise file_changed(self.info.url, "The file changed while it was being copied")
