"""The methods that copy and move."""

import contextlib
import errno
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from fsspec.callbacks import DEFAULT_CALLBACK
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import isfilelike, other_paths

from keelfs import tasks, urls
from keelfs.client import Failures, bulk, patterns_among, placing, selecting
from keelfs.client.versions import plain_url
from keelfs.errors import is_absence, os_error
from keelfs.fsspec.base import is_several, local_text
from keelfs.fsspec.contents import overwrites
from keelfs.fsspec.deleting import Deleting
from keelfs.fsspec.options import refuse_unknown

_STEP = 1 << 20
# From this size, a file goes by itself so that its callback can follow its bytes.
_WATCHED = 64 << 20


def _local(path: Any) -> str:
    text = local_text(path)
    url: str = LocalFileSystem._strip_protocol(text)
    return urls.as_directory(url) if text.endswith("/") else url


class Names(NamedTuple):
    """One side of a transfer: URLs with their final slashes, and whether they came as a list."""

    urls: list[str]
    several: bool


_Sides = tuple[Names, Names]


def _names(paths: Any, to_url: Callable[[Any], str]) -> Names:
    several = is_several(paths)
    return Names(list(map(to_url, paths if several else [paths])), several)


def _progress(callback: Any) -> Callable[[int, int], object]:
    def report(done: int, total: int) -> None:
        if callback.size != total:
            callback.set_size(total)
        callback.absolute_update(done)

    return report


class Transfers(Deleting):
    """The part of `KeelFileSystem` that copies. It decides nothing from a cached answer."""

    def get(
        self,
        rpath: Any,
        lpath: Any,
        recursive: bool = False,
        callback: Any = DEFAULT_CALLBACK,
        maxdepth: int | None = None,
        **options: Any,
    ) -> None:
        """Download files in parallel. Each is whole or absent, and inside `lpath`."""
        refuse_unknown(options)
        sides = _names(rpath, self._as_given), _names(lpath, _local)
        self._transfer(sides, callback, recursive, maxdepth)

    def put(
        self,
        lpath: Any,
        rpath: Any,
        recursive: bool = False,
        callback: Any = DEFAULT_CALLBACK,
        maxdepth: int | None = None,
        mode: str = "overwrite",
        **options: Any,
    ) -> None:
        """Upload files in parallel."""
        extra = self._write_args(options)
        sides = _names(lpath, _local), _names(rpath, self._as_given)
        self._transfer(sides, callback, recursive, maxdepth, extra, overwrites(mode))

    def copy(
        self,
        path1: Any,
        path2: Any,
        recursive: bool = False,
        maxdepth: int | None = None,
        on_error: str | None = None,
        callback: Any = DEFAULT_CALLBACK,
        **options: Any,
    ) -> None:
        """Copy files in parallel, on the server. `on_error="ignore"` passes over missing ones."""
        extra = self._write_args(options)
        sides = _names(path1, self._as_given), _names(path2, self._as_given)
        missing_ok = on_error == "ignore" or (on_error is None and recursive)
        try:
            self._transfer(sides, callback, recursive, maxdepth, extra, missing_ok=missing_ok)
        except OSError as error:
            if on_error != "ignore" or not is_absence(error):
                raise

    def get_file(
        self,
        rpath: Any,
        lpath: Any = None,
        callback: Any = DEFAULT_CALLBACK,
        outfile: Any = None,
        **options: Any,
    ) -> None:
        """Download one file, to a path or into an open file."""
        refuse_unknown(options)
        callback = callback or DEFAULT_CALLBACK
        if outfile is None and isfilelike(lpath):
            outfile = lpath
        with contextlib.ExitStack() as stack:
            try:
                source: Any = stack.enter_context(self.client.open(self._to_url(rpath), "rb"))
            except IsADirectoryError:
                if outfile is not None:
                    raise
                return self.client.makedirs(_local(lpath))
            if outfile is None:
                outfile = stack.enter_context(self.client.open(_local(lpath), "wb"))
            callback.set_size(source.info.size)
            while data := source.read(_STEP):
                outfile.write(data)
                callback.relative_update(len(data))

    def put_file(
        self,
        lpath: Any,
        rpath: Any,
        callback: Any = DEFAULT_CALLBACK,
        mode: str = "overwrite",
        **options: Any,
    ) -> None:
        """Upload one file. With `mode="create"`, it must not exist."""
        extra = self._write_args(options)
        self._copy_one(_local(lpath), self._to_url(rpath), extra, overwrites(mode), callback)

    def cp_file(self, path1: Any, path2: Any, **options: Any) -> None:
        """Copy one file. Its name is never a pattern."""
        extra = self._write_args(options)
        self._copy_one(self._to_url(path1), self._to_url(path2), extra, True, None)

    def _copy_one(
        self, source: str, url: str, extra: Mapping[str, Any] | None, overwrite: bool, callback: Any
    ) -> None:
        if not (info := self.client.stat(source, fresh=True)).is_dir:
            progress = None if callback in (None, DEFAULT_CALLBACK) else _progress(callback)
            pairs = [(info, url)]
            self.client.copy_many(pairs, overwrite=overwrite, progress=progress, write_args=extra)
        elif self._keeps_empty_directories:
            self.client.makedirs(url)

    def _plan(
        self,
        sides: _Sides,
        failures: Failures,
        recursive: bool,
        depth: int | None,
        missing_ok: bool,
    ) -> list[placing.Pair]:
        """Pair each source with its destination, by fsspec's rules."""
        client, (sources, targets), names = self.client, sides, sides[0].urls
        if sources.several and targets.several:
            pairs = placing.paired(client, names, targets.urls, missing_ok=missing_ok)
            return placing.with_contents(client, pairs, depth, failures.add) if recursive else pairs
        alone = not sources.several and not targets.several
        into = tasks.in_thread(lambda: alone and selecting.takes_entries(client, targets.urls[0]))
        rules: Any = {"recursive": recursive, "maxdepth": depth, "missing_ok": missing_ok}
        try:
            patterns = patterns_among(client, names)
            found = selecting.select(client, names, patterns, onerror=failures.add, **rules)
            is_directory = into.result()
        finally:
            tasks.stop([into])
        if not sources.several and (not recursive or depth is not None):
            found = [info for info in found if not info.is_dir]
        if targets.several or not found:
            return list(zip(found, targets.urls, strict=bool(found)))
        keeps_name = len(found) == 1 if patterns else is_directory and names[0][-1] != "/"
        tails = other_paths(list(map(plain_url, found)), "", keeps_name, flatten=sources.several)
        return placing.place_tails(client, targets.urls[0], found, tails, failures.add, recursive)

    def _transfer(
        self,
        sides: _Sides,
        callback: Any,
        recursive: bool,
        maxdepth: int | None,
        extra: Mapping[str, Any] | None = None,
        overwrite: bool = True,
        missing_ok: bool = False,
    ) -> None:
        """Copy files. `callback` counts them, and a branch of it follows each one's bytes."""
        copy = functools.partial(self.client.copy_many, overwrite=overwrite, write_args=extra)
        with Failures() as failures:
            pairs = self._plan(sides, failures, recursive, maxdepth, missing_ok)
            files = placing.make_directories(self.client, pairs, failures)
            if callback in (None, DEFAULT_CALLBACK):
                return copy(files)
            callback.set_size(len(files))
            infos = {url: info for info, url in files}

            def branch(url: str) -> Any:
                ends = (infos[url].url, url)
                return callback.branched(*(end.removeprefix(self._url_start) for end in ends))

            def finished(url: str) -> None:
                with branch(url) as child:
                    _progress(child)(infos[url].size, infos[url].size)
                callback.relative_update(1)

            for info, url in (pair for pair in files if pair[0].size >= _WATCHED):
                with failures.attempt(), branch(url) as child:
                    copy([(info, url)], progress=_progress(child))
                    callback.relative_update(1)
            copy((pair for pair in files if pair[0].size < _WATCHED), finished=finished)

    def mv(
        self,
        path1: Any,
        path2: Any,
        recursive: bool = False,
        maxdepth: int | None = None,
        **options: Any,
    ) -> None:
        """Move files, and directories if `recursive`. None is deleted before it has been copied."""
        refuse_unknown(options)
        sources, targets = _names(path1, self._as_given), _names(path2, self._as_given)
        bulk.refuse_all_buckets(sources.urls)
        if sources == targets:
            return
        whole = not sources.several and not targets.several and maxdepth is None
        if whole and self._rename(sources.urls[0], targets.urls[0], recursive):
            return
        with Failures() as failures:
            pairs = self._plan((sources, targets), failures, recursive, maxdepth, False)
            if not recursive and not targets.several:  # patterns may have matched directories
                pairs = [pair for pair in pairs if not pair[0].is_dir]
            bulk.move_all(self.client, pairs, failures, recursive=recursive)

    def _rename(self, source: str, target: str, recursive: bool) -> bool:
        """Move a file or a directory as a whole, if that is what the call comes to."""
        if not (found := selecting.existing(self.client, [source])):
            return False  # it may be a pattern
        info = found[0]
        if info.is_dir and not recursive:
            raise os_error(errno.EISDIR, source, "Moving a directory needs recursive=True")
        into = not source.endswith("/") and selecting.takes_entries(self.client, target)
        target = urls.join(target, info.name) if into else urls.without_slash(target)
        try:
            self.client.rename_many([(info, target)], overwrite=True)
        except OSError as error:
            if info.is_dir and error.errno in (errno.ENOTEMPTY, errno.EEXIST):
                return False  # the two are merged, file by file
            raise
        return True

    def mv_file(self, path1: Any, path2: Any) -> None:
        """Move one file. Its name is never a pattern."""
        self.client.rename(self._to_url(path1), self._to_url(path2), overwrite=True)
