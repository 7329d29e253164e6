import pathlib
import pickle
import subprocess
import sys

import numpy as np
import pytest

import keelfs
from keelfs.data import Files, Stream

NAMES = ["a-b", "a/1", "a/10", "a/2", "b", "c[1]"]
STRAY = [".DS_Store", "a/._1", "_SUCCESS", ".git/HEAD", "__MACOSX/a/1", "a/Thumbs.db"]


def fill(place, names):
    place.client.write_many({place / name: name.encode() for name in names})


def read(place, source):
    return [data.decode() for data in Files(source, client=place.client)]


def test_a_folder_a_glob_and_a_list(place):
    fill(place, NAMES + STRAY)
    files = Files(place.url, bytes.decode, client=place.client)
    assert list(files.urls) == [place / name for name in NAMES]
    assert (len(files), files[-1], files[np.int64(1)]) == (6, "c[1]", "a/1")
    assert pickle.loads(pickle.dumps(files)).__getitems__([4, 0, 4]) == ["b", "a-b", "b"]
    assert read(place, place / "**") == NAMES
    assert read(place, place / "*") == ["a-b", "b", "c[1]"]
    assert read(place, place / ".D*") == [".DS_Store"]
    assert read(place, place / ".git") == [".git/HEAD"]
    listed = [place / "c[1]", place / "a/?", place / "_SUCCESS", place / "a/"]
    assert read(place, iter(listed)) == ["c[1]", "a/1", "a/2", "_SUCCESS", "a/1", "a/10", "a/2"]
    with pytest.raises(IndexError):
        files[6]


def test_a_folder_and_its_manifest_both_follow_links(tmp_path):
    keelfs.write_many({tmp_path / "all/cats/1": b"cat", tmp_path / "some/dogs/1": b"dog"})
    (tmp_path / "some/cats").symlink_to(tmp_path / "all/cats")
    manifest = keelfs.Manifest.build(tmp_path / "some")
    assert list(Files(tmp_path / "some")) == list(Files(manifest)) == [b"cat", b"dog"]
    (tmp_path / "some/lost").symlink_to("nowhere")
    with pytest.raises(FileNotFoundError):
        list(Files(keelfs.Manifest.build(tmp_path / "some")))


def test_another_host_fetches_the_manifest_with_the_given_client(moto_place, tmp_path):
    fill(moto_place, ["data/a"])
    client = keelfs.Client(**moto_place.settings, cache_dir=tmp_path / "host")
    keelfs.Manifest.build(moto_place / "data", client=client).save(moto_place / "m", client=client)
    manifest = keelfs.Manifest.load(moto_place / "m", client=client)
    pickled = pickle.dumps(Files(manifest, client=client))
    keelfs.rmtree(tmp_path / "host")
    assert list(pickle.loads(pickled)) == [b"data/a"]


def test_a_manifest(place):
    fill(place, NAMES + STRAY)
    manifest = keelfs.Manifest.build(place.url, client=place.client)
    files = Files(manifest, bytes.decode, client=place.client)
    fill(place, ["added"])
    assert files.urls == [place / name for name in NAMES] and files[-1] == "c[1]"
    pickled = pickle.dumps(files)
    assert b"c[1]" not in pickled and pickle.loads(pickled).__getitems__(range(6)) == NAMES
    stream = Stream(manifest, shuffle=1, transform=bytes.decode, client=place.client)
    assert sorted(pickle.loads(pickle.dumps(stream))) == NAMES


def test_a_manifest_holds_reads_to_its_versions(moto_place, tmp_path):
    fill(moto_place, ["a.txt", "a.txt.idx", "b.txt"])
    manifest = keelfs.Manifest.build(moto_place.url, client=moto_place.client)
    moto_place.client.write_bytes(moto_place / "b.txt", b"other")
    client = keelfs.Client(**moto_place.settings, cache_dir=tmp_path)
    with pytest.raises(keelfs.FileChangedError):
        Files(manifest, client=client).__getitems__([2])
    samples = iter(Stream(manifest, client=client))
    assert next(samples) == b"a.txt"
    with pytest.raises(keelfs.FileChangedError):
        next(samples)
    moto_place.client.remove(moto_place / "a.txt")
    later = keelfs.Client(**moto_place.settings, cache_dir=tmp_path)
    assert Files(manifest, client=later)[0] == b"a.txt"  # from the disk cache, without asking


def test_braces(memory_place):
    fill(memory_place, ["a08", "a09", "a10", "a9", "b09", "{x,y}"])
    assert read(memory_place, memory_place / "a{08..10}") == ["a08", "a09", "a10"]
    assert read(memory_place, memory_place / "a{10..9}") == ["a10", "a9"]
    assert read(memory_place, memory_place / "{b,a}0?") == ["b09", "a08", "a09"]
    assert read(memory_place, memory_place / "{x,y}") == ["{x,y}"]
    with pytest.raises(ValueError, match="more than 10,000,000 names"):
        Files(memory_place / "{0..99999}{0..99999}")


def test_paths_as_sources(tmp_path):
    (tmp_path / "a").write_bytes(b"a")
    for source in tmp_path, keelfs.Path(tmp_path), tmp_path / "a", pathlib.Path(tmp_path).glob("*"):
        assert list(Files(source)) == [b"a"]


def test_a_source_with_no_files(memory_place):
    fill(memory_place, ["_SUCCESS"])
    assert len(Files([])) == 0
    for source in memory_place.url, memory_place / "*.jpg", memory_place / "missing":
        with pytest.raises(FileNotFoundError):
            Files(source)


def test_a_batch_is_one_parallel_call_also_for_a_subclass(memory_place, monkeypatch):
    class Labelled(Files):
        def __getitem__(self, index):
            return super().__getitem__(index), self.urls[index][-1]

    fill(memory_place, ["x1", "x2"])
    files = Labelled(memory_place.url, client=memory_place.client)
    with monkeypatch.context() as patch:
        patch.setattr(memory_place.client, "read_bytes", None)
        assert files.__getitems__([1, 0]) == [(b"x2", "2"), (b"x1", "1")]
    memory_place.client.write_bytes(memory_place / "x1", b"new")
    assert files[0] == (b"new", "1")


def test_an_index_error_in_a_transform_is_not_the_end(memory_place):
    fill(memory_place, ["a"])
    with pytest.raises(IndexError):
        list(Files(memory_place.url, lambda data: data[5]))


def test_torch_is_not_imported(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"a\nb\n")
    script = (
        "import sys, keelfs; assert len(list(keelfs.data.Stream(sys.argv[1], shuffle=1))) == 2;"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
