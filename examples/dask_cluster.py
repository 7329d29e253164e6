"""Count words in shards on a Dask cluster whose workers receive clients, paths and open files.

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


def count_words(client: keelfs.Client, url: str) -> Counter[str]:
    """The tasks of one worker share a client, and so its connections and caches."""
    with client.open(url) as file:
        return Counter(word for line in file for word in line.split())


def count_lines(file, start: int, end: int) -> int:
    """An open file arrives pinned to its version, so all workers read the same content."""
    (piece,) = file.read_ranges([(start, end)])
    return piece.count(b"\n")


def run(cluster: distributed.Client, root: str) -> dict[str, object]:
    client = keelfs.Client(cache_bytes="64MiB")
    directory = keelfs.Path(root, client=client) / f"shards-{uuid.uuid4().hex[:8]}"
    paths = [directory / f"{index}.txt" for index in range(SHARDS)]
    try:
        cluster.gather(cluster.map(write_shard, paths, [1000] * SHARDS))

        # Listings are not cached, so the workers' files show at once.
        urls = client.glob(f"{directory}/*.txt")
        words = sum(cluster.gather(cluster.map(count_words, [client] * len(urls), urls)), Counter())

        with client.open(urls[0], "rb") as file:
            starts = range(0, file.info.size, 4096)
            pieces = [cluster.submit(count_lines, file, start, start + 4096) for start in starts]
            lines = sum(cluster.gather(pieces))
    finally:
        if client.exists(directory):
            client.rmtree(directory)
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
