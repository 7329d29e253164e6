"""What a state may hold, how it is stored, and how it comes back."""

import collections
import enum
import json
import math
import pathlib
import random
import shutil
import subprocess
import sys
import time
import typing

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from keelfs.tensors import Checkpoints, FormatError
from tests.checkpoints.support import files_below, same

SAMPLE = pathlib.Path(__file__).with_name("format-1")


def state():
    weights = np.arange(12, dtype="f4").reshape(3, 4)
    return {
        "model": collections.OrderedDict(w=weights, tied=weights, view=weights.T[::2]),
        "optimizer": {0: {"m": np.ones(3, ml_dtypes.bfloat16)}, "0": {"m": np.array(2)}},
        "floats": [math.inf, -math.inf, math.nan, -0.0, 0.1, 1 + 2j],
        "plain": (None, True, 1, 2**200, "é\ud800", b"\0\xff", bytearray(b"a"), pathlib.Path("a")),
        "long bytes": bytes(range(256)) * 5,
        "scalars": [np.float32(0.1), np.int64(3), np.bool_(True), np.str_("a")],
        "keys": {(1, "a"): 1, None: 2, 0.5: 3, b"k": 4, np.int64(7): 5},
        "odd arrays": [
            np.array([1j, 2]),
            np.array(["ab", "c"]),
            np.arange(4, dtype=">i4").reshape(2, 2).T,
            np.array(5, "M8[s]"),
            np.ones(3, ml_dtypes.float4_e2m1fn),
            np.empty((0, 2)),
        ],
        "containers": [
            collections.Counter({30: 1}),
            collections.defaultdict(list, a=[1]),
            collections.deque([1.0], maxlen=5),
            {1, 2},
            frozenset("a"),
            (),
            {},
        ],
        "__metadata__": np.zeros(1),
        "type": "tensor",
        "model.w": np.ones(2),
    }


@pytest.mark.parametrize("wait", [True, False])
def test_a_state_comes_back_equal_in_value_and_type(place, wait):
    Checkpoints(place.url, client=place.client).save(7, state(), wait=wait)
    loaded = Checkpoints(place.url, client=place.client).load()
    same(loaded, state())
    assert loaded["model"]["w"] is loaded["model"]["tied"]
    assert loaded["model"]["w"].flags.writeable


leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()
states = st.recursive(
    leaves | arrays.arrays(arrays.scalar_dtypes(), arrays.array_shapes(min_dims=0, min_side=0)),
    lambda inner: (
        st.lists(inner)
        | st.tuples(inner, inner)
        | st.dictionaries(st.integers() | st.text(), inner)
    ),
    max_leaves=8,
)


@settings(max_examples=25)
@given(states, st.booleans())
def test_any_state_comes_back(value, wait):
    saved = Checkpoints("memory://any-state")
    saved.save(1, value, wait=wait)
    same(saved.load(), value)


class Moments(typing.NamedTuple):
    count: int
    mean: dict


@pytest.mark.parametrize("wait", [True, False])
def test_named_tuples_come_back_as_their_class(tmp_path, wait):
    saved, value = Checkpoints(tmp_path), (Moments(3, {"w": np.ones(2)}), {Moments(1, 2): 3})
    saved.save(1, value, wait=wait)
    same(saved.load(), value)
    mean = {"w": (weights := np.zeros(2))}
    same(loaded := saved.load(into=(Moments(0, mean), {})), value)
    assert loaded[0].mean is mean and mean["w"] is weights


@pytest.mark.parametrize(("module", "name"), [("this", "Point"), ("os", "system")])
def test_a_stored_named_tuple_imports_and_calls_nothing(tmp_path, module, name):
    (tmp_path / "step-00000001.keelfs.json").write_text(
        '{"format":"keelfs.checkpoint","version":1,"id":"0123456789abcdef","ranks":1,"state":'
        f'{{"type":"namedtuple","module":"{module}","class":"{name}","fields":["x"],"items":[1]}}}}'
    )
    loaded = Checkpoints(tmp_path).load(1)
    assert (repr(loaded), "this" in sys.modules) == (f"{name}(x=1)", False)
    own = collections.namedtuple(name, "x")
    same(Checkpoints(tmp_path).load(1, into=own(0)), own(1))


def test_random_states_go_on_where_they_were(tmp_path):
    python, legacy, modern = random.Random(1), np.random.RandomState(1), np.random.default_rng(1)
    saved = Checkpoints(tmp_path)
    saved.save(0, [python.getstate(), legacy.get_state(), modern.bit_generator.state])
    expected = python.random(), legacy.random(), modern.random()
    first, second, modern.bit_generator.state = saved.load()
    python.setstate(first)
    legacy.set_state(second)
    assert (python.random(), legacy.random(), modern.random()) == expected


@pytest.mark.parametrize("wait", [True, False])
def test_other_tools_read_the_weights_and_tied_ones_are_there_once(tmp_path, wait):
    saved = Checkpoints(tmp_path)
    saved.save(3, {"model": state()["model"]}, wait=wait)
    saved.wait()
    description = json.loads((tmp_path / "step-00000003.keelfs.json").read_text())
    file = tmp_path / f"step-00000003.{description['id']}" / "rank-0.safetensors"
    stored = safetensors.numpy.load_file(file)
    assert sorted(stored) == ["model.view", "model.w"]
    same(stored["model.w"], state()["model"]["w"])


def test_the_stored_sample_of_format_1_opens():
    saved = Checkpoints(SAMPLE)
    same(saved.load(1), state())


def test_numpy_states_need_no_torch(tmp_path):
    code = f"""
import sys
sys.modules["torch"] = None
import numpy, keelfs
saved = keelfs.tensors.Checkpoints({str(tmp_path)!r})
saved.save(1, {{"w": numpy.ones(2), "n": 1}}, wait=False)
assert saved.load(into={{"w": numpy.zeros(2)}})["w"].sum() == 2
"""
    subprocess.run([sys.executable, "-c", code], check=True)


class Kind(enum.IntEnum):
    A = 1


class Model:
    def state_dict(self): ...

    def load_state_dict(self, state): ...


@pytest.mark.parametrize("wait", [True, False])
@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (print, "builtin_function"),
        (Kind.A, "Kind"),
        (Model(), r"state_dict\(\)"),
        (time.gmtime(0), "struct_time"),
        (np.array([None]), "no array of numbers"),
        (np.zeros(1, "i4,f4"), "dtype"),
        (np.ma.array([1]), "MaskedArray"),
        (collections.defaultdict(lambda: 1), "default_factory"),
    ],
)
def test_a_value_that_cannot_be_stored_is_named_before_any_write(memory_place, value, reason, wait):
    saved = Checkpoints(memory_place.url, client=memory_place.client)
    with pytest.raises(TypeError, match=rf"state\['a'\]\[1\]\[5\] cannot be stored.*{reason}"):
        saved.save(1, {"a": [np.ones(1), {5: value}]}, wait=wait)
    saved.wait()
    assert files_below(memory_place) == []


def test_a_state_that_contains_itself_is_refused(tmp_path):
    loop = {"a": []}
    loop["a"].append(loop)
    with pytest.raises(ValueError, match=r"state\['a'\]\[0\].*contains itself"):
        Checkpoints(tmp_path).save(1, loop)


def test_into_is_filled_in_place_and_ends_equal_to_what_was_saved(tmp_path):
    saved = Checkpoints(tmp_path)
    saved.save(1, state())
    model = collections.OrderedDict(w=np.zeros((3, 4), "f4"), tied=np.zeros((3, 4), "f4"))
    w, tied, optimizer, counter = *model.values(), {}, collections.Counter({40: 1})
    odd = np.zeros(2, complex)
    into = {"model": model, "optimizer": optimizer, "containers": [counter], "odd arrays": [odd]}
    assert saved.load(into=into) is into
    same(into, state())
    assert model["w"] is w and model["tied"] is tied and into["odd arrays"][0] is odd
    assert into["optimizer"] is optimizer and into["containers"][0] is counter


@pytest.mark.parametrize(
    ("extra", "error", "message"),
    [
        ({"b": np.zeros(3)}, ValueError, r"state\['b'\] has the shape \(3,\)"),
        ({"c": [np.zeros(3)]}, KeyError, r"no tensor for state\['c'\]\[0\]"),
        ({"n": np.zeros(())}, KeyError, r"no tensor for state\['n'\]"),
        ({"b": Model()}, TypeError, r"state\['b'\] is a Model"),
    ],
)
def test_into_that_does_not_fit_is_refused_unchanged(tmp_path, extra, error, message):
    saved = Checkpoints(tmp_path)
    saved.save(1, {"a": np.ones(2), "b": np.ones(2), "n": 1})
    into = {"a": np.zeros(2)} | extra
    with pytest.raises(error, match=message):
        saved.load(into=into)
    assert not into["a"].any()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version":1', '"version":2', "version 2; this release of keelfs reads version 1"),
        ('"id":"', '"id":"../', "not the description"),
        ('"ranks":1', '"ranks":0', "not the description"),
        ('"state":', '"state"', "not valid JSON"),
        ('"OrderedDict"', '"os.system"', "corrupt"),
        ('"factory":"list"', '"factory":"eval"', "corrupt"),
        ('"rank":0', '"rank":"../x"', "corrupt"),
        ('"dtype":"complex128"', '"dtype":"object"', "corrupt"),
        ('"name":"model.view"', '"name":"model.*"', "which the data lacks"),
    ],
)
def test_a_damaged_description_is_a_format_error(tmp_path, old, new, message):
    shutil.copytree(SAMPLE, tmp_path / "run")
    file = tmp_path / "run" / "step-00000001.keelfs.json"
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(FormatError, match=message):
        Checkpoints(tmp_path / "run").load(1)


def test_a_description_that_an_editor_has_saved_still_opens(tmp_path):
    shutil.copytree(SAMPLE, tmp_path / "run")
    file = tmp_path / "run" / "step-00000001.keelfs.json"
    text = json.dumps(json.loads(file.read_text()), indent=2, sort_keys=True)
    file.write_text(text, encoding="utf-8-sig", newline="\r\n")
    same(Checkpoints(tmp_path / "run").load(1), state())
