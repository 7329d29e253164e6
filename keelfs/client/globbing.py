"""`glob`: list only what can match."""

import fnmatch
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from keelfs import tasks, urls
from keelfs.cache import CachedFileSystem
from keelfs.errors import is_absence
from keelfs.filesystems import FileInfo
from keelfs.filesystems.rules import tree_order

_MAGIC = re.compile(r"[*?]|\[.+?\]")
_ESCAPED = re.compile(r"\[([*?\[])\]")
_DEEP = "**"

Route = Callable[[str], CachedFileSystem]


def _literal_start(segment: str) -> tuple[str, bool]:
    """The text that every match starts with, and whether that is the whole segment."""
    text, position = "", 0
    while magic := _MAGIC.search(segment, position):
        text += segment[position : magic.start()]
        if not (escaped := _ESCAPED.match(segment, magic.start())):
            return text, False
        text, position = text + escaped[1], escaped.end()
    return text + segment[position:], True


def with_directories(url: str, entries: Iterable[FileInfo]) -> Iterator[FileInfo]:
    """Add to a tree's entries the directories that exist only through what they hold."""
    root = current = urls.as_directory(url)
    for info in entries:
        key = tree_order(info)
        while not key.startswith(current) and current != root:
            current = current[: current.rfind("/", 0, -1) + 1]
        while (slash := key.find("/", len(current), len(key) - 1)) >= 0:
            current = key[: slash + 1]
            yield FileInfo(current if current.endswith("//") else current[:-1], 0, 0, True, None)
        if info.is_dir:
            current = key
        yield info


class _DeepPattern:
    """Matches paths against segments that begin with `**`, one name at a time."""

    def __init__(self, segments: Sequence[str]) -> None:
        self._matchers = [
            None if segment == _DEEP else re.compile(fnmatch.translate(segment)).match
            for segment in segments
        ]
        self._end = len(segments)
        self._directory = ""
        self._states = self._start = self._close({0})

    def _close(self, states: set[int]) -> set[int]:
        for state in range(self._end - 1):  # a `**` that is not last may match nothing
            if state in states and self._matchers[state] is None:
                states.add(state + 1)
        return states

    def _step(self, states: set[int], name: str) -> set[int]:
        following = set()
        for state in states - {self._end}:
            if (matcher := self._matchers[state]) is None:
                following |= {state, state + 1}
            elif matcher(name):
                following.add(state + 1)
        return self._close(following)

    def matches(self, path: str) -> bool:
        directory, slash, name = path.rpartition("/")
        if directory + slash != self._directory:  # entries come sorted, so this is rare
            self._directory, self._states = directory + slash, self._start
            for above in directory.split("/") if slash else ():
                self._states = self._step(self._states, above)
        last = self._matchers[-1]
        return self._end - 1 in self._states and (last is None or last(name) is not None)


def glob(route: Route, pattern: str) -> list[FileInfo]:
    scheme, path = urls.split_scheme(pattern)
    directories_only = path.endswith("/") and path != "/"
    segments = (path[:-1] if directories_only else path).split("/")
    # A relative pattern is listed under "./", which the results then drop.
    relative = not scheme and not path.startswith("/")
    backend = route(pattern).backend

    def attempt(work: Callable[[str], Iterable[FileInfo]], bases: list[str]) -> list[FileInfo]:
        def tolerant(base: str) -> list[FileInfo]:
            try:
                return list(work(base))
            except OSError as error:
                if is_absence(error):
                    return []
                raise

        limit = min(backend.parallelism, len(bases) or 1)
        return [info for found in tasks.parallel_map(tolerant, bases, limit) for info in found]

    bases = ["./" if relative else scheme]  # each is empty or ends in a slash
    found: list[FileInfo] = []
    for index, segment in enumerate(segments):
        last = index == len(segments) - 1
        start, literal = _literal_start(segment)
        if segment == _DEEP:
            found = attempt(lambda base: _deep(route, base, segments[index:]), bases)  # noqa: B023
            break
        if literal and not last:
            bases = [f"{base}{start}/" for base in bases]
        elif literal:
            names = [base + start + "/" * directories_only for base in bases]
            found = attempt(lambda url: [route(url).stat(url, fresh=True)], names)
        else:
            found = attempt(lambda base: _level(route, base, start, segment), bases)  # noqa: B023
            bases = [tree_order(info) for info in found if info.is_dir]
    if directories_only:
        found = [info._replace(url=tree_order(info)) for info in found if info.is_dir]
    if relative:
        found = [info._replace(url=info.url[2:]) for info in found]
    # Where a file and a directory share a name, it stands for the file.
    by_url = {info.url: info for info in sorted(found, key=lambda info: not info.is_dir)}
    return sorted(by_url.values())


def _level(route: Route, base: str, start: str, segment: str) -> list[FileInfo]:
    matches = re.compile(fnmatch.translate(segment)).match
    skip = len(base)
    return [
        info for info in route(base).scandir(base, start) if matches(info.url[skip:].rstrip("/"))
    ]


def _deep(route: Route, base: str, segments: Sequence[str]) -> list[FileInfo]:
    matches, skip = _DeepPattern(segments).matches, len(base)
    entries = with_directories(base, route(base).tree(base))
    return [info for info in entries if matches(info.url[skip:].removesuffix("/"))]
