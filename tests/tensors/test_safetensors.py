import gc
import json
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.numpy

import keelfs
from keelfs import tensors
from tests.tensors.support import Reports, allocating_under, noise, safetensors_bytes, same, traffic

PLAIN = ["bool", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "c8"]
EXOTIC = {
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
    "F8_E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "F8_E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
}
MODEL = {name: noise((3, 5), name) for name in PLAIN} | {
    "scalar": noise(()),
    "empty": noise((0, 4)),
    'größe/重み "x"\n': noise(7, "u1"),
}


def test_reads_what_the_library_writes(place):
    url = place / "model.safetensors"
    place.client.write_bytes(url, safetensors.numpy.save(MODEL, {"note": "é"}))
    same(tensors.load(url, client=place.client), MODEL)
    with tensors.open(url, client=place.client) as file:
        assert file.metadata == {"note": "é"}
        listing = {name: (each.shape, each.dtype, each.nbytes) for name, each in file.items()}
    assert listing == {name: (each.shape, each.dtype, each.nbytes) for name, each in MODEL.items()}


def test_writes_the_very_bytes_that_the_library_does(place):
    url = place / "model.safetensors"
    tensors.save(url, MODEL, metadata={"format": "é"}, client=place.client)
    assert place.client.read_bytes(url) == safetensors.numpy.save(MODEL, {"format": "é"})


@pytest.mark.parametrize("code", EXOTIC)
def test_dtypes_of_ml_dtypes(tmp_path, code):
    path, model = tmp_path / "m.safetensors", {"w": noise((4, 3), EXOTIC[code])}
    tensors.save(path, model)
    [(_, stored)] = safetensors.deserialize(path.read_bytes())
    assert (stored["dtype"], bytes(stored["data"])) == (code, model["w"].tobytes())
    same(tensors.load(path), model)


@pytest.mark.parametrize(
    ("code", "dtype", "bits"),
    [
        ("F4", ml_dtypes.float4_e2m1fn, 4),
        ("F6_E2M3", ml_dtypes.float6_e2m3fn, 6),
        ("F6_E3M2", ml_dtypes.float6_e3m2fn, 6),
    ],
)
def test_narrow_floats_are_packed_lowest_bits_first(tmp_path, monkeypatch, code, dtype, bits):
    monkeypatch.setattr("keelfs.tensors.arrays.outgoing._VIEW_BYTES", 7)
    codes = noise((12, 7), "u1") % 2**bits
    path, array = tmp_path / "m.safetensors", codes.view(dtype)
    tensors.save(path, {"w": array})
    [(_, stored)] = safetensors.deserialize(path.read_bytes())
    number = sum(int(value) << bits * place for place, value in enumerate(codes.flat))
    assert (stored["dtype"], stored["shape"]) == (code, [12, 7])
    assert bytes(stored["data"]) == number.to_bytes(84 * bits // 8, "little")
    with tensors.open(path) as file:
        assert file["w"].nbytes == 84 * bits // 8
        for index in ..., np.s_[3:6, 2:], 5, np.s_[[9, 1], ::-2]:
            same(file["w"][index], array[index])
    with pytest.raises(ValueError, match="whole bytes"):
        tensors.save(path, {"w": array[0]})


def test_saves_views_tied_arrays_and_either_byte_order(tmp_path):
    base = noise((40, 30))
    model = {
        "a": base,
        "tied": base,
        "transposed": base.T,
        "strided": base[::-3, 5:20:2],
        "broadcast": np.broadcast_to(base[0], (9, 30)),
        "big": np.arange(6, dtype=">i4"),
        "list": [1.5, 2.5],
    }
    tensors.save(tmp_path / "m.safetensors", model)
    loaded = tensors.load(tmp_path / "m.safetensors")
    same(loaded, model | {"big": np.arange(6, dtype="<i4")})
    assert not np.shares_memory(loaded["a"], loaded["tied"])


def test_saving_and_loading_make_no_second_copy(tmp_path):
    base = np.ones((3000, 4000), np.float32)
    with allocating_under(base.nbytes // 2):
        tensors.save(tmp_path / "m.safetensors", {"a": base, "b": base.T})
    with allocating_under(2.1 * base.nbytes):
        loaded = tensors.load(tmp_path / "m.safetensors")
    assert loaded["b"].shape == (4000, 3000) and loaded["b"].all()


def test_arrays_and_the_file_are_independent(place):
    url = place / "m.safetensors"
    tensors.save(url, {"w": np.arange(9)}, client=place.client)
    tensors.load(url, client=place.client)["w"][:] = -1
    second = tensors.load(url, client=place.client)["w"]
    tensors.save(url, {"w": np.zeros(9, int)}, client=place.client)
    same(second, np.arange(9))


def test_reads_data_that_is_not_aligned(tmp_path):
    header = {
        "odd": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]},
        "wide": {"dtype": "F64", "shape": [2], "data_offsets": [1, 17]},
    }
    path = tmp_path / "m.safetensors"
    path.write_bytes(safetensors_bytes(header, b"\x07" + np.array([1.5, 2.5]).tobytes()))
    same(tensors.load(path), {"odd": np.uint8([7]), "wide": np.array([1.5, 2.5])})


def test_a_model_without_tensors(tmp_path):
    tensors.save(tmp_path / "m.safetensors", {})
    assert tensors.load(tmp_path / "m.safetensors") == {}
    assert safetensors.numpy.load_file(tmp_path / "m.safetensors") == {}


def test_names_are_literal_first_and_globs_otherwise(tmp_path):
    path = tmp_path / "m.safetensors"
    tensors.save(path, dict.fromkeys(["h.0.w", "h.1.w", "h.1.b", "x[0]", "x0"], np.ones(2)))
    assert list(tensors.load(path, names="h.*.w")) == ["h.0.w", "h.1.w"]
    assert list(tensors.load(path, names=["x0", "h.1.*"])) == ["x0", "h.1.b", "h.1.w"]
    assert list(tensors.load(path, names="x[0]")) == ["x[0]"]
    assert tensors.load(path, names=[]) == {}
    for names in "nothing.*", ["x0", "nothing"]:
        with pytest.raises(KeyError, match=r"m\.safetensors has no tensor 'nothing"):
            tensors.load(path, names=names)


@pytest.mark.parametrize("name", ["m.safetensors", "m.npz", "m.npy"])
def test_progress(place, name):
    model, saving, loading = {"m": noise((600, 1000))}, Reports(), Reports()
    tensors.save(place / name, model, progress=saving, client=place.client)
    tensors.load(place / name, progress=loading, client=place.client)
    saving.check(2_400_000)
    loading.check(2_400_000)


def test_many_small_tensors_take_few_requests(moto_place):
    url, client = moto_place / "m.safetensors", moto_place.client
    model = {f"t{number}": np.full(64, number, np.int32) for number in range(3000)}
    tensors.save(url, model, client=client)
    with traffic(client) as used:
        same(tensors.load(url, client=client), model)
    assert used["requests"] <= 3


def test_an_open_file_never_mixes_versions(moto_place):
    url, client = moto_place / "m.safetensors", moto_place.client
    tensors.save(url, {"w": np.zeros(200_000)}, client=client)
    with tensors.open(url, client=client) as file:
        tensors.save(url, {"w": np.ones(200_000)}, client=keelfs.Client(**moto_place.settings))
        with pytest.raises(keelfs.FileChangedError):
            file["w"][...]


def test_the_garbage_collector_is_left_alone(tmp_path, monkeypatch):
    tensors.save(tmp_path / "m.safetensors", MODEL)
    calls = []
    for name in "enable", "disable", "freeze", "set_threshold":
        monkeypatch.setattr(gc, name, lambda *_, name=name: calls.append(name))
    same(tensors.load(tmp_path / "m.safetensors"), MODEL)
    assert not calls


@pytest.mark.parametrize("scratch", [0, 3000, 2**20])
def test_tiny_tensors_between_larger_ones(tmp_path, monkeypatch, scratch):
    monkeypatch.setattr("keelfs.tensors.arrays.batch._SCRATCH_BYTES", scratch)
    model = {f"t{n:02d}": noise(9000 if n % 7 == 3 else 50 * n, "u1", n) for n in range(40)}
    tensors.save(path := tmp_path / "m.safetensors", model)
    same(tensors.load(path), model)
    some = [name for name in model if name[-1] not in "15"]
    for names in some, some[::-1]:
        same(tensors.load(path, names=names), {name: model[name] for name in names})


def test_a_closed_file_refuses_to_read(place):
    tensors.save(place / "m.safetensors", MODEL, client=place.client)
    with tensors.open(place / "m.safetensors", client=place.client) as file:
        lazy = file["f4"]
    with pytest.raises(ValueError, match="closed"):
        lazy[0]


@pytest.mark.parametrize(
    ("name", "model", "options", "error", "cause"),
    [
        ("m.safetensors", {"w": np.array([{}])}, {}, TypeError, "pickled"),
        ("m.safetensors", {"w": np.zeros(2, "c16")}, {}, TypeError, "complex128"),
        ("m.safetensors", {"w": np.ma.masked_all(2)}, {}, TypeError, "masked"),
        ("m.safetensors", {3: np.zeros(2)}, {}, TypeError, "must be a str"),
        ("m.safetensors", {"__metadata__": np.zeros(2)}, {}, ValueError, "cannot be named"),
        ("m.safetensors", {}, {"metadata": {"step": 3}}, TypeError, "strings to strings"),
        ("m.safetensors", {}, {"max_shard_size": "big"}, ValueError, "max_shard_size"),
        ("m.safetensors", {}, {"max_shard_size": 0}, ValueError, "max_shard_size"),
        ("m.safetensors", np.zeros(2), {}, TypeError, "map names to arrays"),
        ("m.npz", {}, {"metadata": {"a": "b"}}, ValueError, "no metadata"),
        ("m.npz", {"w": np.zeros(2, ml_dtypes.bfloat16)}, {}, TypeError, "bfloat16"),
        ("m.npz", {"a\0b": np.zeros(2)}, {}, ValueError, "cannot be named"),
        ("m.npy", {"a": 1, "b": 2}, {}, ValueError, "one array"),
        ("m.h5", {}, {}, ValueError, "no format has the suffix"),
    ],
)
def test_a_refused_save_keeps_the_old_file(tmp_path, name, model, options, error, cause):
    (tmp_path / name).write_bytes(b"old")
    with pytest.raises(error, match=cause):
        tensors.save(tmp_path / name, model, **options)
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [(name, b"old")]


def test_wrong_arguments_to_load(tmp_path):
    with pytest.raises(ValueError, match="'numpy' or 'torch'"):
        tensors.load(tmp_path / "m.npy", framework="jax")
    with pytest.raises(ValueError, match="framework='torch'"):
        tensors.load(tmp_path / "m.npy", device="cuda")


@pytest.mark.parametrize("name", ["m.safetensors", "m.npz", "m.pt", "prefix", "directory/"])
def test_a_missing_file_is_named(place, name):
    with pytest.raises(FileNotFoundError) as caught:
        tensors.load(place / name, client=place.client)
    assert caught.value.filename == place / name


def test_names_that_hide_the_format(place):
    tensors.save(place / "odd.pt/", MODEL, client=place.client)
    same(tensors.load(place / "odd.pt", client=place.client), MODEL)
    place.client.write_bytes(place / "notes.txt", b"text")
    with pytest.raises(tensors.FormatError, match="names no tensor format"):
        tensors.load(place / "notes.txt", client=place.client)


def test_reading_imports_nothing_heavy(tmp_path):
    tensors.save(tmp_path / "m.safetensors", MODEL)
    script = (
        "import json, sys; from keelfs import tensors; tensors.load(sys.argv[1]);"
        "print(json.dumps(list(sys.modules)))"
    )
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "m.safetensors"])
    assert not {"torch", "google.protobuf", "ml_dtypes", "boto3"} & set(json.loads(output))
