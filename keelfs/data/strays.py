"""What lies in a data set's folder and is no part of the data."""

import bisect
import functools
import re
from collections.abc import Sequence
from typing import Any

from keelfs.client import Client, Manifest

INDEX_SUFFIXES = (".idx", ".index", ".tfindex")

# What Hadoop, macOS and Windows leave behind.
_NAMES = ("_SUCCESS", "__MACOSX", "Thumbs.db", "desktop.ini")
_FOLDER_MARK = "_$folder$"
_STRAY = re.compile(rf"/(\.|({'|'.join(map(re.escape, _NAMES))})(/|$))|{re.escape(_FOLDER_MARK)}$")


def is_stray(path: str, *, indexes: bool) -> bool:
    """Judge a path below the folder. Unless `indexes`, those of shards are stray too."""
    return bool(_STRAY.search(f"/{path}")) or (not indexes and path.endswith(INDEX_SUFFIXES))


class ManifestURLs(Sequence[str]):
    """The URLs of a manifest's files, less the stray ones. No name is copied until it is used."""

    def __init__(self, client: Client, manifest: Manifest, *, indexes: bool) -> None:
        # On another host, this client has to fetch the manifest.
        self._table = functools.partial(manifest.table, client.without_manifests())
        # Searching the mapped names is far quicker than looking at each.
        table, count = self._table(), len(manifest)
        suspects = set(table.starting_with("."))
        for part in "/.", _FOLDER_MARK, *_NAMES, *(() if indexes else INDEX_SUFFIXES):
            index = -1
            while (index := table.next_holding(part.encode(), index + 1, count)) < count:
                suspects.add(index)
        strays = sorted(index for index in suspects if is_stray(table.name(index), indexes=indexes))
        self._kept_before = [index - rank for rank, index in enumerate(strays)]
        self._count = count - len(strays)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return [self[each] for each in chosen]
        return self._table().entry(chosen + bisect.bisect(self._kept_before, chosen)).url

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | ManifestURLs) and list(self) == list(other)
