"""What a sample is, in each kind of file."""

import io
import re
from collections.abc import Iterator
from functools import partial

from keelfs.client.files.compression import inferred
from keelfs.data.formats import lines, tar, tfrecord
from keelfs.data.shards import Format, Shard
from keelfs.data.sources import file_name

_MAGIC = re.compile(
    rb"(?P<gzip>\x1f\x8b\x08)|(?P<zstd>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)"
    rb"|(?P<bz2>BZh[1-9](?:1AY&SY|\x17rE8P\x90))|(?P<xz>\xfd7zXZ\0)"
)
# As in `a.tar.gz`, and TensorFlow Datasets' `train.tfrecord-00001-of-00008`.
_SUFFIX = re.compile(r"\.([a-z0-9]+?)(?:[-._]\d+(?:-of-\d+)?)?(?:\.(?:gz|zstd?|bz2|xz|zlib))?$")


def _compression(url: str, head: bytes, *, may_be_zlib: bool = False) -> str | None:
    """What a file's first bytes show, or else its name."""
    if match := _MAGIC.match(head):
        return match.lastgroup
    # zlib's two bytes prove too little in a format that may begin with anything.
    plausible = may_be_zlib or file_name(url).endswith(".zlib")
    if plausible and head[0] & 0x8F == 8 and int.from_bytes(head[:2]) % 31 == 0:
        return "zlib"
    return inferred(url)


def _named_compression(url: str, head: bytes) -> str | None:
    return inferred(url)


def _tar_compression(url: str, head: bytes) -> str | None:
    # Whatever its name: a download may have unpacked it.
    is_plain = head[257:262] == b"ustar" and not _MAGIC.match(head)
    return None if is_plain else _compression(url, head)


def _tfrecord_compression(url: str, head: bytes) -> str | None:
    is_plain = tfrecord.length_in(head[: tfrecord.HEADER_BYTES]) is not None
    return None if is_plain else _compression(url, head, may_be_zlib=True)


def _whole_file(shard: Shard, number: int) -> Iterator[tuple[list[bytes], int]]:
    data = _decompressed(shard) if shard.compression else shard.stream.read()
    yield [data], len(data)


def _decompressed(shard: Shard) -> bytes:
    """In steps, since a small file can decompress to any size."""
    content = io.BytesIO()
    while content.write(shard.stream.read(2**20)):
        if content.tell() > shard.longest:
            raise shard.error(f"it decompresses to more than the limit of {shard.longest} bytes")
    return content.getvalue()


FORMATS = {
    each.name: each
    for each in (
        Format("tar", tar.parse, _tar_compression),
        Format("tfrecord", tfrecord.parse, _tfrecord_compression),
        Format("lines", lines.parse, _compression),
        Format("jsonl", partial(lines.parse, blank=False), _compression),
        Format("file", _whole_file, _named_compression, whole=True),
    )
}
_BY_SUFFIX = {
    **dict.fromkeys(("tar", "tgz"), "tar"),
    **dict.fromkeys(("tfrecord", "tfrecords", "tfrec", "record"), "tfrecord"),
    **dict.fromkeys(("txt", "csv", "tsv"), "lines"),
    **dict.fromkeys(("jsonl", "ndjson"), "jsonl"),
}


def format_of(url: str) -> Format:
    """The format that a name stands for."""
    match = _SUFFIX.search(file_name(url).lower())
    return FORMATS[_BY_SUFFIX.get(match[1] if match else "", "file")]
