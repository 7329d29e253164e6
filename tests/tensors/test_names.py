"""Models as they lie: under any name, in variants, and among other files."""

import json

import numpy as np
import pytest
import safetensors.numpy

import keelfs
from keelfs import tensors
from keelfs.tensors import FormatError
from tests.tensors.support import same


def model(value):
    return {"a": np.array([value]), "b": np.array([value])}


def write_sharded(place, index, shard, value):
    weight_map = {name: shard.format(f"-0000{n}-of-00002") for n, name in enumerate("ab", 1)}
    files = {index: json.dumps({"weight_map": weight_map}).encode()}
    for name, file in weight_map.items():
        files[file] = safetensors.numpy.save({name: model(value)[name]})
    place.client.write_many({place / name: data for name, data in files.items()})


@pytest.mark.parametrize("stem", ["model", "net"])
@pytest.mark.parametrize(
    ("index", "shard"),
    [
        (".safetensors.index.bf16.json", ".bf16{}.safetensors"),
        (".safetensors.bf16.index.json", "{}.bf16.safetensors"),
        (".bf16.safetensors.index.json", ".bf16{}.safetensors"),
    ],
)
def test_variants(memory_place, stem, index, shard):
    place = memory_place
    write_sharded(place, stem + index, stem + shard, 1)
    for name in "", stem + index, f"{stem}.bf16.safetensors":
        same(tensors.load(place / name), model(1))
    tensors.save(place / f"{stem}.fp16.safetensors", model(2))
    with pytest.raises(FormatError, match="several models"):
        tensors.load(place.url)
    tensors.save(place / f"{stem}.safetensors", model(3))
    for url in place.url, place / f"{stem}.safetensors":
        for variant, value in ("bf16", 1), ("fp16", 2), (None, 3):
            same(tensors.load(url, variant=variant), model(value))
        with pytest.raises(FileNotFoundError, match="fp8"):
            tensors.open(url, variant="fp8")


@pytest.mark.parametrize("name", ["weights", "m.dat"])
@pytest.mark.parametrize("format", ["safetensors", "npz", "npy"])
def test_the_content_tells_the_format(place, name, format):
    content = {name.partition(".")[0]: np.arange(3)}
    tensors.save(place / name, content, format=format, client=place.client)
    assert place.client.listdir(place.url) == [name]
    same(tensors.load(place / name, client=place.client), content)


@pytest.mark.parametrize("name", ["m.bin", "m.ckpt", "m.npy", "m.npz", "m.safetensors"])
@pytest.mark.parametrize("format", ["safetensors", "npz", "npy"])
def test_a_name_that_misleads(tmp_path, name, format):
    tensors.save(tmp_path / name, {"m": np.arange(3)}, format=format)
    same(tensors.load(tmp_path / name), {"m": np.arange(3)})
    with pytest.raises(FormatError, match=r"torch\.save"):
        tensors.load(tmp_path / name, format="pytorch")


def test_a_path_from_the_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    tensors.save("~/runs/m.safetensors", model(1), max_shard_size=8)
    for url in "~/runs/m.safetensors", "~/runs", tmp_path / "runs":
        same(tensors.load(url), model(1))


@pytest.mark.parametrize(
    "name", ["model.safetensors.incomplete", "tf_model.h5", "m.gguf", "unet/model.safetensors"]
)
def test_a_directory_without_a_model_says_what_it_has(tmp_path, name):
    keelfs.write_many({tmp_path / each: b"other" for each in (name, "config.json", ".DS_Store")})
    with pytest.raises(FileNotFoundError, match=rf"only \['{name.partition('/')[0]}'\]"):
        tensors.load(tmp_path)


def test_the_format_chooses_in_a_directory(tmp_path):
    tensors.save(tmp_path, model(1))
    tensors.save(tmp_path / "m.npz", model(2))
    same(tensors.load(tmp_path, format="npz"), model(2))
    with pytest.raises(FileNotFoundError, match="the format 'npy'"):
        tensors.load(tmp_path, format="npy")


@pytest.mark.parametrize("options", [{"format": "h5"}, {"variant": "../x"}])
def test_wrong_choices(tmp_path, options):
    with pytest.raises(ValueError, match="must be"):
        tensors.load(tmp_path, **options)


STRAYS = """
    .DS_Store ._unet.safetensors .last.pt training_args.bin optimizer.pt optimizer_1.bin scaler.pt
    optimizer_0_rank3.bin rank0-of-8-optimizer.pt scheduler.bin sampler_1.bin dl_state_dict.bin
    rng_state.pth rng_state_0.pth random_states_0.pkl user_content.pt voices.index Thumbs.db
    bf16_zero_pp_rank_0_mp_rank_00_optim_states.pt distrib_optim.pt model.safetensors.incomplete
    unet.safetensors:Zone.Identifier unet.safetensors.part .cache/huggingface/model.safetensors
"""


@pytest.mark.parametrize("name", ["unet.safetensors", "arrays.npz"])
def test_stray_files_change_nothing(tmp_path, name):
    for stray in STRAYS.split():
        keelfs.write_bytes(tmp_path / stray, b"other")
    with pytest.raises(FileNotFoundError, match="No model"):
        tensors.load(tmp_path)
    tensors.save(tmp_path / name, model(1))
    same(tensors.load(tmp_path), model(1))


@pytest.mark.parametrize(
    ("winner", "other"),
    [
        ("model.safetensors", "consolidated.safetensors"),
        ("pytorch_model.bin", "adapter_model.safetensors"),
        ("adapter_model.safetensors", "adapter_model.bin"),
        ("adapter_model.bin", "embeddings.safetensors"),
        ("diffusion_pytorch_model.safetensors", "sdxl_vae.safetensors"),
        ("diffusion_pytorch_model.bin", "diffusion_pytorch_model.fp16.safetensors"),
        ("net.bin", "net.fp16.safetensors"),
        ("net.safetensors", "net_00001-of-00002.safetensors"),
    ],
)
def test_the_model_that_the_libraries_would_load(tmp_path, winner, other):
    for value, name in enumerate([winner, other]):
        tensors.save(tmp_path / name, model(value), format="safetensors")
    same(tensors.load(tmp_path), model(0))


def test_megatrons_folder_is_called_a_distributed_checkpoint(tmp_path):
    for name in "common.pt", ".metadata", "__0_0.distcp", "metadata.json":
        (tmp_path / name).write_bytes(b"other")
    with pytest.raises(FileNotFoundError, match="distributed checkpoint"):
        tensors.load(tmp_path)


def test_saving_a_variant_leaves_the_others_alone(place):
    def save(value, **options):
        tensors.save(place.url, model(value), client=place.client, **options)
        return set(place.client.listdir(place.url))

    plain = save(1, max_shard_size=8)
    assert save(2, variant="fp16") - plain == {"model.fp16.safetensors"}
    assert save(3, variant="fp16", max_shard_size=8) - plain == {
        "model.fp16-00001-of-00002.safetensors",
        "model.fp16-00002-of-00002.safetensors",
        "model.safetensors.index.fp16.json",
    }
    same(tensors.load(place.url, variant="fp16", client=place.client), model(3))
    assert save(4, variant="fp16") - plain == {"model.fp16.safetensors"}
    same(tensors.load(place.url, client=place.client), model(1))


@pytest.mark.parametrize("size", [None, 8])
@pytest.mark.parametrize(
    "index",
    [".safetensors.index.ema.json", ".safetensors.ema.index.json", ".ema.safetensors.index.json"],
)
def test_no_earlier_index_hides_a_saved_variant(memory_place, index, size):
    write_sharded(memory_place, "net" + index, "net.ema{}.safetensors", 1)
    tensors.save(memory_place / "net.safetensors", model(2), variant="ema", max_shard_size=size)
    same(tensors.load(memory_place.url, variant="ema"), model(2))


@pytest.mark.parametrize(("name", "variant"), [("", "../x"), ("weights", "fp16")])
def test_a_variant_that_cannot_be_named_is_not_saved(tmp_path, name, variant):
    with pytest.raises(ValueError, match="variant"):
        tensors.save(tmp_path / name, model(1), format="safetensors", variant=variant)
    assert not keelfs.listdir(tmp_path)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_object_member_is_listed_and_spoils_no_other(tmp_path, save):
    save(path := tmp_path / "m.npz", w=np.arange(3), notes=np.array([{}, None]))
    with tensors.open(path) as file:
        listed = {name: (each.shape, each.dtype.kind) for name, each in file.items()}
        assert listed == {"w": ((3,), "i"), "notes": ((2,), "O")}
        same(file["w"][...], np.arange(3))
        for read in file.load, lambda: file["notes"][:0], lambda: np.asarray(file["notes"]):
            with pytest.raises(FormatError, match=r"notes\.npy.*pickled"):
                read()


def test_a_glob_leaves_out_indexes(place):
    for number in "01":
        url = place / f"train-{number}.tfrecord"
        with tensors.RecordWriter(url, client=place.client) as writer:
            writer.write(number.encode())
        with tensors.RecordFile(url, client=place.client) as records:
            records.write_index(place / "train-1.tfindex" if number == "1" else None)
    place.client.write_bytes(place / ".train-0.tfrecord.crc", b"crc")
    for pattern in "train-*", "*":
        assert list(tensors.read_records(place / pattern, client=place.client)) == [b"0", b"1"]
