"""Where the body of a reply goes."""

from collections.abc import Sequence

from keelfs import buffers

_HUGE_PAGE = 2 << 20
_MAX_KEPT = 64 << 20


class Sink:
    """Takes the start of a body from Python, and may have the rest written without it.

    This one takes nothing, and so ends the transfer.
    """

    size = 0
    """The bytes taken so far."""

    def write(self, data: bytes) -> bool:
        """Take some bytes, and tell whether the transfer should go on."""
        return False

    def direct(self) -> memoryview | int | None:
        """Return a buffer or a file descriptor for the rest; None to go on with `write`."""
        return None

    def wrote(self, count: int) -> None:
        """Note how many bytes went to what `direct` returned."""
        self.size += count


class MemorySink(Sink):
    """Keeps a document or an error message."""

    def __init__(self, content: bytearray) -> None:
        self._content = content

    def write(self, data: bytes) -> bool:
        self._content += data
        self.size += len(data)
        return self.size <= _MAX_KEPT


class FileSink(Sink):
    """Writes a body of any length to an empty file."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def write(self, data: bytes) -> bool:
        with open(self._descriptor, "wb", closefd=False) as file:
            self.size += file.write(data)
        return True

    def direct(self) -> int:
        return self._descriptor


class BufferSink(Sink):
    """Fills consecutive buffers. One serves all the attempts of a download."""

    def __init__(self, views: Sequence[memoryview]) -> None:
        self.missing = sum(map(len, views))
        self.skip = 0
        """How much of the body comes before the bytes that are wanted."""
        self._views = list(filter(None, reversed(views)))
        self._staging: memoryview | None = None

    def write(self, data: bytes | memoryview) -> bool:
        rest, views = memoryview(data), self._views
        self.size += len(rest)
        if self.skip:
            rest, self.skip = rest[self.skip :], max(self.skip - len(rest), 0)
        while rest and views:
            view = views.pop()
            if len(view) > len(rest):
                views.append(view[len(rest) :])
                view = view[: len(rest)]
            view[:], rest = rest[: len(view)], rest[len(view) :]
            self.missing -= len(view)
        return not rest

    def direct(self) -> memoryview | None:
        if self.skip or not self._views:
            return None
        if len(self._views) == 1:
            return self._views[0]
        if self.missing - len(self._views[0]) <= buffers.MAX_COPIED_PREFIX:
            return None
        # A C stream has one buffer, so bytes for several are collected and then copied.
        rounded = self.missing + -self.missing % _HUGE_PAGE  # one page fault, in place of hundreds
        size = rounded if self.missing > _HUGE_PAGE // 2 else self.missing
        self._staging = buffers.scratch(size)[: self.missing]
        return self._staging

    def wrote(self, count: int) -> None:
        staging, self._staging = self._staging, None
        if staging is not None:
            self.write(staging[:count])
        else:
            self.size += count
            self.missing -= count
            self._views = [self._views[0][count:]] if self.missing else []
