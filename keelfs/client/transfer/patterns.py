"""`include` and `exclude`. A pattern means what its writer meant, or is refused."""

import copy
import fnmatch
import os
import re
from collections.abc import Callable, Iterable, Sequence

from keelfs import urls
from keelfs.client.routing import Routing
from keelfs.errors import redact
from keelfs.filesystems import FileInfo
from keelfs.urls import URL, to_url

Patterns = URL | Iterable[URL]
Matcher = Callable[[Sequence[str]], bool]

_BRACKETS = re.compile(r"\[!?\]?[^\]]*\]")
_ONE_EACH = "give each pattern by itself"
# What other tools give a meaning to. Taken as text, it would match nothing and protect nothing.
_FOREIGN = (
    (r"\\", "separate names with /"),
    (r"\{.*\.\..*\}|[,;|\n\0]|\s\*\.|/\*+\s", _ONE_EACH),
    (r"^\s|\s$|\s/|/\s|^[-+] ", "it has a stray space"),
    (r"""^(["'`]).*\1$""", "the quotes are part of it"),
    (r"^[!^]|\$$|\.\+|\(\?", "it is neither negated nor a regular expression"),
    (r"^\$\w+/|\$[{(]", "variables are not expanded"),
    (r"(^|/)\.\.(/|$)", "it cannot lead out with .."),
)
# Stands for whatever a `*` may be: no name has it, and no row of `?` is as long.
_ANYTHING = "\0" * 256


def _refusal(text: str, reason: str) -> ValueError:
    return ValueError(f"Cannot use the pattern {redact(text)!r}: {reason}")


def _names(text: str) -> list[str]:
    return [name for name in text.split("/") if name not in ("", ".")]


def _glob(text: str) -> Callable[[str], object]:
    # Only `*` may match a slash.
    text = re.sub(_BRACKETS.pattern + r"|(\?)", lambda m: "[!/]" if m[1] else m[0], text)
    return re.compile(fnmatch.translate(text.replace("[^", "[!")).replace("[^", "(?!/)[^")).match


def _is_deep(name: str) -> bool:
    return len(name) > 1 and not name.strip("*")


def _from_root(names: Sequence[str]) -> Matcher:
    """Match a path, or a directory above it."""
    # With a slash on both sides of every name, a `*` between two names is any number of names.
    parts = ["*" if _is_deep(name) else f"/{name}/" for name in names]
    match = _glob("".join(parts) + ("/*" if _is_deep(names[-1]) else "*"))
    return lambda path: bool(match("/" + "//".join(path) + "/"))


def _anywhere(name: str) -> Matcher:
    match = _glob(name)
    return lambda path: any(map(match, path))


class _Pattern:
    def __init__(self, client: Routing, text: str, roots: Sequence[str]) -> None:
        self.text = text
        below = _below_roots(client, text, roots)
        for each in below or [text]:
            _check(text, each)
        self.names = _names(below[0] if below else text)
        self.anchored = bool(below) or text.startswith(("/", "./")) or len(self.names) > 1
        self._readings: list[Matcher] = []
        # A name may really hold brackets, and a key an empty name.
        for each in {*below, text, text.replace("[", "[[]")}:
            for names in {tuple(_names(each)), tuple(each.rstrip("/").split("/"))}:
                self._readings.append(_from_root(names))
                if not self.anchored and len(names) == 1:
                    self._readings.append(_anywhere(names[0]))
        self._guesses = {} if below else _guesses(text, roots)
        self.has_matched = False
        self.near_miss: str | None = None

    def matches(self, path: Sequence[str]) -> bool:
        return any(reading(path) for reading in self._readings)

    def meet(self, path: Sequence[str]) -> bool:
        """As `matches`, for a path of the trees."""
        matched = self.matches(path)
        self.has_matched |= matched
        return matched

    def note_miss(self, path: Sequence[str]) -> None:
        """Note a path that a match would have treated otherwise."""
        if not self.has_matched and not self.near_miss:
            self.near_miss = next(
                (text for text, fits in self._guesses.items() if fits(path)), None
            )


def _check(text: str, path: str) -> None:
    if not _names(path):
        raise _refusal(text, "it names nothing below the root")
    if "[[:" in path or "(?!)" in fnmatch.translate(path):
        raise _refusal(text, "write a set of characters as in [a-z0-9]")
    plain = _BRACKETS.sub("_", path)
    for foreign, reason in _FOREIGN:
        if re.search(foreign, plain):
            raise _refusal(text, f"{reason}; a character in brackets stands for itself")


def _real_directory(client: Routing, url: str) -> str:
    return urls.as_directory(client.backend(url).resolve(url))


def _below_roots(client: Routing, text: str, roots: Sequence[str]) -> list[str]:
    """For a URL or a whole local path, what is left of it below each root that it lies under."""
    whole = os.path.expanduser(text) if re.match(r"~[\w.-]*/", text) else text
    scheme, path = urls.split_scheme(whole)
    if "\0" in whole or not (scheme or path.startswith(("/", "../"))):
        return []
    names = path.split("/")
    below: dict[str, str] = {}
    for depth in range(1, len(names) + 1):
        start = scheme + "/".join(names[:depth]) + "/"
        if (real := _real_directory(client, start)) in roots:
            below.setdefault(real, "/".join(names[depth:]))
    if not below and not text.startswith("/"):
        raise _refusal(text, "it lies under neither the source nor the target")
    return list(below.values())


def _guesses(text: str, roots: Sequence[str]) -> dict[str, Matcher]:
    """What else the writer may have meant: a list, or a path from somewhere above a root."""
    names = _names(text)
    others = [_names(word) for word in text.split()] if " " in text else []
    if text.startswith("*/"):
        others.append(names[1:])
    for root in map(_names, roots):
        for depth in range(1, len(names)):
            start = [name for name in names[:depth] if name != "**"]
            ends_root = all(map(fnmatch.fnmatchcase, reversed(root), reversed(start)))
            if ends_root and "".join(start).strip("*"):
                others.append(names[depth:])
    return {
        "/".join(other): _from_root(["**", *other] if len(other) == 1 else other)
        for other in others
        if "".join(other).strip("*")
    }


class Selection:
    """Patterns for paths below the roots. `*` crosses `/`, and excluding wins."""

    def __init__(
        self, client: Routing, include: Patterns, exclude: Patterns, roots: Iterable[str]
    ) -> None:
        real_roots = [_real_directory(client, root) for root in roots if include or exclude]

        def parse(given: Patterns) -> list[_Pattern]:
            several = [given] if isinstance(given, str | bytes | os.PathLike) else given or ()
            return [_Pattern(client, to_url(each), real_roots) for each in several]

        self._above: list[str] = []
        self._include, self._exclude = parse(include), parse(exclude)
        for wanted in self._include:
            sample = [name.replace("*", _ANYTHING) for name in wanted.names]
            samples = [sample] if wanted.anchored else [sample, [_ANYTHING, *sample]]
            for unwanted in self._exclude:
                if all(map(unwanted.matches, samples)):
                    reason = f"it rules out all that {redact(wanted.text)!r} includes"
                    advice = "excluding wins, and including leaves out the rest by itself"
                    raise _refusal(unwanted.text, f"{reason}; {advice}")

    def below(self, name: str) -> "Selection":
        """Return the same selection, for the paths in one directory of the root."""
        inner = copy.copy(self)
        inner._above = [*self._above, name]
        return inner

    def __bool__(self) -> bool:
        return bool(self._include or self._exclude)

    def enters(self, directory: str) -> bool:
        """Whether anything below a directory is not excluded."""
        names = [*self._above, *directory.split("/"), ""]  # only a bare `*` matches the empty name
        return not any(pattern.meet(names) for pattern in self._exclude)

    def takes(self, path: str) -> bool:
        """Whether a path is to be copied. A directory's ends in a slash."""
        if not self:
            return True
        names = self._above + path.split("/")
        included = sum(pattern.meet(names) for pattern in self._include) or not self._include
        if sum(pattern.meet(names) for pattern in self._exclude):
            return False
        for pattern in self._exclude if included else self._include:
            pattern.note_miss(names)
        return bool(included)

    def admits(self, info: FileInfo) -> bool:
        """Whether an entry of the root is to be copied or, if it is a directory, looked into."""
        return self.enters(info.name) if info.is_dir else self.takes(info.name)

    def check_understood(self) -> None:
        """Once `takes` has seen every path, refuse a pattern that has only just missed."""
        for pattern in (*self._include, *self._exclude):
            if pattern.near_miss and not pattern.has_matched:
                reason = f"it matches nothing, where {pattern.near_miss!r} would"
                raise _refusal(pattern.text, f"{reason}; a whole path or URL is taken as it is")
