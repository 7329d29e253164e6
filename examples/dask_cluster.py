"""Count words in shards on a Dask cluster whose workers all read under one manifest.

    python examples/dask_cluster.py                  # in a temporary directory
    python examples/dask_cluster.py s3://bucket/tmp  # anywhere that every worker can reach

It needs `dask[distributed]`, and starts its workers on this machine. For a real cluster, give
`distributed.Client` the scheduler's address instead: nothing else changes.
"""

import json
import sys
import tempfile
import uuid
from collections import Counter

import distributed

import keelfs

SHARDS = 8
LINE = "the keel keeps the boat upright\n"


def write_shard(path: keelfs.Path, lines: int) -> None:
    """A path arrives with its client's settings."""
    path.write_text(LINE * lines)


def count_words(client: keelfs.Client, pattern: str) -> Counter[str]:
    """The tasks of one worker share a client. Under its manifest, `glob` asks no server."""
    texts = client.read_many(client.glob(pattern))
    return Counter(word for text in texts for word in text.decode().split())


def count_lines(file, start: int, end: int) -> int:
    """An open file arrives pinned to its version, so all workers read the same content."""
    (piece,) = file.read_ranges([(start, end)])
    return piece.count(b"\n")


def run(cluster: distributed.Client, root: str) -> dict[str, object]:
    client = keelfs.Client(cache_bytes="64MiB")
    top = keelfs.Path(root, client=client) / f"words-{uuid.uuid4().hex[:8]}"
    directory, saved = top / "shards", top / "shards.manifest"
    paths = [directory / f"{index}.txt" for index in range(SHARDS)]
    try:
        cluster.gather(cluster.map(write_shard, paths, [1000] * SHARDS))

        # The only listing. A worker on another host fetches the manifest from where it is saved.
        keelfs.Manifest.build(directory, client=client).save(saved, client=client)
        reader = keelfs.Client(cache_bytes="64MiB")
        reader.configure(directory, manifest=saved)
        counted = cluster.gather(
            [
                cluster.submit(count_words, reader, f"{directory}/{index}.*")
                for index in range(SHARDS)
            ]
        )
        words = sum(counted, Counter())

        urls = reader.glob(f"{directory}/*.txt")
        with reader.open(urls[0], "rb") as file:
            starts = range(0, file.info.size, 4096)
            pieces = [cluster.submit(count_lines, file, start, start + 4096) for start in starts]
            lines = sum(cluster.gather(pieces))
    finally:
        if client.exists(top):
            client.rmtree(top)
    return {"shards": len(urls), "lines in the first": lines, "words": dict(words)}


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as scratch,
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None
        ) as local,
        distributed.Client(local) as cluster,
    ):
        print(json.dumps(run(cluster, sys.argv[1] if len(sys.argv) > 1 else scratch), indent=2))


if __name__ == "__main__":
    main()
