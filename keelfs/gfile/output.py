"""The writing side of a `GFile`, where `flush` shows what was written."""

import contextlib
import errno
from typing import Any

import keelfs
from keelfs.client import WriteFile, default_client, stat_or_none
from keelfs.client.files.write_files import SelfClosingWriteFile
from keelfs.client.opening import new_draft
from keelfs.errors import os_error
from keelfs.gfile.names import is_local

_LOST = "What was written is lost, because a flush failed"


class Output:
    """The client's writers show nothing until closed, so a flush closes one and opens another."""

    def __init__(self, url: str, *, append: bool, in_block: bool) -> None:
        self._url = url
        self._is_append = self._appending = append
        self._replacing = False
        # The new file as our last flush left it.
        self._created: keelfs.FileInfo | None = None
        self._in_block = in_block
        self._writer: WriteFile | None = self._open("a" if append else "w", None)

    def _open(self, kind: str, version: str | None) -> WriteFile:
        options = keelfs.WriteOptions(if_version=version)
        writer = SelfClosingWriteFile(new_draft(default_client(), self._url, kind, options=options))
        if self._in_block:
            writer.expect_close()
        return writer

    def enter_block(self) -> None:
        self._in_block = True
        if self._writer is not None:
            self._writer.expect_close()

    def _resume(self) -> WriteFile:
        # Had someone replaced our new file, we would be adding to theirs. A local one stays open.
        version = self._created.version if self._created and not is_local(self._url) else None
        self._writer = self._open("a", version)
        return self._writer

    def write(self, content: Any) -> Any:
        """Write text or bytes, and return the bytes."""
        writer = self._writer or self._resume()
        # After a flush we append, though the user did not ask.
        writer.draft.kept_on_failure = self._is_append
        if isinstance(content, str):
            try:
                content = content.encode()
            except UnicodeError as error:
                writer.fail(error)
                raise
        writer.write(content)
        return content

    def tell(self) -> int:
        return self._writer.tell() if self._writer else keelfs.stat(self._url, fresh=True).size

    def flush(self) -> None:
        if (writer := self._writer) is None:
            return
        if writer.closed:
            raise os_error(errno.EIO, self._url, _LOST)
        if not self._appending and not self._replacing:
            self._replacing = not self._may_show_early()
        if self._replacing or (self._appending and is_local(self._url)):  # already visible
            writer.flush()
            # All is shown, so an exit would lose nothing.
            writer.draft.kept_on_failure = self._appending
            return
        writer.finish()
        self._writer = None
        if self._created or not self._appending:
            self._created, self._appending = writer.info, True
        if is_local(self._url):
            self._resume()  # now, so that it follows the file if that is renamed

    def _may_show_early(self) -> bool:
        """Whether the file is new, on a filesystem where it can be appended to."""
        backend = default_client().backend(self._url)
        return self._file_now() is None and backend.decides_conditions(self._url)

    def _file_now(self) -> keelfs.FileInfo | None:
        return stat_or_none(default_client(), self._url, fresh=True)

    def close(self) -> None:
        if self._writer is not None:
            try:
                if self._writer.closed:
                    raise os_error(errno.EIO, self._url, _LOST)
                self._writer.finish()
            except BaseException:
                self.discard()
                raise

    def discard(self) -> None:
        """Keep an append; drop anything else, and a new file unless it is another's by now."""
        writer, created = self._writer, self._created
        if self._is_append:
            return writer.draft.give_up() if writer else None
        if created and writer and is_local(self._url):
            with contextlib.suppress(OSError):
                writer.finish()  # tells the version that appending in place has led to
            created = writer.info
            if created is None:  # a write failed, as on a full disk
                return keelfs.remove_many([self._url])
        elif writer:
            writer.abort()
        if created and (now := self._file_now()) and now.version == created.version:
            keelfs.remove(self._url)
