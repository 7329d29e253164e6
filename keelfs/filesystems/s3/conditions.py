"""Writes with a condition, which is real or refused."""

import contextlib
import copy
import errno

from keelfs import tasks
from keelfs.errors import os_error
from keelfs.filesystems.object_store.replies import Reply
from keelfs.filesystems.object_store.requests import Request
from keelfs.filesystems.object_store.upload import MAX_PART
from keelfs.filesystems.s3.probe import Probe, Verdict
from keelfs.filesystems.s3.upload import COMPLETE, MIN_PART, PUT, S3Upload
from keelfs.filesystems.types import FileInfo
from keelfs.tasks.futures import cleanup_timeout


def _is_spent(probe: tasks.Future[Verdict], directory: str) -> bool:
    if not probe.done:
        return probe.maybe_stranded
    return probe.error is not None or not probe.result().holds_in(directory)


class ConditionalUpload(S3Upload):
    checks_version = True

    @property
    def _header(self) -> str:
        return "if-none-match" if self.options.if_version is None else "if-match"

    async def _verdict(self, operation: str) -> bool | None:
        """As `honoured`. All the writes to a bucket share one probe."""
        directory = self.address.key[: self.address.key.rfind("/") + 1]
        probes, kind = self.objects.probes, (self.address.bucket, operation, self._header)
        while True:
            with tasks.mutex:
                if kind not in probes or _is_spent(probes[kind], directory):
                    probing = Probe(self, directory).run(operation, self._header)
                    probes[kind] = tasks.in_thread(tasks.run, probing)
                probe: tasks.Future[Verdict] = probes[kind]
            await tasks.follow(probe)
            if isinstance(probe.error, OSError):
                error = copy.copy(probe.error)
                error.filename = self.address.url
                raise error
            if probe.result().holds_in(directory):
                return probe.result().honoured

    def honoured(self, operation: str) -> bool | None:
        try:
            return tasks.run(self._verdict(operation))
        except BaseException:
            if probe := self.objects.probes.get((self.address.bucket, operation, self._header)):
                probe.wait(cleanup_timeout())  # it has an object to delete
            raise

    def _require(self, operation: str, honoured: bool | None) -> None:
        if honoured is False and not self.options.may_check_first:
            reason = (
                "This server cannot decide a conditional write: it ignores or refuses "
                f"{self._header.title()} on {operation}"
            )
            raise os_error(errno.ENOTSUP, self.address.url, reason)

    def require_conditions(self) -> None:
        if not self.options.may_check_first:
            self._require(PUT, self.honoured(PUT))

    def may_use_parts(self, size: int) -> bool:
        honoured = self.options.may_check_first or self.honoured(COMPLETE)
        if size > MAX_PART:
            self._require(COMPLETE, honoured)
        return honoured is not False

    # These ask on the caller's thread first, where Ctrl-C waits for the probe's clean-up.

    def put(self, data: memoryview) -> FileInfo:
        self.honoured(PUT)
        return super().put(data)

    def complete(self) -> FileInfo:
        self.honoured(COMPLETE)
        return super().complete()

    async def condition(self, operation: str) -> dict[str, str]:
        self._require(operation, honoured := await self._verdict(operation))
        if (version := self.options.if_version) is not None:
            # Some servers ignore If-Match when the key is missing. This also proves that the
            # version is the server's own text, and so fit for a header. A small append has just
            # read that version.
            if not (self.options.caller_retries and self.size < MIN_PART):
                await self.check_condition()
            bare = self.address.bucket in self.objects.bare_etags
            return {"if-match": version if bare else f'"{version}"'}
        if honoured is False:
            await self.check_condition()
            return {}
        if honoured is None:
            with contextlib.suppress(PermissionError):  # a bucket may say this of a missing key
                await self.check_condition()
        return {"if-none-match": "*"}

    async def send_final(self, request: Request) -> Reply:
        reply = await super().send_final(request)
        version, sent = self.options.if_version, request.headers.get("if-match")
        if reply.status == 412 and version is not None and sent != version and not request.unsure:
            found = await self.objects.head(self.address)
            if found is None or found[0].version != version:
                return reply
            # The version is right, so this is a server that takes the quotes for a part of it.
            request.headers = {**request.headers, "if-match": version}
            if (reply := await super().send_final(request)).ok:
                self.objects.bare_etags.add(self.address.bucket)
        return reply
