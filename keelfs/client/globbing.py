"""`glob`: list only what can match.

Entries are passed around as keys: URLs that end in a slash for a directory, as by `tree_order`.
"""

import fnmatch
import functools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from keelfs import tasks, urls
from keelfs.cache import Mount
from keelfs.errors import is_absence
from keelfs.filesystems import FileInfo
from keelfs.filesystems.rules import tree_order

_MAGIC = re.compile(r"[*?]|\[.+?\]", re.DOTALL)
_ESCAPED = re.compile(r"\[([*?\[])\]")
_DEEP = "**"
_IMPLIED_DIRECTORY = FileInfo("", 0, 0, True, None)

Route = Callable[[str], Mount]
# Collects the description of each match, by its key. None if only URLs are wanted.
_Described = dict[str, FileInfo] | None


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


def _keys(base: str, names: tuple[list[str], list[str]], matches: Any) -> list[str]:
    directories, files = (filter(matches, each) for each in names)
    return [f"{base}{name}/" for name in directories] + [base + name for name in files]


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
        self._start = self._close({0})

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

    def select(self, root: str, keys: Iterable[str]) -> Iterator[str]:
        """Yield the matches among a tree's sorted keys and the directories that they imply."""
        directory, states, last = root, self._start, self._matchers[-1]
        above: list[tuple[str, set[int]]] = []
        for key in keys:
            while not key.startswith(directory) and above:
                directory, states = above.pop()
            while (slash := key.find("/", start := len(directory))) >= 0:
                above.append((directory, states))
                directory, states = key[: slash + 1], self._step(states, key[start:slash])
                if self._end in states:
                    yield directory
            if start < len(key) and self._end - 1 in states and (not last or last(key, start)):
                yield key

    def search(self, mount: Mount, root: str) -> list[str] | None:
        """Find the matches by `bare_names`; None if the backend has none."""
        found, pending = [], [(root, self._start)]
        while pending:
            base, states = pending.pop()
            try:
                names = bare_names(mount, base)
            except (FileNotFoundError, NotADirectoryError):  # deleted since its parent was listed
                continue
            if names is None:
                return None
            if self._end - 1 in states:
                found += _keys(base, names, self._matchers[-1])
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


def glob_entries(route: Route, pattern: str) -> list[FileInfo]:
    """Describe the sorted matches."""
    described: dict[str, FileInfo] = {}
    start = "./" if _is_relative(pattern) else ""
    found = []
    for url in glob(route, pattern, described):
        info = described.get(start + url) or described[f"{start}{url}/"]
        found.append(info if info.url == url else info._replace(url=url))
    return found


def _is_relative(pattern: str) -> bool:
    """Such a pattern is listed under "./", which the results then drop."""
    return not urls.split_scheme(pattern)[0] and not pattern.startswith("/")


def glob(route: Route, pattern: str, described: _Described = None) -> list[str]:
    """Return the URLs of the matches, sorted."""
    scheme, path = urls.split_scheme(pattern)
    directories_only = path.endswith("/") and path != "/"
    segments = (path[:-1] if directories_only else path).split("/")
    relative, mount = _is_relative(pattern), route(pattern)

    def attempt(work: Callable[[str], Iterable[str]], bases: list[str]) -> list[str]:
        def tolerant(base: str) -> list[str]:
            try:
                return list(work(base))
            except OSError as error:
                if is_absence(error):
                    return []
                raise

        limit = 1 if mount.manifest else min(mount.backend.parallelism, len(bases) or 1)
        return [key for found in tasks.parallel_map(tolerant, bases, limit) for key in found]

    bases = ["./" if relative else scheme]  # each is empty or ends in a slash
    found: list[str] = []
    for index, segment in enumerate(segments):
        last = index == len(segments) - 1
        start, literal = _literal_start(segment)
        if segment == _DEEP:
            found = attempt(functools.partial(_deep, route, segments[index:], described), bases)
            break
        if literal and not last:
            bases = [f"{base}{start}/" for base in bases]
        elif literal:
            names = [base + start + "/" * directories_only for base in bases]
            found = attempt(
                lambda url: _noted([route(url).stat(url, fresh=True)], described), names
            )
        else:
            level = functools.partial(_level, route, start, segment, described if last else None)
            found = attempt(level, bases)
            bases = [] if last else [key for key in found if key[-1] == "/"]
    directories = [key for key in found if key[-1] == "/"]
    if directories_only:
        found = directories
    elif directories:
        found = [key for key in found if key[-1] != "/"]
        # A name that a file and a directory share stands for the file.
        found += set(map(urls.without_slash, directories)).difference(found)
    found.sort()
    return [url[2:] for url in found] if relative else found


def _noted(entries: Iterable[FileInfo], described: _Described) -> list[str]:
    by_key = {tree_order(info): info for info in entries}
    if described is not None:
        described.update(by_key)
    return list(by_key)


def _level(route: Route, start: str, segment: str, described: _Described, base: str) -> list[str]:
    mount, matches = route(base), re.compile(fnmatch.translate(segment)).match
    manifest, part, skip = mount.manifest, _literal_part(segment), len(base)
    if described is None:
        if manifest:
            keys = manifest.keys(base, start, part)
            return [key for key in keys if matches(key[skip:].rstrip("/"))]
        if (names := bare_names(mount, base)) is not None:
            return _keys(base, names, matches)
    entries = manifest.search(base, start, part) if manifest else mount.scandir(base, start)
    return _noted((info for info in entries if matches(info.url[skip:].rstrip("/"))), described)


def _deep(route: Route, segments: Sequence[str], described: _Described, base: str) -> list[str]:
    mount, pattern = route(base), _DeepPattern(segments)
    manifest, part = mount.manifest, max(map(_literal_part, segments), key=len)
    if described is None:
        if manifest:
            return list(pattern.select(base, manifest.keys(base, part=part, deep=True)))
        if (found := pattern.search(mount, base)) is not None:
            return found
    entries = manifest.search(base, part=part, deep=True) if manifest else mount.tree(base)
    found, latest = [], _IMPLIED_DIRECTORY
    for key in pattern.select(base, (tree_order(latest := info) for info in entries)):
        found.append(key)
        if described is not None:
            described[key] = latest if tree_order(latest) == key else _IMPLIED_DIRECTORY
    return found
