"""The methods that look at names."""

import datetime
import glob
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar

from fsspec.utils import tokenize

from keelfs import urls
from keelfs.client import forget_listings, patterns_among, selecting, stat_or_none
from keelfs.client.globbing import with_directories
from keelfs.client.listing import check_depth, walk_levels
from keelfs.errors import is_absence
from keelfs.filesystems import FileInfo
from keelfs.fsspec.base import Base, text_of
from keelfs.fsspec.options import refuse_unknown


class Listing(Base):
    """The part of `KeelFileSystem` that describes and lists."""

    _lists_details: ClassVar[bool] = True
    """What `ls` does unless told: the filesystems that these stand in for disagree."""

    def _stat(self, path: Any, fresh: bool = False) -> FileInfo:
        """With a final slash, a directory comes before a file of the same name."""
        url = self._to_url(path)
        slash = text_of(path).endswith("/")
        info = stat_or_none(self.client, urls.as_directory(url), fresh=fresh) if slash else None
        return info or self.client.stat(url, fresh=fresh)

    def _entry(self, path: Any, fresh: bool = False) -> FileInfo | None:
        try:
            return self._stat(path, fresh)
        except OSError as error:
            if is_absence(error):
                return None
            raise

    def info(self, path: Any, refresh: bool = False, **options: Any) -> dict[str, Any]:
        """Describe a file or a directory. The answer may be `stat_ttl` old, unless `refresh`."""
        refuse_unknown(options)
        return self._describe(self._stat(path, refresh))

    def exists(self, path: Any, refresh: bool = False, **options: Any) -> bool:
        """Tell whether a file or a directory is there. A failure to find out is raised."""
        refuse_unknown(options)
        return self._entry(path, refresh) is not None

    def lexists(self, path: Any, **options: Any) -> bool:
        url = self._to_url(path)
        return self.exists(path, **options) or self.client.backend(url).is_link(url)

    def isdir(self, path: Any) -> bool:
        return (info := self._entry(path)) is not None and info.is_dir

    def isfile(self, path: Any) -> bool:
        return (info := self._entry(path)) is not None and not info.is_dir

    def size(self, path: Any) -> int:
        return self.client.stat(self._to_url(path)).size

    def sizes(self, paths: Iterable[Any], batch_size: int | None = None) -> list[int]:
        """Return the sizes of files, asked for in parallel."""
        return [info.size for info in self.client.stat_many(map(self._to_url, paths))]

    def modified(self, path: Any, refresh: bool = False, **options: Any) -> datetime.datetime:
        refuse_unknown(options)
        seconds = self._stat(path, refresh).mtime_ns / 1e9
        return datetime.datetime.fromtimestamp(seconds, datetime.UTC)

    def ukey(self, path: Any) -> str:
        info = self._stat(path)
        return str(tokenize(info.url, info.size, info.version or info.mtime_ns))

    def checksum(self, path: Any, refresh: bool = False) -> int:
        self._stat(path, refresh)
        return int(self.ukey(path), 16)

    def sign(self, path: Any, expiration: int = 100, method: str = "GET", **options: Any) -> str:
        """Return an HTTP URL that works without credentials for `expiration` seconds."""
        refuse_unknown(options)
        return self.client.sign(self._to_url(path), expires=expiration, method=method)

    def invalidate_cache(self, path: Any = None) -> None:
        self.client.invalidate(None if path is None else self._to_url(path))

    def _names_of(self, found: Iterable[FileInfo]) -> list[str]:
        start, name_of = len(self._url_start), self._name_of
        names = sorted([name_of(info) if info.is_dir else info.url[start:] for info in found])
        return list(dict.fromkeys(names))

    def _report(self, found: Iterable[FileInfo], detail: bool) -> Any:
        if not detail:
            return self._names_of(found)
        # Sorted so that, where a file and a directory share a name, the file comes last.
        ordered = sorted(found, key=lambda info: (self._name_of(info), not info.is_dir))
        return {entry["name"]: entry for entry in map(self._describe, ordered)}

    def _listed(self, path: Any, maxdepth: int | None, options: dict[str, Any]) -> str:
        """Check the arguments of a listing, and return its URL. The name `a//` is not `a`."""
        url, text = self._to_url(path), text_of(path)
        check_depth(maxdepth)
        if options.pop("refresh", False):
            forget_listings(self.client, url)
        refuse_unknown(options)
        if text.endswith("//") and url[-1] != "/" and self.client.backend(url).capabilities.flat:
            return url + text[len(text.rstrip("/")) :]
        return url

    def ls(
        self, path: Any, detail: bool | None = None, refresh: bool = False, **options: Any
    ) -> list[Any]:
        """List a directory. A file lists as itself."""
        url = self._listed(path, None, options | {"refresh": refresh})
        try:
            found = self.client.scandir(url)
        except NotADirectoryError:
            found = [self.client.stat(url, fresh=True)]
        if self._lists_details if detail is None else detail:
            return list(map(self._describe, found))
        return self._names_of(found)

    def find(
        self,
        path: Any,
        maxdepth: int | None = None,
        withdirs: bool = False,
        detail: bool = False,
        prefix: str = "",
        **options: Any,
    ) -> Any:
        """List all files below a directory, or those whose path in it starts with `prefix`."""
        url = self._listed(path, maxdepth, options)
        if not prefix:
            found = selecting.tree(self.client, url, maxdepth, directories=bool(withdirs))
            return self._report(found, detail)
        pattern = glob.escape(urls.join(url, prefix)) + "*"
        if maxdepth is not None and (maxdepth := maxdepth - prefix.count("/")) < 1:
            return self._report([], detail)
        found = selecting.expand(self.client, [pattern], {pattern}, True, maxdepth, True)
        if found and maxdepth is None:  # as in s3fs, with the directories on the way
            found = [selecting.directory(url), *with_directories(url, found)]
        return self._report((info for info in found if withdirs or not info.is_dir), detail)

    def glob(
        self,
        path: Any,
        maxdepth: int | None = None,
        detail: bool = False,
        withdirs: bool = True,
        **options: Any,
    ) -> Any:
        self._listed(path, maxdepth, options)
        if not glob.has_magic(pattern := self._as_given(path)):
            return self._report(filter(None, [self._entry(path, True)]), detail)
        if withdirs and not detail and maxdepth is None and not pattern.endswith(("/", "**")):
            start = len(self._url_start)  # names alone cost less than descriptions
            return [url[start:] for url in self.client.glob(pattern)]
        found = selecting.matches(self.client, pattern, maxdepth)
        return self._report((info for info in found if withdirs or not info.is_dir), detail)

    def expand_path(
        self,
        path: Any,
        recursive: bool = False,
        maxdepth: int | None = None,
        assume_literal: bool = False,
        **options: Any,
    ) -> list[str]:
        """Turn paths and patterns into paths. A name that exists is never taken as a pattern."""
        refuse_unknown(options)
        names = self._all_as_given(path)
        patterns = set() if assume_literal else patterns_among(self.client, names)
        # Unless it is to be descended into, a plain name is passed on without a look.
        plain = [] if recursive else [name for name in names if name not in patterns]
        found = selecting.expand(self.client, names, patterns, recursive, maxdepth, bool(plain))
        return self._names_of([*found, *map(selecting.directory, plain)])

    def du(
        self,
        path: Any,
        total: bool = True,
        maxdepth: int | None = None,
        withdirs: bool = False,
        **options: Any,
    ) -> Any:
        url = self._listed(path, maxdepth, options)
        found = selecting.tree(self.client, url, maxdepth, directories=withdirs)
        return sum(i.size for i in found) if total else {self._name_of(i): i.size for i in found}

    def walk(
        self,
        path: Any,
        maxdepth: int | None = None,
        topdown: bool = True,
        on_error: str | Callable[[OSError], object] = "omit",
        detail: bool = False,
        **options: Any,
    ) -> Iterator[tuple[str, Any, Any]]:
        """As `os.walk`. With `on_error="omit"`, only absence is passed over."""
        url, start = self._listed(path, maxdepth, options), len(self._url_start)

        def report(error: OSError) -> None:
            if callable(on_error):
                on_error(error)
            elif on_error == "raise" or not is_absence(error):
                raise error

        def described(top: str) -> list[dict[str, Any]]:
            found = self.client.scandir(top)
            return [
                {i.name: self._describe(i) for i in found if i.is_dir is d} for d in (True, False)
            ]

        how: Any = {"maxdepth": maxdepth, "names": described if detail else None}
        walked = walk_levels(self.client, url, topdown, report, **how)
        return ((top[start:], names, files) for top, names, files in walked)
