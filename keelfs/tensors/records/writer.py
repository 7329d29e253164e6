"""Writes TFRecord files."""

from typing import Self

from keelfs import urls
from keelfs.client import Client, default_client
from keelfs.data.formats.tfrecord import header_for, trailer_for
from keelfs.tensors.records.reader import checked_compression

# A record below this size is cheaper to join to its frame than to write in three parts.
_JOIN_BYTES = 64 * 1024


class RecordWriter:
    """Writes a TFRecord file. Only closing publishes it; an exception inside `with` discards it."""

    def __init__(
        self, url: urls.URL, compression: str | None = None, *, client: Client | None = None
    ) -> None:
        client, compression = client or default_client(), checked_compression(compression)
        # A link is replaced: it may lead to a shared blob.
        self._stream = client.open(url, "wb", compression=compression, follow_symlinks=False)

    def write(self, data: bytes | bytearray | memoryview | str) -> None:
        """Add one record. Text is stored as UTF-8."""
        draft = self._stream.draft
        if draft.closed:
            raise ValueError("write to a closed RecordWriter")
        data = data.encode() if isinstance(data, str) else data
        payload = data if isinstance(data, bytes) else memoryview(data).tobytes()
        parts = [header_for(len(payload)), payload, trailer_for(payload)]
        if len(payload) < _JOIN_BYTES:
            draft.write(b"".join(parts))
        else:
            draft.write_together(*parts)

    def flush(self) -> None:
        """Hand buffered records to the backend. Readers still see none of them before `close`."""
        self._stream.flush()

    def close(self) -> None:
        """Publish the file. If a write has failed, there is none, and this raises."""
        self._stream.close()

    def abort(self) -> None:
        """Discard what was written, and leave any earlier file as it is."""
        self._stream.abort()

    def __enter__(self) -> Self:
        self._stream.__enter__()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._stream.__exit__(kind)
