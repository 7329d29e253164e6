"""The methods that delete, and that make directories."""

import os
from typing import Any

from keelfs.client import bulk
from keelfs.fsspec.base import Base
from keelfs.fsspec.options import refuse_unknown


class Deleting(Base):
    """The part of `KeelFileSystem` that deletes. It decides nothing from a cached answer."""

    def mkdir(self, path: Any, create_parents: bool = True, **options: Any) -> None:
        """Make a directory, which must not exist. `mode` counts on local disk only."""
        mode = options.pop("mode", 0o777)  # universal_pathlib always passes pathlib's default
        refuse_unknown(options)
        url = self._to_url(path)
        if mode != 0o777 and self.local_file:
            (os.makedirs if create_parents else os.mkdir)(url, mode)
            self.client.invalidate(url)
        elif create_parents:
            self.client.makedirs(url, exist_ok=False)
        else:
            self.client.mkdir(url)

    def makedirs(self, path: Any, exist_ok: bool = False) -> None:
        self.client.makedirs(self._to_url(path), exist_ok=exist_ok)

    def rmdir(self, path: Any) -> None:
        self.client.rmdir(self._to_url(path))

    def rm_file(self, path: Any, **options: Any) -> None:
        """Delete one file. Its name is never a pattern."""
        refuse_unknown(options)
        self.client.remove(self._to_url(path))

    def rm(
        self, path: Any, recursive: bool = False, maxdepth: int | None = None, **options: Any
    ) -> list[str] | None:
        """Delete files in bulk, and directories if `recursive`. Links are not followed.

        As s3fs does, a store returns the paths.
        """
        refuse_unknown(options)
        names, is_store = self._all_as_given(path), not self._keeps_empty_directories
        check, root = self._check_removable, self._url_start if is_store else None
        removed = bulk.remove_named(
            self.client, names, recursive, maxdepth, check, self.rmdir, root
        )
        return sorted(url.removeprefix(self._url_start) for url in removed) if is_store else None

    def _check_removable(self, url: str) -> None:
        """Raise for a directory that is surely not meant to be deleted."""
