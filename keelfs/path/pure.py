"""The part of `Path` that needs no I/O."""

import fnmatch
import functools
import itertools
import operator
import os
import posixpath
import urllib.parse
from typing import Any, Self

from pathlib_abc import JoinablePath

from keelfs import urls
from keelfs.client import Client, shared_client
from keelfs.client.globbing import full_match
from keelfs.errors import redact
from keelfs.urls import URL

# These have the directory rules of POSIX and no host. Any other URL keeps its names as written.
_TREES = ("memory://", "ram://", "keel+memory://", "keel+ram://")
_LOCAL = ("file://", "keel+file://", "keel+local://")


def _tidy(url: str) -> str:
    """Spell a local or memory path as pathlib does."""
    scheme, path = urls.split_scheme(url)
    scheme = scheme.lower()
    if scheme in _LOCAL and path.startswith(("/", "localhost/")):
        scheme, path = "", path.removeprefix("localhost")
    if scheme and scheme not in _TREES:
        return scheme + path
    names = [name for name in path.split("/") if name and name != "."]
    return (scheme or "/" * path.startswith("/")) + "/".join(names) or "."


def _unaliased(url: str) -> str:
    """The URL with its scheme in the usual spelling, for comparing."""
    scheme, marker, rest = url.partition("://")
    return urls.ALIASES[scheme] + marker + rest if marker and scheme in urls.ALIASES else url


def _split_anchor(url: str) -> tuple[str, str]:
    """Split into the anchor and the names, without a final slash."""
    scheme, path = urls.split_scheme(url)
    if not scheme:
        return ("/", path[1:]) if path.startswith("/") else ("", "" if path == "." else path)
    if scheme in _TREES or not path:
        return scheme, path
    host, _, key = path.partition("/")
    return f"{scheme}{host}/", key


def _parts(url: str) -> tuple[str, ...]:
    anchor, path = _split_anchor(url)
    names = path.removesuffix("/").split("/") if path else []
    return (anchor, *names) if anchor else tuple(names)


def _join(url: str, segment: str) -> str:
    if urls.split_scheme(segment)[0]:
        return segment
    if segment.startswith("/"):  # it starts afresh, but never leaves its bucket
        return (_split_anchor(url)[0] or "/") + segment[1:]
    if segment in ("", "."):
        return url
    return urls.as_directory(url) + segment


class _Parser:
    """What pathlib-abc needs to take a URL apart."""

    sep = "/"
    altsep = None
    splitext = staticmethod(posixpath.splitext)
    normcase = staticmethod(str)

    @staticmethod
    def split(url: str) -> tuple[str, str]:
        return (urls.parent(url), urls.basename(url)) if _split_anchor(url)[1] else (url, "")


@functools.total_ordering
class PurePath(JoinablePath):  # type: ignore[misc]
    """A URL and the client that serves it. Paths are equal when their URLs are."""

    __slots__ = ("__keelfs_url__", "_client")
    _client: Client
    parser = _Parser

    def __init__(self, *segments: URL, client: Client | None = None, **settings: Any) -> None:
        if client is not None and settings:
            raise TypeError("Give either a client or settings, not both")
        url, inherited = ".", None
        for segment in segments:
            if isinstance(segment, bytes):
                raise TypeError("A path is made of text, not bytes")
            text = urls.to_text(segment)
            if isinstance(segment, PurePath) and (inherited is None or "://" in text):
                inherited = segment._client
            if "//" in text and (url == "." or urls.split_scheme(text)[0]):
                text = urls.to_url(text)  # while it still has its scheme and both slashes
            url = _join(url, text)
        url = _tidy(url)
        if url == "~" or url.startswith("~/"):
            if not urls.to_text(segments[0]).startswith("~"):  # it is a name below "."
                url = "./" + url
            elif url != "~":  # now, since some of the path's calls go straight to `os`
                url = urls.to_url(url)
        self.__keelfs_url__ = url
        self._client = client or (None if settings else inherited) or shared_client(**settings)

    @classmethod
    def _exactly(cls, url: str, client: Client) -> Self:
        path = cls.__new__(cls)
        path.__keelfs_url__, path._client = url, client
        return path

    @property
    def client(self) -> Client:
        """The client that serves this path."""
        return self._client

    @property
    def is_local(self) -> bool:
        """Whether the path is on the local filesystem."""
        url = self.__keelfs_url__
        return not url.startswith("s3://") and (":/" not in url or urls.scheme_of(url) == "file")

    def with_segments(self, *segments: URL) -> Self:
        """Return another path, served by the same client."""
        return type(self)(*segments, client=self._client)

    def joinpath(self, *segments: URL) -> Self:
        """Append names. A URL starts afresh, and a leading `/` starts at the anchor."""
        return type(self)(self, *segments)

    def __truediv__(self, segment: URL) -> Self:
        return self.joinpath(segment) if isinstance(segment, str | os.PathLike) else NotImplemented

    def __rtruediv__(self, segment: URL) -> Self:
        is_path = isinstance(segment, str | os.PathLike)
        return type(self)(segment, self) if is_path else NotImplemented

    def __str__(self) -> str:
        return self.__keelfs_url__

    __vfspath__ = as_posix = __str__

    def __fspath__(self) -> str:
        if not self.is_local:
            raise TypeError(f"{self!r} is not a local path; use its methods, or str() for the URL")
        return self.__keelfs_url__

    def __bytes__(self) -> bytes:
        return os.fsencode(self)

    def __repr__(self) -> str:
        return f"keelfs.Path({redact(self.__keelfs_url__)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return self._exactly, (self.__keelfs_url__, self._client)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def _key(self) -> tuple[str, str]:
        return _split_anchor(_unaliased(self.__keelfs_url__))

    def _usual_parts(self) -> tuple[str, ...]:
        return _parts(_unaliased(self.__keelfs_url__))

    def __eq__(self, other: object) -> bool:
        return self._key() == other._key() if isinstance(other, PurePath) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._key())

    def __lt__(self, other: object) -> bool:
        if not isinstance(other, PurePath):
            return NotImplemented
        return (self._usual_parts(), self._key()) < (other._usual_parts(), other._key())

    @property
    def anchor(self) -> str:
        """The drive and the root: `/`, `s3://bucket/`, `memory://`, or nothing."""
        return _split_anchor(self.__keelfs_url__)[0]

    @property
    def drive(self) -> str:
        """The anchor without its last slash."""
        return self.anchor[:-1]

    @property
    def root(self) -> str:
        """`/`, unless the path is relative."""
        return self.anchor[-1:]

    @property
    def parts(self) -> tuple[str, ...]:
        return _parts(self.__keelfs_url__)

    @property
    def parent(self) -> Self:
        return self._exactly(self.parser.split(self.__keelfs_url__)[0], self._client)

    def is_absolute(self) -> bool:
        """Tell whether the path has an anchor, as every URL does."""
        return bool(self.anchor)

    def with_name(self, name: str) -> Self:
        if not self.name:
            raise ValueError(f"{self!r} has an empty name")
        if name in ("", ".") or "/" in name:
            raise ValueError(f"Invalid name {name!r}")
        return self.parent.joinpath(name)

    def is_relative_to(self, other: URL) -> bool:
        theirs = (base := self.with_segments(other))._usual_parts()
        return self._key()[0] == base._key()[0] and self._usual_parts()[: len(theirs)] == theirs

    def relative_to(self, other: URL, *, walk_up: bool = False) -> Self:
        base = self.with_segments(other)
        ours, theirs = self._usual_parts(), base._usual_parts()
        shared = sum(itertools.takewhile(bool, map(operator.eq, ours, theirs)))
        if self._key()[0] != base._key()[0] or (shared < len(theirs) and not walk_up):
            raise ValueError(f"{self!r} is not in the subpath of {base!r}")
        if ".." in theirs[shared:]:
            raise ValueError(f"'..' segment in {base!r} cannot be walked")
        names = [".."] * (len(theirs) - shared) + list(ours[shared:])
        text = "/".join(names)
        if names and (not names[0] or urls.split_scheme(text)[0]):
            raise ValueError(f"The rest of {self!r} would not be a relative path")
        return self._exactly(text or ".", self._client)

    def match(self, pattern: URL) -> bool:
        """Tell whether the last names match a pattern; all of them, if that is absolute."""
        parts, wanted = self._usual_parts(), self.with_segments(pattern)
        if not (patterns := wanted._usual_parts()):
            raise ValueError("empty pattern")
        parts = parts if wanted.anchor else parts[bool(self.anchor) :][-len(patterns) :]
        return len(parts) == len(patterns) and all(map(fnmatch.fnmatchcase, parts, patterns))

    def full_match(self, pattern: URL) -> bool:
        """Tell whether the whole path matches a pattern, in which `**` stands for any names."""
        return full_match(_unaliased(self.__keelfs_url__), _unaliased(urls.to_text(pattern)))

    def as_uri(self) -> str:
        """Return a URL as it is, and an absolute local path as a percent-encoded `file://` URI."""
        if not self.anchor:
            raise ValueError("relative path can't be expressed as a file URI")
        return "file://" + urllib.parse.quote(bytes(self)) if self.is_local else str(self)

    @classmethod
    def from_uri(cls, uri: str) -> Self:
        """Undo `as_uri`."""
        if not (path := cls(_tidy(uri))).anchor or "://" not in uri:
            raise ValueError(f"Not an absolute URI: {redact(uri)!r}")
        return cls(os.fsdecode(urllib.parse.unquote_to_bytes(str(path)))) if path.is_local else path
