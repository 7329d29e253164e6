"""The call that opens a file object."""

import io
from collections.abc import Mapping
from typing import Any, Literal, overload

from keelfs import urls
from keelfs.client.read_files import DirectReadFile, ReadFile, TextReadFile
from keelfs.client.reading import Reading
from keelfs.client.write_files import TextWriteFile, WriteFile
from keelfs.client.writing import Writing
from keelfs.filesystems import FileInfo, WriteOptions
from keelfs.urls import URL, to_url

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
        self, url: URL, mode: Literal["rb"], *, if_version: str | None = None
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
        if_version: str | None = None,
        size_hint: int | None = None,
        durable: bool | None = None,
        write_args: Mapping[str, Any] | None = None,
        follow_symlinks: bool = True,
    ) -> Any:
        """Open a file in mode `r`, `w`, `x` or `a`, as text (UTF-8 unless told) or with `b`.

        A reader stays at the version that it opened. A writer publishes when it is closed, and
        discards on `abort()` or on an exception inside `with`. `size_hint` lets a large upload
        choose its part size; `durable` overrides the setting, and `write_args` adds to it.
        Unless `follow_symlinks`, a writer replaces a link of that name, not what it leads to.
        """
        url = to_url(url)
        if mode not in _MODES:
            raise ValueError(f"Invalid mode {mode!r}: use r, w, x or a, with an optional b or t")
        kind, binary = _MODES[mode]
        if binary and (encoding or errors or newline is not None):
            raise ValueError("Binary mode takes no encoding, errors or newline")
        text = {"encoding": encoding or "utf-8", "errors": errors, "newline": newline}
        if kind == "r":
            reader = self._open_for_reading(url, if_version, self._reduce_file)
            return reader if binary else TextReadFile(reader, self._reduce_file, **text)
        if not binary:  # bad arguments must fail before there is a file that could be published
            io.TextIOWrapper(io.BytesIO(), encoding or "utf-8", errors, newline)
        options = WriteOptions(
            kind != "x",
            if_version,
            size_hint=size_hint,
            write_args=write_args,
            follow_symlinks=follow_symlinks,
        )
        writer = self._open_for_writing(url, kind, options, durable)
        return writer if binary else TextWriteFile(writer, **text)

    def _reduce_file(
        self, info: FileInfo, position: int, text: dict[str, Any] | None
    ) -> tuple[Any, ...]:
        # Another process may have another working directory.
        url = info.url if urls.split_scheme(info.url)[0] else self.backend(info.url).key(info.url)
        return _reopen, (self, url, info.version, position, text)


def _reopen(
    client: Opening, url: str, version: str | None, position: int, text: dict[str, Any] | None
) -> Any:
    file = client.open(url, "rb" if text is None else "r", if_version=version, **(text or {}))
    file.seek(position)
    return file
