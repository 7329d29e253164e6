"""The methods that delete, and that make directories."""

import contextlib
import errno
import os
from collections.abc import Iterable
from typing import Any

from keelfs import tasks, urls
from keelfs.client import look_at, patterns_among
from keelfs.errors import is_absence, os_error
from keelfs.filesystems import FileInfo
from keelfs.fsspec import selecting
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

        As s3fs does, a store returns the paths of the keys.
        """
        refuse_unknown(options)
        client, is_store = self.client, not self._keeps_empty_directories
        patterns = patterns_among(client, names := self._all_as_given(path))
        named = self._to_remove([name for name in names if name not in patterns], recursive)
        to_depth = recursive and maxdepth is not None
        tops = [*patterns, *(info.url for info in named if info.is_dir and to_depth)]
        try:
            found = selecting.select(client, tops, patterns, recursive=to_depth, maxdepth=maxdepth)
        except OSError as error:
            if not named or not is_absence(error):
                raise
            found = []
        if names and not (found := named + list(map(self._unfollowed, found))):
            raise os_error(errno.ENOENT, names[0])
        directories = [info.url for info in (found if recursive else named) if info.is_dir]
        for url in (tops := list(selecting.outermost(directories if recursive else []))):
            self._check_removable(url)
        client.remove_many(files := sorted({info.url for info in found if not info.is_dir}))

        def remove_tree(url: str) -> None:
            with contextlib.suppress(FileNotFoundError):
                client.rmtree(url, report=lambda action, file: files.append(file))

        if recursive and not to_depth:
            tasks.for_each(remove_tree, tops, selecting.AT_ONCE if is_store and tops[1:] else 1)
        else:
            for url in sorted(directories, reverse=True):
                in_bucket = is_store and urls.parent(url) != self._url_start
                self._remove_if_empty([url]) if recursive or in_bucket else self.rmdir(url)
        return sorted({url.removeprefix(self._url_start) for url in files}) if is_store else None

    def _to_remove(self, names: list[str], recursive: bool) -> list[FileInfo]:
        if self._keeps_empty_directories:
            found = self._found(names)
            there = {info.url + slash for info in found for slash in ("", "/")}
            for name in () if recursive else set(names) - there:
                raise os_error(errno.ENOENT, name)
            return found
        if recursive:  # a name may be both a key and a prefix
            return (found := self._found(names)) + [selecting.directory(i.url) for i in found]
        # A store deletes a missing key without complaint, so nothing needs looking up.
        is_directory = (url[-1] == "/" or urls.parent(url) == self._url_start for url in names)
        return [
            FileInfo(url, 0, 0, each, None) for url, each in zip(names, is_directory, strict=True)
        ]

    def _unfollowed(self, info: FileInfo) -> FileInfo:
        """A link to a directory is deleted or moved as a file is."""
        name = urls.without_slash(info.url)
        if info.is_dir and self.client.backend(name).is_link(name):
            return FileInfo(name, 0, 0, False, None)
        return info

    def _found(self, names: list[str]) -> list[FileInfo]:
        """Describe those of the names that exist, links that lead nowhere included."""
        return [
            self._unfollowed(info) if info else FileInfo(name, 0, 0, False, None)
            for name, info in zip(names, look_at(self.client, names), strict=True)
            if info or self.client.backend(name).is_link(name)
        ]

    def _check_removable(self, url: str) -> None:
        """Raise for a directory that is surely not meant to be deleted."""

    def _remove_if_empty(self, directories: Iterable[str]) -> None:
        for url in sorted(map(urls.as_directory, directories), reverse=True):
            try:
                self.client.rmdir(url)
            except OSError as error:
                is_bucket = error.errno == errno.EPERM and not self._keeps_empty_directories
                if error.errno != errno.ENOTEMPTY and not is_absence(error) and not is_bucket:
                    raise
