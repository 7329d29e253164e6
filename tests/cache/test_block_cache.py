import gc
import io
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import keelfs
from keelfs import tasks

KIB, MIB = 1 << 10, 1 << 20
DATA = random.Random(0).randbytes(12 * MIB)


@pytest.fixture
def url(place):
    place.client.write_bytes(place / "f", DATA)
    return place / "f"


@pytest.mark.parametrize("through", ["read_bytes", "open", "read_into"])
def test_a_cold_small_read_is_one_request_and_a_warm_one_moves_no_body(
    place, cached, cost, through
):
    client, url, data = cached(), place / "small", DATA[: 100 * KIB]
    place.client.write_bytes(url, data)

    def read():
        if through == "open":
            with client.open(url, "rb") as file:
                assert file.read() == data
        elif through == "read_into":
            buffer = bytearray(len(data))
            assert client.read_into(url, buffer) == len(data)
            assert buffer == data
            buffer[:] = bytes(len(data))  # this must not reach the cache
        else:
            assert client.read_bytes(url) == data

    cold, warm = cost(client, read), cost(client, read)
    assert (cold["requests"], cold["bytes_read"], cold["misses"]) == (1, len(data), 1)
    assert (warm["requests"], warm["bytes_read"], warm["misses"]) == (1, 0, 0)


def test_a_warm_read_sees_anothers_change_in_one_request(place, cached, cost):
    client, url = cached(), place / "f"
    for content in (b"one", b"two", b"longer"):
        place.client.write_bytes(url, content)
        assert cost(client, lambda: client.read_bytes(url))["requests"] == 1
        assert client.read_bytes(url) == content
    place.client.remove(url)
    with pytest.raises(FileNotFoundError):
        client.read_bytes(url)
    assert not client.exists(url)


def test_a_partly_cached_read_fetches_the_rest_and_never_mixes(place, cached, cost, url):
    client = cached()
    client.read_bytes(url, 1000, 2000)
    spent = cost(client, lambda: client.read_bytes(url, 1000, 5000))
    assert (spent["requests"], spent["bytes_read"]) == (1, 3000)
    place.client.write_bytes(url, DATA[::-1])
    assert client.read_bytes(url, 0, 9000) == DATA[::-1][:9000]


def test_immutable_skips_the_check_but_not_our_own_writes(place, cached, cost):
    client, url = cached(immutable=True), place / "f"
    place.client.write_bytes(url, b"one")
    client.read_bytes(url)
    assert cost(client, lambda: client.read_bytes(url))["requests"] == 0
    client.write_bytes(url, b"two")
    assert client.read_bytes(url) == b"two"


def test_blocks_expire(cached, clock, cost, url):
    client = cached(block_ttl=60)
    client.read_bytes(url, 0, 100)
    clock.time += 59
    assert cost(client, lambda: client.read_bytes(url, 0, 100))["bytes_read"] == 0
    clock.time += 1
    assert cost(client, lambda: client.read_bytes(url, 0, 100))["bytes_read"] == 100


def test_one_budget_evicts_the_least_recently_used(cached, cost, url):
    client = cached(cache_bytes=int(2.5 * MIB))

    def fetched(block):
        return cost(client, lambda: client.read_bytes(url, block * MIB, (block + 1) * MIB))[
            "bytes_read"
        ]

    assert [fetched(block) // MIB for block in (0, 1, 0, 2, 0, 1)] == [1, 1, 0, 1, 0, 1]
    assert client.stats()["evictions"] == 2


def test_a_read_too_large_for_the_cache_evicts_nothing(cached, cost, url):
    client = cached(cache_bytes=MIB)
    client.read_bytes(url, 0, 1000)
    assert client.read_bytes(url) == DATA
    assert client.stats()["evictions"] == 0
    assert cost(client, lambda: client.read_bytes(url, 0, 1000))["bytes_read"] == 0


def test_threads_that_miss_together_download_once(cached, url):
    client, together = cached(), threading.Barrier(16)

    def read(_):
        together.wait()
        return client.read_bytes(url) == DATA

    with ThreadPoolExecutor(16) as pool:
        assert all(pool.map(read, range(16)))
    assert client.stats()["bytes_read"] == len(DATA)


def test_a_request_that_began_before_a_read_cannot_vouch_for_it(gate, tmp_path):
    client, url = keelfs.Client(cache=True), str(tmp_path / "f")
    keelfs.write_bytes(url, b"old")
    slow = gate(client.backend(url), "read_into")
    with ThreadPoolExecutor() as pool:
        early = pool.submit(client.read_bytes, url)
        slow.wait_for(1)
        keelfs.write_bytes(url, b"new")
        late = pool.submit(client.read_bytes, url)
        slow.wait_for(1)
        slow.opened.set()
        assert (early.result(), late.result()) == (b"old", b"new")
    assert client.read_bytes(url) == b"new"


def test_a_failed_download_leaves_no_block(tmp_path):
    client, url = keelfs.Client(cache=True), str(tmp_path / "f")
    keelfs.write_bytes(url, DATA[:1000])
    backend = client.backend(url)

    def broken(*args):
        raise ConnectionResetError

    backend.read_into = broken
    with pytest.raises(ConnectionResetError):
        client.read_bytes(url)
    del backend.read_into
    assert client.stats()["cached_bytes"] == 0
    assert client.read_bytes(url) == DATA[:1000]


def test_a_random_reader_fetches_little_in_one_request(cached, cost, url):
    client, choose = cached(), random.Random(1)
    with client.open(url, "rb") as file:
        for _ in range(20):
            offset = file.seek(choose.randrange(len(DATA)))
            spent = cost(client, lambda: file.read(4096))
            assert spent["requests"] <= 1
            assert spent["bytes_read"] <= 128 * KIB
            file.seek(offset)
            assert file.read(4096) == DATA[offset : offset + 4096]


def test_a_sequential_reader_is_fetched_ahead_and_each_byte_once(cached, url):
    client = cached()
    with client.open(url, "rb") as file:
        pieces = [file.read(64 * KIB) for _ in range(16)]
        assert client.stats()["cached_bytes"] > 4 * MIB
        pieces += iter(lambda: file.read(64 * KIB), b"")
    assert b"".join(pieces) == DATA
    assert client.stats()["requests"] < 30
    assert client.stats()["bytes_read"] == len(DATA)


def test_many_open_files_share_the_budget_without_thrashing(place, cached):
    client, content = cached(cache_bytes=8 * MIB), DATA[: 3 * MIB]
    urls = [place / f"f{number}" for number in range(6)]
    place.client.write_many(dict.fromkeys(urls, content))
    files = [client.open(url, "rb") for url in urls]
    for offset in range(0, len(content), 64 * KIB):
        for file in files:
            assert file.read(64 * KIB) == content[offset : offset + 64 * KIB]
        assert client.stats()["cached_bytes"] <= 8 * MIB
    assert client.stats()["bytes_read"] <= 1.25 * 6 * len(content)


def test_a_handle_keeps_its_version_or_says_so(place, cached, url):
    client = cached()
    with client.open(url, "rb") as file:
        place.client.write_bytes(url, DATA[::-1])
        assert file.read(100) == DATA[:100]
        file.seek(5 * MIB)
        with pytest.raises(keelfs.FileChangedError):
            file.read(100)
    assert client.read_bytes(url, 0, 100) == DATA[::-1][:100]


def test_near_ranges_share_a_request_and_far_ones_do_not(cached, cost, url):
    client = cached()
    wanted = [
        (base + step, base + step + 50) for base in (0, 5 * MIB) for step in range(0, 5000, 100)
    ]
    spent = cost(client, lambda: client.read_ranges(url, wanted))
    assert (spent["requests"], spent["bytes_read"]) == (2, 2 * 4950)


SIZE = 700_000
bounds = st.integers(-SIZE - 9, SIZE + 9) | st.sampled_from([0, 65536, 262144, SIZE])
slices = st.lists(st.tuples(bounds, bounds | st.none()), max_size=6)
steps = st.one_of(
    st.tuples(st.sampled_from(["ranges", "into", "pinned"]), slices),
    st.tuples(st.sampled_from(["read", "readinto", "readline"]), st.integers(-1, 300_000)),
    st.tuples(st.just("seek"), st.integers(0, SIZE + 9)),
)


@settings(max_examples=150)
@given(st.sampled_from([0, 100_000, 600_000, 1 << 30]), st.lists(steps, max_size=15))
def test_any_mix_of_reads_gives_the_files_bytes(budget, script):
    data, url = DATA[:SIZE], "memory://block-cache/f"
    keelfs.write_bytes(url, data)
    client, model = keelfs.Client(cache=True, cache_bytes=budget), io.BytesIO(data)
    with client.open(url, "rb") as file:
        for action, argument in script:
            if action == "readinto":
                ours, theirs = (bytearray(max(argument, 0)) for _ in range(2))
                assert (file.readinto(ours), ours) == (model.readinto(theirs), theirs)
            elif isinstance(argument, int):
                assert getattr(file, action)(argument) == getattr(model, action)(argument)
            else:
                expected = [data[start:end] for start, end in argument]
                if action == "into":
                    got = [bytearray(len(each)) for each in expected]
                    client.read_ranges(url, argument, into=got)
                else:
                    got = (
                        file.read_ranges(argument)
                        if action == "pinned"
                        else client.read_ranges(url, argument)
                    )
                assert got == expected
            assert file.tell() == model.tell()
            assert client.stats()["cached_bytes"] <= budget


def test_a_result_that_is_not_cached_is_freed_without_the_collector(cached, url):
    client = cached(cache_bytes=MIB)
    gc.disable()
    try:
        data = client.read_bytes(url)
        unshared = bytes(100)
        for _ in range(100):  # other threads may still be on their way out
            if sys.getrefcount(data) == sys.getrefcount(unshared):
                break
            time.sleep(0.05)
            if not getattr(sys, "_is_gil_enabled", lambda: True)():
                # With no GIL, an object is freed by the thread that made it, when that next runs.
                tasks.for_each(time.sleep, [0.05] * 64, 64)
                tasks.sleep(0).result()
                client.stat(url, fresh=True)
        references, alone = sys.getrefcount(data), sys.getrefcount(unshared)
        assert references == alone
    finally:
        gc.enable()
