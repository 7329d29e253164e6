"""The methods that copy and move."""

import contextlib
import errno
from collections.abc import Callable, Mapping
from typing import Any

from fsspec.callbacks import DEFAULT_CALLBACK
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import isfilelike

from keelfs import tasks, urls
from keelfs.errors import is_absence, os_error
from keelfs.filesystems import FileInfo
from keelfs.fsspec.base import is_several, local_text
from keelfs.fsspec.contents import overwrites
from keelfs.fsspec.deleting import Deleting
from keelfs.fsspec.options import refuse_unknown
from keelfs.fsspec.planning import Names, Pair, plan, refuse_chains, takes_entries

_STEP = 1 << 20
# From this size, a file goes by itself so that its callback can follow its bytes.
_WATCHED = 64 << 20
_MOVES_AT_ONCE = 32
_NEEDS_RECURSIVE = "Moving a directory needs recursive=True"


def _local(path: Any) -> str:
    text = local_text(path)
    url: str = LocalFileSystem._strip_protocol(text)
    return urls.as_directory(url) if text.endswith("/") else url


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
        pairs = plan(self.client, *sides, recursive=recursive, maxdepth=maxdepth, missing_ok=False)
        # Some tools mark a directory with an empty key of its name. A disk cannot hold both.
        directories = {url for info, url in pairs if info.is_dir}
        directories.update(urls.parent(url) for _, url in pairs)
        pairs = [
            (info, url) for info, url in pairs if info.is_dir or info.size or url not in directories
        ]
        self._carry_out(pairs, callback, directories=True)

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
        extra, overwrite = self._write_args(options), overwrites(mode)
        sides = _names(lpath, _local), _names(rpath, self._as_given)
        pairs = plan(self.client, *sides, recursive=recursive, maxdepth=maxdepth, missing_ok=False)
        self._carry_out(pairs, callback, extra, overwrite=overwrite, uploading=True)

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
            pairs = plan(
                self.client, *sides, recursive=recursive, maxdepth=maxdepth, missing_ok=missing_ok
            )
        except OSError as error:
            if on_error == "ignore" and is_absence(error):
                return
            raise
        self._carry_out(pairs, callback, extra)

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
        local, url = _local(lpath), self._to_url(rpath)
        extra = {**self._upload_args(local, url), **(self._write_args(options) or {})}
        self._copy_one(local, url, extra, overwrites(mode), callback)

    def cp_file(self, path1: Any, path2: Any, **options: Any) -> None:
        """Copy one file. Its name is never a pattern."""
        extra = self._write_args(options)
        self._copy_one(self._to_url(path1), self._to_url(path2), extra, True, None)

    def _copy_one(
        self, source: str, url: str, extra: Mapping[str, Any] | None, overwrite: bool, callback: Any
    ) -> None:
        if not (info := self.client.stat(source, fresh=True)).is_dir:
            watched = callback not in (None, DEFAULT_CALLBACK)
            self.client.copy_many(
                [(info, url)],
                overwrite=overwrite,
                progress=_progress(callback) if watched else None,
                write_args=extra or None,
            )
        elif self._keeps_empty_directories:
            self.client.makedirs(url)

    def _carry_out(
        self,
        pairs: list[Pair],
        callback: Any,
        extra: Mapping[str, Any] | None = None,
        *,
        overwrite: bool = True,
        uploading: bool = False,
        directories: bool = False,
    ) -> None:
        """Copy the pairs. `callback` counts files, and a branch of it follows each file's bytes."""
        refuse_chains(self.client, pairs)
        callback = callback or DEFAULT_CALLBACK
        watched = callback is not DEFAULT_CALLBACK
        sources = {url: info for info, url in pairs if not info.is_dir}
        if directories or self._keeps_empty_directories:
            for info, url in pairs:
                if info.is_dir:
                    self.client.makedirs(url)
        callback.set_size(len(sources))

        def branch(url: str) -> Any:
            ends = (sources[url].url, url)
            return callback.branched(*(end.removeprefix(self._url_start) for end in ends))

        def finished(url: str) -> None:
            with branch(url) as child:
                _progress(child)(sources[url].size, sources[url].size)
            callback.relative_update(1)

        together = []
        for url, info in sources.items():
            by_name = self._upload_args(info.url, url) if uploading else {}
            job = (info, url, {**by_name, **(extra or {})})
            if watched and info.size >= _WATCHED:
                with branch(url) as child:
                    self.client.copy_many([job], overwrite=overwrite, progress=_progress(child))
                callback.relative_update(1)
            else:
                together.append(job)
        self.client.copy_many(together, overwrite=overwrite, finished=finished if watched else None)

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
        if sources == targets:
            return
        whole = not sources.several and not targets.several and maxdepth is None
        if whole and self._rename(sources.urls[0], targets.urls[0], recursive):
            return
        pairs = plan(
            self.client, sources, targets, recursive=recursive, maxdepth=maxdepth, missing_ok=False
        )
        pairs = self._movable(pairs)
        if sources.several and targets.several and not recursive:
            for directory in (info for info, _ in pairs if info.is_dir):
                raise os_error(errno.EISDIR, directory.url, _NEEDS_RECURSIVE)
        refuse_chains(self.client, pairs)
        files: dict[str, str] = {}
        for info, url in pairs:
            if not info.is_dir and files.setdefault(info.url, url) != url:
                raise os_error(errno.EINVAL, info.url, "A file cannot be moved to two places")
        if recursive and self._keeps_empty_directories:
            for info, url in pairs:
                if info.is_dir:
                    self.client.makedirs(url)
        limit = min(self.client.backend(sources.urls[0]).parallelism, _MOVES_AT_ONCE)
        tasks.for_each(lambda pair: self.client.rename(*pair, overwrite=True), files.items(), limit)
        if recursive:
            self._remove_if_empty(info.url for info, _ in pairs if info.is_dir)

    def _movable(self, pairs: list[Pair]) -> list[Pair]:
        """A link is moved as a file is, and what it leads to stays where it is."""
        moves = [(self._unfollowed(info), url) for info, url in pairs]
        both = zip(pairs, moves, strict=True)
        links = tuple(new.url + "/" for (old, _), (new, _) in both if new is not old)
        return [
            (info, url) for info, url in moves if info.url != url and not info.url.startswith(links)
        ]

    def _rename(self, source: str, target: str, recursive: bool) -> bool:
        """Move a file or a directory as a whole, if that is what the call comes to."""
        into = tasks.in_thread(takes_entries, self.client, target)
        try:
            found: list[FileInfo] = self._found([source])
            is_directory = into.result()
        finally:
            tasks.stop([into])
        if not found:
            return False  # it may be a pattern
        info, target = found[0], urls.without_slash(target)
        if info.is_dir and not recursive:
            raise os_error(errno.EISDIR, source, _NEEDS_RECURSIVE)
        if is_directory and not source.endswith("/"):
            target = urls.join(target, info.name)
        try:
            self.client.rename(info.url, target, overwrite=True)
        except OSError as error:
            if info.is_dir and error.errno in (errno.ENOTEMPTY, errno.EEXIST):
                return False  # the two are merged, file by file
            raise
        return True

    def mv_file(self, path1: Any, path2: Any) -> None:
        """Move one file. Its name is never a pattern."""
        self.client.rename(self._to_url(path1), self._to_url(path2), overwrite=True)
