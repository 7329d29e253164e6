"""Many files, and headers that would take far more memory than their size."""

import io
import json
import pickle
import zipfile

import numpy as np
import pytest
import safetensors.numpy

import keelfs
from keelfs import tensors
from keelfs.crc import crc32c, mask
from keelfs.tensors import FormatError
from keelfs.tensors.formats import json_limits, npz, zips
from keelfs.tensors.formats.pytorch import pickles
from tests.tensors.support import allocating_under, few_descriptors, safetensors_bytes, same

MANY = {f"t{number:03d}": np.full(1200, number, np.int32) for number in range(300)}


def test_a_model_of_more_files_than_descriptors(tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)
    monkeypatch.chdir(tmp_path)
    with few_descriptors():
        tensors.save("model", MANY, max_shard_size=1)
        same(tensors.load("model"), MANY)
        with tensors.open("model") as file:
            lazy = dict(file.items())
            monkeypatch.chdir("/")
            same({name: each[...] for name, each in lazy.items()}, MANY)
            # After two saves the shards have their first names again.
            for _ in range(2):
                tensors.save(tmp_path / "model", {k: -v for k, v in MANY.items()}, max_shard_size=1)
            refused = 0
            for name, each in lazy.items():
                try:
                    same(each[...], MANY[name])
                except keelfs.FileChangedError:
                    refused += 1
            assert 0 < refused < len(MANY)
        with pytest.raises(ValueError, match="closed"):
            lazy["t299"][...]


def test_more_open_files_than_descriptors(tmp_path):
    safetensors.numpy.save_file({"w": MANY["t007"]}, tmp_path / "m.safetensors")
    with tensors.RecordWriter(tmp_path / "r") as writer:
        writer.write(record := bytes(5000))
    with few_descriptors():
        models = [tensors.open(tmp_path / "m.safetensors") for _ in range(300)]
        files = [tensors.RecordFile(tmp_path / "r") for _ in range(300)]
        assert {int(each["w"][-1]) for each in models} == {7}
        assert {each[0] for each in files} == {record}
        assert pickle.loads(pickle.dumps(files[-1]))[0] == record
        assert list(tensors.read_records([tmp_path / "r"] * 300)) == [record] * 300
        for each in *models, *files:
            each.close()


@pytest.mark.parametrize("name", ["m.safetensors", "m.safetensors.index.json"])
@pytest.mark.parametrize(("item", "count"), [(b"[],", 3_000_001), (b'"":0,', 2_000_001)])
def test_json_of_too_many_values_is_refused_unparsed(tmp_path, monkeypatch, name, item, count):
    monkeypatch.setattr(json, "loads", None)
    text = b'{"\\\\":"\\"","a":[' + item * count + b"0]}"
    (tmp_path / name).write_bytes(text if name.endswith("json") else safetensors_bytes(text))
    with pytest.raises(FormatError, match="past the limit"):
        tensors.open(tmp_path / name)


def test_text_inside_metadata_is_not_counted(tmp_path):
    metadata = {"tags": json.dumps({"a\\": [1, 2]}) * 200_000 + ":" * 2_100_000}
    tensors.save(tmp_path / "m.safetensors", {}, metadata=metadata)
    with tensors.open(tmp_path / "m.safetensors") as file:
        assert file.metadata["tags"] == metadata["tags"]


def test_a_header_that_could_not_be_loaded_is_not_saved(tmp_path, monkeypatch):
    monkeypatch.setattr(json_limits, "MAX_KEYS", 1000)
    with pytest.raises(ValueError, match=r"past the limit.*max_shard_size"):
        tensors.save(tmp_path, MANY)


def test_a_header_takes_little_more_than_its_entries(tmp_path):
    header = {
        f"t{n}": {"dtype": "U8", "shape": [1], "data_offsets": [n, n + 1]} for n in range(20_000)
    }
    (path := tmp_path / "m.safetensors").write_bytes(safetensors_bytes(header, bytes(20_000)))
    with allocating_under(8 * path.stat().st_size), tensors.open(path) as file:
        assert len(file) == 20_000


def zipped(members, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return stream.getvalue()


@pytest.mark.parametrize("limit", ["MAX_MEMBERS", "MAX_DIRECTORY_BYTES"])
def test_a_zip_directory_past_the_limit(tmp_path, monkeypatch, limit):
    np.savez(tmp_path / "m.npz", **MANY)
    monkeypatch.setattr(zips, limit, 299)
    with pytest.raises(FormatError, match="directory is past the limit"):
        tensors.open(tmp_path / "m.npz")


def test_deflated_headers_past_the_limit(tmp_path, monkeypatch):
    array = np.zeros(0, [(f"f{number}", "u1") for number in range(200)])
    np.savez_compressed(tmp_path / "m.npz", *[array] * 10)
    assert len(tensors.load(tmp_path / "m.npz")) == 10
    monkeypatch.setattr(npz, "MAX_LONG_HEADER_BYTES", 20_000)
    with pytest.raises(FormatError, match="headers are past the limit"):
        tensors.load(tmp_path / "m.npz")


NUMBERS = b"](" + b"".join(b"M" + n.to_bytes(2, "little") for n in range(500)) + b"eq\1"
TEXTS = b"}(" + b"".join(b"X\4\0\0\0%04dN" % n for n in range(500)) + b"uq\1"


@pytest.mark.parametrize(
    "body",
    [
        pickle.EMPTY_SET * 200_000,
        pickle.MARK * 400_000,
        b"ctorch\ndevice\n" + pickle.EMPTY_SET * 200_000,
        NUMBERS + b"cbuiltins\nset\nq\2" + b"h\2h\1\x85R" * 500,
        TEXTS + b"ccollections\nOrderedDict\nq\2" + b"h\2)Rh\1b" * 500,
    ],
    ids=["sets", "marks", "for torch", "copies", "states"],
)
def test_a_pickle_of_too_many_objects(tmp_path, monkeypatch, body):
    monkeypatch.setattr(pickles, "MAX_MEMORY_BYTES", 2**21)
    (tmp_path / "m.pt").write_bytes(zipped({"m/data.pkl": b"\x80\2" + body + b"."}))
    with allocating_under(2**23), pytest.raises(FormatError, match="pickle is past the limit"):
        tensors.open(tmp_path / "m.pt")


def varint(number):
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number >> 7)


def test_a_checkpoint_index_whose_keys_share_a_long_prefix(tmp_path, monkeypatch):
    def block(entries):
        data = entries + bytes(5)
        return data + mask(crc32c(data)).to_bytes(4, "little")

    monkeypatch.setattr("keelfs.tensors.formats.tensorflow.table.MAX_CONTENT_BYTES", 2**21)
    first = b"\0" + varint(60_000) + b"\0" + b"k" * 60_000
    data = block(first + b"".join(varint(60_000) + b"\4\0%04d" % n for n in range(1000)))
    handle = b"\0" + varint(len(data) - 5)
    index = block(b"\0\0" + varint(len(handle)) + handle)
    footer = (b"\0\0" + varint(len(data)) + varint(len(index) - 5)).ljust(40, b"\0")
    (tmp_path / "c.index").write_bytes(data + index + footer + bytes.fromhex("57fb808b247547db"))
    with pytest.raises(FormatError, match="past the limit"):
        tensors.open(tmp_path / "c")


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_record_index_takes_little_memory(tmp_path, newline):
    with tensors.RecordWriter(tmp_path / "r") as writer:
        for _ in range(30_000):
            writer.write(b"")
    lines = [f"{16 * number} 16" for number in range(30_000)]
    (tmp_path / "r.idx").write_text("\n".join(lines), newline=newline)
    with allocating_under(2_000_000), tensors.RecordFile(tmp_path / "r") as records:
        assert len(records) == 30_000
    (tmp_path / "r.idx").write_text("\n".join([*lines, "x"]), newline=newline)
    with pytest.raises(FormatError, match="line 30001 is 'x'"):
        tensors.RecordFile(tmp_path / "r")
