"""`keelfs.staged`: what goes up, in which order, and what of an earlier model goes away."""

import asyncio
import errno
import json
import pathlib
import re
import shutil

import pytest

import keelfs

INDEX = "model.safetensors.index.json"


def shards(count, data, stem="model", suffix="safetensors"):
    files = {f"{stem}-{n:05d}-of-{count:05d}.{suffix}": data for n in range(1, count + 1)}
    index = json.dumps({"weight_map": dict(enumerate(files))}).encode()
    return files | {f"{stem}.{suffix}.index.json": index}


def stage(place, files, **options):
    with place.client.staged(place / "m", **options) as directory:
        for name, data in files.items():
            keelfs.write_bytes(directory / name, data)
    return directory


def stored(place):
    root, client = place / "m/", place.client
    return {info.url.removeprefix(root): client.read_bytes(info.url) for info in client.find(root)}


def test_what_the_block_wrote_is_uploaded(place):
    files, reports = {"config.json": b"{}", "sub/é a": b"abc"} | shards(2, b"1"), []
    directory = stage(place, files, progress=lambda *report: reports.append(report))
    assert stored(place) == files and not directory.exists()
    assert reports == sorted(reports) and set(reports[-1]) == {sum(map(len, files.values()))}
    stage(place, shards(2, b"2"))
    assert stored(place) == files | shards(2, b"2")
    assert len(place.client.listdir(place / "m")) == 5


def test_a_block_that_fails_or_writes_nothing_changes_nothing(memory_place):
    stage(memory_place, {"model.safetensors": b"1"})
    with pytest.raises(KeyError), memory_place.client.staged(memory_place / "m") as directory:
        (directory / "model.safetensors").write_bytes(b"2")
        raise KeyError
    stage(memory_place, {})
    assert stored(memory_place) == {"model.safetensors": b"1"} and not directory.exists()


def test_a_wrong_address_fails_before_the_block(moto_place):
    with pytest.raises(keelfs.NoSuchBucketError), moto_place.client.staged("s3://no-such-bucket/m"):
        pytest.fail("the block ran")


def test_indexes_and_configuration_go_last(memory_place, monkeypatch):
    turns, copy_many = [], memory_place.client.copy_many

    def spy(pairs, **options):
        turns.append(sorted(dst.removeprefix(memory_place / "m/") for _, dst in pairs))
        copy_many(pairs, **options)

    monkeypatch.setattr(memory_place.client, "copy_many", spy)
    order = [["tokenizer.json", "w"], [INDEX], ["1/config.json", "tokenizer_config.json"]]
    order.append(["config.json", "modules.json"])
    stage(memory_place, {name: b"" for turn in order for name in turn})
    assert turns == order


SINGLE = {"model.safetensors": b"new"}
OLD_BIN = shards(2, b"old", "pytorch_model", "bin")
FP16 = ["model.fp16-00001-of-00002.safetensors", "model.safetensors.index.fp16.json"]


@pytest.mark.parametrize(
    ("replaced", "new"),
    [
        ({"model.safetensors": b"old"}, shards(2, b"new")),
        (shards(3, b"old"), shards(2, b"new")),
        (shards(3, b"old"), SINGLE),
        (shards(3, b"old") | OLD_BIN, {"pytorch_model.bin": b"new"}),
        (dict.fromkeys(FP16, b"old"), {"model.fp16.safetensors": b"new"}),
        (shards(2, b"old", "unet/net"), {"unet/net.safetensors": b"new"}),
    ],
)
def test_an_earlier_model_cannot_shadow_the_new_one(memory_place, replaced, new):
    others = ["README.md", "model.bf16.safetensors", "head.safetensors", "old/model.safetensors"]
    others = dict.fromkeys(others, b"other")
    memory_place.client.write_many(
        {memory_place / f"m/{k}": v for k, v in (replaced | others).items()}
    )
    stage(memory_place, new)
    assert stored(memory_place) == new | others


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (OLD_BIN, SINGLE),
        (dict.fromkeys(FP16, b"old"), SINGLE),
        ({"tokens.safetensors": b"old"}, {"tokens.bin": b"new"}),
        (shards(2, b"old"), {INDEX: shards(2, b"")[INDEX] + b"\n"}),
        (shards(2, b"old"), {"model-00001-of-00002.safetensors": b"new"}),
    ],
)
def test_weights_that_hide_nothing_stay(memory_place, old, new):
    stage(memory_place, old)
    stage(memory_place, new)
    assert stored(memory_place) == old | new


ADAPTER = {"adapter_config.json": b"old", "adapter_model.safetensors": b"old"}


@pytest.mark.parametrize("new", [SINGLE, shards(2, b"new"), {"pytorch_model.bin": b"new"}])
def test_an_earlier_adapter_is_set_aside_for_a_new_model(memory_place, new):
    stage(memory_place, ADAPTER)
    stage(memory_place, new)
    aside = {"adapter_config.json.old": b"old", "adapter_model.safetensors": b"old"}
    assert stored(memory_place) == aside | new


@pytest.mark.parametrize(
    "new", [SINGLE | ADAPTER, {"merged/model.safetensors": b"new"}, {"head.safetensors": b"new"}]
)
def test_an_adapter_that_hides_no_new_model_stays(memory_place, new):
    stage(memory_place, ADAPTER)
    stage(memory_place, new)
    assert stored(memory_place) == ADAPTER | new


@pytest.mark.parametrize("call", ["copy_many", "rename_many"])
def test_a_failed_upload_mixes_no_models_and_says_where_the_files_are(
    memory_place, monkeypatch, call
):
    stage(memory_place, shards(2, b"old"))
    real = getattr(memory_place.client, call)

    def failing(first, *rest, **options):
        real(first[:1], *rest, **options)
        raise OSError(errno.ENOSPC, "injected fault")

    monkeypatch.setattr(memory_place.client, call, failing)
    with pytest.raises(OSError, match="injected fault") as caught:
        stage(memory_place, shards(2, b"new"))
    kept = pathlib.Path(re.search("kept in (.*)", str(caught.value))[1])
    assert {path.name: path.read_bytes() for path in kept.iterdir()} == shards(2, b"new")
    shutil.rmtree(kept)
    if call == "copy_many":
        assert stored(memory_place) == shards(2, b"old")
    else:
        assert INDEX not in stored(memory_place)


def test_links_are_followed_in_the_block_and_replaced_in_the_target(tmp_path):
    keelfs.write_many({tmp_path / "blob": b"shared", tmp_path / "data/a": b"a"})
    (tmp_path / "m").mkdir()
    (tmp_path / "m/model.safetensors").symlink_to(tmp_path / "blob")
    with keelfs.staged(tmp_path / "m") as directory:
        (directory / "model.safetensors").write_bytes(b"new")
        (directory / "data").symlink_to(tmp_path / "data")
        (directory / "empty").mkdir()
    found = keelfs.read_many(
        tmp_path / name for name in ["blob", "m/model.safetensors", "m/data/a"]
    )
    assert found == [b"shared", b"new", b"a"]
    assert (tmp_path / "m/empty").is_dir() and (tmp_path / "data/a").exists()


def test_both_calls_under_asyncio():
    async def main():
        async with keelfs.aio.staged("memory://aio-staged") as directory:
            (directory / "a").write_bytes(b"1")
        with pytest.raises(KeyError):
            async with keelfs.aio.staged("memory://aio-staged") as directory:
                (directory / "a").write_bytes(b"2")
                raise KeyError
        assert not directory.exists()
        return await keelfs.aio.local("memory://aio-staged")

    assert (asyncio.run(main()) / "a").read_bytes() == b"1"
