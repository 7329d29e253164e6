"""What training frameworks and old releases of torch leave in a checkpoint beside its tensors."""

import argparse
import collections
import dataclasses
import datetime
import enum
import functools
import io
import os
import pathlib
import pickle
import random
import signal
import struct
import subprocess
import sys
import tarfile
import types
import zipfile

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from hypothesis import given, settings

from keelfs import tensors
from keelfs.tensors import FormatError
from keelfs.tensors.dcp import StorageReader
from tests.tensors.support import mutations
from tests.tensors.test_torch_heavy import equal, load, load_mutant


class Stage(enum.Enum):
    WEIGHTS = 3


class Attributes(dict):
    """As Lightning keeps hyperparameters."""


@dataclasses.dataclass
class Scaler:
    scale: object

    def __setstate__(self, state):
        raise AssertionError("code from the file has run")


def configuration(**values):
    """OmegaConf's tree, in which every node refers to its parent."""
    module = types.ModuleType("omegaconf.nodes")
    module.Node = type("Node", (), {"__module__": module.__name__})
    root = module.Node()
    root._parent, root._content = None, {name: module.Node() for name in values}
    for name, node in root._content.items():
        node._parent, node._val = root, values[name]
    return module, root


WEIGHTS = torch.arange(6.0).reshape(2, 3)
LEGACY = {"_use_new_zipfile_serialization": False}
EXTRAS = {
    "arguments": (argparse.Namespace(lr=0.5, dtype=torch.bfloat16), {"x.lr": 0.5}),
    "enum": ([Stage.WEIGHTS, signal.SIGTERM], {"x.0": 3, "x.1": 15}),
    "dict subclass": (Attributes(depth=2), {"x.depth": 2}),
    "defaultdict": (collections.defaultdict(list, a=[1]), {"x.a": [1]}),
    "deque": (collections.deque([7, 8], 5), {"x.0": 7, "x.1": 8}),
    "object": (Scaler(65536.0), {"x.scale": 65536.0}),
    "path": (pathlib.Path("/data/train"), {"x": "/data/train"}),
    "device": (torch.device("cpu"), {"x": "cpu"}),
    "NumPy scalar": (np.float64(0.75), {"x": 0.75}),
    "NumPy texts": (np.array(["cat", "dog"]), {"x": ["cat", "dog"]}),
    "generators": (random.Random(0), {}),
    "class and function": ({"a": torch.optim.SGD, "b": os.getcwd}, {"x.a": "torch.optim.sgd.SGD"}),
    "partial": (functools.partial(torch.optim.SGD, lr=1), {}),
    "times": ([datetime.timedelta(1), datetime.datetime(2024, 1, 1)], {"x.0": (1, 0, 0)}),
    "keys": (
        {Scaler: 1, Stage.WEIGHTS: 2, WEIGHTS: 4},
        {f"x.{__name__}.Scaler": 1, "x.3": 2, "x.2": 4},
    ),
    "layout": (torch.strided, {"x": "torch.strided"}),
    "buffer": (io.BytesIO(b"fp8"), {}),
}


@pytest.mark.parametrize("options", [{}, {"pickle_protocol": 5}, LEGACY], ids=str)
@pytest.mark.parametrize("kind", EXTRAS)
def test_other_objects_become_plain_values(tmp_path, monkeypatch, kind, options):
    extra, expected = EXTRAS[kind]
    torch.save({"w": WEIGHTS, "x": extra}, tmp_path / "m", **options)
    monkeypatch.delattr(torch, "load")
    with tensors.open(tmp_path / "m", "torch") as file:
        equal(file.load(), {"w": WEIGHTS})
        for name, value in expected.items():
            assert np.array_equal(file.metadata[name], value)


def test_an_array_from_python_2(tmp_path):
    data = pickle.dumps({"mean": np.array([255, 1], "u1")}, 3).replace(b"C\2\xff", b"U\2\xff")
    with zipfile.ZipFile(tmp_path / "m.pt", "w") as archive:
        archive.writestr("m/data.pkl", data)
    assert b"U\2\xff" in data and load(tmp_path / "m.pt")["mean"].tolist() == [255, 1]


@pytest.mark.parametrize("options", [{}, {"pickle_protocol": 5}, LEGACY], ids=str)
def test_numpy_arrays_are_tensors_too(tmp_path, options):
    array, state = np.arange(4, dtype=">i2").reshape(2, 2).T, np.random.RandomState(0).get_state()
    torch.save({"a": array, "s": state, "g": np.random.default_rng(0)}, tmp_path / "m", **options)
    with tensors.open(tmp_path / "m", "torch") as file:
        loaded = file.load()
        assert loaded["a"].tolist() == [[0, 2], [1, 3]] and file["a"][1].tolist() == [1, 3]
        assert loaded["s.1"].tolist() == state[1].tolist() and file.metadata["s.0"] == "MT19937"


def test_a_configuration_tree(tmp_path, monkeypatch):
    module, tree = configuration(lr=0.5, arch="bart")
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "omegaconf", module)
        patch.setitem(sys.modules, module.__name__, module)
        torch.save({"cfg": tree}, tmp_path / "m.pt")
    with tensors.open(tmp_path / "m.pt") as file:
        assert file.metadata == {"cfg.lr": 0.5, "cfg.arch": "bart"}


def test_tensors_inside_objects_that_refer_to_one_another(tmp_path):
    scaler = Scaler(WEIGHTS)
    scaler.owner = argparse.Namespace(scaler=scaler)
    torch.save({"s": scaler}, tmp_path / "m.pt")
    equal(load(tmp_path / "m.pt"), {"s.scale": WEIGHTS})


@pytest.mark.parametrize("options", [{}, LEGACY], ids=str)
def test_a_pickled_network_gives_its_state_dict(tmp_path, options):
    shared = torch.nn.Linear(2, 2, bias=False)
    network = torch.nn.Sequential(shared, torch.nn.BatchNorm1d(2), torch.nn.ReLU(), shared)
    network.register_buffer("scratch", torch.ones(1), persistent=False)
    torch.save(network, tmp_path / "m.pt", **options)
    equal(load(tmp_path / "m.pt"), network.state_dict())


def test_a_class_that_the_program_allows_beside_one_that_it_does_not(tmp_path):
    torch.save({"w": WEIGHTS, "args": argparse.Namespace(stage=Stage.WEIGHTS)}, tmp_path / "m.pt")
    with torch.serialization.safe_globals([argparse.Namespace]):
        equal(load(tmp_path / "m.pt"), {"w": WEIGHTS})


@pytest.mark.parametrize("call", [os.system, eval, subprocess.Popen, open, np.load, configuration])
def test_a_call_that_makes_no_plain_value_is_refused(tmp_path, call):
    class Payload:
        def __reduce__(self):
            return call, (str(tmp_path / "absent"),)

    torch.save({"w": WEIGHTS, "x": Payload()}, tmp_path / "m.pt")
    with pytest.raises(FormatError, match=f"asks for .*{call.__name__}"):
        load(tmp_path / "m.pt")


def test_distributed_metadata_with_a_frameworks_own_classes(tmp_path):
    with pytest.warns(UserWarning, match="single process"):
        dcp.save({"w": WEIGHTS}, checkpoint_id=tmp_path)
    metadata = pickle.loads((tmp_path / ".metadata").read_bytes())
    metadata.mcore_data = {"w": Scaler(Stage.WEIGHTS), "shape": np.array([2, 3])}
    data = pickle.dumps(metadata, 2)
    # Where torch 1.13 kept these classes.
    data = data.replace(b"distributed.checkpoint", b"distributed._shard.checkpoint")
    (tmp_path / ".metadata").write_bytes(data)
    with pytest.warns(UserWarning, match="single process"):
        dcp.load(state := {"w": torch.zeros(2, 3)}, storage_reader=StorageReader(tmp_path))
    equal(state, {"w": WEIGHTS})


def tar_file():
    """As torch 0.1 saved a state dict, and as the first torchvision weights still are."""

    def pickles(*values):
        return b"".join(pickle.dumps(value, 2) for value in values)

    def tensor(key, storage, shape, strides, offset):
        numbers = struct.pack(f"<{2 * len(shape) + 2}q", len(shape), *shape, *strides, offset)
        return pickles((key, storage, torch.FloatTensor)) + numbers

    storage = struct.pack("<q", 6) + WEIGHTS.numpy().tobytes()
    members = {
        "sys_info": pickles({"protocol_version": 1000}),
        # {"w": tensor 10, "p": a Parameter whose state starts with tensor 11}
        "pickle": b"\x80\2}(U\1wU\x0210QU\1pctorch.nn.parameter\nParameter\n)\x81"
        b"(U\x0211QNN\x88\x89tbu.",
        "tensors": pickles(2) + tensor(10, 1, (2, 3), (3, 1), 0) + tensor(11, 2, (2,), (2,), 1),
        "storages": pickles(1, (1, "cpu", torch.FloatStorage)) + storage + pickles([(2, 1, 2, 4)]),
    }
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w") as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size, info.mtime = len(data), 0.5  # a fraction takes an extended header
            archive.addfile(info, io.BytesIO(data))
    return stream.getvalue()


@pytest.mark.filterwarnings("ignore:TypedStorage")
@pytest.mark.parametrize("name", ["resnet.pth", "weights"])
def test_the_tar_format_of_the_first_releases(tmp_path, name):
    (tmp_path / name).write_bytes(tar_file())
    expected = torch.load(tmp_path / name, weights_only=False)
    assert expected["p"].tolist() == [3, 5]
    equal(load(tmp_path / name), expected)


def with_extras():
    extras = {name: extra for name, (extra, _) in EXTRAS.items()} | {"array": np.ones(2)}
    del extras["generators"]
    torch.save(extras, stream := io.BytesIO(), **LEGACY)
    return stream.getvalue()


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=400)
@given(mutations(tar_file()) | mutations(with_extras()))
def test_a_mutated_file_is_refused_or_small(data):
    assert sum(tensor.nbytes for tensor in (load_mutant(data) or {}).values()) < 2**20
