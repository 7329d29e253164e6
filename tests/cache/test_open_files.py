"""What open files hold comes out of the one budget."""

import gc
import io
import random
import tracemalloc
from contextlib import ExitStack

import pytest

import keelfs
from tests.support.fault_fixtures import MIB, content
from tests.tensors.support import allocating_under

DATA = content(MIB).hex("\n", 40).encode()[:MIB]


@pytest.mark.parametrize("mode", ["rb", "r"])
def test_many_open_files_stay_within_the_budget(memory_place, mode):
    count, budget = 100, 2 * MIB
    client = keelfs.Client(cache=True, cache_bytes=budget)
    client.write_many({memory_place / str(n): DATA[: 300 << 10] for n in range(count)})
    expected = DATA if "b" in mode else DATA.decode()
    tracemalloc.start()
    try:
        files = [client.open(memory_place / str(n), mode) for n in range(count)]
        for start, size in ((0, 10), (200_000, 5000), (100, 100)):
            for file in files:
                file.seek(start)
                assert file.read(size) == expected[start : start + size]
        gc.collect()
        # Each may have a buffer or two of the size of a built-in file's.
        assert tracemalloc.get_traced_memory()[0] < budget + count * (32 << 10)
    finally:
        tracemalloc.stop()
    for file in files:
        file.close()
    client.invalidate()
    assert client.stats()["cached_bytes"] == 0


def test_a_gfile_among_many_takes_a_small_buffer_for_its_lines(memory_place, monkeypatch):
    client = keelfs.Client(cache=True, cache_bytes=2 * MIB)
    monkeypatch.setattr(keelfs, "open", client.open)
    client.write_bytes(url := memory_place / "a", DATA)
    files = [keelfs.gfile.GFile(url, "rb") for _ in range(100)]
    assert {next(iter(file)) for file in files} == {DATA[: DATA.index(b"\n") + 1]}
    assert files[-1]._reader.raw.tell() == 8 << 10


def test_a_window_that_is_evicted_is_fetched_again(memory_place, cost):
    client = keelfs.Client(cache=True, cache_bytes=2 * MIB)
    client.write_many({memory_place / name: DATA for name in "abcd"})
    with client.open(memory_place / "a", "rb") as file:
        assert cost(client, lambda: file.read(10))["bytes_read"] == 0
        for name in "bcd":
            client.read_bytes(memory_place / name)
        assert cost(client, lambda: file.read(10))["bytes_read"] > 0
        assert file.read() == DATA[20:]


@pytest.mark.parametrize("budget", [0, MIB, 8 * MIB])
def test_files_that_evict_one_another_read_the_right_bytes(memory_place, budget):
    client, rng = keelfs.Client(cache=True, cache_bytes=budget), random.Random(budget)
    client.write_many({memory_place / str(n): DATA for n in range(20)})
    pairs = [(client.open(memory_place / str(n), "rb"), io.BytesIO(DATA)) for n in range(20)]
    for _ in range(2000):
        size = rng.choice([1, 100, 9000, 70_000, 200_000])
        seeks = [("seek", rng.randrange(MIB + 1000)), ("seek", size, 1)]
        call, *args = rng.choice([*seeks, ("read", size), ("read", size), ("readline",), ("tell",)])
        file, model = rng.choice(pairs)
        assert getattr(file, call)(*args) == getattr(model, call)(*args)
    for file, _ in pairs:
        file.close()


@pytest.mark.heavy
def test_files_that_are_read_and_left_open_stay_within_the_budget(minio_place):
    urls = [minio_place / str(index) for index in range(32)]
    minio_place.client.write_many(dict.fromkeys(urls, content(4 * MIB)))
    client = keelfs.Client(**minio_place.settings, cache_bytes=8 * MIB)
    client.exists(urls[0])
    with allocating_under(32 * MIB), ExitStack() as stack:
        for url in urls:
            file = stack.enter_context(client.open(url, "rb"))
            while file.read(100_000):
                pass
