"""File objects for writing. Closing publishes; the end of a failing `with` block discards."""

import contextlib
import functools
import io
import operator
import os
import sys
import warnings
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, Self

from keelfs.buffers import Buffer
from keelfs.client.files import callers, unclosed
from keelfs.client.files.callers import Cause
from keelfs.client.files.drafts import Draft
from keelfs.errors import redact
from keelfs.filesystems import FileInfo
from keelfs.tasks.exiting import WhenFreed

_NOT_PICKLED = "A file that is open for writing cannot be pickled"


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

    def __init__(self, write: Callable[[Buffer], int], draft: Draft) -> None:
        begun = self._begun = [0]

        def counted(data: Buffer) -> int:
            begun[0] += 1
            try:
                return write(data)
            except BaseException as error:
                draft.fail(error)
                raise

        self.write = functools.lru_cache(maxsize=0)(counted)

    @property
    def lost(self) -> bool:
        return self.write.cache_info().misses > self._begun[0]


class WriteFile(io.BufferedIOBase):
    """A binary file for writing. Nobody sees it until it is closed."""

    _poses_as_seekable = False
    _wrapper_was_dropped = False
    _is_under_our_text_file = False
    _counted: _CountedWrites | None = None

    def __init__(self, draft: Draft) -> None:
        self.name = draft.url
        self.mode = draft.mode
        self.watch = callers.Watch()
        self.draft = draft
        # It must not refer to this object, which would then be freed only by the collector.
        self._write: Callable[[Buffer], int] = draft.write
        draft.open()

    # Text files ask on every write, and this getter runs no Python.
    closed: Any = property(operator.attrgetter("draft.closed"))

    @property
    def info(self) -> FileInfo | None:
        """The published file, once closed."""
        return self.draft.info

    def writable(self) -> bool:
        if self.closed:
            raise ValueError("I/O operation on closed file")
        if not self._counted and not self._is_under_our_text_file:  # a wrapper begins by asking
            self._counted = _CountedWrites(self._write, self.draft)
            vars(self)["write"] = self._counted.write
        return True

    def seekable(self) -> bool:
        return self._poses_as_seekable or self.draft.seekable

    def write(self, data: Buffer) -> int:
        return self._write(data)

    def writelines(self, lines: Iterable[Buffer]) -> None:
        try:
            self.write(b"")  # no lines are a write too
            super().writelines(lines)
        except BaseException as error:
            self.fail(error)
            raise

    def flush(self) -> None:
        """Hand buffered bytes to the backend. Only a local append shows them before closing."""
        self.draft.flush()

    def tell(self) -> int:
        return self.draft.tell()

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """Move within a local file. Elsewhere, files are written from start to end."""
        return self.draft.seek(offset, whence)

    def fail(self, error: BaseException) -> None:
        """Discard all but an append, because of an error. Writing or closing afterwards says so."""
        self.draft.fail(error)

    def abort(self) -> None:
        """Close the file and discard what was written."""
        self.draft.abort()

    def finish(self) -> None:
        """Do what `close` does for the user's own code, whoever calls."""
        self.draft.commit()

    def close(self) -> None:
        """Publish the file.

        A wrapper that passes the call on at the end of a failing `with` block discards it. One
        that does so because it was dropped leaves it open.
        """
        if self._counted and self._counted.lost:
            self.fail(KeyboardInterrupt())
        if self._wrapper_was_dropped:
            self._wrapper_was_dropped = False
        elif not self.closed:
            cause = self.watch.cause()
            if cause is None:
                self.finish()
            elif cause is Cause.FAILURE:
                self.draft.give_up()
                if not self.draft.kept_on_failure:
                    warn_discarded(self.name)

    def _dealloc_warn(self, wrapper: object) -> None:
        """The finalisers of `io`'s text and buffered files call this before they call `close`."""
        self._wrapper_was_dropped = True

    def __enter__(self) -> Self:
        self.expect_close()
        return super().__enter__()

    def expect_close(self) -> None:
        """Say that a block will close the file, so that it is unfinished if it is ever dropped."""

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        self.finish() if kind is None else self.draft.give_up()

    def __del__(self) -> None:
        if (draft := vars(self).get("draft")) and not draft.closed:
            # In a cycle, the finalisers of the wrappers that hold its last bytes may be yet to run.
            self._end = WhenFreed(unclosed.end_dropped, draft)

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise TypeError(_NOT_PICKLED)

    def __repr__(self) -> str:
        return f"<keelfs.WriteFile {redact(self.name)!r}>"


class _DropRule:
    """Decides, as a file is written, whether it will be published if it is dropped."""

    def __init__(self, draft: Draft, watch: callers.Watch) -> None:
        self._draft = draft
        self._watch = watch
        self._expects_close = False
        self._looks_at_caller = True

    def expect_close(self) -> None:
        self._expects_close = True
        self._looks_at_caller = self._draft.publishes_if_dropped = False

    def write(self, data: Buffer) -> int:
        count = self._draft.write(data)
        if self._looks_at_caller or (not self._expects_close and sys.exception() is not None):
            self._note_caller()
        return count

    def _note_caller(self) -> None:
        """Compressors and archives never close the file below them, so their writes must tell."""
        if sys.exception() is not None and self._watch.cause() is Cause.FAILURE:
            return self.expect_close()
        # Those write their end even in a failing block. A tar file writes it only on success.
        caller = next(callers.outside_frames(), None)
        self._looks_at_caller = (
            caller is not None
            and callers.package_of(caller) == "tarfile"
            and caller.f_code.co_name in ("addfile", "copyfileobj")
        )
        self._draft.publishes_if_dropped = not self._looks_at_caller


class SelfClosingWriteFile(WriteFile):
    """Also published when dropped after a write: other people's code counts on that."""

    def __init__(self, draft: Draft, *args: Any) -> None:
        super().__init__(draft, *args)
        self._rule = _DropRule(draft, self.watch)
        self._write = self._rule.write

    def expect_close(self) -> None:
        self._rule.expect_close()
        self._write = self.draft.write  # there is nothing left to decide


class TextWriteFile(io.TextIOWrapper):
    """A text file for writing. Nobody sees it until it is closed."""

    def __init__(self, file: WriteFile, **text: Any) -> None:
        self._file = file
        buffer: Any = file
        file._is_under_our_text_file = True
        # Only a seekable file is asked for its position, which decides on a byte order mark.
        # For an append the answer costs a request.
        file._poses_as_seekable = "a" not in file.mode or bool("".encode(text["encoding"]))
        try:
            # Written through, so that the binary file holds everything, whichever is closed first.
            super().__init__(buffer, write_through=True, **text)
        except BaseException:
            file.abort()
            raise
        finally:
            file._poses_as_seekable = False

    @property
    def mode(self) -> str:
        """The mode that the file was opened in."""
        return self._file.mode.replace("b", "")

    @property
    def info(self) -> FileInfo | None:
        """The published file, once closed."""
        return self._file.info

    def write(self, text: str) -> int:
        try:
            # Empty text is a write too, but not every Python passes it on.
            return super().write(text) or self._file.write(b"")
        except BaseException as error:
            self._file.fail(error)
            raise

    def writelines(self, lines: Iterable[str]) -> None:  # type: ignore[override]
        try:
            self._file.write(b"")  # no lines are a write too
            super().writelines(lines)
        except BaseException as error:
            self._file.fail(error)
            raise

    def abort(self) -> None:
        """Close the file and discard what was written."""
        self._file.abort()

    def _hand_over(self) -> None:
        if not self.write_through and not self.closed:  # after `reconfigure`
            try:
                self.flush()
            except BaseException as error:
                self._file.fail(error)
                raise

    def close(self) -> None:
        """Publish the file."""
        self._hand_over()
        self.buffer.close()

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise TypeError(_NOT_PICKLED)

    def __enter__(self) -> Self:
        self._file.__enter__()
        return self

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        self._hand_over()
        self._file.__exit__(kind)

    def __del__(self) -> None:
        """The binary file sees to itself once it is dropped too."""
        with contextlib.suppress(ValueError):  # it was detached, or never set up
            self._hand_over()
