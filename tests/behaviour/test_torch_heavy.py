"""`torch.save` and `torch.load` on our file objects."""

import pytest
import torch


@pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])
def test_torch_saves_to_and_loads_from_a_file_object(place, zipped):
    state = {"weight": torch.arange(300_000.0).reshape(500, -1), "step": torch.tensor(7)}
    with place.client.open(place / "model.pt", "wb") as file:
        torch.save(state, file, _use_new_zipfile_serialization=zipped)
    with place.client.open(place / "model.pt", "rb") as file:
        torch.testing.assert_close(torch.load(file, weights_only=True), state, rtol=0, atol=0)
