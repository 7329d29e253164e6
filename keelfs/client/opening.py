"""The call that opens a file object."""

import functools
import io
from collections.abc import Callable, Mapping
from typing import Any, Literal, overload

from keelfs.client.files.compression import CompressedReadFile, Compressor, codec_for
from keelfs.client.files.drafts import Draft
from keelfs.client.files.read_files import DirectReadFile, ReadFile, TextReadFile
from keelfs.client.files.write_files import TextWriteFile, WriteFile
from keelfs.client.reading import Reading
from keelfs.client.writing import Writing
from keelfs.filesystems import Version, WriteOptions
from keelfs.urls import URL, to_url

_PLAIN = WriteOptions()
_MODES = {
    spelling: (kind, flavour == "b")
    for kind in "rwxa"
    for flavour in ("", "t", "b")
    for spelling in (kind + flavour, flavour + kind)
}


class Opening(Reading, Writing):
    """The part of `Client` that opens files."""

    @overload
    def open(
        self,
        url: URL,
        mode: Literal["rb"],
        *,
        if_version: str | None = None,
        version_id: str | None = None,
    ) -> DirectReadFile | ReadFile: ...

    @overload
    def open(self, url: URL, mode: Literal["wb", "xb", "ab"], **options: Any) -> WriteFile: ...

    @overload
    def open(self, url: URL, mode: Literal["r", "rt"] = "r", **options: Any) -> TextReadFile: ...

    @overload
    def open(self, url: URL, mode: Literal["w", "x", "a"], **options: Any) -> TextWriteFile: ...

    @overload
    def open(self, url: URL, mode: str, **options: Any) -> Any: ...

    def open(  # type: ignore[misc]
        self,
        url: URL,
        mode: str = "r",
        *,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
        compression: str | None = None,
        if_version: str | None = None,
        version_id: str | None = None,
        size_hint: int | None = None,
        durable: bool | None = None,
        write_args: Mapping[str, Any] | None = None,
        follow_symlinks: bool = True,
    ) -> Any:
        """Open a file in mode `r`, `w`, `x` or `a`, as text (UTF-8 unless told) or with `b`.

        A reader stays at the version that it opened. A writer publishes only when it is closed.
        It discards on `abort()`, and unless it appends, on an exception inside `with`.
        `compression` is `"gzip"`, `"zstd"`, `"bz2"`, `"xz"`, `"zlib"`, or `"infer"` from a suffix.
        `size_hint` lets a large upload choose its part size; `durable` overrides the setting, and
        `write_args` adds to it. Unless `follow_symlinks`, a writer replaces a link of that name,
        not what it leads to.
        """
        url = to_url(url)
        kind, text = parse_mode(mode, encoding, errors, newline)
        codec = None if compression is None else codec_for(url, compression)
        if kind == "r":
            reader: Any = self._open_for_reading(url, if_version, version_id)
            if version_id is not None:
                reader.info = Version.of(reader.info, version_id)
            if codec:
                reader = CompressedReadFile(reader, codec)
            return reader if text is None else TextReadFile(reader, **text)
        if version_id is not None:
            raise ValueError("A version cannot be changed; version_id is for reading")
        options = WriteOptions(
            if_version=if_version,
            size_hint=size_hint,
            write_args=write_args,
            follow_symlinks=follow_symlinks,
        )
        compressor = codec.compressor if codec else None
        writer = WriteFile(new_draft(self, url, kind, compressor, options, durable))
        return writer if text is None else TextWriteFile(writer, **text)


def parse_mode(
    mode: str, encoding: str | None, errors: str | None, newline: str | None
) -> tuple[str, dict[str, Any] | None]:
    """Return the mode's letter, and for a text file its arguments."""
    if mode not in _MODES:
        raise ValueError(f"Invalid mode {mode!r}: use r, w, x or a, with an optional b or t")
    kind, binary = _MODES[mode]
    if binary:
        if encoding or errors or newline is not None:
            raise ValueError("Binary mode takes no encoding, errors or newline")
        return kind, None
    if kind != "r":  # bad arguments must fail before there is a file that they could harm
        io.TextIOWrapper(io.BytesIO(), encoding or "utf-8", errors, newline)
    return kind, {"encoding": encoding or "utf-8", "errors": errors, "newline": newline}


def open_and_read(client: Opening, url: URL) -> tuple[DirectReadFile | ReadFile, bytes]:
    """Return a reader at its end, and all its content. That saves a round trip over two calls."""
    return client._open_and_read(to_url(url))


def new_draft(
    client: Opening,
    url: str,
    kind: str,
    compressor: Callable[[], Compressor] | None = None,
    options: WriteOptions = _PLAIN,
    durable: bool | None = None,
) -> Draft:
    """Prepare a write in mode `w`, `x` or `a`, for a face that has a kind of file of its own."""
    if kind == "x":
        options = options._replace(overwrite=False)
    mount, options = client._prepare_write(url, options, durable)
    start = mount.append if kind == "a" else mount.create
    return Draft(mount, url, kind + "b", functools.partial(start, url, options), compressor)
