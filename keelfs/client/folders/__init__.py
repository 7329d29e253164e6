"""Local folders that stand in for a URL, for libraries that take only paths."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from keelfs.client.moving import Moving
from keelfs.client.transfer.patterns import Patterns
from keelfs.filesystems import Progress
from keelfs.urls import URL, to_url

if TYPE_CHECKING:
    import pathlib


class Folders(Moving):
    """The part of `Client` that gives out local paths."""

    def local(
        self,
        url: URL,
        *,
        include: Patterns = (),
        exclude: Patterns = (),
        progress: Progress | None = None,
    ) -> pathlib.Path:
        """Return the path of a current local copy of a file or a folder, fetching what changed.

        The copy stays as it is while this process lives. `include` and `exclude` are patterns, as
        in `sync`. A local URL is returned as it is.
        """
        from keelfs.client.folders.local import local

        return local(self, to_url(url), include, exclude, progress)

    def staged(
        self, url: URL, *, progress: Progress | None = None
    ) -> AbstractContextManager[pathlib.Path]:
        """Give a `with` block an empty local directory, and upload it if the block succeeds.

        Indexes and configuration go last, and an earlier model's weights that would hide the new
        ones are removed. If the upload fails, the local files stay and the error says where.
        """
        from keelfs.client.folders.staged import staged

        self._writable(url := to_url(url))
        return staged(self, url, progress)
