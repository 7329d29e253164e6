"""The file of a manifest: a stored sample, and files that are not what they should be."""

import io
import pathlib
import tracemalloc

import pytest
import safetensors.numpy

import keelfs
from keelfs import Client, FileInfo, Manifest
from keelfs.cache.manifest import table
from keelfs.errors import FormatError

SAMPLE = pathlib.Path(__file__).with_name("version-1.manifest")


def test_the_stored_sample_opens():
    assert list(Manifest.load(SAMPLE)) == [
        FileInfo("s3://bucket/data/a/../b", 0, 0, False, None),
        FileInfo("s3://bucket/data/é.jpg", 1 << 40, 1_700_000_000 * 10**9, False, '"etag"'),
    ]


def test_the_library_of_its_container_reads_it():
    columns = safetensors.numpy.load_file(SAMPLE)
    assert columns["sizes"].tolist() == [0, 1 << 40]
    assert bytes(columns["names"][columns["name_offsets"][1] :]).decode() == "é.jpg"


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"", "not a keelfs manifest"),
        (lambda data: b"name,size\na,1\n", "not a keelfs manifest"),
        (lambda data: safetensors.numpy.save({}), "not a keelfs manifest"),
        (lambda data: data[:100], "only the start"),
        (lambda data: data[:-1], "truncated"),
        (lambda data: data + b"\n", "appended"),
        (lambda data: data.replace(b'"version": "1"', b'"version": "2"'), "update keelfs"),
        (lambda data: data.replace(b"[0, 24]", b"[0, 16]"), "header is damaged"),
        (lambda data: data.replace(b"etag", b"Etag"), "checksum"),
        (lambda data: data.replace(b"bucket", b"pocket"), "checksum"),
    ],
)
def test_a_damaged_one_is_refused(tmp_path, damage, cause):
    (tmp_path / "m").write_bytes(damage(SAMPLE.read_bytes()))
    with pytest.raises(FormatError, match=cause) as caught:
        Manifest.load(tmp_path / "m")
    assert caught.value.filename == str(tmp_path / "m")


@pytest.mark.parametrize("name", ["../secret", "a/../../secret", "..", "./a", "a//b", "/a"])
def test_no_name_leads_outside_the_prefix(tmp_path, monkeypatch, name):
    root, client = str(tmp_path / "data"), Client()
    with monkeypatch.context() as patch, open(tmp_path / "m", "wb") as file:
        patch.setattr(table, "_leaves", lambda url, name: False)
        table.write(file, root, [(name, FileInfo("", 1, 0, False, None))])
    client.configure(root, manifest=tmp_path / "m")
    for use in (Manifest.load(tmp_path / "m").__iter__, lambda: client.find(root)):
        with pytest.raises(FormatError, match="outside the prefix"):
            list(use())


def test_names_out_of_order_are_not_listed_in_another_directory(tmp_path):
    class Unsorted(str):
        def __le__(self, other):
            return False

    names = map(Unsorted, ["d/1", "d/2", "d/3", "d/4", "d/5", "b", "d/6", "d/7"])
    with open(tmp_path / "m", "wb") as file:
        info = FileInfo("", 1, 0, False, None)
        table.write(file, str(tmp_path / "data"), ((name, info) for name in names))
    (client := Client()).configure(tmp_path / "data", manifest=tmp_path / "m")
    with pytest.raises(FormatError, match="not sorted"):
        client.listdir(tmp_path / "data/d")


def test_a_password_is_not_stored():
    with pytest.raises(keelfs.InvalidURLError, match="password"):
        Manifest.build("http://user:secret@localhost/data")


def test_writing_takes_no_memory_for_each_file(monkeypatch):
    class Sink(io.RawIOBase):
        def write(self, data):
            return len(data)

    monkeypatch.setattr(table, "_CHUNK", 4096)
    info = FileInfo("", 1, 1, False, "v" * 100)
    tracemalloc.start()
    try:
        table.write(Sink(), "/data", ((f"{n:0100}", info) for n in range(20_000)))
        # The names and versions take 4 MB. Python's file buffers take up to 1.3 MB.
        assert tracemalloc.get_traced_memory()[1] < 3 << 19
    finally:
        tracemalloc.stop()
