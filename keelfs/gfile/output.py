"""The writing side of a `GFile`, where `flush` shows what was written."""

import contextlib
import errno
from typing import Any

import keelfs
from keelfs.client import WriteFile, default_client
from keelfs.errors import os_error
from keelfs.gfile.names import is_local, stat_now


class Output:
    """The client's writers show nothing until closed, so a flush closes one and opens another."""

    def __init__(self, url: str, *, append: bool, in_block: bool) -> None:
        self._url, self._is_append, self._in_block = url, append, in_block
        self._replacing = False
        # The new file as our last flush left it. From then on we append, though nobody asked.
        self._created: keelfs.FileInfo | None = None
        self._writer: WriteFile | None = self._open()

    def _open(self) -> WriteFile:
        # Had someone replaced our new file, we would be adding to theirs. A local one stays open.
        version = self._created.version if self._created and not is_local(self._url) else None
        mode = "ab" if self._is_append or self._created else "wb"
        writer: WriteFile = keelfs.open(self._url, mode, if_version=version)
        writer.draft.self_closing = not self._in_block
        self._writer = writer
        return writer

    def enter_block(self) -> None:
        self._in_block = True
        if self._writer:
            self._writer.draft.expect_close()

    def write(self, content: Any) -> Any:
        """Write text or bytes, and return the bytes."""
        draft = (self._writer or self._open()).draft
        draft.kept_on_failure = self._is_append
        try:
            data = content.encode() if isinstance(content, str) else content
        except UnicodeError as error:
            draft.fail(error)
            raise
        draft.write(data)
        return data

    def tell(self) -> int:
        return self._writer.tell() if self._writer else keelfs.stat(self._url, fresh=True).size

    def _unfinished_writer(self) -> WriteFile | None:
        if self._writer and self._writer.closed:
            raise os_error(errno.EIO, self._url, "What was written is lost, because a flush failed")
        return self._writer

    def flush(self) -> None:
        if not (writer := self._unfinished_writer()):
            return
        url, appending = self._url, writer.mode == "ab"
        if not appending and not self._replacing:
            # Only a new file is shown early, and only where it can be appended to.
            backend = default_client().backend(url)
            self._replacing = stat_now(url) is not None or not backend.decides_conditions(url)
        if self._replacing or (appending and is_local(url)):
            writer.flush()
            writer.draft.kept_on_failure = appending  # all is shown, so an exit would lose nothing
            return
        writer.finish()
        self._writer, self._created = None, None if self._is_append else writer.info
        if is_local(url):
            self._open()  # now, so that it follows the file if that is renamed

    def close(self) -> None:
        try:
            if writer := self._unfinished_writer():
                writer.finish()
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
        if created and (now := stat_now(self._url)) and now.version == created.version:
            keelfs.remove(self._url)
