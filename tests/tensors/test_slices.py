import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from keelfs import tensors
from keelfs.tensors.arrays import entries
from tests.tensors.support import allocating_under, noise, same, traffic

CUBE = np.arange(7 * 6 * 5, dtype=">i4").reshape(7, 6, 5)


@pytest.fixture(scope="module")
def cubes(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cubes")
    for save in np.savez, np.savez_compressed:
        save(directory / save.__name__, rows=CUBE, columns=np.asfortranarray(CUBE))
    with (
        tensors.open(directory / "savez.npz") as stored,
        tensors.open(directory / "savez_compressed.npz") as deflated,
    ):
        yield [*stored.values(), *deflated.values()]


def axis_index(size):
    positions = st.integers(-size, size - 1)
    return st.slices(size) | positions | st.lists(positions, min_size=3, max_size=3)


@settings(max_examples=200)
@given(
    index=arrays.basic_indices(CUBE.shape, allow_newaxis=True)
    | st.tuples(*map(axis_index, CUBE.shape)),
    gap=st.sampled_from([0, 8, 30, 4096]),
    scratch=st.sampled_from([4, 100, 2**20]),
)
def test_any_index_gives_what_numpy_gives(cubes, index, gap, scratch):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(entries, "_CHEAP_GAP", gap)
        patch.setattr(entries, "_SCRATCH_BYTES", scratch)
        for lazy in cubes:
            same(lazy[index], np.asarray(CUBE[index], CUBE.dtype))


@pytest.mark.parametrize(
    "index",
    [
        CUBE[:, :, 0] % 4 == 0,
        (slice(None), [True, False] * 3),
        np.array([[6, 0], [0, 2]], np.uint8),
        (np.int64(-1), ..., [4, 0]),
        [],
        np.s_[100:, -100:100],
        np.s_[:: 10**30],
    ],
)
def test_masks_and_odd_indices(cubes, index):
    for lazy in cubes:
        same(lazy[index], CUBE[index])


@pytest.mark.parametrize(
    "index", [7, -8, 10**30, [0, 7], (0, 0, 0, 0), (..., ...), 1.5, "a", [True, False]]
)
def test_a_wrong_index_is_an_index_error(cubes, index):
    with pytest.raises(IndexError):
        cubes[0][index]


def test_a_lazy_tensor_acts_as_an_array(cubes):
    assert (len(cubes[1]), cubes[1].ndim) == (7, 3)
    assert np.array_equal(cubes[1], CUBE)


@pytest.mark.parametrize("name", ["w.safetensors", "w.npy", "w.npz"])
def test_an_eighth_of_the_rows_moves_an_eighth_of_the_bytes(moto_place, name):
    client, weight = moto_place.client, noise((4096, 1024))
    tensors.save(moto_place / name, {"w": weight}, client=client)
    with traffic(client) as used, tensors.open(moto_place / name, client=client) as file:
        same(file["w"][1024:1536], weight[1024:1536])
    assert weight.nbytes / 8 <= used["bytes_read"] < weight.nbytes / 8 + 400_000
    assert used["requests"] <= 6

    with traffic(client) as used, tensors.open(moto_place / name, client=client) as file:
        same(file["w"][:, 128:256], weight[:, 128:256])
    assert used["requests"] <= 40


@pytest.mark.parametrize("name", ["m.safetensors", "m.npz"])
def test_names_fetch_only_those_tensors(moto_place, name):
    client = moto_place.client
    model = {f"t{number}": noise(250_000, seed=number) for number in range(8)}
    tensors.save(moto_place / name, model, client=client)
    with traffic(client) as used:
        loaded = tensors.load(moto_place / name, names="t[45]", client=client)
    same(loaded, {"t4": model["t4"], "t5": model["t5"]})
    assert used["bytes_read"] < 2_500_000


def test_a_thin_column_of_a_long_table_needs_little_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(entries, "_SCRATCH_BYTES", 2**19)
    table = noise((1_000_000, 32), "u1")
    np.save(tmp_path / "table.npy", table)
    with tensors.open(tmp_path / "table.npy") as file, allocating_under(table.nbytes // 4):
        same(file["table"][:, 5], table[:, 5])
