"""The methods that copy and move."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from fsspec.callbacks import DEFAULT_CALLBACK
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import isfilelike, other_paths

from keelfs import tasks, urls
from keelfs.client import Client, Failures, bulk, patterns_among, placing
from keelfs.client.files import callers
from keelfs.client.files.write_files import warn_discarded
from keelfs.client.selecting import select, takes_entries
from keelfs.client.transfer.trees import Pair
from keelfs.client.versions import plain_url
from keelfs.errors import is_absence
from keelfs.fsspec.base import Base, is_several, local_text
from keelfs.fsspec.contents import overwrites
from keelfs.fsspec.options import refuse_unknown

_STEP = 1 << 20
# From this size, a file goes by itself so that its callback can follow its bytes.
_WATCHED = 64 << 20

# The sources or the targets of a transfer, with their final slashes. A list has rules of its own.
_Side = str | list[str]


def _local(path: Any) -> str:
    text = local_text(path)
    url: str = LocalFileSystem._strip_protocol(text)
    return urls.as_directory(url) if text.endswith("/") else url


def _urls(paths: Any, to_url: Callable[[Any], str]) -> _Side:
    return list(map(to_url, paths)) if is_several(paths) else to_url(paths)


def _progress(callback: Any) -> Callable[[int, int], object]:
    def report(done: int, total: int) -> None:
        if callback.size != total:
            callback.set_size(total)
        callback.absolute_update(done)

    return report


class _Transfer(NamedTuple):
    """What a call is asked to copy or move."""

    sources: _Side
    targets: _Side
    recursive: bool
    maxdepth: int | None
    missing_ok: bool = False

    def pairs(self, client: Client, failures: Failures) -> list[Pair]:
        """Pair each source with its destination, by fsspec's rules."""
        sources, targets, recursive, depth, missing_ok = self
        several, names = (False, [sources]) if isinstance(sources, str) else (True, sources)
        if several and isinstance(targets, list):
            pairs = placing.paired(client, names, targets, missing_ok=missing_ok)
            return placing.with_contents(client, pairs, depth, failures.add) if recursive else pairs
        into = tasks.in_thread(
            lambda: not several and isinstance(targets, str) and takes_entries(client, targets)
        )
        rules: Any = {"recursive": recursive, "maxdepth": depth, "missing_ok": missing_ok}
        try:
            patterns = patterns_among(client, names)
            found = select(client, names, patterns, onerror=failures.add, **rules)
            is_directory = into.result()
        finally:
            tasks.stop([into])
        if not several and (not recursive or depth is not None):
            found = [info for info in found if not info.is_dir]
        if isinstance(targets, list) or not found:
            return list(zip(found, targets, strict=bool(found)))
        keeps_name = len(found) == 1 if patterns else is_directory and names[0][-1] != "/"
        tails = other_paths(list(map(plain_url, found)), "", keeps_name, flatten=several)
        return placing.place_tails(client, targets, found, tails, failures.add, recursive)


class Transfers(Base):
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
        sides = _urls(rpath, self._as_given), _urls(lpath, _local)
        self._transfer(_Transfer(*sides, recursive, maxdepth), callback)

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
        if callers.uploads_a_failed_write():
            for path in rpath:
                warn_discarded(self._to_url(path))
            return
        extra = self._write_args(options)
        sides = _urls(lpath, _local), _urls(rpath, self._as_given)
        self._transfer(_Transfer(*sides, recursive, maxdepth), callback, extra, overwrites(mode))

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
        sides = _urls(path1, self._as_given), _urls(path2, self._as_given)
        missing_ok = on_error == "ignore" or (on_error is None and recursive)
        try:
            self._transfer(_Transfer(*sides, recursive, maxdepth, missing_ok), callback, extra)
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

    def _copy_one(self, source: str, url: str, extra: Any, overwrite: bool, callback: Any) -> None:
        if not (info := self.client.stat(source, fresh=True)).is_dir:
            progress = None if callback in (None, DEFAULT_CALLBACK) else _progress(callback)
            self._copy_many([(info, url)], overwrite=overwrite, progress=progress, write_args=extra)
        elif self._keeps_empty_directories:
            self.client.makedirs(url)

    def _copy_many(self, pairs: Any, **options: Any) -> None:
        self.client.copy_many(pairs, **options)

    def _transfer(
        self, transfer: _Transfer, callback: Any, extra: Any = None, overwrite: bool = True
    ) -> None:
        """Copy files. `callback` counts them, and a branch of it follows each one's bytes."""
        copy = functools.partial(self._copy_many, overwrite=overwrite, write_args=extra)
        with Failures() as failures:
            pairs = transfer.pairs(self.client, failures)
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
        sources, targets = _urls(path1, self._as_given), _urls(path2, self._as_given)
        bulk.refuse_all_buckets(self._all_as_given(path1))
        if sources == targets:
            return
        whole = isinstance(sources, str) and isinstance(targets, str) and maxdepth is None
        if whole and bulk.move_whole(self.client, str(sources), str(targets), recursive):
            return
        with Failures() as failures:
            pairs = _Transfer(sources, targets, recursive, maxdepth).pairs(self.client, failures)
            if not recursive and isinstance(targets, str):  # patterns may have matched directories
                pairs = [pair for pair in pairs if not pair[0].is_dir]
            bulk.move_all(self.client, pairs, failures, recursive=recursive)

    def mv_file(self, path1: Any, path2: Any) -> None:
        """Move one file. Its name is never a pattern."""
        self.client.rename(self._to_url(path1), self._to_url(path2), overwrite=True)
