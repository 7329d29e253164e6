"""Readers race writers: no read mixes versions, or is older than a write that had returned."""

import concurrent.futures
import threading
from collections import Counter

import pytest

import keelfs

BASE_SIZE = 600_000


def version(number):
    """Content that names its version in every word, and in its size."""
    return number.to_bytes(4) * (BASE_SIZE // 4 + number)


def only_version(*pieces):
    data = b"".join(pieces)
    assert data == data[:4] * (len(data) // 4), "the read mixes versions"
    return int.from_bytes(data[:4])


def read_whole(client, url):
    number = only_version(data := client.read_bytes(url))
    assert len(data) == len(version(number))
    return number


def read_scattered(client, url):
    return only_version(*client.read_ranges(url, [(0, 400), (300_000, 300_400), (-400, None)]))


def read_stream(client, url):
    with client.open(url, "rb") as file:
        number = only_version(*iter(lambda: file.read(40_000), b""))
        assert file.tell() == file.info.size == len(version(number))
    return number


def stat(client, url):
    return (client.stat(url).size - BASE_SIZE) // 4


def list_then_stat(client, url):
    client.scandir(url.rpartition("/")[0])
    return stat(client, url)


def race(place, cache, writes):
    client = keelfs.Client(**place.settings, cache=cache)
    writers = {place / "own": client, place / "other": place.client}
    written = dict.fromkeys(writers, 0)
    stop, reads = threading.Event(), Counter()
    client.write_many(dict.fromkeys(writers, version(0)))

    def write(url):
        for number in range(1, writes + 1):
            if number % 3:
                writers[url].write_bytes(url, version(number))
            else:
                writers[url].write_bytes(url + ".next", version(number))
                writers[url].rename(url + ".next", url, overwrite=True)
            written[url] = number
            assert stat(writers[url], url) == read_whole(writers[url], url) == number

    def read(how, url):
        while True:
            last_round, floor = stop.is_set(), written[url]
            try:
                assert how(client, url) >= floor, f"{how.__name__} undid a write"
                reads[how, url] += 1
            except keelfs.FileChangedError:
                assert not last_round
            if last_round:
                return
            stop.wait(0.002)

    # Another client's change may stay out of `stat` for a while, but never out of a read.
    readers = [(how, url) for how in (read_whole, read_scattered, read_stream) for url in writers]
    readers += [(stat, place / "own"), (list_then_stat, place / "own")]
    with concurrent.futures.ThreadPoolExecutor(len(readers) + len(writers)) as pool:
        reading = [pool.submit(read, *reader) for reader in readers]
        try:
            list(pool.map(write, writers))
        finally:
            stop.set()
        for future in reading:
            future.result()
    assert set(reads) == set(readers)


@pytest.mark.parametrize("cache", [True, False], ids=["cached", "uncached"])
@pytest.mark.parametrize(
    "kind", ["posix", "memory", pytest.param("minio", marks=pytest.mark.heavy)]
)
def test_reads_are_whole_and_never_go_back(request, kind, cache):
    race(request.getfixturevalue(f"{kind}_place"), cache, writes=40)


@pytest.mark.soak
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("kind", ["posix", "memory", "minio"])
def test_reads_are_whole_and_never_go_back_at_length(request, kind):
    race(request.getfixturevalue(f"{kind}_place"), True, writes=1500)
