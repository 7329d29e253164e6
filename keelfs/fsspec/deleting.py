"""The methods that delete, and that make directories."""

import errno
import os
from typing import Any

from keelfs import urls
from keelfs.client import bulk, patterns_among, selecting
from keelfs.client.transfer.trees import enclosing
from keelfs.errors import is_absence, os_error
from keelfs.filesystems import FileInfo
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
        """As `os.makedirs`."""
        self.client.makedirs(self._to_url(path), exist_ok=exist_ok)

    def rmdir(self, path: Any) -> None:
        """As `os.rmdir`."""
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
        client, is_store = self.client, not self._keeps_empty_directories
        bulk.refuse_all_buckets(names := self._all_as_given(path))
        patterns = patterns_among(client, names)
        named = self._to_remove([name for name in names if name not in patterns], recursive)
        to_depth = recursive and maxdepth is not None
        tops = [*patterns, *(info.url for info in named if info.is_dir and to_depth)]
        try:
            found = selecting.select(client, tops, patterns, recursive=to_depth, maxdepth=maxdepth)
        except OSError as error:
            if not named or not is_absence(error):
                raise
            found = []
        found = named + [selecting.unfollowed(client, info) for info in found]
        if names and not found:
            raise os_error(errno.ENOENT, names[0])
        directories = [info.url for info in (found if recursive else named) if info.is_dir]
        for url in directories if recursive else ():
            self._check_removable(url)
        files = {info.url for info in found if not info.is_dir}
        whole = [info for info in found if not info.is_dir or (recursive and not to_depth)]
        bulk.remove_all(client, whole, report=lambda action, url: files.add(url))
        for url in sorted(directories if to_depth or not recursive else [], reverse=True):
            is_prefix = is_store and urls.parent(url) != self._url_start
            bulk.remove_if_empty(client, [url]) if recursive or is_prefix else self.rmdir(url)
        if not is_store:
            return None
        roots = set(map(urls.without_slash, directories)) if recursive else ()
        for url in list(files):  # s3fs also names the directories that went with them
            while enclosing(url := urls.parent(url), roots) and urls.parent(url) != self._url_start:
                files.add(url)
        return sorted(url.removeprefix(self._url_start) for url in files)

    def _to_remove(self, names: list[str], recursive: bool) -> list[FileInfo]:
        if not self._keeps_empty_directories and not recursive:
            # A store deletes a missing key without complaint, so nothing needs looking up.
            root = self._url_start
            return [FileInfo(u, 0, 0, u[-1] == "/" or urls.parent(u) == root, None) for u in names]
        found = selecting.existing(self.client, names)
        if not self._keeps_empty_directories:  # a name may be both a key and a prefix
            return found + [selecting.directory(info.url) for info in found]
        there = {info.url + slash for info in found for slash in ("", "/")}
        for name in () if recursive else set(names) - there:
            raise os_error(errno.ENOENT, name)
        return found

    def _check_removable(self, url: str) -> None:
        """Raise for a directory that is surely not meant to be deleted."""
