"""TensorFlow's paths and glob patterns, in the client's terms."""

import errno
import os
import re
import string
from typing import TypeAlias

from keelfs import urls
from keelfs.client import default_client, stat_or_none
from keelfs.filesystems import FileInfo
from keelfs.gfile.errors import failure

Name: TypeAlias = str | bytes | os.PathLike[str]

_WILD = re.compile(r"[*?\[\\]")
_TOKEN = re.compile(
    r"\\(?P<escaped>.)|(?P<stars>\*+)"
    r"|\[(?P<negated>[!^]?+)(?P<members>\]?+(?:\[:\w+:\]|\\.|[^\]\\])*+)\]|.",
    re.DOTALL,
)
_MEMBER = re.compile(r"\[:(\w+):\]|(?:\\(.)|(.))(?:-(?:\\(.)|(.)))?", re.DOTALL)
_CLASSES = {
    "alnum": string.ascii_letters + string.digits,
    "alpha": string.ascii_letters,
    "blank": " \t",
    "cntrl": "".join(map(chr, [*range(1, 32), 127])),
    "digit": string.digits,
    "graph": "".join(map(chr, range(33, 127))),
    "lower": string.ascii_lowercase,
    "print": "".join(map(chr, range(32, 127))),
    "punct": string.punctuation,
    "space": string.whitespace,
    "upper": string.ascii_uppercase,
    "xdigit": string.hexdigits,
}
_NEVER_MATCHES = "[\0]"


def text_of(name: Name) -> str:
    """Return a path as it was written."""
    return os.fsdecode(name) if isinstance(name, bytes) else urls.to_url(name)


def url_of(name: Name) -> str:
    """Return the URL to give the client. TensorFlow tidies a plain path by its text alone."""
    url = name if type(name) is str else text_of(name)
    if not url:
        raise failure(errno.ENOENT, url)
    if (url[-1] == "/" or "/." in url) and ":/" not in url:
        tidy = os.path.normpath(url)
        # A name `~` below the working directory must not become the home directory.
        return "./" + tidy if tidy[0] == "~" != url[0] else tidy
    return url


def is_local(url: str) -> bool:
    """Tell whether a URL is on the local filesystem."""
    return urls.scheme_of(url) == "file"


def stat_now(url: str) -> FileInfo | None:
    """Describe what has a name, if anything does, and never from the cache."""
    return stat_or_none(default_client(), url, fresh=True)


def split_pattern(pattern: str) -> tuple[str, list[str]]:
    """Split into the directory before the first wildcard, and the segments from there on."""
    if not (wild := _WILD.search(pattern)):
        return pattern, []
    cut = pattern.rfind("/", 0, wild.start()) + 1
    return pattern[:cut] or "./", pattern[cut:].removesuffix("/").split("/")


def to_fnmatch(segment: str) -> str:
    """Rewrite one segment. TensorFlow has backslash escapes and `[^...]`, and no `**`."""
    return _TOKEN.sub(_rewrite, segment)


def _rewrite(token: re.Match[str]) -> str:
    if token["stars"]:
        return "*"
    if token["members"] is not None:
        return _bracket(token["members"], negated=bool(token["negated"]))
    if token[0] == "?":
        return "?"
    if token[0] == "\\":  # it escapes nothing
        return _NEVER_MATCHES
    literal = token["escaped"] or token[0]
    return f"[{literal}]" if literal in "*?[" else literal


def _bracket(members: str, *, negated: bool) -> str:
    plain: set[str] = set()
    wide = ""
    for name, escaped_low, low, escaped_high, high in _MEMBER.findall(members):
        if name:
            if name not in _CLASSES:
                return _NEVER_MATCHES
            plain.update(_CLASSES[name])
            continue
        first = ord(escaped_low or low)
        last = ord(escaped_high or high or chr(first))
        plain.update(map(chr, range(first, min(last, 127) + 1)))
        if last >= max(first, 128):
            wide += f"{chr(max(first, 128))}-{chr(last)}"
    # fnmatch has no escapes, so the place of `]`, `!` and `-` is what makes them literal. NUL is
    # in no name: it keeps `!` from coming first, and the set from being empty.
    start, end = "]" * ("]" in plain), "-" * ("-" in plain)
    return f"[{'!' * negated}{start}\0{''.join(sorted(plain - set(']-/')))}{wide}{end}]"
