"""`glob`: list only what can match."""

import fnmatch
import functools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from keelfs import tasks, urls
from keelfs.cache import Mount
from keelfs.errors import is_absence
from keelfs.filesystems import FileInfo
from keelfs.filesystems.rules import tree_order

_MAGIC = re.compile(r"[*?]|\[.+?\]", re.DOTALL)
_ESCAPED = re.compile(r"\[([*?\[])\]")
_DEEP = "**"

Route = Callable[[str], Mount]


def is_pattern(text: str) -> bool:
    """Tell whether `glob` would take any of this text, up to an HTTP query, as a wildcard."""
    if text.lower().startswith(("http://", "https://")):
        text = re.split("[?#]", text, maxsplit=1)[0]
    return any(map(_MAGIC.search, text.split("/")))


def _literal_start(segment: str) -> tuple[str, bool]:
    """The text that every match starts with, and whether that is the whole segment."""
    text, position = "", 0
    while magic := _MAGIC.search(segment, position):
        text += segment[position : magic.start()]
        if not (escaped := _ESCAPED.match(segment, magic.start())):
            return text, False
        text, position = text + escaped[1], escaped.end()
    return text + segment[position:], True


def _literal_part(segment: str) -> str:
    """Some text that every match holds. A manifest skips the names that lack it."""
    return max(re.split(r"[*?]|\[.*\]", segment, flags=re.DOTALL), key=len)


def bare_names(mount: Mount, url: str) -> tuple[list[str], list[str]] | None:
    """A directory's subdirectories and files, where that is quicker than describing them."""
    # With the cache on, a listing is to fill it.
    if mount.enabled or (names := mount.backend.names(url)) is None:
        return None
    mount.count_request()
    return names


def _undescribed(base: str, names: Iterable[str], is_dir: bool) -> list[FileInfo]:
    return [FileInfo(base + name, 0, 0, is_dir, None) for name in names]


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

    def search(self, mount: Mount, root: str) -> list[FileInfo] | None:
        """Find the matches by `bare_names`; None if the backend has none."""
        found, pending, last = [], [(root, self._start)], self._matchers[-1]
        while pending:
            base, states = pending.pop()
            try:
                names = bare_names(mount, base)
            except (FileNotFoundError, NotADirectoryError):  # deleted since its parent was listed
                continue
            if names is None:
                return None
            if self._end - 1 in states:
                found += _undescribed(base, filter(last, names[0]), True)
                found += _undescribed(base, filter(last, names[1]), False)
            for name in names[0]:
                if not mount.backend.is_link(base + name):
                    pending.append((f"{base}{name}/", self._step(states, name)))
        return found


def full_match(path: str, pattern: str) -> bool:
    """As pathlib's `full_match`, whose regular expression takes exponential time."""
    names, segments = path.split("/"), pattern.split("/")
    reached = {0}  # how many names the segments so far can stand for
    for index, segment in enumerate(segments, 1):
        if segment != _DEEP:
            matches = re.compile("." if segment == "*" else fnmatch.translate(segment), re.S).match
            reached = {count + 1 for count in reached - {len(names)} if matches(names[count])}
        elif index == len(segments):
            return min(reached) < len(names)
        else:
            # It takes no empty name by itself, such as that before a root's slash.
            first = min(reached)
            reached.update(range(first + 1 + (names[first : first + 1] == [""]), len(names)))
        if not reached:
            return False
    return len(names) in reached


def glob(route: Route, pattern: str, *, describe: bool) -> list[FileInfo]:
    """Return the sorted matches. Unless `describe`, only `url` and `is_dir` need be right."""
    scheme, path = urls.split_scheme(pattern)
    directories_only = path.endswith("/") and path != "/"
    segments = (path[:-1] if directories_only else path).split("/")
    # A relative pattern is listed under "./", which the results then drop.
    relative = not scheme and not path.startswith("/")
    backend = (mount := route(pattern)).backend

    def attempt(work: Callable[[str], Iterable[FileInfo]], bases: list[str]) -> list[FileInfo]:
        def tolerant(base: str) -> list[FileInfo]:
            try:
                return list(work(base))
            except OSError as error:
                if is_absence(error):
                    return []
                raise

        limit = 1 if mount.manifest else min(backend.parallelism, len(bases) or 1)
        return [info for found in tasks.parallel_map(tolerant, bases, limit) for info in found]

    bases = ["./" if relative else scheme]  # each is empty or ends in a slash
    found: list[FileInfo] = []
    for index, segment in enumerate(segments):
        last = index == len(segments) - 1
        start, literal = _literal_start(segment)
        if segment == _DEEP:
            found = attempt(functools.partial(_deep, route, segments[index:], describe), bases)
            break
        if literal and not last:
            bases = [f"{base}{start}/" for base in bases]
        elif literal:
            names = [base + start + "/" * directories_only for base in bases]
            found = attempt(lambda url: [route(url).stat(url, fresh=True)], names)
        else:
            found = attempt(
                functools.partial(_level, route, start, segment, describe and last), bases
            )
            bases = [tree_order(info) for info in found if info.is_dir]
    if directories_only:
        found = [info._replace(url=tree_order(info)) for info in found if info.is_dir]
    if relative:
        found = [info._replace(url=info.url[2:]) for info in found]
    if backend.capabilities.flat or not backend.capabilities.directories:
        # A name that a file and a directory share stands for the file.
        files = {info.url for info in found if not info.is_dir}
        found = [info for info in found if not info.is_dir or info.url not in files]
    return sorted(found)


def _level(route: Route, start: str, segment: str, describe: bool, base: str) -> list[FileInfo]:
    mount, matches = route(base), re.compile(fnmatch.translate(segment)).match
    if not describe and (names := bare_names(mount, base)) is not None:
        directories, files = (filter(matches, each) for each in names)
        return _undescribed(base, directories, True) + _undescribed(base, files, False)
    skip = len(base)
    entries: Iterable[FileInfo] = (
        mount.manifest.search(base, start, _literal_part(segment), details=describe)
        if mount.manifest
        else mount.scandir(base, start)
    )
    return [info for info in entries if matches(info.url[skip:].rstrip("/"))]


def _deep(route: Route, segments: Sequence[str], describe: bool, base: str) -> list[FileInfo]:
    mount, pattern, skip = route(base), _DeepPattern(segments), len(base)
    if not describe and (found := pattern.search(mount, base)) is not None:
        return found
    part = max(map(_literal_part, segments), key=len)
    entries = with_directories(
        base,
        mount.manifest.search(base, part=part, deep=True, details=describe)
        if mount.manifest
        else mount.tree(base),
    )
    return [info for info in entries if pattern.matches(info.url[skip:].removesuffix("/"))]
