import os
import shutil

import ml_dtypes
import numpy as np
import pyarrow
import pytest
import tensorflow as tf
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import keelfs
from keelfs import tensors
from keelfs.crc import crc32c, mask
from keelfs.tensors import FormatError
from keelfs.tensors.formats.tensorflow import table
from tests.tensors.support import Reports, mutations, noise, same, traffic

RECORDS = [b"", b"a", bytes(300), noise(700_000, "u1").tobytes(), *[b"r%d" % n for n in range(999)]]
DTYPES = [
    "?",
    "u1",
    "i1",
    "u2",
    "i2",
    "u4",
    "i4",
    "u8",
    "i8",
    "f2",
    "f4",
    "f8",
    "c8",
    "c16",
    ml_dtypes.bfloat16,
]
MODEL = {np.dtype(dtype).name: noise((3, 4), dtype) for dtype in DTYPES} | {
    "float8": noise(3, ml_dtypes.float8_e5m2),
    "scalar": np.array(7),
    "empty": np.empty((0, 2), "f4"),
    "größe/strings": np.array([[b"a\0", b""], [b"x" * 300, b"\xff"]], object),
    "one string": np.array(b"text", object),
}
TABLE = np.arange(300 * 70, dtype="f4").reshape(300, 70)


def save(prefix, arrays, slices=None):
    names = [name.partition("#")[0] for name in arrays]
    tf.raw_ops.SaveV2(
        prefix=str(prefix),
        tensor_names=names,
        shape_and_slices=slices or [""] * len(names),
        tensors=[tf.constant(array) for array in arrays.values()],
    )
    return prefix


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_records_both_ways(tmp_path, compression):
    theirs, ours = str(tmp_path / "theirs"), str(tmp_path / "ours")
    with (
        tf.io.TFRecordWriter(theirs, compression) as their_writer,
        tensors.RecordWriter(ours, compression) as our_writer,
    ):
        for record in RECORDS:
            their_writer.write(record)
            our_writer.write(record)
            if len(record) < 2:
                their_writer.flush()
                our_writer.flush()
    assert list(tensors.read_records(theirs, compression=compression)) == RECORDS
    assert list(tf.data.TFRecordDataset(ours, compression).as_numpy_iterator()) == RECORDS
    if not compression:
        with tensors.RecordFile(theirs) as records:
            assert records[3] == RECORDS[3]


@given(
    st.lists(st.integers(-(2**63), 2**63 - 1), max_size=5),
    st.lists(st.floats(width=32, allow_nan=False), max_size=5),
    st.lists(st.binary(), max_size=5),
)
def test_examples_both_ways(integers, floats, texts):
    theirs = tf.train.Example()
    theirs.features.feature["i"].int64_list.CopyFrom(tf.train.Int64List(value=integers))
    theirs.features.feature["f"].float_list.CopyFrom(tf.train.FloatList(value=floats))
    theirs.features.feature["é"].bytes_list.CopyFrom(tf.train.BytesList(value=texts))
    parsed = tensors.parse_example(theirs.SerializeToString())
    assert (parsed["i"].tolist(), parsed["f"].tolist(), parsed["é"]) == (integers, floats, texts)
    if not texts:
        theirs.features.feature["é"].ClearField("bytes_list")
    assert tf.train.Example.FromString(tensors.encode_example(parsed)) == theirs


@pytest.mark.parametrize("dtype", [tf.int64, tf.float32, tf.string])
@pytest.mark.parametrize("empty", [[], (), [[], []]])
def test_an_empty_list_is_parsed_as_any_type(dtype, empty):
    record = tensors.encode_example({"labels": empty})
    kinds = tf.io.VarLenFeature(dtype), tf.io.RaggedFeature(dtype)
    for kind in *kinds, tf.io.FixedLenSequenceFeature([], dtype, allow_missing=True):
        assert tf.io.parse_single_example(record, {"labels": kind})["labels"].shape == [0]


def test_a_sequence_example():
    example = tf.train.SequenceExample()
    example.context.feature["id"].bytes_list.value.append(b"clip")
    lists = example.feature_lists.feature_list
    for step in [1, -2], [], [3]:
        lists["tokens"].feature.add().int64_list.MergeFrom(tf.train.Int64List(value=step))
        lists["scores"].feature.add().float_list.MergeFrom(tf.train.FloatList(value=step))
        lists["words"].feature.add().bytes_list.value.extend(b"%d" % n for n in step)
    lists["nothing"].SetInParent()
    data = example.SerializeToString()
    kinds = {"tokens": tf.int64, "scores": tf.float32, "words": tf.string, "nothing": tf.int64}
    features = {name: tf.io.RaggedFeature(kind) for name, kind in kinds.items()}
    expected = tf.io.parse_single_sequence_example(data, sequence_features=features)[1]
    context, steps = tensors.parse_sequence_example(data)
    assert context == {"id": [b"clip"]}
    assert {name: list(map(list, each)) for name, each in steps.items()} == {
        name: ragged.to_list() for name, ragged in expected.items()
    }
    assert (steps["tokens"][1].dtype, steps["scores"][1].dtype) == (np.int64, np.float32)
    with pytest.raises(ValueError, match="use parse_sequence_example"):
        tensors.parse_example(data)


def test_a_data_file_that_went_with_a_replaced_index(tmp_path):
    with tensors.open(save(tmp_path / "m", {"a": TABLE})) as file:
        (tmp_path / "m.data-00000-of-00001").unlink()
        with pytest.raises(FileNotFoundError):
            file["a"]
        keelfs.write_bytes(tmp_path / "m.index", b"another save")
        with pytest.raises(keelfs.FileChangedError):
            file["a"]


def test_a_checkpoint_by_prefix(tmp_path, place):
    save(tmp_path / "model.ckpt", MODEL)
    place.client.copytree(tmp_path, place / "run")
    for name in "run/model.ckpt", "run/model.ckpt.index", "run":
        reports = Reports()
        same(tensors.load(place / name, progress=reports, client=place.client), MODEL)
        reports.check(reports[0][1])
    with tensors.open(place / "run/model.ckpt", client=place.client) as file:
        same(file["größe/strings"][1], MODEL["größe/strings"][1])


@pytest.mark.parametrize("device", [None, "meta"])
def test_as_torch_strings_stay_arrays(tmp_path, device):
    loaded = tensors.load(save(tmp_path / "m", MODEL), framework="torch", device=device)
    assert loaded["bfloat16"].dtype == torch.bfloat16
    same(loaded["one string"], MODEL["one string"])


def test_an_index_of_many_blocks(tmp_path):
    model = {f"{number:04}" + "x" * 200: np.array(number) for number in range(2500)}
    same(tensors.load(save(tmp_path / "m", model)), model)
    assert (tmp_path / "m.index").stat().st_size > 2**19


def as_tensorflow_reads(prefix):
    reader = tf.train.load_checkpoint(str(prefix))
    dtypes = reader.get_variable_to_dtype_map()
    return {
        name: np.array(reader.get_tensor(name), dtype.as_numpy_dtype)
        for name, dtype in dtypes.items()
        if dtype != tf.variant
    }


def test_a_directory_of_checkpoints(tmp_path):
    weight, iterator = tf.Variable([1.0, 2.0]), iter(tf.data.Dataset.range(3))
    checkpoint = tf.train.Checkpoint(weight=weight, iterator=iterator)
    manager = tf.train.CheckpointManager(checkpoint, str(tmp_path / "run"), 2)
    for _ in range(3):
        weight.assign_add([1, 1])
        manager.save()
    same(tensors.load(tmp_path / "run"), as_tensorflow_reads(manager.latest_checkpoint))
    with tensors.open(tmp_path / "run" / "checkpoint") as file:
        assert file["weight/.ATTRIBUTES/VARIABLE_VALUE"][...].tolist() == [4, 5]
        assert [name.split("/")[0] for name in file.metadata["skipped"]] == ["iterator"]


def test_other_names_of_a_checkpoint(tmp_path):
    save(tmp_path / "run-5", {"w": TABLE})
    (tmp_path / "checkpoint").write_text(f'model_checkpoint_path: "{tmp_path}//run-5"')
    (tmp_path / "run-5.meta").write_bytes(b"a graph")
    for name in "", "checkpoint", "run-5.data-00000-of-00001", "run-5.meta":
        same(tensors.load(tmp_path / name), {"w": TABLE})
    os.remove(tmp_path / "run-5.index")
    with pytest.raises(FileNotFoundError, match=r"run-5\.index"):
        tensors.load(tmp_path / "run-5.data-00000-of-00001")


@pytest.mark.parametrize("name", ["model.ckpt", "model.ckpt-5"])
def test_a_v1_checkpoint_is_called_that(tmp_path, name):
    tf.raw_ops.Save(filename=str(tmp_path / name), tensor_names=["w"], data=[tf.constant(TABLE)])
    (tmp_path / "checkpoint").write_text(f'model_checkpoint_path: "{name}"')
    for url in tmp_path, tmp_path / name:
        with pytest.raises(FormatError, match="V1 format"):
            tensors.load(url)


def test_a_saved_model(tmp_path):
    module = tf.Module()
    module.weight = tf.Variable(TABLE)
    tf.saved_model.save(module, str(tmp_path))
    for path in tmp_path, tmp_path / "variables", tmp_path / "saved_model.pb":
        same(tensors.load(path), as_tensorflow_reads(tmp_path / "variables" / "variables"))


@pytest.mark.parametrize(
    "text",
    [
        'model_checkpoint_path: "gr\\303\\266-2"',
        '\ufeffmodel_checkpoint_path: "./grö-2"\r\nall_model_checkpoint_paths: "grö-1"\r\n',
        'model_checkpoint_path: "/home/else/where/grö-2"\nlast_preserved_timestamp: 1.5',
        'model_checkpoint_path: "grö-2.index"',
        'model_checkpoint_path: "gs://bucket/run/grö-2"',
        'model_checkpoint_path: "C:\\\\run\\\\grö-2"',
    ],
)
def test_a_checkpoint_file_from_elsewhere(tmp_path, text):
    for number in 1, 2, 3:
        save(tmp_path / f"grö-{number}", {"step": np.array(number)})
    (tmp_path / "checkpoint").write_bytes(text.encode())
    assert tensors.load(tmp_path)["step"] == 2


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'model_checkpoint_path: "../m"', "inside its directory"),
        (b"", "no model_checkpoint_path"),
        (b'model_checkpoint_path: "m', "not a checkpoint state file"),
        ('model_checkpoint_path: "m"'.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_checkpoint_file(tmp_path, data, cause):
    (tmp_path / "checkpoint").write_bytes(data)
    with pytest.raises(FormatError, match=f"checkpoint: .*{cause}"):
        tensors.load(tmp_path)


@pytest.fixture(scope="module")
def partitioned(tmp_path_factory):
    """Three variables, split by rows, in blocks and as strings, across two data files."""
    directory = tmp_path_factory.mktemp("partitioned")
    words = np.array([b"a", b"bb", b"ccc"], object)
    first = {"rows": TABLE[:100], "blocks#1": TABLE[:, :65], "blocks#2": TABLE[:9, 65:]}
    second = {"rows": TABLE[100:], "blocks": TABLE[9:, 65:], "s#1": words[:1], "s#2": words[1:]}
    parts = [
        save(directory / "a/p", first, ["300 70 0,100:-", "300 70 -:0,65", "300 70 0,9:65,5"]),
        save(
            directory / "b/p", second, ["300 70 100,200:-", "300 70 9,291:65,5", "3 0,1", "3 1,2"]
        ),
    ]
    tf.raw_ops.MergeV2Checkpoints(
        checkpoint_prefixes=list(map(str, parts)), destination_prefix=str(directory / "m")
    )
    assert (directory / "m.data-00001-of-00002").exists()
    return directory, {"rows": TABLE, "blocks": TABLE, "s": words}


def test_several_shards_and_partitioned_variables(partitioned):
    directory, model = partitioned
    same(tensors.load(directory / "m"), model)
    with tensors.open(directory / "m") as file:
        for index in np.s_[95:105], np.s_[::-7, 60::3], np.s_[[299, 0, 8], 66], np.s_[200:, :3]:
            same(file["rows"][index], TABLE[index])
            same(file["blocks"][index], TABLE[index])
        same(file["s"][::2], model["s"][::2])


def test_slices_that_leave_a_hole_are_refused(tmp_path):
    with pytest.raises(FormatError, match="do not cover"):
        tensors.load(save(tmp_path / "m", {"w": TABLE[:100]}, ["300 70 0,100:-"]))


def test_damage_to_any_piece_shows(partitioned, tmp_path):
    shutil.copytree(partitioned[0], tmp_path, dirs_exist_ok=True)
    path = tmp_path / "m.data-00001-of-00002"
    data = path.read_bytes()
    path.write_bytes(data.replace(TABLE[-1, -1].tobytes(), b"oops").replace(b"ccc", b"ccd"))
    for name in "rows", "blocks", "s":
        with pytest.raises(FormatError, match=f"00001-of-00002: .*checksum of '{name}'"):
            tensors.load(tmp_path / "m", names=name)
    path.write_bytes(data[:-1])
    with pytest.raises(FormatError, match="00001-of-00002: truncated"):
        tensors.load(tmp_path / "m")
    os.remove(path)
    with pytest.raises(FileNotFoundError, match="00001-of-00002"):
        tensors.load(tmp_path / "m")


def test_one_variable_is_fetched_alone(tmp_path, moto_place):
    model = {str(number): noise(250_000, seed=number) for number in range(6)}
    save(tmp_path / "m", model)
    moto_place.client.copytree(tmp_path, moto_place / "run")
    with traffic(moto_place.client) as used:
        loaded = tensors.load(moto_place / "run/m", names="3", client=moto_place.client)
    same(loaded, {"3": model["3"]})
    assert used["bytes_read"] < 1_400_000


@given(st.lists(st.binary(max_size=90) | st.sampled_from([b"ab" * 70, bytes(5000), b"weights/"])))
def test_snappy_blocks(parts):
    data = b"".join(parts)
    assert table.unsnappy(pyarrow.compress(data, "snappy", asbytes=True)) == data


SMALL = {"a": TABLE[:2, :3].copy(), "s": np.array([b"x", b"yz"], object)}


@pytest.fixture(scope="module")
def small_files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("small")
    pieces = {"a#1": SMALL["a"][:1], "a#2": SMALL["a"][1:], "s": SMALL["s"]}
    save(directory / "m", pieces, ["2 3 0,1:-", "2 3 1,1:-", ""])
    return {path.name: path.read_bytes() for path in sorted(directory.iterdir())}


def load_mutant(files):
    keelfs.write_many({f"memory://bundle/{name}": data for name, data in files.items()})
    try:
        return tensors.load("memory://bundle/m")
    except (FormatError, FileNotFoundError) as error:
        assert error.filename.startswith("memory://bundle/m.")
    finally:
        keelfs.rmtree("memory://bundle")


@settings(max_examples=300)
@given(st.data())
def test_a_mutated_checkpoint_never_gives_wrong_values(small_files, data):
    name = data.draw(st.sampled_from(list(small_files)))
    loaded = load_mutant(small_files | {name: data.draw(mutations(small_files[name]))})
    if loaded is not None:
        same(loaded, SMALL)


@settings(max_examples=500)
@given(st.data())
def test_a_mutated_index_with_right_checksums_is_refused_or_small(small_files, data):
    index = small_files["m.index"]
    end = next(
        end
        for end in range(len(index))
        if mask(crc32c(index[:end])).to_bytes(4, "little") == index[end : end + 4]
    )
    block = data.draw(mutations(index[:end])).ljust(end, b"\0")[:end]
    index = block + mask(crc32c(block)).to_bytes(4, "little") + index[end + 4 :]
    loaded = load_mutant(small_files | {"m.index": index}) or {}
    assert sum(array.nbytes for array in loaded.values()) < 1000
