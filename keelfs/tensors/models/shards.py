"""Hugging Face's sharded layout: a JSON index that says which file holds each tensor."""

import json
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, Self

from keelfs import urls
from keelfs.errors import FormatError, shown
from keelfs.tensors.arrays.entries import Catalog, Entry
from keelfs.tensors.files import File
from keelfs.tensors.formats.json_limits import MAX_KEYS, parse_json
from keelfs.tensors.locations import beside, is_file, without_query

MAX_INDEX_BYTES = 100_000_000


class Index(NamedTuple):
    """The content of an index."""

    weight_map: dict[str, str]
    # Makes each save's index differ, since S3 derives a file's version from its content.
    save_id: str | None = None
    # Set by a save that is about to remove this index.
    retired: bool | None = None

    @classmethod
    def read(cls, file: File) -> Self:
        data = file.read_all(MAX_INDEX_BYTES)
        document = parse_json(file, "index", data, json.detect_encoding(data))
        weight_map = document.get("weight_map") if isinstance(document, dict) else None
        if not isinstance(weight_map, dict):
            raise file.error("the index has no 'weight_map' object")
        for name, shard in weight_map.items():
            if not isinstance(shard, str):
                raise file.error(f"the index gives {shown(shard)} as the file of {shown(name)}")
        return cls(weight_map, document.get("save_id"), document.get("retired"))

    def encode(self, total_size: int) -> bytes:
        fields = {key: value for key, value in self._asdict().items() if value is not None}
        data = json.dumps({"metadata": {"total_size": total_size}, **fields}, indent=2).encode()
        if len(data) > MAX_INDEX_BYTES or len(self.weight_map) > MAX_KEYS - 8:
            raise ValueError(f"{len(self.weight_map):,} tensors with such names fit no index")
        return data


class Sharded(Catalog):
    """A model in several files. Each is opened when one of its tensors is first needed."""

    def __init__(self, index: File, read_shard: Callable[[File], Catalog]) -> None:
        super().__init__(index, {})
        weight_map = Index.read(index).weight_map
        shard_urls = {shard: beside(index.url, shard) for shard in set(weight_map.values())}
        self._shard_of = {name: shard_urls[shard] for name, shard in weight_map.items()}
        self._names = self._shard_of.keys()
        self._all_named = False
        self._read_shard = read_shard

    def names(self) -> Collection[str]:
        """Also those that shards hold and the index leaves out, which transformers loads too."""
        if not self._all_named:
            shard_urls = sorted(set(self._shard_of.values()))
            try:
                self._open(shard_urls, self._read_shard)
            except FileNotFoundError:  # part of a model is enough, until the rest is asked for
                shard_urls = [url for url in shard_urls if is_file(self.file.client, url)]
                self._open(shard_urls, self._read_shard)
            unnamed = {
                name: url
                for url in shard_urls
                for name in self._parts[url].names()
                if name not in self._shard_of
            }
            self._shard_of = self._shard_of | unnamed  # a new one: other threads read the old
            self._names, self._all_named = self._shard_of.keys(), True
        return self._names

    def _find(self, names: list[str]) -> dict[str, Entry]:
        by_shard: dict[str, list[str]] = {}
        for name in names:
            by_shard.setdefault(self._shard_of[name], []).append(name)
        self._open(by_shard, self._read_shard)
        entries: dict[str, Entry] = {}
        for url, wanted in by_shard.items():
            shard = self._parts[url]
            for name in wanted:
                if name not in shard:
                    index = urls.basename(without_query(self.file.url))
                    raise FormatError(url, f"it lacks {shown(name)}, which {index} places there")
            entries.update(zip(wanted, shard.locate(wanted), strict=True))
        return entries

    def metadata(self) -> dict[str, Any]:
        if not self._shard_of:
            return {}
        first = min(self._shard_of.values())
        self._open([first], self._read_shard)
        return dict(self._parts[first].metadata())
