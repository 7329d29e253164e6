"""Streams records from many files."""

from collections.abc import Generator, Sequence
from contextlib import closing

from keelfs.client import Client
from keelfs.data.blocks import read_blocks
from keelfs.data.formats import FORMATS
from keelfs.data.sharding import Share, checked_shard
from keelfs.data.shards import open_ahead
from keelfs.data.sources import Source, resolve

TFRECORD = FORMATS["tfrecord"]


def read_records(
    urls: Source,
    *,
    compression: str | None = None,
    shard: tuple[int, int] | None = None,
    client: Client | None = None,
) -> Generator[bytes, None, None]:
    """Yield the records of TFRecord files in order, with checksums verified.

    `urls` is a URL, a folder, a glob or a list. `compression` is None, "GZIP" or "ZLIB". Readers
    with the same files and `shard=(rank, world)` get each record exactly once between them.
    """
    compression = checked_compression(compression)
    rank, world = checked_shard((0, 1) if shard is None else shard)
    client, files = resolve(client, urls, indexes=False)
    return _records(client, files, Share(range(len(files))).split(rank, world), compression)


def _records(
    client: Client, files: Sequence[str], share: Share, compression: str | None
) -> Generator[bytes, None, None]:
    starts = ((files[share[index].file], 0) for index in range(len(share)))
    with closing(open_ahead(client, starts, TFRECORD)) as shards:
        for index, shard in enumerate(shards):
            with closing(shard):
                if shard.size and shard.compression != compression:
                    raise shard.error(wrong_compression(shard.compression))
                for block in read_blocks(shard, share[index]):
                    yield from block.samples


def checked_compression(compression: str | None) -> str | None:
    """A `compression=` argument, as `open` spells it."""
    name = str(compression).lower() if compression else None
    if name not in (None, "gzip", "zlib"):
        raise ValueError(f"compression must be None, 'GZIP' or 'ZLIB', not {compression!r}")
    return name


def wrong_compression(actual: str | None) -> str:
    """What to say of a file that is compressed otherwise than its reader was told."""
    name = actual and actual.upper()
    state = f"{name}-compressed" if name else "not compressed"
    if name in (None, "GZIP", "ZLIB"):
        return f"it is {state}; use read_records with compression={name!r}"
    return f"it is {state}; use keelfs.data.Stream"
