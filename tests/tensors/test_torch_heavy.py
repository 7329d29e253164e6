import argparse
import io
import os
import subprocess
import sys
import zipfile

import huggingface_hub
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from hypothesis import given, settings

import keelfs
from keelfs import tensors
from keelfs.tensors import FormatError
from keelfs.tensors.arrays.batch import Meter
from keelfs.tensors.torch import devices
from keelfs.tensors.torch.framework import TorchFramework
from tests.tensors.support import Reports, allocating_under, mutations, noise, same, traffic

DTYPES = [
    "bool",
    "uint8",
    "int8",
    "uint16",
    "int16",
    "uint32",
    "int32",
    "uint64",
    "int64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "complex64",
    "float8_e4m3fn",
    "float8_e5m2",
    "float8_e4m3fnuz",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
    "float4_e2m1fn_x2",
]


def random(dtype, *shape):
    dtype = getattr(torch, dtype)
    data = noise((*shape[:-1], shape[-1] * dtype.itemsize), "?" if dtype == torch.bool else "u1")
    return torch.from_numpy(data).clone().view(dtype)


def bits(tensor):
    tensor = tensor.detach().resolve_conj().resolve_neg()
    tensor = tensor.view(torch.uint8) if tensor.itemsize == 1 else tensor
    flat = tensor.reshape(-1).clone(memory_format=torch.contiguous_format)
    return flat.view(torch.uint8).tolist() if tensor.numel() else []


def equal(actual, expected):
    assert sorted(actual) == sorted(expected)
    for name, tensor in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (tensor.dtype, tensor.shape), name
        assert bits(actual[name]) == bits(tensor), name


def load(url, **options):
    return tensors.load(url, framework="torch", **options)


MODEL = {name: random(name, 3, 4) for name in DTYPES} | {
    "scalar": torch.tensor(1.5),
    "empty": torch.empty(0, 3, dtype=torch.bfloat16),
}
BASE = torch.arange(240.0).reshape(2, 4, 5, 6)
VIEWS = {
    "base": BASE,
    "tied": BASE,
    "transposed": BASE[1, 2].T,
    "channels last": BASE.contiguous(memory_format=torch.channels_last),
    "strided": BASE[:, 1:, ::2, 3],
    "expanded": BASE[0, 0, :1].expand(7, 6),
    "windows": BASE.flatten().unfold(0, 5, 2),
    "float8": random("float8_e5m2", 4, 6).T,
    "parameter": torch.nn.Parameter(torch.ones(2)),
}


def test_safetensors_both_ways(place):
    url = place / "m.safetensors"
    tensors.save(url, MODEL, client=place.client)
    assert place.client.read_bytes(url) == safetensors.torch.save(MODEL)
    equal(load(url, client=place.client), MODEL)


def test_saving_views_leaves_them_as_they_were(tmp_path, monkeypatch):
    monkeypatch.setattr("keelfs.tensors.arrays.outgoing._COPY_BYTES", 16)
    number = torch.tensor([1 + 2j, 3 - 1j])
    model = VIEWS | {"conjugate": number.conj(), "negative": number.conj().imag}
    tensors.save(tmp_path / "m.safetensors", model)
    equal(safetensors.torch.load_file(tmp_path / "m.safetensors"), model)
    assert BASE.untyped_storage().resizable()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: torch.empty(2, device="meta"), "meta device"),
        (lambda: torch.eye(2).to_sparse(), "not dense"),
        (lambda: torch.empty(2, dtype=torch.bits8), "bits8"),
    ],
)
def test_tensors_that_cannot_be_saved(tmp_path, make, cause):
    with pytest.raises(TypeError, match=f"'w' .*{cause}"):
        tensors.save(tmp_path / "m.safetensors", {"w": make()})


def test_loaded_tensors_are_ordinary(tmp_path):
    tensors.save(tmp_path / "m.safetensors", {"a": torch.ones(300, 500), "b": torch.ones(3)})
    with torch.device("meta"):
        loaded = load(tmp_path / "m.safetensors")
    for tensor in loaded.values():
        assert tensor.is_cpu and tensor._base is None and tensor.data_ptr() % 64 == 0
        assert tensor.untyped_storage().nbytes() == tensor.nbytes
        tensor.requires_grad_().sum().backward()
        tensor.untyped_storage().resize_(0)


def test_numpy_files_as_torch(tmp_path):
    big = np.asfortranarray(np.arange(12, dtype=">f4").reshape(3, 4))
    np.savez(tmp_path / "m.npz", big=big, text=np.array(["a"]))
    expected = torch.arange(12.0).reshape(3, 4)
    equal(load(tmp_path / "m.npz", names="big"), {"big": expected})
    with tensors.open(tmp_path / "m.npz", "torch") as file:
        assert file["big"].dtype == torch.float32
        assert torch.equal(file["big"][1:, ::2], expected[1:, ::2])
        assert torch.equal(file["big"][torch.tensor([2, 0])], expected[[2, 0]])
    with pytest.raises(TypeError, match=r"m\.npz: 'text': torch has no dtype"):
        load(tmp_path / "m.npz")


@pytest.mark.parametrize("safe", [True, False])
def test_shards_from_huggingface_hub(tmp_path, safe):
    model = {f"layer.{number}": torch.randn(10, 10) for number in range(5)}
    huggingface_hub.save_torch_state_dict(
        model, tmp_path, max_shard_size=900, safe_serialization=safe
    )
    assert len(os.listdir(tmp_path)) == 4
    equal(load(tmp_path), model)


def test_huggingface_hub_reads_our_shards(tmp_path):
    def network():
        return torch.nn.Sequential(*(torch.nn.Linear(10, 10) for _ in range(3)))

    for _ in range(2):  # the second save cannot have the usual names
        saved, loaded = network(), network()
        tensors.save(tmp_path, saved.state_dict(), max_shard_size=500, metadata={"format": "pt"})
        huggingface_hub.load_torch_model(loaded, tmp_path, strict=True)
        equal(loaded.state_dict(), saved.state_dict())


def test_huggingface_hub_takes_any_metadata(tmp_path):
    from huggingface_hub.serialization import load_state_dict_from_file

    tensors.save(path := tmp_path / "m.safetensors", {"w": np.ones(2)}, metadata={"step": "1"})
    assert load_state_dict_from_file(path)["w"].tolist() == [1, 1]


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("name", ["best.pth.tar", "checkpoint", "model.th", "weights"])
def test_a_state_dict_under_any_name(tmp_path, name, zipped):
    torch.save({"w": torch.ones(2)}, tmp_path / name, _use_new_zipfile_serialization=zipped)
    assert tensors.load(tmp_path / name)["w"].tolist() == [1, 1]
    tensors.save(tmp_path / name, {"w": np.zeros(2)}, format="pytorch")
    assert torch.load(tmp_path / name)["w"].tolist() == [0, 0]


def test_a_real_model_from_minio(minio_place):
    path = huggingface_hub.hf_hub_download("distilbert/distilgpt2", "model.safetensors")
    url, client = minio_place / "distilgpt2/model.safetensors", minio_place.client
    client.copy(path, url)
    expected, loaded = safetensors.torch.load_file(path), load(url, client=client)
    assert loaded.keys() == expected.keys() and len(loaded) == 82
    for name, tensor in expected.items():
        assert loaded[name].dtype == tensor.dtype and torch.equal(loaded[name], tensor)
    same(tensors.load(url, client=client), safetensors.numpy.load_file(path))


@pytest.fixture
def without_torch_load(monkeypatch):
    monkeypatch.delattr(torch, "load")


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("suffix", [".pt", ".pth", ".bin"])
def test_state_dicts(place, without_torch_load, suffix):
    model = MODEL | VIEWS | {"c128": random("complex128", 2), "c32": random("complex32", 2)}
    with place.client.open(place / f"m{suffix}", "wb") as file:
        torch.save(model, file)
    loaded = load(place / f"m{suffix}", client=place.client)
    equal(loaded, model)
    assert list(loaded) == list(model)
    assert loaded["channels last"].stride() == VIEWS["channels last"].stride()


def test_the_format_before_torch_1_6(tmp_path, without_torch_load):
    model = {name: view for name, view in VIEWS.items() if name != "float8"}
    torch.save(model, tmp_path / "m.pt", _use_new_zipfile_serialization=False)
    equal(load(tmp_path / "m.pt"), model)
    (tmp_path / "m.pt").write_bytes((tmp_path / "m.pt").read_bytes()[:-1])
    with pytest.raises(FormatError, match="truncated"):
        load(tmp_path / "m.pt")


def test_slices_of_views(tmp_path):
    torch.save(VIEWS, tmp_path / "m.pt")
    with tensors.open(tmp_path / "m.pt", "torch") as file:
        for index in np.s_[1:], np.s_[..., ::2], np.s_[[1, 0]], -1:
            expected = {name: view[index] for name, view in VIEWS.items() if name != "float8"}
            equal({name: file[name][index] for name in expected}, expected)


def test_one_tensor_of_a_state_dict_is_fetched_alone(moto_place):
    client, model = moto_place.client, {str(number): torch.randn(50_000) for number in range(40)}
    tensors.save(moto_place / "m.pt", model, client=client)
    with traffic(client) as used:
        assert torch.equal(load(moto_place / "m.pt", names="17", client=client)["17"], model["17"])
    assert used["requests"] <= 3 and used["bytes_read"] < 700_000


def test_a_training_checkpoint_gives_dotted_names(tmp_path, without_torch_load):
    network = torch.nn.BatchNorm1d(3)
    optimizer = torch.optim.Adam(network.parameters(), lr=0.5)
    network(torch.randn(4, 3)).sum().backward()
    optimizer.step()
    state = {"model": network.state_dict(), "optimizer": optimizer.state_dict(), "epoch": 7}
    torch.save(state, tmp_path / "last.ckpt")
    with tensors.open(tmp_path / "last.ckpt", "torch") as file:
        assert torch.equal(file["model.running_mean"][...], network.running_mean)
        assert file["optimizer.state.1.exp_avg"].shape == (3,)
        assert file.metadata["epoch"] == 7
        assert file.metadata["optimizer.param_groups.0.lr"] == 0.5
    torch.save(BASE, tmp_path / "bare.pt")
    equal(load(tmp_path / "bare.pt"), {"bare": BASE})
    torch.save({"a.b": BASE, "a": {"b": BASE}}, tmp_path / "clash.pt")
    with pytest.raises(FormatError, match=r"the name 'a\.b'"):
        load(tmp_path / "clash.pt")


def test_a_state_dict_loads_without_torch(tmp_path):
    torch.save({"w": torch.tensor([1.5, 2], dtype=torch.bfloat16)}, tmp_path / "m.pt")
    torch.save({"w": torch.eye(2).to_sparse()}, tmp_path / "sparse.pt")
    script = (
        "import sys; sys.modules['torch'] = None; from keelfs import tensors;"
        "w = tensors.load('m.pt')['w']; print(w.dtype, w.tolist()); tensors.load('sparse.pt')"
    )
    run = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert run.stdout == "bfloat16 [1.5, 2.0]\n"
    assert "FormatError" in run.stderr and "without torch" in run.stderr


def test_torch_reads_our_state_dict(place):
    reports = Reports()
    arrays = {"array": np.arange(3, dtype=">i4"), "bf": np.ones((), ml_dtypes.bfloat16)}
    tensors.save(place / "m.pt", VIEWS | arrays, progress=reports, client=place.client)
    with place.client.open(place / "m.pt", "rb") as file:
        loaded = torch.load(file, weights_only=True)
    converted = {"array": torch.arange(3).int(), "bf": torch.ones((), dtype=torch.bfloat16)}
    equal(loaded, VIEWS | converted)
    reports.check(reports[0][1])


@pytest.mark.filterwarnings("error")
def test_arrays_go_into_a_pt_file_uncopied_and_tied(tmp_path):
    cube = np.arange(2**20, dtype="f4").reshape(64, 128, 128)
    np.save(tmp_path / "cube.npy", cube)
    mapped = np.load(tmp_path / "cube.npy", mmap_mode="r")
    model = {"a": mapped, "b": mapped, "turned": mapped.transpose(1, 2, 0), "fortran": cube.T}
    with allocating_under(cube.nbytes // 2):
        tensors.save(tmp_path / "m.pt", model)
    assert (tmp_path / "m.pt").stat().st_size < 2.1 * cube.nbytes
    for loaded in torch.load(tmp_path / "m.pt"), tensors.load(tmp_path / "m.pt"):
        assert all(np.array_equal(loaded[name], model[name]) for name in model)


def test_awkward_arrays_go_into_a_pt_file(tmp_path):
    base = np.arange(12, dtype="f4").reshape(3, 4)
    model = {
        "base": base,
        "bits": base.view("i4"),
        "first row": base[0],
        "gaps": base[:, ::2],
        "reversed": base[::-1],
        "repeated": np.broadcast_to(base[0], (2, 4)),
        "swapped": base.astype(">f4").T,
        "scalar": np.float32(3),
        "empty": base[:0].T,
        **{f"list {number}": [number, 1] for number in range(4)},
    }
    tensors.save(tmp_path / "m.pt", model)
    loaded = torch.load(tmp_path / "m.pt")
    for name in model:
        assert np.array_equal(loaded[name].numpy(), model[name]), name


def test_a_failed_save_raises_its_own_error(tmp_path):
    def interrupt(done, _total):
        if done > 500:
            raise ConnectionResetError

    with pytest.raises(ConnectionResetError):
        tensors.save(tmp_path / "m.pt", VIEWS, progress=interrupt)
    assert not os.listdir(tmp_path)


def test_without_checksums_and_zipped_again(tmp_path):
    torch.serialization.set_crc32_options(False)
    try:
        torch.save(VIEWS, tmp_path / "m.pt")
    finally:
        torch.serialization.set_crc32_options(True)
    equal(load(tmp_path / "m.pt"), VIEWS)
    torch.save(VIEWS, tmp_path / "m.pt")
    for method in zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED:
        with (
            zipfile.ZipFile(tmp_path / "m.pt") as source,
            zipfile.ZipFile(tmp_path / "again.pt", "w", method) as target,
        ):
            for name in source.namelist():
                target.writestr(name, source.read(name))
        equal(load(tmp_path / "again.pt"), VIEWS)


def test_whatever_weights_only_takes_is_loaded(tmp_path):
    conjugate = torch.tensor([1 + 2j]).conj()
    state = {"sparse": torch.eye(3).to_sparse(), "conjugate": conjugate}
    torch.save(state | {"args": argparse.Namespace(lr=1)}, tmp_path / "m.pt")
    with pytest.raises(FormatError, match=r"argparse\.Namespace.*add_safe_globals"):
        load(tmp_path / "m.pt")
    with torch.serialization.safe_globals([argparse.Namespace]):
        assert torch.equal(load(tmp_path / "m.pt")["sparse"].to_dense(), torch.eye(3))
        with tensors.open(tmp_path / "m.pt") as file:
            assert file.metadata["args"].lr == 1
            same(file["conjugate"][...], np.complex64([1 - 2j]))
            with pytest.raises(TypeError, match="framework='torch'"):
                file["sparse"][...]
    torch.save({"conjugate": conjugate}, tmp_path / "m.pt")
    assert load(tmp_path / "m.pt")["conjugate"].item() == 1 - 2j


@pytest.mark.parametrize("zipped", [True, False])
def test_code_in_a_pickle_never_runs(tmp_path, zipped):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"w": Payload()}, tmp_path / "m.pt", _use_new_zipfile_serialization=zipped)
    with pytest.raises(FormatError, match=r"m\.pt: .*mkdir"):
        load(tmp_path / "m.pt")
    assert not (tmp_path / "ran").exists()


def test_a_view_expanded_far_beyond_its_file_is_refused(tmp_path):
    torch.save({"w": torch.ones(1).expand(2**40)}, tmp_path / "m.pt")
    with pytest.raises(FormatError, match="exceeds its data"):
        load(tmp_path / "m.pt")


SMALL = {"a": torch.arange(60.0).reshape(6, 10).T, "b": torch.arange(50)}


def saved(**options):
    torch.save(SMALL, stream := io.BytesIO(), **options)
    return stream.getvalue()


def load_mutant(data):
    keelfs.write_bytes("memory://mutant.pt", data)
    try:
        return load("memory://mutant.pt")
    except FormatError as error:
        assert error.filename == "memory://mutant.pt"
    finally:
        keelfs.remove("memory://mutant.pt")


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=500)
@given(mutations(saved()))
def test_a_mutated_archive_never_gives_wrong_values(data):
    if (loaded := load_mutant(data)) is not None:
        equal(loaded, SMALL)


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=500)
@given(mutations(saved(_use_new_zipfile_serialization=False)))
def test_a_mutated_legacy_file_is_refused_or_small(data):
    assert sum(tensor.nbytes for tensor in (load_mutant(data) or {}).values()) < 2**20


def test_a_record_file_feeds_loader_workers(minio_place):
    url, records = minio_place / "r.tfrecord", [bytes([number]) * 20_000 for number in range(64)]
    with tensors.RecordWriter(url, client=minio_place.client) as writer:
        for record in records:
            writer.write(record)
    with tensors.RecordFile(url, client=minio_place.client) as file:
        loader = torch.utils.data.DataLoader(file, batch_size=8, shuffle=True, num_workers=2)
        assert sorted(record for batch in loader for record in batch) == records


def through_buffers(url, progress=None):
    """The path that a GPU's tensors take, with the CPU as the device."""
    framework = TorchFramework(None)
    with tensors.open(url, "torch") as file:
        entries = [lazy._entry for lazy in file.values()]
        meter = Meter(progress, sum(entry.nbytes for entry in entries))
        loaded = devices.stream_to_device(entries, torch.device("cpu"), framework.plan, meter)
        return dict(zip(file, loaded, strict=True))


@pytest.mark.parametrize("buffer", [7, 100, 2**20])
def test_streaming_to_a_device(tmp_path, monkeypatch, buffer):
    monkeypatch.setattr(devices, "_MIN_BUFFER", buffer)
    monkeypatch.setattr(devices, "_MAX_BUFFER", buffer)
    model, reports = MODEL | VIEWS, Reports()
    torch.save(model, tmp_path / "m.pt")
    equal(through_buffers(tmp_path / "m.pt", reports), model)
    reports.check(sum(tensor.nbytes for tensor in model.values()))
    tensors.save(tmp_path / "shards", model, max_shard_size=300)
    equal(through_buffers(tmp_path / "shards"), model)

    data = (tmp_path / "m.pt").read_bytes()
    (tmp_path / "m.pt").write_bytes(data.replace(np.float32(239).tobytes(), b"oops"))
    with pytest.raises(FormatError, match="checksum of 'base'"):
        through_buffers(tmp_path / "m.pt")


def test_a_device_for_slices_and_for_no_tensors(tmp_path):
    tensors.save(tmp_path / "m.safetensors", MODEL)
    assert load(tmp_path / "m.safetensors", names=[], device="meta") == {}
    with tensors.open(tmp_path / "m.safetensors", "torch", "meta") as file:
        assert file["int8"][1:].is_meta and file["int8"][...].is_meta and file["empty"][:].is_meta


def test_host_memory_stays_far_below_the_models_size(minio_place):
    url, block = minio_place / "m.safetensors", torch.ones(2**20)
    model = {"large": block.expand(60, -1)} | {str(number): block for number in range(60)}
    tensors.save(url, model, client=minio_place.client)
    script = """
import sys, psutil, torch
from keelfs import tensors
tensors.load(sys.argv[1], names="0", framework="torch", device="meta")
memory, seen = psutil.Process().memory_info, []
before = memory().rss
loaded = tensors.load(
    sys.argv[1], framework="torch", device="meta", progress=lambda *_: seen.append(memory().rss)
)
print(sum(tensor.nbytes for tensor in loaded.values() if tensor.is_meta), max(seen) - before)
"""
    environ = os.environ | minio_place.server.environ
    size, growth = map(
        int, subprocess.check_output([sys.executable, "-c", script, url], env=environ).split()
    )
    assert size == 480 * 2**20 and growth < size / 5
