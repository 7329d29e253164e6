"""Creating an object: in one request or in parts, and knowing afterwards whether it landed."""

import abc
import contextlib
import errno
import os
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from keelfs import http, tasks
from keelfs.errors import file_changed, is_absence, os_error
from keelfs.filesystems.object_store.address import Address
from keelfs.filesystems.object_store.objects import Objects
from keelfs.filesystems.object_store.replies import Reply, version_of
from keelfs.filesystems.object_store.requests import Request
from keelfs.filesystems.rules import check_condition, same_content
from keelfs.filesystems.types import FileInfo, WriteOptions
from keelfs.tasks.futures import cleanup_timeout

MAX_PARTS = 10_000
MAX_PART = 5 << 30
CONDITION_FAILED = (404, 409, 412)
# Values of `Request.timeout_factor`, for sending much data and for having the server copy it.
DATA_FACTOR = 3
SERVER_WORK_FACTOR = 15

_UNSURE = "cannot tell whether the write landed"


class Upload(abc.ABC):
    """One attempt to create one object."""

    max_size = MAX_PARTS * MAX_PART
    size = part_count = 0
    checks_version = False
    """Whether `send_whole` looks at the object first, for a write with `if_version`."""
    begun = False
    """Whether the server may hold parts that have to be discarded."""

    def __init__(self, objects: Objects, address: Address, options: WriteOptions) -> None:
        if address.names_directory:
            raise os_error(errno.EISDIR, address.url)
        if (options.size_hint or 0) > self.max_size:
            reason = f"An object holds at most {self.max_size / 2**40:.1f} TiB"
            raise os_error(errno.EFBIG, address.url, reason)
        self.objects = objects = objects.writing_with(options.write_args)
        self.requester = objects.requester
        self.address = address
        self.options = options
        self.headers = {"content-type": options.content_type} if options.content_type else {}
        self.headers |= {**(options.inherited or {}), **objects.write_headers}
        self.headers.pop(objects.write_id_header, None)
        self.parts = http.Parts(self.requester.session)

    @abc.abstractmethod
    async def send_whole(self, data: memoryview) -> FileInfo:
        """Create the object in one request, through `publish`."""

    @abc.abstractmethod
    async def send_part(self, number: int, data: memoryview) -> None:
        """Store a part. They count from 1, and several are under way at once."""

    @abc.abstractmethod
    async def join_parts(self) -> FileInfo:
        """Create the object from all its parts, through `publish`."""

    @abc.abstractmethod
    async def discard_parts(self) -> None:
        """Have the server drop the parts, which are billed until then. Raise nothing."""

    def describe(self, reply: Reply) -> FileInfo:
        mtime = http.http_time(reply.headers.get("last-modified") or reply.headers.get("date", ""))
        version = version_of(reply.xml.findtext("ETag") or reply.headers.get("etag"))
        return FileInfo(self.address.url, self.size, mtime * 10**9, False, version)

    def require_conditions(self, *, in_parts: bool = False) -> None:  # noqa: B027
        """Raise `ENOTSUP` if the server would not decide this write's condition."""

    def may_use_parts(self) -> bool:
        """Some servers decide a condition only for an object that comes in one request."""
        return True

    def mark(self) -> None:
        """Add metadata by which a retry can recognise this write, as a conditional one must."""
        self.headers[self.objects.write_id_header] = os.urandom(12).hex()

    def put(self, data: memoryview) -> FileInfo:
        return tasks.run(self.put_async(data))

    async def put_async(self, data: memoryview) -> FileInfo:
        if self.options.if_version is not None and not (
            self.options.caller_retries or self.checks_version
        ):
            # Were a reply lost, a stale version could not be told from a write that was overtaken.
            with contextlib.suppress(PermissionError):
                await self.check_condition()
        if self.options.conditional:
            self.mark()
        self.size = len(data)
        info = await self.send_whole(data)
        self.requester.session.counters.bytes_written += len(data)
        return info

    def begin(self) -> None:
        """Get ready for parts, unless that has been done."""
        if not self.begun:
            self.mark()
            self.begun = True
            self.open_parts()

    def open_parts(self) -> None:  # noqa: B027
        """Start the request that has to come before the parts, if there is one."""

    def add_part(self, data: memoryview) -> tasks.Future[None]:
        """Start sending the next part. `data` must stay as it is until that is done."""
        return self.start_part(len(data), self.send_part, data)

    def start_part(
        self, size: int, send: Callable[..., Coroutine[Any, Any, None]], *arguments: Any
    ) -> tasks.Future[None]:
        """Start `send(number, *arguments)` for the next part."""
        if self.part_count == MAX_PARTS:
            reason = f"The file needs more than {MAX_PARTS} parts; pass its size as size_hint"
            raise os_error(errno.EFBIG, self.address.url, reason)
        self.begin()
        self.part_count += 1
        self.size += size
        return self.parts.add(send(self.part_count, *arguments), size)

    def complete(self) -> FileInfo:
        self.parts.drain(0)
        info = tasks.run(self.join_parts())
        self.begun = False
        return info

    def abort(self) -> None:
        if self.begun:
            self.begun = False
            self.parts.stop()
            tasks.spawn(self.discard_parts()).wait(cleanup_timeout())

    async def publish(self, request: Request, sending: Awaitable[Reply] | None = None) -> FileInfo:
        """Send the request that creates the object, or await `sending`, which sends it."""
        url, options = self.address.url, self.options
        try:
            reply = await (sending or self.requester.send(request, CONDITION_FAILED))
            if reply.ok:
                return self.describe(reply)
            # An earlier attempt may be what this one ran into. When a reused connection dies,
            # libcurl repeats a request that has no body without telling anyone.
            if (request.unsure or not request.body) and (info := await self._own_result()):
                if self.begun:  # some servers keep the parts of an upload that they refused
                    await self.discard_parts()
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
        raise error

    async def _own_result(self) -> FileInfo | None:
        """Describe the object, if this very write made it."""
        try:
            found = await self.objects.head(self.address)
        except PermissionError:  # a bucket may allow writing alone
            return None
        name = self.objects.write_id_header
        return found[0] if found and found[1].get(name, "") == self.headers.get(name) else None

    async def check_condition(self) -> None:
        """Raise if the write's condition is false now."""
        found = await self.objects.head(self.address)
        check_condition(self.address.url, found and found[0], self.options)

    def check_early(self) -> None:
        """Fail before the data is sent if the condition is false already. The commit decides."""
        if self.options.conditional and not self.options.caller_retries:
            with contextlib.suppress(PermissionError):
                tasks.run(self.check_condition())

    async def check_source(self, source: FileInfo) -> None:
        """Raise if a copy was refused because its source has changed."""
        found = await self.objects.head(self.objects.address_of(source))
        if found is None or not same_content(found[0], source):
            raise file_changed(source.url, "The file changed while it was being copied")
