"""Saves that meet other saves, and files that other models share."""

import contextlib
import itertools
import json
import multiprocessing
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import keelfs
from keelfs import tensors
from keelfs.tasks import sleep
from keelfs.tensors.models import publishing
from tests.support.places import bucket_place
from tests.tensors.support import refuse_conditions, same

INDEX = "model.safetensors.index.json"
SHARDED, SINGLE = 8, None


def model(value):
    return {name: np.array([value]) for name in "abc"}


def attempt(url, client, value, size):
    """The value, unless this save has lost to another."""
    with contextlib.suppress(keelfs.FileChangedError):
        tensors.save(url, model(value), max_shard_size=size, client=client)
        return value


def whole_value(url, client):
    loaded = tensors.load(url, client=client)
    same(loaded, model(loaded["a"][0]))
    return loaded["a"][0]


def assert_nothing_is_left_over(url, client):
    expected = {"model.safetensors"}
    if INDEX in (names := set(client.listdir(url))):
        expected = {INDEX, *json.loads(client.read_bytes(f"{url}/{INDEX}"))["weight_map"].values()}
    assert names == expected


@pytest.mark.parametrize("conditions", [True, False])
@pytest.mark.parametrize("sizes", list(itertools.product([SHARDED, SINGLE], repeat=3)), ids=str)
def test_a_rival_that_starts_at_any_step(memory_place, monkeypatch, sizes, conditions):
    """The first save pauses before a step, and the rival runs until it ends or must wait."""
    url, client = memory_place.url, memory_place.client
    if not conditions:
        refuse_conditions(monkeypatch, memory_place)
    first, rivals, stuck = threading.current_thread(), [], threading.Event()
    monkeypatch.setattr(publishing, "sleep", lambda _: stuck.set() or sleep(0.001))
    steps = iter(())

    def pausing(call):
        def paused(*arguments, **options):
            if threading.current_thread() is first and next(steps, None) == 0:
                stuck.clear()
                rivals.append(pool.submit(attempt, url, client, 2, sizes[2]))
                rivals[0].add_done_callback(lambda _: stuck.set())
                assert stuck.wait(30)
            return call(*arguments, **options)

        return paused

    for name in "open", "stat", "listdir", "write_bytes", "remove_many":
        monkeypatch.setattr(client, name, pausing(getattr(client, name)))
    with ThreadPoolExecutor(1) as pool:
        for step in itertools.count():
            client.rmtree(url)
            attempt(url, client, 0, sizes[0])
            steps = itertools.count(step, -1)
            winners = [attempt(url, client, 1, sizes[1])]
            steps = iter(())
            if not rivals:
                break
            winners.append(rivals.pop().result())
            assert whole_value(url, client) in winners
            assert_nothing_is_left_over(url, client)
    assert step > 1


@pytest.fixture
def garage_place(garage_server):
    return bucket_place("garage", garage_server)


def race(url, settings, number, rounds, together, results):
    client = keelfs.Client(**settings)
    try:
        for turn in range(rounds):
            size = SINGLE if turn % 2 and (number + turn) % 3 == 0 else SHARDED
            together.wait(60)
            outcome = attempt(url, client, 8 * turn + number, size)
            with contextlib.suppress(keelfs.FileChangedError):
                whole_value(url, client)
            results.put(outcome)
    except BaseException as error:
        results.put(error)


@pytest.mark.parametrize(
    ("kind", "rounds"),
    [
        ("posix", 10),
        pytest.param("posix", 300, marks=pytest.mark.soak),
        pytest.param("minio", 4, marks=pytest.mark.heavy),
        pytest.param("garage", 2, marks=pytest.mark.heavy),
        pytest.param("minio", 300, marks=[pytest.mark.soak, pytest.mark.heavy]),
    ],
)
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_eight_processes_leave_one_whole_model(request, kind, rounds):
    place, context = request.getfixturevalue(f"{kind}_place"), multiprocessing.get_context("fork")
    attempt(place.url, place.client, -1, SHARDED)
    together, results = context.Barrier(9), context.Queue()
    processes = [
        context.Process(target=race, args=(place.url, place.settings, n, rounds, together, results))
        for n in range(8)
    ]
    try:
        for process in processes:
            process.start()
        for _ in range(rounds):
            together.wait(60)
            outcomes = [results.get(timeout=60) for _ in processes]
            assert not [each for each in outcomes if isinstance(each, BaseException)]
            assert whole_value(place.url, place.client) in outcomes
            assert_nothing_is_left_over(place.url, place.client)
    finally:
        for process in processes:
            process.kill()
            process.join()


def test_without_conditions_shards_get_the_usual_names(place, monkeypatch):
    refuse_conditions(monkeypatch, place)
    assert attempt(place.url, place.client, 1, SHARDED) == 1
    usual = [f"model-0000{number}-of-00003.safetensors" for number in (1, 2, 3)]
    assert place.client.listdir(place.url) == [*usual, INDEX]
    assert attempt(place.url, place.client, 2, SHARDED) == whole_value(place.url, place.client)


def test_a_saves_shards_do_not_compete_for_the_lock(memory_place, monkeypatch):
    client, names_in, waits = memory_place.client, publishing.names_in, []
    refuse_conditions(monkeypatch, memory_place)
    monkeypatch.setattr(type(client.backend(memory_place.url)), "parallelism", 3)
    monkeypatch.setattr(publishing, "names_in", lambda *given: time.sleep(0.01) or names_in(*given))
    monkeypatch.setattr(
        publishing, "sleep", lambda seconds: waits.append(seconds) or sleep(seconds)
    )
    assert attempt(memory_place.url, client, 1, SHARDED) == 1
    assert not waits


def test_a_shards_name_that_a_rival_takes_first_is_left_to_it(memory_place, monkeypatch):
    client, rivals = memory_place.client, memory_place / "model-00002-of-00003.safetensors"
    client.write_bytes(rivals, b"the rival's")
    monkeypatch.setattr(publishing, "names_in", lambda *_: [])  # as listed a moment earlier
    assert attempt(memory_place.url, client, 1, SHARDED) == whole_value(memory_place.url, client)
    assert client.read_bytes(rivals) == b"the rival's"


def test_the_lock_of_a_killed_save_is_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(publishing, "LOCK_SECONDS", 0.05)
    tensors.save(tmp_path, model(1), max_shard_size=SHARDED)
    (tmp_path / ".keelfs-0123456789abcdef.lock").touch()
    tensors.save(tmp_path, model(2))
    assert os.listdir(tmp_path) == ["model.safetensors"]


def link_to_blobs(blobs, snapshot):
    snapshot.mkdir()
    for blob in blobs.iterdir():
        (snapshot / blob.name).symlink_to(f"../{blobs.name}/{blob.name}")
    return {blob: blob.read_bytes() for blob in blobs.iterdir()}


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        *[("model.safetensors", *pair) for pair in itertools.product([SHARDED, SINGLE], repeat=2)],
        ("a.npz", None, None),
        ("a.npy", None, None),
    ],
)
@pytest.mark.parametrize("dangling", [False, True])
def test_a_link_to_a_shared_blob_is_replaced(tmp_path, name, old, new, dangling):
    def content(value):
        return {"a": np.array([value])} if name == "a.npy" else model(value)

    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    tensors.save(blobs / name, content(1), max_shard_size=old)
    before = link_to_blobs(blobs, snapshot)
    while dangling and before:
        before.popitem()[0].unlink()
    tensors.save(snapshot / name, content(2), max_shard_size=new)
    same(tensors.load(snapshot), content(2))
    assert {blob: blob.read_bytes() for blob in blobs.iterdir()} == before


def test_a_linked_record_file_is_replaced(tmp_path):
    (tmp_path / "blob").write_bytes(b"shared")
    (tmp_path / "link").symlink_to("blob")
    with tensors.RecordWriter(tmp_path / "link") as writer:
        writer.write(b"x")
    assert (tmp_path / "blob").read_bytes() == b"shared"
    assert list(tensors.read_records(tmp_path / "link")) == [b"x"]


def test_a_linked_record_index_is_replaced(tmp_path):
    with tensors.RecordWriter(tmp_path / "r") as writer:
        writer.write(b"x")
    (tmp_path / "blob").write_bytes(b"shared")
    (tmp_path / "link").symlink_to("blob")
    with tensors.RecordFile(tmp_path / "r") as records:
        records.write_index(tmp_path / "link")
    assert [(tmp_path / name).read_bytes() for name in ("blob", "link")] == [b"shared", b"0 17\n"]
