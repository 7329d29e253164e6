"""The compression formats of `open`, and reading them. Each is imported when it is first used."""

import errno
import functools
import importlib
import io
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from keelfs.buffers import Buffer, writable_view
from keelfs.client.files.read_files import DirectReadFile, Reader, ReadFile
from keelfs.errors import os_error

_SUFFIXES = {"gz": "gzip", "zst": "zstd", "zstd": "zstd", "bz2": "bz2", "xz": "xz"}
NAMES = frozenset(_SUFFIXES.values())

_WINDOW_BITS = {"gzip": 31, "zlib": 15}
_INPUT_STEP = 64 << 10
_OUTPUT_STEP = 256 << 10


class Compressor(Protocol):
    """Makes one stream, as the standard library's compressor objects do."""

    def compress(self, data: Buffer, /) -> bytes: ...

    def flush(self) -> bytes: ...


class Codec(NamedTuple):
    name: str
    compressor: Callable[[], Compressor]
    decompressor: Callable[[], Any]
    error: type[Exception]
    padding: bytes = b""
    """What may stand between streams, and after the last."""


class _Inflater:
    """Gives zlib's decompressor the interface of the others, which keep unread input."""

    def __init__(self, zlib: Any, bits: int) -> None:
        self._stream = zlib.decompressobj(bits)
        self.needs_input, self.eof, self.unused_data = True, False, b""

    def decompress(self, data: bytes, limit: int) -> bytes:
        stream = self._stream
        output: bytes = stream.decompress(stream.unconsumed_tail + data, limit)
        self.needs_input = not stream.unconsumed_tail and len(output) < limit
        self.eof, self.unused_data = stream.eof, stream.unused_data
        return output


def inferred(url: str) -> str | None:
    """Name the format that a URL's suffix stands for."""
    path = url.partition("?")[0] if url.startswith(("http://", "https://")) else url
    return _SUFFIXES.get(os.path.splitext(path)[1][1:].lower())


def codec_for(url: str, compression: str | None) -> Codec | None:
    name = inferred(url) if compression == "infer" else compression
    if name is None:
        return None
    if name in _WINDOW_BITS:
        zlib = importlib.import_module("zlib")
        deflater = functools.partial(zlib.compressobj, wbits=_WINDOW_BITS[name])
        inflater = functools.partial(_Inflater, zlib, _WINDOW_BITS[name])
        return Codec(name, deflater, inflater, zlib.error, b"\0")
    if name == "zstd":
        home = "compression" if sys.version_info >= (3, 14) else "backports"
        zstd = importlib.import_module(f"{home}.zstd")
        checked = {zstd.CompressionParameter.checksum_flag: 1}
        compressor = functools.partial(zstd.ZstdCompressor, options=checked)
        return Codec(name, compressor, zstd.ZstdDecompressor, zstd.ZstdError)
    if name == "bz2":
        bz2 = importlib.import_module("bz2")
        return Codec(name, bz2.BZ2Compressor, bz2.BZ2Decompressor, OSError)
    if name == "xz":
        lzma = importlib.import_module("lzma")
        return Codec(name, lzma.LZMACompressor, lzma.LZMADecompressor, lzma.LZMAError, b"\0")
    raise ValueError(f"Invalid compression {name!r}: use gzip, zstd, bz2, xz, zlib, infer or None")


class Decompressed(io.RawIOBase):
    """The content of all the streams in a file.

    The standard library's files take a damaged stream after the first for the end of the file.
    This raises what `error` makes of the reason.
    """

    def __init__(
        self, file: io.BufferedIOBase, codec: Codec, name: str, error: Callable[[str], Exception]
    ) -> None:
        self.name = name
        self._error = error
        self._file = file
        self._codec = codec
        self._start()

    def _start(self) -> None:
        self._stream = self._codec.decompressor()
        self._position = 0
        self._damage = ""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._file.seekable()

    def tell(self) -> int:
        return self._position

    def _next_stream(self) -> bytes:
        """Begin the next stream and return its first bytes, if there is one."""
        data: bytes = self._stream.unused_data.lstrip(self._codec.padding)
        while not data and (more := self._file.read1(_INPUT_STEP)):
            data = more.lstrip(self._codec.padding)
        if data:
            self._stream = self._codec.decompressor()
        return data

    def _next(self, limit: int) -> bytes:
        while not self._damage:
            data = b""
            if self._stream.eof:
                if not (data := self._next_stream()):
                    return b""
            elif self._stream.needs_input and not (data := self._file.read1(_INPUT_STEP)):
                self._damage = "it ends too early"
                break
            try:
                output: bytes = self._stream.decompress(data, limit)
            except self._codec.error as error:
                self._damage = str(error)
            else:
                if output:
                    self._position += len(output)
                    return output
        raise self._error(f"This is not a whole {self._codec.name} file: {self._damage}")

    def readinto(self, buffer: Buffer) -> int:
        view = writable_view(buffer)
        data = self._next(min(len(view), _OUTPUT_STEP)) if view else b""
        view[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        content = io.BytesIO()
        content.writelines(iter(lambda: self._next(_OUTPUT_STEP), b""))
        return content.getvalue()

    def _skip_to(self, target: int) -> None:
        while self._position < target and self._next(min(target - self._position, _OUTPUT_STEP)):
            pass

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END:
            self._skip_to(sys.maxsize)
        target = offset if whence == os.SEEK_SET else self._position + offset
        if target < 0:
            raise os_error(errno.EINVAL, self.name, "Negative seek position")
        if target < self._position:
            self._file.seek(0)
            self._start()
        self._skip_to(target)
        return self._position

    def close(self) -> None:
        self._file.close()
        super().close()


class CompressedReadFile(Reader, io.BufferedReader):
    """The content of a compressed file. Seeking backwards reads again from the start."""

    def __init__(self, file: DirectReadFile | ReadFile, codec: Codec) -> None:
        error = functools.partial(os_error, errno.EIO, file.info.url)
        super().__init__(Decompressed(file, codec, file.info.url, error), _OUTPUT_STEP)
        self._stand_on(file, compression=codec.name)

    def read_ranges(self, *args: object, **options: object) -> list[bytes]:
        """Raise `io.UnsupportedOperation`."""
        raise io.UnsupportedOperation("A compressed file cannot be read by ranges")


class _Outlet(io.RawIOBase):
    """Collects what a compressing file writes. It cannot seek, and tells the zip writer so."""

    def __init__(self) -> None:
        self.data = bytearray()

    def writable(self) -> bool:
        return True

    def write(self, data: Buffer) -> int:
        self.data += data
        return memoryview(data).nbytes


class FileCompressor:
    """A compressor made from a codec that wraps a file, as fsspec's do."""

    def __init__(self, wrap: Callable[..., Any]) -> None:
        self._outlet = _Outlet()
        self._file = wrap(self._outlet, mode="w")

    def _take(self) -> bytes:
        data, self._outlet.data = self._outlet.data, bytearray()
        return bytes(data)

    def compress(self, data: Buffer) -> bytes:
        self._file.write(data)
        return self._take()

    def flush(self) -> bytes:
        self._file.close()
        return self._take()

    def __del__(self) -> None:
        if file := vars(self).get("_file"):  # a zip file complains if its member is still open
            file.close()
