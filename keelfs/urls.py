"""URLs as plain strings. Only `to_url` changes a name: a leading `~/`, and escapes in `file://`."""

import functools
import os
import re
from collections.abc import Iterable
from typing import TypeAlias
from urllib.parse import quote, unquote_to_bytes

from keelfs.errors import invalid_url

URL: TypeAlias = str | os.PathLike[str]

SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+._-]*")
VERSION_QUERY = "?versionId="
"""Where s3fs's paths name a version. In keelfs's own URLs it is part of a name."""

# Other spellings of the built-in schemes: Hadoop's, and those of the fsspec face.
ALIASES = dict.fromkeys(("s3a", "s3n", "keel+s3", "keel+s3a", "keel+s3n"), "s3")
ALIASES |= dict.fromkeys(("gcs", "keel+gs", "keel+gcs"), "gs")
ALIASES |= dict.fromkeys(("abfs", "abfss", "keel+az", "keel+abfs", "keel+abfss"), "az")
ALIASES |= {"keel+file": "file", "keel+local": "file", "keel+memory": "memory", "keel+ram": "ram"}

_KNOWN = r"(?i:(?:keel\+)?(?:s3[an]?|gc?s|az|abfss?|hf|https?|file|memory))"
# Each matches up to the end of a name that is a mistake, unless a local file really has it.
_MISTAKES = {
    rf"{_KNOWN}(:(?!/)[^/]*|;?(?=//))": "Malformed URL: the scheme must be followed by ://",
    rf"(?!\./)[^:]*/{_KNOWN}:(?=/)": "A URL has been joined to a local path, as by abspath",
    r"""(\s+|\s*["'`<])[~.]*(?=/)""": "The path starts with a blank or a quote",
    r"\$([A-Z_][A-Z0-9_]+|\{\w+\}|\(\w+\))(?=/|$)": "Variables in a path are not expanded",
    r"arn:aws[^/]*": "This is an ARN; write s3://bucket/key",
    r"[\w.-]+@[\w.-]+:[^/]*": "This is a path for scp; write sftp://user@host/path",
    r"[A-Za-z]:\\[^/]*": "This is a path on Windows",
    r"~[a-z_][\w.-]*(?=/)": "Only ~/ is expanded, not the home of another user",
}
_CONSOLE = r"https://([\w.-]+\.)?(console\.(aws\.amazon|cloud\.google)|portal\.azure)\.com/"


def to_url(location: URL) -> str:
    """Return the string form of a URL, an `os.PathLike` or a `keelfs.Path`, as a person means it.

    A local name that exists is always taken as it is, since a listing may have given it.
    """
    url = location if type(location) is str else to_text(location)
    if ":" in url:
        if url.startswith(("s3://", "memory://", "gs://", "az://")):
            return url
    elif url[:1] == "/" or (url[:1].isalnum() and "//" not in url):
        return url
    scheme, path = split_scheme(url)
    if not scheme:
        return _checked(_at_home(url) if url.startswith("~") else url)
    if "%" in path and scheme.lower() == "file://":
        return _unescaped(url, path.removeprefix("localhost"))
    if scheme == "https://" and re.match(_CONSOLE, url):
        raise invalid_url(url, "This is a page of a web console; write s3://bucket/key or the like")
    return url


def _at_home(path: str) -> str:
    first, _, rest = path.partition("/")
    if first != "~" or os.path.lexists(first):
        return path
    if not os.path.normpath("/" + rest).strip("/"):
        # Whoever deletes a stray `~` a second time must not lose their home.
        raise invalid_url(path, "A bare '~' is not expanded; write the home directory's path")
    return os.path.expanduser(path)


@functools.cache
def _mistake_pattern() -> re.Pattern[str]:
    return re.compile("|".join(_MISTAKES))


def _checked(path: str) -> str:
    if (found := _mistake_pattern().match(path)) and not os.path.lexists(found[0]):
        reason = next(reason for each, reason in _MISTAKES.items() if re.match(each, path))
        raise invalid_url(path, f"{reason} (start a local path of that very name with ./)")
    return path


def _unescaped(url: str, path: str) -> str:
    """Undo `as_uri()`. The result is a plain path, so that it is never decoded twice."""
    names = path.split("/")
    for index, name in enumerate(names):
        plain, above = os.fsdecode(unquote_to_bytes(os.fsencode(name))), "/".join(names[:index])
        if plain in (name, ".", "..") or "/" in plain or os.path.lexists(f"{above}/{name}"):
            continue
        if quote(os.fsencode(plain)) == name or os.path.lexists(f"{above}/{plain}"):
            names[index] = plain
    return url if names[0] or names == path.split("/") else "/".join(names)


def to_text(location: URL) -> str:
    """As `to_url`, for a name or a pattern that does not begin a path."""
    if type(location) is str:
        return location
    # A remote `keelfs.Path` refuses `os.fspath`, so that it never passes for a local one.
    own: str | None = getattr(location, "__keelfs_url__", None)
    return own or os.fsdecode(location)


def to_urls(locations: Iterable[URL]) -> list[str]:
    """As `to_url`, for several."""
    if isinstance(locations, str | bytes | os.PathLike):
        raise TypeError("Expected several URLs; put a single one in a list")
    return [to_url(location) for location in locations]


def usual_scheme(scheme: str) -> str:
    """Return a scheme in lower case, or the one that it is another spelling of."""
    scheme = scheme.lower()
    return ALIASES.get(scheme, scheme)


def scheme_of(url: str) -> str:
    """Return the scheme in its usual spelling; a plain path has the scheme `file`."""
    head, colon, rest = url.partition(":/")
    if not colon or "/" in head:
        if not url:
            raise invalid_url(url, "The URL is empty")
        return "file"
    named = SCHEME.fullmatch(head)
    if rest.startswith("/"):
        if not named:
            raise invalid_url(url, f"Malformed URL: {head!r} is not a scheme{_stray(head)}")
        return usual_scheme(head)
    if named:
        raise invalid_url(
            url,
            f"Malformed URL: '{head}:' needs two slashes (pathlib.Path drops one; "
            f"write './{head}:' for a local directory of that name)",
        )
    return "file"


def _stray(head: str) -> str:
    named = SCHEME.search(head)
    return f"; remove the {head.replace(named[0], '', 1)!r}" if named else ""


def split_scheme(url: str) -> tuple[str, str]:
    """Split into `scheme://` (empty for a plain path) and the rest."""
    head, marker, rest = url.partition("://")
    return (head + marker, rest) if marker and "/" not in head else ("", url)


def as_directory(url: str) -> str:
    """Return what the URLs of a directory's entries start with."""
    return url if url.endswith("/") else url + "/"


def without_slash(url: str) -> str:
    """Drop a final slash, unless it ends a root or an empty name, as in `/` and `a//`."""
    return url[:-1] if url[-1:] == "/" and url[-2:-1] not in ("", "/") else url


def join(url: str, *names: str) -> str:
    """Append names. Unlike in `os.path.join`, a leading slash does not start afresh."""
    for name in names:
        url = as_directory(url) + name
    return url


def basename(url: str) -> str:
    """Return the last name, ignoring one trailing slash."""
    return split_scheme(url)[1].removesuffix("/").rpartition("/")[2]


def parent(url: str) -> str:
    """Return the directory that holds `url`. A root is its own parent."""
    scheme, path = split_scheme(url)
    head, slash, _ = path.removesuffix("/").rpartition("/")
    if not slash:
        return (scheme + path if path == "/" else scheme) or "."
    return scheme + (head if head and not head.endswith("/") else head + "/")


def is_within(url: str, directory: str) -> bool:
    """Tell whether `url` is `directory` or lies below it, going by their text."""
    return as_directory(url).startswith(as_directory(directory))
