"""Writes TFRecord files."""

from __future__ import annotations

import atexit
import contextlib
import weakref
import zlib

from keelfs import urls
from keelfs.client import Client, WriteFile
from keelfs.tensors.files import chosen_client
from keelfs.tensors.records.framing import header_for, trailer_for, window_bits

# A record below this size is cheaper to join to its frame than to write in three calls.
_JOIN_BYTES = 64 * 1024

# The client publishes a file that is never closed, so a compressed stream has to end before that.
_unended: dict[WriteFile, zlib._Compress] = {}


class RecordWriter:
    """Writes a TFRecord file. Closing publishes it; an exception inside `with` discards it."""

    def __init__(
        self, url: urls.URL, compression: str | None = None, *, client: Client | None = None
    ) -> None:
        bits = window_bits(compression)
        self._deflater = None if bits is None else zlib.compressobj(wbits=bits)
        self._stream = chosen_client(client).open(url, "wb")
        if self._deflater:
            _unended[self._stream] = self._deflater
            weakref.finalize(self, _end_unclosed, self._stream).atexit = False

    def write(self, data: bytes | bytearray | memoryview) -> None:
        """Add one record."""
        if self._stream.closed or (self._deflater and self._stream not in _unended):
            raise ValueError("write to a closed RecordWriter")
        payload = data if isinstance(data, bytes) else memoryview(data).tobytes()
        parts = [header_for(len(payload)), payload, trailer_for(payload)]
        try:
            for part in [b"".join(parts)] if len(payload) < _JOIN_BYTES else parts:
                self._stream.write(self._deflater.compress(part) if self._deflater else part)
        except BaseException as error:
            self._stream.fail(error)  # half a record would spoil all that follows
            raise

    def close(self) -> None:
        """Publish the file. If a write has failed, there is none, and this raises."""
        if not self._stream.closed:
            with self._stream:
                _end(self._stream)

    def abort(self) -> None:
        """Discard what was written, and leave any earlier file as it is."""
        _unended.pop(self._stream, None)
        self._stream.abort()

    def __enter__(self) -> RecordWriter:
        self._stream.__enter__()  # so that it is discarded if the block never ends
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            self.abort()


def _end(stream: WriteFile) -> None:
    if (deflater := _unended.pop(stream, None)) and not stream.closed:
        stream.write(deflater.flush())


def _end_unclosed(stream: WriteFile) -> None:
    with contextlib.suppress(OSError):  # the stream discards itself, and says so when closed
        _end(stream)


@atexit.register
def _end_at_exit() -> None:
    """Runs before the client's handler, and after those registered since this was imported."""
    for stream in list(_unended):
        _end_unclosed(stream)
