import functools
import http.server
import itertools
import json
import os
import threading
import warnings

import numpy as np
import pytest
import safetensors.numpy

import keelfs
from keelfs import tensors
from keelfs.tensors import FormatError
from keelfs.tensors.arrays.dtypes import dtype_named
from keelfs.tensors.models import shards
from tests.tensors.support import Faults, Reports, same, traffic

INDEX = "model.safetensors.index.json"
USUAL = [f"model-0000{number}-of-00003.safetensors" for number in (1, 2, 3)]


def model(value):
    return {name: np.full(100, value, np.int32) for name in "fedcba"}


def save(place, value, max_shard_size=800, **options):
    tensors.save(
        place.url, model(value), max_shard_size=max_shard_size, client=place.client, **options
    )


def load(place, name="", **options):
    return tensors.load(place / name, client=place.client, **options)


def test_the_layout_is_hugging_faces(place):
    saving, loading = Reports(), Reports()
    save(place, 1, metadata={"format": "pt"}, progress=saving)
    assert place.client.listdir(place.url) == [*USUAL, INDEX]
    index = json.loads(place.client.read_bytes(place / INDEX))
    assert index["metadata"] == {"total_size": 2400}
    assert index["weight_map"] == dict(zip("fedcba", sorted(USUAL * 2), strict=True))
    assert sorted(safetensors.numpy.load(place.client.read_bytes(place / USUAL[1]))) == ["c", "d"]
    for name in "", INDEX, "model.safetensors":
        same(load(place, name), model(1))
    with tensors.open(place.url, client=place.client) as file:
        assert file.metadata == {"format": "pt"}
        assert list(file.load(progress=loading)) == list("fedcba")
    saving.check(2400)
    loading.check(2400)


@pytest.mark.parametrize(
    ("size", "files"), [(1, 7), ("1.2KB", 3), ("1 kib", 4), ("2400", 1), ("5GB", 1), (2e9, 1)]
)
def test_sizes(posix_place, size, files):
    save(posix_place, 1, size)
    assert len(os.listdir(posix_place.url)) == files
    same(load(posix_place), model(1))


@pytest.mark.parametrize(("count", "dtype"), [(3_000_000, "u1"), (34_000_000, "float4_e2m1fn")])
def test_a_small_or_packed_file_is_cached_only_if_it_fits(moto_place, count, dtype):
    weights = {"w": np.zeros(count, dtype_named(dtype))}
    url = moto_place / "m.safetensors"
    tensors.save(url, weights, client=moto_place.client)
    size = moto_place.client.stat(url).size
    client = keelfs.Client(**moto_place.settings, cache_bytes=size * 19 // 10)
    tensors.load(url, client=client)
    with traffic(client) as used:
        tensors.load(url, client=client)
    assert used["bytes_read"] > size / 2


@pytest.mark.parametrize(("cache_bytes", "cached"), [(2**23, True), (2**22, False)])
def test_a_model_is_cached_only_if_all_its_shards_fit(moto_place, cache_bytes, cached):
    client = keelfs.Client(**moto_place.settings, cache_bytes=cache_bytes)
    weights = {name: np.ones(1_000_000, np.uint8) for name in "abc"}
    tensors.save(moto_place.url, weights, max_shard_size=1, client=client)
    tensors.load(moto_place.url, client=client)
    with traffic(client) as used:
        same(tensors.load(moto_place.url, client=client), weights)
    assert used["evictions"] == 0
    assert used["bytes_read"] == 0 if cached else used["bytes_read"] > 2_000_000


def test_only_the_needed_shards_are_opened(posix_place):
    save(posix_place, 1)
    os.remove(posix_place / USUAL[0])
    assert list(load(posix_place, names=["a", "d"])) == ["a", "d"]
    assert list(load(posix_place, names="[ad]")) == ["d", "a"]
    with pytest.raises(FileNotFoundError) as caught:
        load(posix_place)
    assert caught.value.filename.endswith(USUAL[0])


def test_each_save_replaces_the_last_and_nothing_else(place):
    others = ["config.json", "model-00009-of-00009.safetensors", "other.safetensors"]
    place.client.write_many({place / name: b"keep" for name in others})
    names = []
    for value, size in enumerate([800, 800, 800, None, 1200]):
        save(place, value, size)
        same(load(place), model(value))
        names.append(set(place.client.listdir(place.url)) - set(others))
    assert names[0] == names[2] == {*USUAL, INDEX}
    assert len(names[1]) == 4 and names[1] & names[0] == {INDEX}
    assert names[3] == {"model.safetensors"}
    assert len(names[4]) == 3
    assert place.client.read_many([place / name for name in others]) == [b"keep"] * 3


@pytest.mark.parametrize("size", [800, None])
def test_an_old_index_cannot_have_other_files_deleted(tmp_path, size):
    victims = ["data.csv", "base.safetensors", "base-00001-of-00002.safetensors", f"../{USUAL[0]}"]
    (directory := tmp_path / "model").mkdir()
    for name in victims:
        (directory / name).write_text("keep")
    (directory / INDEX).write_text(json.dumps({"weight_map": {name: name for name in victims}}))
    tensors.save(directory, model(1), max_shard_size=size)
    same(tensors.load(directory), model(1))
    assert [(directory / name).read_text() for name in victims] == ["keep"] * 4


def test_a_stray_file_with_a_shards_name_is_left_alone(posix_place):
    posix_place.client.write_many({posix_place / USUAL[1]: b"keep", posix_place / INDEX: b"{"})
    save(posix_place, 1)
    same(load(posix_place), model(1))
    assert posix_place.client.read_bytes(posix_place / USUAL[1]) == b"keep"
    assert {USUAL[0], USUAL[2]} < set(os.listdir(posix_place.url))


@pytest.mark.parametrize("kind", ["before", "after", "crash"])
@pytest.mark.parametrize(("old", "new"), [(800, 800), (1200, 800), (None, 800), (800, None)])
def test_a_fault_at_any_step_leaves_one_whole_model(memory_place, old, new, kind):
    place, client, outcomes = memory_place, memory_place.client, set()
    for step in itertools.count():
        client.remove_many([info.url for info in client.find(place.url)])
        save(place, 1, old)
        before = client.listdir(place.url)
        with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            faults = Faults(patch, client.backend(place.url), step, kind)
            try:
                save(place, 2, new)
                failed = False
            except OSError as error:
                assert "injected" in str(error)
                failed = True
        value = load(place)["a"][0]
        same(load(place), model(value))
        assert value == 2 or failed
        assert failed or warned or not faults.struck
        if value == 1 and kind == "before":
            assert [name for name in client.listdir(place.url) if name[0] != "."] == before
            assert warned or client.listdir(place.url) == before
        outcomes.add((value, failed))
        save(place, 3, new)
        same(load(place), model(3))
        if not faults.struck:
            break
    assert {(1, True), (2, False)} <= outcomes


def test_an_interrupted_save_removes_its_own_shards(place):
    save(place, 1)

    def interrupt(done, _total):
        if done > 2000:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        save(place, 2, progress=interrupt)
    assert place.client.listdir(place.url) == [*USUAL, INDEX]
    same(load(place), model(1))


@pytest.mark.parametrize("earlier", [False, True])
def test_a_save_overtaken_by_another_never_mixes_with_it(place, earlier):
    if earlier:
        save(place, 0)
    rivals = [2]

    def overtake(done, _total):
        if done > 800 and rivals:
            save(place, rivals.pop())

    save(place, 1, progress=overtake)
    assert not rivals
    same(load(place), model(1))
    assert len(place.client.listdir(place.url)) == 4


@pytest.mark.parametrize("saves", [1, 2])
def test_a_load_overtaken_by_saves_never_mixes_them(place, saves):
    """After two saves the shards have their first names again."""
    save(place, 1)
    with tensors.open(place.url, client=place.client) as file:
        same(file["a"][...], model(1)["a"])
        for _ in range(saves):
            save(place, 2)
        with pytest.raises(keelfs.FileChangedError):
            file["f"]
    same(load(place), model(2))


def test_a_backend_without_conditional_writes(memory_place, monkeypatch):
    backend = memory_place.client.backend(memory_place.url)
    weaker = backend.capabilities._replace(conditional_writes=False)
    monkeypatch.setattr(backend, "capabilities", weaker)
    for value in 1, 2:
        save(memory_place, value)
        same(load(memory_place), model(value))


@pytest.mark.parametrize("single_time", [1, 2, 3])
def test_a_single_file_wins_over_an_index_whatever_the_clocks_say(posix_place, single_time):
    save(posix_place, 1)
    safetensors.numpy.save_file(model(2), posix_place / "model.safetensors")
    os.utime(posix_place / INDEX, (2, 2))
    os.utime(posix_place / "model.safetensors", (single_time, single_time))
    same(load(posix_place), model(2))
    same(load(posix_place, INDEX), model(1))
    save(posix_place, 3)
    same(load(posix_place), model(3))
    assert len(os.listdir(posix_place.url)) == 4


@pytest.mark.filterwarnings("ignore:A save's lock file remains")
@pytest.mark.parametrize(("old", "new", "expected"), [(None, 800, 1), (800, None, 2)])
def test_a_save_that_cannot_remove_the_other_form_raises(
    moto_place, monkeypatch, old, new, expected
):
    def denied(_urls):
        raise PermissionError(13, "no deleting")

    save(moto_place, 1, old)
    monkeypatch.setattr(moto_place.client, "remove_many", denied)
    with pytest.raises(PermissionError):
        save(moto_place, 2, new)
    same(load(moto_place), model(expected))


def test_tensors_that_the_index_leaves_out(place):
    shards = {"one": {"a": 1, "head": 2, "b": 0}, "two": {"b": 3}}
    for name, content in shards.items():
        tensors.save(place / f"{name}.safetensors", content, client=place.client)
    index = {"weight_map": {"a": "one.safetensors", "b": "two.safetensors"}}
    place.client.write_bytes(place / INDEX, json.dumps(index).encode())
    same(load(place), {"a": 1, "b": 3, "head": 2})
    for names in "head", "h*":
        same(load(place, names=names), {"head": 2})
    for question in len, list, lambda file: "head" in file:
        with tensors.open(place.url, client=place.client) as file:
            assert question(file) == question({"a": 1, "b": 3, "head": 2})


@pytest.mark.parametrize("ending", ["", ".pt", ".safetensors", ".index", ".npz", ".v2"])
def test_a_bucket_is_a_directory_whatever_its_name(moto_place, monkeypatch, ending):
    client, url = moto_place.client, moto_place.url + "-x" + ending
    client.backend(url).create_bucket(url)
    asked = []
    for name in "open", "stat", "scandir":
        call = getattr(client, name)
        monkeypatch.setattr(
            client, name, lambda u, *a, call=call, **k: asked.append(u) or call(u, *a, **k)
        )
    for size in None, 800:
        tensors.save(url, model(1), max_shard_size=size, client=client)
        same(tensors.load(url, client=client), model(1))
    assert {each.split("/")[2] for each in asked} == {url.split("/")[2]}


def test_finding_the_model_in_a_directory(tmp_path):
    with pytest.raises(FileNotFoundError, match="No model"):
        tensors.load(tmp_path)
    tensors.save(tmp_path / "unet.safetensors", model(1), max_shard_size=800)
    same(tensors.load(tmp_path), model(1))
    tensors.save(tmp_path / "vae.safetensors", model(2))
    with pytest.raises(FormatError, match=r"several models.*unet.*vae"):
        tensors.load(tmp_path)
    (tmp_path / "vae.safetensors").unlink()
    (tmp_path / "unet.safetensors.index.json").unlink()
    with pytest.raises(FileNotFoundError, match="shards but no index"):
        tensors.load(tmp_path)


def test_a_link_with_a_query(tmp_path):
    tensors.save(tmp_path / "a b#1%.safetensors", model(1), max_shard_size=800)
    (tmp_path / "a b#1%.safetensors.index.json").rename(tmp_path / INDEX)
    np.save(tmp_path / "x.npy", np.arange(3))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            root = f"http://127.0.0.1:{server.server_port}"
            same(tensors.load(f"{root}/{INDEX}?path=a/b.c"), model(1))
            same(tensors.load(f"{root}/x.npy?download=1.0"), {"x": np.arange(3)})
        finally:
            server.shutdown()


def test_a_relative_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for value in 1, 2:
        tensors.save("m.safetensors", model(value), max_shard_size=800)
        same(tensors.load("m.safetensors"), model(value))
    assert len(os.listdir()) == 4


@pytest.mark.parametrize(
    "name",
    ["../x", "a/../../x", "/etc/x", "s3://b/x", "..\\x", "C:x", "", ".", "a\0b", "\ud800", 3, None],
)
def test_a_shard_name_cannot_leave_the_directory(tmp_path, name):
    (tmp_path / INDEX).write_text(json.dumps({"weight_map": {"w": name}}))
    with pytest.raises(FormatError, match=r"inside its directory|as the file of") as caught:
        tensors.open(tmp_path)
    assert caught.value.filename == str(tmp_path / INDEX)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_index_as_windows_saves_it(tmp_path, encoding):
    tensors.save(tmp_path / "sub" / "s.safetensors", model(1))
    text = json.dumps({"weight_map": {"a": "./sub/s.safetensors"}}, indent=2)
    (tmp_path / INDEX).write_text(text, encoding, newline="\r\n")
    same(tensors.load(tmp_path), model(1))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "not valid JSON"),
        ("[]", "no 'weight_map'"),
        ("[" * 5000, "not valid JSON"),
        (" " * 10_001, "the limit"),
        (json.dumps({"weight_map": {"z": USUAL[0]}}), f"{USUAL[0]}: it lacks 'z'"),
    ],
    ids=range(5),
)
def test_a_bad_index(posix_place, monkeypatch, text, cause):
    monkeypatch.setattr(shards, "MAX_INDEX_BYTES", 10_000)
    save(posix_place, 1)
    posix_place.client.write_bytes(posix_place / INDEX, text.encode())
    with pytest.raises(FormatError, match=cause):
        load(posix_place)


@pytest.mark.parametrize("name", ["Llama-3.1-8B", "step.1000", "v1.0"])
def test_a_new_directory_may_have_a_dot_in_its_name(place, name):
    tensors.save(place / name, {"w": np.arange(3)}, client=place.client)
    assert place.client.listdir(place / name) == ["model.safetensors"]
    assert tensors.load(place / name, client=place.client)["w"].tolist() == [0, 1, 2]
