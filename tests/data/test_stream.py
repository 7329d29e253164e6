import copy
import itertools
import json
import pickle

import pytest

import keelfs
from keelfs.data import FormatError, Stream, pytorch
from keelfs.data.formats import lines, tfrecord
from tests.data.support import label, tar, write_shard, write_shards
from tests.tensors.support import allocating_under


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    monkeypatch.setattr(lines, "_RUN_BYTES", 15)
    monkeypatch.setattr(tfrecord, "_RUN_BYTES", 50)


def flat(lists):
    return list(itertools.chain.from_iterable(lists))


def in_workers(monkeypatch, stream, workers):
    """What each worker of a DataLoader would get."""
    with monkeypatch.context() as patch:
        for worker in range(workers):
            patch.setattr(pytorch, "worker", lambda worker=worker: (worker, workers))
            yield list(copy.copy(stream))


@pytest.mark.parametrize("shuffle", [None, 0])
@pytest.mark.parametrize("files", [1, 2, 7])
@pytest.mark.parametrize("workers", [[1], [3], [2, 2], [1, 4, 2]], ids=str)
def test_each_sample_comes_once(memory_place, monkeypatch, shuffle, files, workers):
    everything = flat(write_shards(memory_place, ".txt", [25] * files))
    shares = []
    for rank, count in enumerate(workers):
        stream = Stream(memory_place.url, shuffle=shuffle, shard=(rank, len(workers)))
        shares += in_workers(monkeypatch, stream, count)
    assert sorted(flat(shares)) == everything and all(shares)


@pytest.mark.parametrize("shuffle", [None, 0])
def test_each_whole_file_comes_once(memory_place, shuffle):
    everything = flat(write_shards(memory_place, ".bin", [1] * 11))
    shares = [list(Stream(memory_place.url, None, shuffle, (rank, 4))) for rank in range(4)]
    assert sorted(flat(shares)) == sorted(everything) and sorted(map(len, shares)) == [2, 3, 3, 3]


def test_remote_whole_files_of_any_size_come_in_order_up_to_a_missing_one(moto_place):
    client = keelfs.Client(**moto_place.settings, concurrency=8)
    sizes = [1, 0, 2, 3, 2**18, 2**18 + 1, 4, 5, 6]
    files = {moto_place / f"{n}.bin": bytes([n]) * size for n, size in enumerate(sizes)}
    moto_place.client.write_many(files)
    packed = write_shard(moto_place / "a.gz", [b"packed"], moto_place.client)
    urls, found = [*list(files)[:3], packed, *list(files)[3:], moto_place / "none"], []
    with pytest.raises(FileNotFoundError):
        found.extend(Stream(urls, client=client))
    assert found.pop(3) == b"packed" and found == list(files.values())


def test_shuffling_mixes_shards_and_samples_anew_for_each_epoch(memory_place):
    everything = flat(write_shards(memory_place, ".txt", [30] * 20))

    def order(seed, epoch):
        stream = Stream(memory_place.url, shuffle=seed)
        stream.set_epoch(epoch)
        return list(stream)

    orders = [order(0, 0), order(0, 1), order(1, 0), order(-(2**70), 0)]
    assert order(0, 1) == orders[1] and order(None, 1) == order(False, 1) == everything
    first_shards = {frozenset(each.split(b"-")[0] for each in order[:60]) for order in orders}
    assert len(first_shards) == 4 and all(len(shards) == 8 for shards in first_shards)
    assert len({tuple(each for each in order if each[:2] == b"3-") for order in orders}) == 4
    assert all(sorted(order) == sorted(everything) for order in orders)


@pytest.mark.parametrize("counts", [[40, 3, 0, 9], [1], [100]], ids=str)
@pytest.mark.parametrize("shuffle", [None, 3])
def test_every_rank_gets_the_same_count(memory_place, monkeypatch, counts, shuffle):
    everything, found = flat(write_shards(memory_place, ".txt", counts)), []
    for rank in range(2):
        stream = Stream(memory_place.url, None, shuffle, (rank, 2), samples_per_rank=25)
        found += (shares := list(in_workers(monkeypatch, stream, 2)))
        assert list(map(len, shares)) == [13, 12]
    assert set(flat(found)) <= set(everything)
    assert counts != [100] or len(set(flat(found))) == 50


def test_a_count_that_no_samples_can_reach(memory_place):
    write_shards(memory_place, ".txt", [0, 0])
    with pytest.raises(ValueError, match="no samples"):
        list(Stream(memory_place.url, samples_per_rank=1))


@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        (".tar", {}),
        (".tar.gz", {"shuffle": 1, "shuffle_bytes": 20_000}),
        (".tfrecord", {"shuffle": 1, "shuffle_bytes": 2000, "shard": (1, 2)}),
        (".txt", {"shuffle": 1, "shard": (2, 3), "samples_per_rank": 19}),
        (".txt.gz", {"shard": (0, 2)}),
        (".bin", {"shuffle": 1}),
    ],
)
def test_a_state_resumes_at_every_sample(memory_place, suffix, options):
    write_shards(memory_place, suffix, [7, 0, 1, 4, 9])
    stream = Stream(memory_place.url, **options)
    stream.set_epoch(2)
    states, samples = [stream.state_dict()], []
    for sample in stream:
        samples.append(sample)
        states.append(json.loads(json.dumps(stream.state_dict())))
    for count, state in [*enumerate(states), (len(samples), stream.state_dict())]:
        resumed = Stream(memory_place.url, **options)
        resumed.load_state_dict(state)
        assert resumed.state_dict() == state
        assert list(pickle.loads(pickle.dumps(resumed))) == samples[count:]
    assert list(resumed) == [] and list(resumed) == samples


@pytest.mark.parametrize("shuffle", [None, 5])
def test_finished_shards_are_not_needed_again(memory_place, shuffle):
    shards = write_shards(memory_place, ".tar", [3] * 12)
    urls = [memory_place / f"{number:02}.tar" for number in range(12)]
    expected, seen = list(Stream(urls, None, shuffle, transform=label)), []
    state = Stream(urls, None, shuffle).state_dict()
    for _ in expected:
        stream = Stream(urls, None, shuffle, transform=label)
        stream.load_state_dict(state)
        seen.append(next(iter(stream)))
        state = stream.state_dict()
        number = int(seen[-1].split(b"-")[0])
        if set(shards[number]) <= set(seen):
            keelfs.remove(urls[number])
    assert seen == expected and keelfs.listdir(memory_place.url) == []


def test_resuming_in_a_remote_shard_skips_what_was_read(moto_place):
    members = [(f"{number}.a", bytes([number]) * 100_000) for number in range(70)]
    moto_place.client.write_bytes(moto_place / "a.tar", tar(members))
    stream = Stream(moto_place.url, transform=label, client=moto_place.client)
    assert list(itertools.islice(stream, 60)) == [data for _, data in members[:60]]
    client = keelfs.Client(**moto_place.settings)
    resumed = Stream(moto_place.url, transform=label, client=client)
    resumed.load_state_dict(stream.state_dict())
    assert list(resumed) == [data for _, data in members[60:]]
    assert client.stats()["bytes_read"] < 1_500_000


def test_a_stored_state_of_version_1(memory_place):
    stored = """
        {"version": 1, "files": "95f05c879cf6e0e6", "format": "tar", "shuffle": 7,
        "shuffle_bytes": 12000, "samples_per_rank": null, "epoch": 3, "count": 5, "lap": 0,
        "next_part": 3, "random": 1554757289, "reader": [0, 1, 0, 1], "cursors": [[0, 10240, 0,
        0, 1], [1, 10240, 4096, 2, 1], [2, 10240, 0, 0, 1]]}
    """
    write_shards(memory_place, ".tar", [4, 4, 4])
    stream = Stream(memory_place.url, shuffle=7, shuffle_bytes=12_000, transform=label)
    stream.load_state_dict(json.loads(stored))
    assert b" ".join(stream) == b"2-000 2-002 0-001 1-003 2-003 0-003 0-002"


def test_states_and_epochs(memory_place):
    write_shards(memory_place, ".txt", [20])
    stream = Stream(memory_place.url, shuffle=0)
    first = list(stream)
    finished = stream.state_dict()
    stream.set_epoch(1)
    second = list(stream)
    next(iter(stream))
    begun = stream.state_dict()
    for epoch, expected in (1, second[1:]), (0, first):
        stream.load_state_dict(begun)
        stream.set_epoch(epoch)
        assert list(stream) == expected
    stream.set_epoch(1)
    stream.load_state_dict(finished)
    assert (list(stream), list(stream)) == ([], second)


def test_a_state_that_does_not_fit(memory_place):
    write_shards(memory_place, ".txt", [9, 9])
    stream = Stream(memory_place.url)
    next(iter(stream))
    state = stream.state_dict()
    for other, given, cause in [
        (Stream(memory_place.url, shuffle=1), state, "differs in: shuffle"),
        (Stream(memory_place / "00.txt"), state, "differs in: files"),
        (Stream(memory_place.url, shard=(0, 2)), state, "cannot resume"),
        (stream, state | {"version": 2}, "version 2"),
        (stream, state | {"cursors": [[1]]}, "damaged"),
        (stream, {"version": 1}, "damaged"),
    ]:
        with pytest.raises(ValueError, match=cause):
            other.load_state_dict(given)
            iter(other)
    write_shard(memory_place / "00.txt", [b"other"] * 20)
    stream.load_state_dict(state)
    with pytest.raises(keelfs.FileChangedError):
        list(stream)


def test_a_sample_whose_transform_failed_comes_again(memory_place):
    (labels,) = write_shards(memory_place, ".txt", [5])
    stream = Stream(memory_place.url, transform=lambda line: 1 / (line != labels[2]))
    with pytest.raises(ZeroDivisionError):
        list(stream)
    stream.transform = None
    stream.load_state_dict(stream.state_dict())
    assert list(stream) == labels[2:]


@pytest.mark.parametrize("shuffle", [None, 1])
def test_damage_comes_after_the_good_samples_of_its_shard(memory_place, shuffle):
    (labels,) = write_shards(memory_place, ".tar", [9])
    url, found = memory_place / "00.tar", []
    keelfs.write_bytes(url, keelfs.read_bytes(url)[: 6 * 2048 + 513])
    with pytest.raises(FormatError, match=r"00\.tar: truncated.*offset 12288"):
        found.extend(Stream(url, shuffle=shuffle, transform=label))
    assert sorted(found) == labels[:6]


def test_memory_follows_the_budget_and_not_the_data(moto_place):
    client = keelfs.Client(**moto_place.settings, cache_bytes="4MiB")
    shard = tar([(f"{number}.a", bytes(100_000)) for number in range(30)])
    client.write_many({moto_place / f"{number}.tar": shard for number in range(10)})
    stream = Stream(moto_place.url, transform=label, client=client)
    with allocating_under(10 * 2**20):
        assert sum(map(len, stream)) == 30_000_000


@pytest.mark.parametrize(
    "options",
    [{"format": "zip"}, {"shard": (2, 2)}, {"samples_per_rank": -1}, {"shuffle_bytes": -1}],
)
def test_wrong_arguments_fail_at_once(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Stream([], **options)


def test_a_second_epoch_comes_from_the_disk_cache(moto_place, tmp_path):
    lines = [b"%09d" % number * 1000 for number in range(600)]
    moto_place.client.write_bytes(moto_place / "a.txt", b"\n".join(lines))
    fetched = []
    for _ in range(2):
        client = keelfs.Client(**moto_place.settings, cache_dir=tmp_path)
        assert list(Stream(moto_place.url, client=client)) == lines
        fetched.append(client.stats()["bytes_read"])
    assert fetched[0] >= 5_400_000 and fetched[1] == 0
