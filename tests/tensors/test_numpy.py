import io
import zipfile

import numpy as np
import pytest

from keelfs import tensors
from tests.tensors.support import Faults, Reports, allocating_under, noise, same, traffic

RECORD = np.dtype([("id", ">u2"), ("at", "<f4", (2,)), ("in", [("3L", "S3")])], align=True)
ARRAYS = {
    "little": noise((4, 5), "<f8"),
    "big": noise((4, 5), ">i2"),
    "fortran": np.asfortranarray(noise((3, 4, 5))),
    "strided": noise((8, 9))[::2, ::-3],
    "records": np.array([(1, (2, 3), (b"abc",)), (4, (5, 6), (b"d",))], RECORD),
    "text": np.array(["é", "long word"]),
    "dates": np.array(["2020-01-01", "NaT"], "M8[D]"),
    "complex": noise(3, "c16"),
    "scalar": np.array(2.5),
    "empty": np.empty((0, 3), "i1"),
    "a/b.npy": np.arange(3),
}


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_reads_every_npy_version(tmp_path, version):
    for array in ARRAYS.values():
        with open(tmp_path / "x.npy", "wb") as file:
            np.lib.format.write_array(file, array, version)
        loaded = tensors.load(tmp_path / "x.npy")
        same(loaded, {"x": array})
        assert loaded["x"].flags.fnc == array.flags.fnc


def test_numpy_reads_our_npy(tmp_path):
    for array in ARRAYS.values():
        tensors.save(tmp_path / "x.npy", {"any name": array})
        mapped = np.load(tmp_path / "x.npy", mmap_mode="r" if array.size else None)
        same(mapped.copy(), array)
        assert mapped.flags.fnc == array.flags.fnc and getattr(mapped, "offset", 0) % 64 == 0


@pytest.mark.parametrize(
    ("fields", "version"), [(["é"], 1), ([f"field{n}" for n in range(4000)], 2), (["重み"], 3)]
)
def test_writes_the_oldest_version_that_fits(tmp_path, fields, version):
    array = np.ones(2, [(name, "u1") for name in fields])
    tensors.save(tmp_path / "x.npy", {"x": array})
    assert (tmp_path / "x.npy").read_bytes()[6] == version
    same(np.load(tmp_path / "x.npy", max_header_size=2**20).copy(), array)
    same(tensors.load(tmp_path / "x.npy")["x"], array)


def test_reads_a_header_from_python_2(tmp_path):
    header = b"{'descr': [(u'3L', '<i2')], 'fortran_order': False, 'shape': (2L, 1L), }\n"
    (tmp_path / "x.npy").write_bytes(
        b"\x93NUMPY\1\0" + bytes([len(header), 0]) + header + b"\1\0\2\0"
    )
    same(tensors.load(tmp_path / "x.npy")["x"], np.array([[(1,)], [(2,)]], [("3L", "<i2")]))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_reads_npz(place, save):
    arrays, reports = ARRAYS | {"large": noise(300_000)}, Reports()
    with place.client.open(place / "x.npz", "wb") as file:
        save(file, **arrays)
    same(tensors.load(place / "x.npz", progress=reports, client=place.client), arrays)
    reports.check(sum(array.nbytes for array in arrays.values()))


def test_numpy_reads_our_npz(place):
    tensors.save(place / "x.npz", ARRAYS, client=place.client)
    with np.load(io.BytesIO(place.client.read_bytes(place / "x.npz"))) as loaded:
        same({name: array.copy() for name, array in loaded.items()}, ARRAYS)
    same(tensors.load(place / "x.npz", client=place.client), ARRAYS)


def test_an_npz_without_arrays(tmp_path):
    tensors.save(tmp_path / "x.npz", {})
    assert tensors.load(tmp_path / "x.npz") == dict(np.load(tmp_path / "x.npz")) == {}


def test_one_deflated_member_is_fetched_alone(moto_place):
    client, arrays = moto_place.client, [noise(100_000, seed=seed) for seed in range(10)]
    with client.open(moto_place / "x.npz", "wb") as file:
        np.savez_compressed(file, *arrays)
    with traffic(client) as used, tensors.open(moto_place / "x.npz", client=client) as file:
        assert len(file) == 10
        same(file["arr_6"][...], arrays[6])
    assert used["bytes_read"] < 900_000 and used["requests"] <= 5


def test_a_deflated_member_is_streamed(tmp_path):
    np.savez_compressed(tmp_path / "x.npz", zeros=np.zeros(5_000_000))
    with allocating_under(56_000_000):
        assert not tensors.load(tmp_path / "x.npz")["zeros"].any()


def test_every_checksum_of_a_large_archive_is_verified(tmp_path):
    np.savez(path := tmp_path / "x.npz", *[np.zeros(2**20, "u1")] * 20, last=np.array([b"sound"]))
    path.write_bytes(path.read_bytes().replace(b"sound", b"wrong"))
    with pytest.raises(tensors.FormatError, match=r"checksum of 'last\.npy'"):
        tensors.load(path)


def test_other_members_and_a_comment_are_passed_over(tmp_path):
    np.savez(tmp_path / "x.npz", a=np.arange(3))
    with zipfile.ZipFile(tmp_path / "x.npz", "a") as archive:
        archive.writestr("README", "notes")
        archive.comment = b"c" * 60_000
    same(tensors.load(tmp_path / "x.npz"), {"a": np.arange(3)})


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.safetensors"])
def test_a_failed_write_raises_its_own_error_and_keeps_the_old_file(posix_place, name):
    url, client = posix_place / name, posix_place.client
    client.write_bytes(url, b"old")
    for step in 1, 2, 3:
        with pytest.MonkeyPatch.context() as patch, pytest.raises(OSError, match="injected"):
            Faults(patch, client.backend(url), step, "before")
            tensors.save(url, {"x": np.zeros(100_000)}, client=client)
        assert client.listdir(posix_place.url) == [name] and client.read_bytes(url) == b"old"


def test_pickled_objects_are_refused(tmp_path):
    objects = np.array([{"a": 1}])
    np.save(tmp_path / "x.npy", objects)
    np.save(tmp_path / "field.npy", np.zeros(1, [("a", "O")]))
    np.savez(tmp_path / "x.npz", objects=objects, numbers=np.arange(3))
    for name in "x.npy", "field.npy", "x.npz":
        with pytest.raises(tensors.FormatError, match=f"{name}.*pickled"):
            tensors.load(tmp_path / name)
    same(tensors.load(tmp_path / "x.npz", names="numbers"), {"numbers": np.arange(3)})
