"""`Manifest`."""

import contextlib
import functools
import heapq
import itertools
import operator
import os
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, Self, overload

from keelfs import urls
from keelfs.cache.manifest import table
from keelfs.client.client import Client, default_client
from keelfs.client.manifest_files import ManifestFile, absolute
from keelfs.errors import invalid_url, redact
from keelfs.filesystems import FileInfo
from keelfs.filesystems.rules import same_content
from keelfs.urls import URL, to_url

# The temporary files of these must last until exit, since a pickle may name them.
_pickled: dict[str, "Manifest"] = {}


def _delete(path: str, owner: int) -> None:
    if os.getpid() == owner:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)


def _direct(client: Client | None) -> Client:
    return (client or default_client()).without_manifests()


class Manifest(ManifestFile, Sequence[FileInfo]):
    """The files below a prefix as they once were: a sorted sequence of `FileInfo`.

    It is one mapped file, which the workers of a host share and a pickle does not copy.
    `configure(prefix, manifest=...)` answers listings from it, and holds reads to its versions.
    """

    _is_temporary = False

    @classmethod
    def build(cls, url: URL, *, client: Client | None = None) -> Self:
        """List every file below a directory, following links."""
        if redact(url := absolute(to_url(url))) != url:
            raise invalid_url(url, "A manifest would store this URL's password or query")
        skip = len(urls.as_directory(url))
        found = _direct(client).backend(url).tree(url, follow_links=True)
        descriptor, path = tempfile.mkstemp(".manifest", "keelfs-")
        manifest = cls("", path)
        delete = weakref.finalize(manifest, _delete, path, os.getpid())
        try:
            with open(descriptor, "wb") as file:
                table.write(file, url, ((i.url[skip:], i) for i in found if not i.is_dir))
        except BaseException:
            delete()
            raise
        manifest._mapped = mapped = table.Table(path, path)
        manifest._digest, manifest._is_temporary = mapped.digest, True
        return manifest

    @classmethod
    def load(cls, where: URL, *, client: Client | None = None) -> Self:
        """Open a saved manifest. One that is not local is downloaded once for each host."""
        manifest = cls(absolute(to_url(where)))
        manifest.table(_direct(client))
        return manifest

    def save(self, where: URL, *, client: Client | None = None) -> None:
        """Write the manifest as one file, at any URL."""
        with _direct(client).open(where := absolute(to_url(where)), "wb") as file:
            for chunk in self._table.chunks():
                file.write(chunk)
        self._where = where

    def __reduce__(self) -> tuple[Any, ...]:
        if self._is_temporary:
            _pickled[self._path] = self
        return super().__reduce__()

    @functools.cached_property
    def _table(self) -> table.Table:
        return self.table(_direct(None)) if self._mapped is None else self._mapped

    @property
    def url(self) -> str:
        """The directory that was listed."""
        return self._table.url

    @property
    def digest(self) -> str:
        """A short text that changes with the manifest's content."""
        return self._digest

    def __len__(self) -> int:
        return len(self._table)

    @overload
    def __getitem__(self, index: int) -> FileInfo: ...

    @overload
    def __getitem__(self, index: slice) -> list[FileInfo]: ...

    def __getitem__(self, index: int | slice) -> FileInfo | list[FileInfo]:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return list(map(self._table.entry, chosen))
        return self._table.entry(chosen)

    def __iter__(self) -> Iterator[FileInfo]:
        return map(self._table.entry, range(len(self)))

    def diff(self, newer: "Manifest") -> Iterator[tuple[str, FileInfo]]:
        """Yield `added`, `changed` or `removed` with each file that differs, by relative name."""
        merged = heapq.merge(self._named("removed"), newer._named("added"), key=_by_name)
        for _, group in itertools.groupby(merged, _by_name):
            (_, change, info), *others = group
            if not others:
                yield change, info
            elif not same_content(info, others[0][2]):
                yield "changed", others[0][2]

    def _named(self, label: str) -> Iterator[tuple[str, str, FileInfo]]:
        skip = len(urls.as_directory(self.url))
        return ((info.url[skip:], label, info) for info in self)


_by_name = operator.itemgetter(0)
