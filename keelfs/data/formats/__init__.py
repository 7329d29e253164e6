"""What a sample is, in each kind of file."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from keelfs.client.files.compression import inferred
from keelfs.data.formats import lines, tar, tfrecord
from keelfs.data.sources import file_name

if TYPE_CHECKING:
    from keelfs.data.shards import Shard

_MAGIC = re.compile(
    rb"(?P<gzip>\x1f\x8b\x08)|(?P<zstd>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)"
    rb"|(?P<bz2>BZh[1-9](?:1AY&SY|\x17rE8P\x90))|(?P<xz>\xfd7zXZ\0)"
)
# As in `a.tar.gz`, and TensorFlow Datasets' `train.tfrecord-00001-of-00008`.
_SUFFIX = re.compile(r"\.([a-z0-9]+?)(?:[-._]\d+(?:-of-\d+)?)?(?:\.(?:gz|zstd?|bz2|xz|zlib))?$")


class Format(NamedTuple):
    name: str
    parse: Callable[[Shard, int], Iterator[tuple[list[Any], int]]]
    """Given the number of the first sample, yields runs of samples, each with the offset after it.

    Reading again from such an offset gives the same runs.
    """
    suffixes: tuple[str, ...] = ()

    @property
    def whole(self) -> bool:
        return self.name == "file"

    def compression(self, url: str, head: bytes) -> str | None:
        """What a file's first bytes show, or else its name."""
        if self.whole:
            return inferred(url)
        if (
            self.name == "tfrecord"
            and tfrecord.length_in(head[: tfrecord.HEADER_BYTES]) is not None
        ):
            return None
        if match := _MAGIC.match(head):
            return match.lastgroup
        if self.name == "tar" and head[257:262] == b"ustar":  # a download may have unpacked it
            return None
        # zlib's two bytes prove too little in a format that may begin with anything.
        plausible = self.name == "tfrecord" or file_name(url).endswith(".zlib")
        if plausible and head[0] & 0x8F == 8 and int.from_bytes(head[:2]) % 31 == 0:
            return "zlib"
        return inferred(url)


def _whole_file(shard: Shard, number: int) -> Iterator[tuple[list[bytes], int]]:
    data = shard.stream.read()
    yield [data], len(data)


FORMATS = {
    each.name: each
    for each in (
        Format("tar", tar.parse, ("tar", "tgz")),
        Format("tfrecord", tfrecord.parse, ("tfrecord", "tfrecords", "tfrec", "record")),
        Format("lines", lines.parse, ("txt", "csv", "tsv")),
        Format("jsonl", partial(lines.parse, blank=False), ("jsonl", "ndjson")),
        Format("file", _whole_file),
    )
}
_BY_SUFFIX = {suffix: each for each in FORMATS.values() for suffix in each.suffixes}


def format_of(url: str) -> Format:
    """The format that a name stands for."""
    match = _SUFFIX.search(file_name(url).lower())
    return _BY_SUFFIX.get(match[1] if match else "", FORMATS["file"])
