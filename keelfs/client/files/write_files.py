"""File objects for writing. Closing publishes; the end of a failing `with` block discards."""

import functools
import io
import operator
import os
import sys
import warnings
from collections.abc import Iterable
from typing import Any, Generic, NoReturn, Self, TypeVar

from keelfs.buffers import Buffer
from keelfs.client.files import unclosed
from keelfs.client.files.callers import Cause
from keelfs.client.files.drafts import Draft
from keelfs.errors import redact
from keelfs.filesystems import FileInfo
from keelfs.tasks.exiting import WhenFreed

Data = TypeVar("Data")


def warn_discarded(url: str) -> None:
    """For a failing block that is not ours, and may yet swallow its exception."""
    failure = type(sys.exception()).__name__
    message = f"{redact(url)!r} was not written: the block that closed it ended with {failure}"
    warnings.warn(message, RuntimeWarning, stacklevel=3)


class _CountedWrites:
    """Notices a write that Ctrl-C stopped before its first line.

    `io`'s text and buffered files go on to close the file below them when their last write to it
    fails. No Python code sees such a write, so an empty `lru_cache` counts the calls, in C.
    """

    def __init__(self, draft: Draft) -> None:
        begun = self._begun = [0]

        def counted(data: Buffer) -> int:
            begun[0] += 1
            try:
                return draft.write(data)
            except BaseException as error:
                draft.fail(error)
                raise

        self.write = functools.lru_cache(maxsize=0)(counted)

    @property
    def lost(self) -> bool:
        return self.write.cache_info().misses > self._begun[0]


class _Writer(Generic[Data]):
    """What binary and text writers have in common."""

    draft: Draft

    @property
    def info(self) -> FileInfo | None:
        """The published file, once closed."""
        return self.draft.info

    def writelines(self: Any, lines: Iterable[Data]) -> None:
        """Write each item. No line ends are added."""
        try:
            self.draft.write(b"")  # no lines are a write too
            for line in lines:
                self.write(line)
        except BaseException as error:
            self.draft.fail(error)
            raise

    def abort(self) -> None:
        """Close the file and discard what was written."""
        self.draft.abort()

    def __enter__(self) -> Self:
        self.draft.expect_close()
        return super().__enter__()  # type: ignore[misc, no-any-return]

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise TypeError("A file that is open for writing cannot be pickled")


class WriteFile(_Writer[Buffer], io.BufferedIOBase):
    """A binary file for writing. Nobody sees it until it is closed."""

    _poses_as_seekable = False
    _wrapper_was_dropped = False
    _is_under_our_text_file = False
    _counted: _CountedWrites | None = None

    def __init__(self, draft: Draft) -> None:
        self.name, self.mode, self.draft = draft.url, draft.mode, draft
        draft.open()

    # Text files ask on every write, and this getter runs no Python.
    closed: Any = property(operator.attrgetter("draft.closed"))

    def writable(self) -> bool:
        if self.closed:
            raise ValueError("I/O operation on closed file")
        if not self._counted and not self._is_under_our_text_file:  # a wrapper begins by asking
            self._counted = _CountedWrites(self.draft)
            vars(self)["write"] = self._counted.write
        return True

    def seekable(self) -> bool:
        return self._poses_as_seekable or self.draft.seekable

    def write(self, data: Buffer) -> int:
        return self.draft.write(data)

    def flush(self) -> None:
        """Hand buffered bytes to the backend. Only a local append shows them before closing."""
        self.draft.flush()

    def tell(self) -> int:
        return self.draft.tell()

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """Move within a local file. Elsewhere, files are written from start to end."""
        return self.draft.seek(offset, whence)

    def finish(self) -> None:
        """Do what `close` does for the user's own code, whoever calls."""
        self.draft.commit()

    def close(self) -> None:
        """Publish the file.

        A wrapper that passes the call on at the end of a failing `with` block discards it. One
        that does so because it was dropped leaves it open.
        """
        if self._counted and self._counted.lost:
            self.draft.fail(KeyboardInterrupt())
        if self._wrapper_was_dropped:
            self._wrapper_was_dropped = False
        elif not self.closed:
            cause = self.draft.watch.cause()
            if cause is None:
                self.finish()
            elif cause is Cause.FAILURE:
                self.draft.give_up()
                if not self.draft.kept_on_failure:
                    warn_discarded(self.name)

    def _dealloc_warn(self, wrapper: object) -> None:
        """The finalisers of `io`'s text and buffered files call this before they call `close`."""
        self._wrapper_was_dropped = True

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        self.finish() if kind is None else self.draft.give_up()

    def __del__(self) -> None:
        if (draft := vars(self).get("draft")) and not draft.closed:
            # In a cycle, the finalisers of the wrappers that hold its last bytes may be yet to run.
            self._end = WhenFreed(unclosed.end_dropped, draft)

    def __repr__(self) -> str:
        return f"<keelfs.WriteFile {redact(self.name)!r}>"


class TextWriteFile(_Writer[str], io.TextIOWrapper):  # type: ignore[misc]
    """A text file for writing. Nobody sees it until it is closed."""

    mode: str = "w"

    def __init__(self, file: WriteFile, **text: Any) -> None:
        self._file, self.draft = file, file.draft
        self.mode = file.mode.replace("b", "")
        buffer: Any = file
        file._is_under_our_text_file = True
        # Only a seekable file is asked for its position, which decides on a byte order mark.
        # For an append the answer costs a request.
        file._poses_as_seekable = "a" not in file.mode or bool("".encode(text["encoding"]))
        try:
            super().__init__(buffer, write_through=True, **text)
        except BaseException:
            file.abort()
            raise
        finally:
            file._poses_as_seekable = False

    def reconfigure(self, **options: Any) -> None:
        """It always writes through, so that the binary file holds all, whichever is ended first."""
        options["write_through"] = True
        super().reconfigure(**options)

    def write(self, text: str) -> int:
        try:
            # Empty text is a write too, but not every Python passes it on.
            return io.TextIOWrapper.write(self, text) or self.draft.write(b"")
        except BaseException as error:
            self.draft.fail(error)
            raise

    def close(self) -> None:
        """Publish the file."""
        self.buffer.close()

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        self._file.__exit__(kind)

    def __del__(self) -> None:
        """Unlike `io`'s, this closes nothing. The binary file sees to itself once it is dropped."""
