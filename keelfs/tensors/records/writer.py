"""Writes TFRecord files."""

from __future__ import annotations

import atexit
import contextlib
import weakref
import zlib
from typing import TYPE_CHECKING, Any

from keelfs import urls
from keelfs.tensors.files import chosen_client
from keelfs.tensors.records.framing import header_for, trailer_for, window_bits

if TYPE_CHECKING:
    from keelfs.client import Client

# A record below this size is cheaper to join to its frame than to write in three calls.
_JOIN_BYTES = 64 * 1024


class RecordWriter:
    """Writes a TFRecord file. Closing publishes it; an exception inside `with` discards it."""

    def __init__(
        self, url: urls.URL, compression: str | None = None, *, client: Client | None = None
    ) -> None:
        bits = window_bits(compression)
        self._deflater = None if bits is None else zlib.compressobj(wbits=bits)
        self._stream = chosen_client(client).open(url, "wb")
        if self._deflater:
            # The client publishes a file that is never closed, so its stream has to end first.
            self._ending = weakref.finalize(self, _end_unclosed, self._stream, self._deflater)
            atexit.register(self._ending)

    def write(self, data: bytes | bytearray | memoryview) -> None:
        """Add one record."""
        if self._stream.closed:
            raise ValueError("write to a closed RecordWriter")
        payload = data if isinstance(data, bytes) else memoryview(data).tobytes()
        parts = [header_for(len(payload)), payload, trailer_for(payload)]
        try:
            for part in [b"".join(parts)] if len(payload) < _JOIN_BYTES else parts:
                self._stream.write(self._deflater.compress(part) if self._deflater else part)
        except BaseException:
            self.abort()  # half a record would spoil all that follows
            raise

    def close(self) -> None:
        """Publish the file."""
        if not self._stream.closed:
            with self._stream:
                if self._deflater:
                    self._forget_ending()
                    self._stream.write(self._deflater.flush())

    def abort(self) -> None:
        """Discard what was written, and leave any earlier file as it is."""
        if self._deflater:
            self._forget_ending()
        self._stream.abort()

    def _forget_ending(self) -> None:
        self._ending.detach()
        atexit.unregister(self._ending)

    def __enter__(self) -> RecordWriter:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            self.abort()


def _end_unclosed(stream: Any, deflater: Any) -> None:
    with contextlib.suppress(OSError):  # the stream discards itself, and says so when closed
        if not stream.closed:
            stream.write(deflater.flush())
