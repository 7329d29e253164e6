"""The methods that delete, and that make directories."""

import errno
import os
from collections.abc import Iterable
from typing import Any

from keelfs import tasks, urls
from keelfs.client import forget_listings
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
    ) -> None:
        """Delete files in bulk, and directories if `recursive`. Links are not followed."""
        refuse_unknown(options)
        selecting.check_depth(maxdepth)
        if not (names := self._all_as_given(path)):
            return
        patterns = selecting.patterns_among(self.client, names)
        literal = [name for name in names if name not in patterns]
        forget_listings(self.client, names[0])
        matched = [
            info for each in patterns for info in selecting.matches(self.client, each, maxdepth)
        ]
        if not matched and not literal:
            raise os_error(errno.ENOENT, names[0])
        if not recursive:
            self._remove_files(literal, [info.url for info in matched if not info.is_dir])
        elif maxdepth is None:
            self._remove_trees(literal, matched)
        else:
            links = [info for info in self._found(literal) if not info.is_dir]
            rest = set(names) - {info.url + slash for info in links for slash in ("", "/")}
            found = selecting.select(
                self.client, sorted(rest), patterns, recursive=True, maxdepth=maxdepth
            )
            found = links + list(map(self._unfollowed, found))
            self._removable_tops(found)
            self.client.remove_many(info.url for info in found if not info.is_dir)
            self._remove_if_empty(info.url for info in found if info.is_dir)

    def _unfollowed(self, info: FileInfo) -> FileInfo:
        """A link to a directory is deleted as a file is."""
        name = urls.without_slash(info.url)
        if info.is_dir and self.client.backend(name).is_link(name):
            return FileInfo(name, 0, 0, False, None)
        return info

    def _found(self, names: list[str]) -> list[FileInfo]:
        """Describe those of the names that exist, links that lead nowhere included."""
        answers = zip(names, selecting.look_at(self.client, names), strict=True)
        return [
            self._unfollowed(info) if info else FileInfo(name, 0, 0, False, None)
            for name, info in answers
            if info or self.client.backend(name).is_link(name)
        ]

    def _remove_files(self, literal: list[str], matched: list[str]) -> None:
        found = self._found(literal)
        for name in set(literal) - {info.url + slash for info in found for slash in ("", "/")}:
            raise os_error(errno.ENOENT, name)
        self.client.remove_many([*matched, *(info.url for info in found if not info.is_dir)])
        for info in sorted(found, reverse=True):
            if info.is_dir:
                self.client.rmdir(info.url)

    def _remove_trees(self, literal: list[str], matched: list[FileInfo]) -> None:
        if not (found := self._found(literal) + list(map(self._unfollowed, matched))):
            raise os_error(errno.ENOENT, literal[0])
        tops = self._removable_tops(found)
        self.client.remove_many(info.url for info in found if not info.is_dir)
        self._remove_directories(tops)

    def _removable_tops(self, found: list[FileInfo]) -> list[str]:
        """The outermost directories, unless one of them must stay."""
        tops = list(selecting.outermost(info.url for info in found if info.is_dir))
        for url in tops:
            self._check_removable(url)
        return tops

    def _check_removable(self, url: str) -> None:
        """Raise for a directory that is surely not meant to be deleted."""

    def _remove_directories(self, tops: list[str]) -> int:
        """Delete trees side by side, and count those that were there."""

        def remove(url: str) -> bool:
            try:
                self.client.rmtree(url)
            except OSError as error:
                if not is_absence(error):
                    raise
                return False
            return True

        limit = selecting.width(self.client, tops[0], len(tops)) if tops else 1
        return sum(tasks.parallel_map(remove, tops, limit))

    def _remove_if_empty(self, directories: Iterable[str]) -> None:
        for url in sorted(map(urls.as_directory, directories), reverse=True):
            try:
                self.client.rmdir(url)
            except OSError as error:
                is_bucket = error.errno == errno.EPERM and not self._keeps_empty_directories
                if error.errno != errno.ENOTEMPTY and not is_absence(error) and not is_bucket:
                    raise
