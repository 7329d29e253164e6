"""Creating an object: in one request or in parts, and knowing afterwards whether it landed."""

import abc
import contextlib
import errno
import os
from collections.abc import Awaitable, Callable, Mapping

from keelfs import http, tasks
from keelfs.errors import file_changed, is_absence, os_error
from keelfs.filesystems.object_store.address import Address
from keelfs.filesystems.object_store.objects import Objects
from keelfs.filesystems.object_store.replies import Reply, version_of
from keelfs.filesystems.object_store.requests import Request
from keelfs.filesystems.rules import check_condition
from keelfs.filesystems.types import FileInfo, WriteOptions
from keelfs.http.upload import MAX_PARTS

MAX_PART = 5 << 30
CONDITION_FAILED = (404, 409, 412)
# Values of `Request.timeout_factor`, for sending much data and for having the server copy it.
DATA_FACTOR = 3
SERVER_WORK_FACTOR = 15
PART_LOST = "A part of the upload was deleted before the file was complete"

_CONFLICT_ATTEMPTS = 4
_UNSURE = "cannot tell whether the write landed"


class Upload(abc.ABC):
    """One write of one object."""

    max_size = MAX_PARTS * MAX_PART
    size = 0
    checks_version = False
    """Whether `send_whole` looks at the object first, for a write with `if_version`."""
    parts: "Multipart | None" = None
    """Set while the server may hold parts that have to be joined or discarded."""

    def __init__(self, objects: Objects, address: Address, options: WriteOptions) -> None:
        if address.names_directory:
            raise os_error(errno.EISDIR, address.url)
        if (options.size_hint or 0) > self.max_size:
            reason = f"An object holds at most {self.max_size / 2**40:.1f} TiB"
            raise os_error(errno.EFBIG, address.url, reason)
        self.objects = objects.writing_with(options.write_args)
        self.requester = objects.requester
        self.address = address
        self.options = options
        self.inherit(options.inherited or {})

    @abc.abstractmethod
    async def send_whole(self, data: memoryview) -> FileInfo:
        """Create the object in one request, through `publish`."""

    @abc.abstractmethod
    def open_parts(self) -> "Multipart":
        """Begin an upload in parts."""

    def describe(self, reply: Reply) -> FileInfo:
        mtime = http.http_time(reply.headers.get("last-modified") or reply.headers.get("date", ""))
        version = version_of(reply.xml.findtext("ETag") or reply.headers.get("etag"))
        return FileInfo(self.address.url, self.size, mtime * 10**9, False, version)

    def require_conditions(self) -> None:  # noqa: B027
        """Raise `ENOTSUP` if the server would not decide this write's condition."""

    def may_use_parts(self, size: int) -> bool:
        """Some servers decide a condition only in one request. Raise if `size` fits none."""
        return True

    def inherit(self, inherited: Mapping[str, str]) -> None:
        """Take the headers of another object, where `write_args` gives none."""
        kind = self.options.content_type
        self.headers = {"content-type": kind} if kind else {}
        self.headers |= {**inherited, **self.objects.write_headers}
        self.headers.pop(self.objects.write_id_header, None)

    def mark(self) -> None:
        """Add metadata by which a retry can recognise this write, as a conditional one must."""
        self.headers[self.objects.write_id_header] = os.urandom(12).hex()

    def put(self, data: memoryview) -> FileInfo:
        return tasks.run(self.put_async(data))

    async def put_async(self, data: memoryview) -> FileInfo:
        if self.options.if_version is not None and not self.checks_version:
            # Were a reply lost, a stale version could not be told from a write that was overtaken.
            await self.check_early()
        if self.options.conditional:
            self.mark()
        self.size = len(data)
        info = await self.send_whole(data)
        self.requester.session.counters.bytes_written += len(data)
        return info

    def in_parts(self, fill: Callable[[], object]) -> FileInfo:
        """Join the parts that `fill` opens and adds. Those that lose a race are sent again."""
        attempt = 1
        while True:
            try:
                fill()
                return self.complete()
            except BaseException as error:
                self.abort()
                if not isinstance(error, BlockingIOError) or attempt == _CONFLICT_ATTEMPTS:
                    raise
            attempt += 1

    def complete(self) -> FileInfo:
        assert self.parts is not None
        self.size = self.parts.size
        info = tasks.run(self.parts.complete())
        self.parts = None
        return info

    def abort(self) -> None:
        parts, self.parts = self.parts, None
        if parts:
            parts.abort()

    async def publish(self, request: Request, sending: Awaitable[Reply] | None = None) -> FileInfo:
        """Send the request that creates the object, or await `sending`, which sends it."""
        url, options = self.address.url, self.options
        try:
            reply = await (sending or self.requester.send(request, CONDITION_FAILED))
            if reply.ok:
                return self.describe(reply)
            # An earlier attempt may be what this one ran into. When a reused connection dies,
            # libcurl repeats a request that has no body without telling anyone.
            if (request.unsure or not request.body) and (info := await self._own_result(request)):
                if self.parts:  # some servers keep the parts of an upload that they refused
                    await self.parts.clean_up()
                return info
        except OSError as failure:
            if request.unsure:
                failure.strerror = f"{failure.strerror}; {_UNSURE}"
            raise
        if request.unsure and (options.caller_retries or options.overwrite):
            reason = f"A reply was lost, and the next was {reply.reason}; {_UNSURE}"
            raise reply.transfer.blame(os_error(errno.EIO, url, reason))
        if reply.status == 409 and options.conditional:  # the rival's write may have settled it
            await self.check_condition()
        if reply.status == 412 and not options.overwrite:
            raise reply.transfer.blame(os_error(errno.EEXIST, url))
        if is_absence(error := reply.error(url)) and options.if_version is not None:
            raise reply.transfer.blame(file_changed(url, "The file has been deleted"))
        if is_absence(error) and self.parts:  # which must not pass for a missing file
            raise reply.transfer.blame(os_error(errno.EIO, url, PART_LOST))
        raise error

    async def _own_result(self, request: Request) -> FileInfo | None:
        """Describe the object, if this very write made it."""
        name = self.objects.write_id_header
        try:
            found = await self.objects.head(self.address)
        except PermissionError:  # a bucket may allow writing alone
            if request.unsure:
                raise
            return None
        return found[0] if found and found[1].get(name, "") == self.headers.get(name) else None

    async def check_condition(self) -> None:
        """Raise if the write's condition is false now."""
        found = await self.objects.head(self.address)
        check_condition(self.address.url, found and found[0], self.options)

    def check_before_sending(self) -> None:
        if self.options.conditional:
            tasks.run(self.check_early())
            self.require_conditions()

    async def check_early(self) -> None:
        """Fail before the data is sent if the condition is false already. The commit decides."""
        if self.options.conditional and not self.options.caller_retries:
            with contextlib.suppress(PermissionError):
                await self.check_condition()


class Multipart(http.Parts[FileInfo]):
    """The parts of an upload. `join` goes through `Upload.publish`."""

    def __init__(self, upload: Upload) -> None:
        super().__init__(upload.requester.session, upload.address.url)
        self.upload = upload
        upload.mark()
        upload.parts = self  # before the first request, so that `abort` can always undo it
