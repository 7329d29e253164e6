"""torch's own states, in one process."""

import copy

import numpy as np
import pytest
import torch

from keelfs.tensors import Checkpoints
from tests.checkpoints.support import same


def trained():
    model = torch.nn.Sequential(torch.nn.Conv2d(2, 2, 2), torch.nn.BatchNorm2d(2))
    model.to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters())
    kinds = torch.optim.lr_scheduler
    schedulers = [
        kinds.MultiStepLR(optimizer, [3]),
        kinds.ReduceLROnPlateau(optimizer),
        kinds.LambdaLR(optimizer, lambda step: 1),
        kinds.SequentialLR(optimizer, [kinds.LinearLR(optimizer), kinds.StepLR(optimizer, 2)], [2]),
        kinds.OneCycleLR(optimizer, 0.1, 10),
    ]
    model(torch.randn(2, 2, 4, 4)).sum().backward()
    optimizer.step()
    parts = model, optimizer, *schedulers, torch.amp.GradScaler("cpu")
    return [*(part.state_dict() for part in parts), torch.get_rng_state()]


def odd_tensors():
    base = torch.arange(12.0).reshape(3, 4)
    dtypes = torch.bfloat16, torch.float8_e4m3fn, torch.bool, torch.uint16, torch.complex128
    return [
        *(base.to(dtype).T for dtype in dtypes),
        base,
        base[1],
        base[:1].expand(5, 4),
        (base * 1j).conj(),
        (base * 1j).conj().imag,
        torch.tensor(1j, dtype=torch.complex128),
        torch.empty(0, 3),
        torch.empty(0, 3, dtype=torch.complex128),
        torch.nn.Parameter(base),
        torch.nn.Parameter(base, requires_grad=False),
        base.clone().requires_grad_() * 2,
        (torch.float16, torch.device("cpu"), base.shape),
    ]


@pytest.mark.parametrize("wait", [True, False])
@pytest.mark.parametrize("make", [trained, odd_tensors])
def test_states_come_back_equal_in_value_and_type(tmp_path, make, wait):
    saved, state = Checkpoints(tmp_path), make()
    saved.save(torch.tensor(1), state, wait=wait)
    same(saved.load(), state)


def test_a_save_in_inference_mode_does_not_spoil_the_next(tmp_path):
    saved, state = Checkpoints(tmp_path), [torch.ones(2), torch.ones(0)]
    with torch.inference_mode():
        saved.save(1, state, wait=False)
    state[0] += 1
    saved.save(2, state, wait=False)
    same(saved.load(), state)


def test_tied_weights_are_stored_once_and_come_back_tied(tmp_path):
    model = torch.nn.Sequential(torch.nn.Embedding(100, 100), torch.nn.Linear(100, 100, False))
    model[1].weight = model[0].weight
    saved = Checkpoints(tmp_path)
    saved.save(1, model.state_dict())
    assert next(tmp_path.glob("*/rank-0.safetensors")).stat().st_size < 41_000
    loaded = saved.load()
    assert loaded["0.weight"].data_ptr() == loaded["1.weight"].data_ptr()


def test_into_keeps_its_tensors_and_device_moves_the_rest(tmp_path):
    saved, state = Checkpoints(tmp_path), {name: torch.ones(2) for name in "abcd"}
    saved.save(1, state | {"e": np.ones(2)})
    parameter = torch.nn.Parameter(torch.zeros(2, dtype=torch.float16))
    into = {"a": parameter, "b": np.zeros(2), "c": torch.empty(2, device="meta")}
    loaded = saved.load(into=copy.copy(into))
    assert loaded["a"] is parameter and loaded["b"] is into["b"]
    assert [loaded[name].tolist() for name in "abcde"] == [[1, 1]] * 5
    moved = saved.load(device="meta", into={"a": parameter})
    assert moved["a"].is_cpu and moved["d"].is_meta and isinstance(moved["e"], np.ndarray)


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (torch.empty(2, device="meta"), "meta device"),
        (torch.eye(2).to_sparse(), "not dense"),
        (torch.nn.Linear(1, 1), r"save its state_dict\(\)"),
        (torch.nn.UninitializedParameter(), "uninitialized"),
        ({torch.ones(1): 1}, "tensor as a key"),
    ],
)
def test_what_cannot_be_stored_is_named(tmp_path, value, reason):
    with pytest.raises(TypeError, match=rf"state\['a'\]\[0\] cannot be stored.*{reason}"):
        Checkpoints(tmp_path / "run").save(1, {"a": [value]})
    assert not (tmp_path / "run").exists()
