"""Calls that use a condition where there is one still work on a server that ignores them."""

import numpy as np
import pytest

import keelfs
from keelfs import gfile, tensors


@pytest.fixture
def careless(moto_wire):
    moto_wire.relay.always(lambda call: call.forward(without=["if-match", "if-none-match"]))
    return moto_wire


def test_touch(careless):
    keelfs.Path(careless / "new", client=careless.client).touch()
    keelfs.Path(careless.put("old", b"1"), client=careless.client).touch()
    assert (careless.get("new"), careless.get("old")) == (b"", b"1")


def test_a_gfile_goes_on_after_a_flush(careless, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", careless.relay.server.endpoint)
    keelfs.configure()
    try:
        with gfile.GFile(careless / "log", "w") as file:
            file.write("one")
            file.flush()
            file.write("two")
    finally:
        keelfs.configure()
    assert careless.get("log") == b"onetwo"


def test_a_sharded_model_is_saved_and_replaced(careless):
    url, client = careless / "model.safetensors", careless.client
    for value in (1, 2):
        weights = {name: np.full(100, value) for name in "ab"}
        tensors.save(url, weights, max_shard_size=900, client=client)
        assert tensors.load(url, framework="numpy", client=client)["b"][0] == value
