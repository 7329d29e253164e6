"""Turns a folder, a glob, a list or a manifest into the URLs of a data set's files."""

import copy
import errno
import itertools
import math
import os
import re
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from keelfs import urls
from keelfs.client import Client, Manifest, default_client, look_at, patterns_among
from keelfs.data.strays import INDEX_SUFFIXES, ManifestURLs, is_stray
from keelfs.errors import os_error, redact
from keelfs.filesystems import FileInfo

Source: TypeAlias = urls.URL | Iterable[urls.URL] | Manifest

_MAX_EXPANSION = 10_000_000
_BRACES = re.compile(r"\{(\d{1,18}\.\.\d{1,18}|[^{},]*(?:,[^{},]*)+)\}", re.ASCII)


def resolve(
    client: Client | None, source: Source, *, indexes: bool = True
) -> tuple[Client, Sequence[str]]:
    """The client to read a source with, and its files.

    A list keeps its order. Any other source is sorted and has no stray files; unless `indexes`,
    those of shards count as such.
    """
    client = default_client() if client is None else client
    if not isinstance(source, Manifest):
        return client, _list_files(client, source, indexes)
    client = copy.copy(client)
    client.configure(source.url, manifest=source)
    return client, ManifestURLs(client, source, indexes=indexes)


def _list_files(client: Client, source: Source, indexes: bool) -> list[str]:
    alone = isinstance(source, str | bytes | os.PathLike) or not isinstance(source, Iterable)
    locations: Any = [source] if alone else source
    names = _expand_braces(client, urls.to_urls(locations))
    patterns = patterns_among(client, names)
    only_one = alone and len(names) == 1  # a long list is not worth a request for each name
    files = []
    for name in names:
        if name in patterns:
            root = re.split(r"[*?\[]", name, maxsplit=1)[0].rfind("/") + 1
            entries: Iterable[FileInfo] = client.glob_entries(name)
        elif name.endswith("/") or (only_one and client.stat(name, fresh=True).is_dir):
            root = len(urls.as_directory(name))
            entries = client.backend(name).tree(name, follow_links=True)
        else:
            files.append(name)
            continue
        found = sorted(info.url for info in entries if not info.is_dir)
        wanted = [url for url in found if not is_stray(url[root:], indexes=indexes)]
        if not wanted and name in patterns:
            wanted = found  # it asks for nothing else, as `.*` does
        if not wanted:
            what = "matches this pattern" if name in patterns else "of data is in this folder"
            raise os_error(errno.ENOENT, name, f"No file {what}")
        files += wanted
    return files


def index_names(url: str) -> list[str]:
    """Where the index of a record file may lie, the most likely first."""
    stems = dict.fromkeys([url, re.sub(r"\.tfrec(ords?)?$", "", url)])
    return [stem + suffix for stem in stems for suffix in INDEX_SUFFIXES]


def file_name(url: str) -> str:
    """The last name of a URL, without an HTTP query."""
    if urls.scheme_of(url) in ("http", "https"):
        url = re.split("[?#]", url, maxsplit=1)[0]
    return urls.basename(url)


def _expand_braces(client: Client, names: list[str]) -> list[str]:
    """Spell out `{000..127}` and `{a,b}`, as WebDataset does, unless a file has that very name."""
    braced = [name for name in names if "{" in name and _BRACES.search(name)]
    found = zip(braced, look_at(client, braced), strict=True)
    spelled = {name: _spellings(name) for name, info in found if info is None}
    return [each for name in names for each in spelled.get(name, [name])]


def _spellings(name: str) -> list[str]:
    pieces = _BRACES.split(name)
    choices: list[Iterable[str]] = [[piece] for piece in pieces]
    counts = []
    for place in range(1, len(pieces), 2):
        if "," in (text := pieces[place]):
            choices[place] = text.split(",")
            counts.append(text.count(",") + 1)
        else:
            first, last = text.split("..")
            step = 1 if int(first) <= int(last) else -1
            numbers = range(int(first), int(last) + step, step)
            width = max(len(end) if end[0] == "0" else 0 for end in (first, last))
            choices[place] = map(f"{{:0{width}}}".format, numbers)
            counts.append(len(numbers))
    if math.prod(counts) > _MAX_EXPANSION:
        raise ValueError(f"{redact(name)} stands for more than {_MAX_EXPANSION:,} names")
    return list(map("".join, itertools.product(*choices)))
