"""Reads a deflate stream a bounded piece at a time."""

import zlib
from collections.abc import Callable, Iterator

RAW, ZLIB, GZIP = -15, 15, 31

# No deflate stream grows more than this many times.
MAX_RATIO = 1032

_INPUT_STEP = 64 * 1024


def inflate(
    chunks: Iterator[bytes], wbits: int, limit: int, error: Callable[[str], Exception]
) -> Iterator[bytes]:
    """The content of `chunks`, in pieces of at most `limit` bytes. GZIP streams may be joined."""
    inflater = zlib.decompressobj(wbits)
    for chunk in chunks:
        view = memoryview(chunk)
        # In steps, because zlib copies the input that it has not used yet on every call.
        for start in range(0, len(view), _INPUT_STEP):
            data: bytes | memoryview = view[start : start + _INPUT_STEP]
            piece = b""
            while data or (len(piece) == limit and not inflater.eof):
                if inflater.eof:
                    if wbits != GZIP:
                        raise error("corrupt: more bytes follow the compressed stream")
                    inflater = zlib.decompressobj(wbits)
                try:
                    piece = inflater.decompress(data, limit)
                except zlib.error as problem:
                    raise error(f"corrupt: it cannot be decompressed ({problem})") from None
                data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
                if piece:
                    yield piece
    if not inflater.eof:
        raise error("truncated: the compressed stream does not end")
