import io
import pickle
import re
import zipfile

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

import keelfs
from keelfs import tensors
from keelfs.tensors import FormatError
from keelfs.tensors.formats.tensorflow import protos  # noqa: F401  # or a test counts its memory
from tests.tensors.support import allocating_under, mutations, noise, safetensors_bytes, same

MODEL = {"a": noise((3, 4)), "b": noise(5, "i2"), "c": noise(())}
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0123\nsize 352824413\n"


def entry(start=0, end=4, dtype="U8", shape=None):
    shape = [end - start] if shape is None else shape
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}


def npy_bytes(descr="<f4", shape=(1,), data=b"1234"):
    header = repr({"descr": descr, "fortran_order": False, "shape": shape}).encode()
    return b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header + data


def written(save, *arrays, **named):
    save(stream := io.BytesIO(), *arrays, **named)
    return stream.getvalue()


def zipped(data, method=zipfile.ZIP_STORED, name="x.npy", **claims):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", method) as archive:
        archive.writestr(name, data)
        for field, value in claims.items():
            setattr(archive.filelist[0], field, value)
    return stream.getvalue()


BOMB = npy_bytes("u1", (2**31,), b"")
CASES = [
    (".safetensors", b"", "truncated"),
    (".safetensors", b"<html>Not found</html>", "not safetensors.*<html>"),
    (".safetensors", (5000).to_bytes(8, "little") + b"{}", "truncated"),
    (".safetensors", safetensors_bytes(b"{\xff}"), "not valid JSON"),
    (".safetensors", safetensors_bytes(b"[" * 9000), "not valid JSON"),
    (".safetensors", safetensors_bytes([]), "not a JSON object"),
    (".safetensors", safetensors_bytes(b'{"b":{},"a":{"x":1},"a":{"x":1}}'), "duplicate name, 'a'"),
    (".safetensors", safetensors_bytes({"__metadata__": {"a": 1}}), "strings to strings"),
    (".safetensors", safetensors_bytes({"a": 3}), "entry for 'a'"),
    (".safetensors", safetensors_bytes({"a": {}}), "no 'dtype'"),
    (".safetensors", safetensors_bytes({"a": entry()}, b"123"), "truncated"),
    (".safetensors", safetensors_bytes({"a": entry()}, b"12345"), "header describes"),
    (".safetensors", safetensors_bytes({"a": entry(), "b": entry(2, 6)}, b"123456"), "overlaps"),
    (".safetensors", safetensors_bytes({"a": entry(1, 5)}, b"12345"), "gap"),
    (".safetensors", safetensors_bytes({"a": entry(-4, 0)}), "not positions"),
    (".safetensors", safetensors_bytes({"a": entry(0, 2**50)}), "truncated"),
    (".safetensors", safetensors_bytes({"a": entry(shape=[2**40])}, b"1234"), "shape needs"),
    (".safetensors", safetensors_bytes({"a": entry(shape=[-2, -2])}, b"1234"), "list of sizes"),
    (".safetensors", safetensors_bytes({"a": entry(), "b": entry(4, 8, shape=[4.0])}), "of sizes"),
    (".safetensors", safetensors_bytes({"a": entry(0, 0, shape=[0, 2**64])}), "larger than any"),
    (".safetensors", safetensors_bytes({"a": entry(0, 1, shape=[1] * 99)}, b"1"), "dimensions"),
    (".safetensors", safetensors_bytes({"\x1b[2J": entry(dtype="X")}), r"x1b.*'X' is unknown"),
    (".npy", b"", "truncated"),
    (".npy", b"1,2,3\n4,5,6\n7,8,9\n", "not a .npy"),
    (".npy", b"\x93NUMPY\x09\0" + bytes(20), "version 9.0"),
    (".npy", b"\x93NUMPY\2\0\xff\xff\xff\xff{}", "truncated"),
    (".npy", b"\x93NUMPY\2\0\0\0\x08\0" + bytes(2**19), "the limit"),
    (".npy", npy_bytes(shape=(2**40,)), "truncated"),
    (".npy", npy_bytes(shape=(-1,)), "list of sizes"),
    (".npy", npy_bytes("nonsense"), "corrupt header"),
    (".npy", npy_bytes("S0", (2**40,)), "no array has"),
    (".npz", b"", "no ZIP"),
    (".npz", written(np.savez, **MODEL)[:-30], "truncated"),
    (".npz", written(np.savez, **MODEL)[:-18] + bytes(18), "belong to no member"),
    (".npz", b"c.npy".join(written(np.savez, **MODEL).rsplit(b"b.npy", 1)), "another name"),
    (".npz", zipped(b"x", name="notes.txt"), "without any .npy"),
    (".npz", zipped(npy_bytes(), CRC=1), "checksum"),
    (".npz", zipped(npy_bytes(), zipfile.ZIP_DEFLATED, CRC=1), "checksum"),
    (".npz", zipped(npy_bytes(), zipfile.ZIP_BZIP2), "neither stored nor deflated"),
    (".npz", zipped(npy_bytes(), flag_bits=1), "encrypted"),
    (".npz", zipped(BOMB, zipfile.ZIP_DEFLATED, file_size=2**31 + len(BOMB)), "cannot hold"),
    (".npz", zipped(BOMB, file_size=2**31 + len(BOMB)), "sizes differ"),
    (".npz", zipped(BOMB, compress_size=2**30), "outside the archive"),
    (".pt", b"", "not from torch.save"),
    (".pt", pickle.dumps({"a": 1}), "not from torch.save"),
    (".pt", zipped(b"x", name="m/x"), "without a data.pkl"),
    (".safetensors", zipped(b"x", name="m/data.pkl"), "a pickle, despite its name"),
    (".pt", zipped(b"x", name="m/constants.pkl"), "TorchScript"),
    (".pt", zipped(b"\x80\x02}r\xff\xff\xff\x7f", name="m/data.pkl"), "corrupt pickle"),
    (".pt", zipped(b"\x80\x05\x96\0\0\0\x40\0\0\0\0.", name="m/data.pkl"), "corrupt pickle"),
    (".pt", zipped(b"\x80\x02]q\0h\0a.", name="m/data.pkl"), "hold themselves"),
    (".pt", zipped(b"ccollections\nCounter\n}b.", name="m/data.pkl"), "sets attributes"),
    (".index", bytes(100), "does not end as"),
    (".h5", b"\x89HDF", "names no tensor format"),
    *[
        (suffix, POINTER, "Git LFS pointer")
        for suffix in (".safetensors", ".safetensors.index.json", ".npy", ".npz", ".bin", ".index")
    ],
]


@pytest.mark.parametrize(
    ("suffix", "data", "cause"), CASES, ids=[f"{suffix}-{cause}" for suffix, _, cause in CASES]
)
def test_the_error_names_the_file_and_the_cause(tmp_path, suffix, data, cause):
    (path := tmp_path / f"bad{suffix}").write_bytes(data)
    with allocating_under(8 * 2**20), pytest.raises(FormatError) as caught:
        tensors.load(path)
    assert str(caught.value).startswith(f"{path}: ") and str(caught.value).isprintable()
    assert re.search(cause, caught.value.reason)


def test_the_error_survives_pickling():
    error = pickle.loads(pickle.dumps(FormatError("s3://b/k", "cut")))
    assert (str(error), error.filename) == ("s3://b/k: cut", "s3://b/k")


def load_mutant(suffix, data):
    """The tensors, or None after a `FormatError`. Any other error fails the test."""
    url = f"memory://mutants/file{suffix}"
    keelfs.write_bytes(url, data)
    try:
        return tensors.load(url)
    except FormatError as error:
        assert error.filename == url
        return None
    finally:
        keelfs.rmtree("memory://mutants")


@settings(max_examples=250)
@given(mutations(safetensors.numpy.save(MODEL, {"k": "v"})))
def test_mutated_safetensors_are_judged_as_the_library_does(data):
    loaded = load_mutant(".safetensors", data)
    try:
        expected = safetensors.numpy.load(data)
    except safetensors.SafetensorError:
        assert loaded is None
    else:
        same(loaded, expected)


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=200)
@given(mutations(written(np.save, np.asfortranarray(MODEL["a"]))))
def test_a_mutated_npy_is_refused_or_read_as_numpy_does(data):
    if loaded := load_mutant(".npy", data):
        same(loaded["file"], np.load(io.BytesIO(data)))


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=300)
@given(st.one_of(mutations(written(save, **MODEL)) for save in (np.savez, np.savez_compressed)))
def test_a_mutated_npz_never_gives_wrong_values(data):
    if (loaded := load_mutant(".npz", data)) is not None:
        same(loaded, MODEL)
