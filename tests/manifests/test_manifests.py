"""Building a manifest, and what a client does under one."""

import asyncio
import errno
import json
import os
import pickle
import shutil

import fsspec
import pytest

import keelfs
from keelfs import Client, FileChangedError, Manifest, Path, SettingError
from tests.support.fault_fixtures import run_python

NAMES = ["a", "a-b", "a.d/x", "d/1.txt", "d/2.bin", "d/e/3.txt", "d.txt/k", "d0", "é 日本/50%.txt"]


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "host-cache"))


def held(place, **settings):
    """Fill `data`, save its manifest beside it, and return a client that is under that."""
    place.client.write_many({place / f"data/{name}": name.encode() for name in NAMES})
    Manifest.build(place / "data", client=place.client).save(place / "m", client=place.client)
    client = Client(**place.settings, **settings)
    client.configure(place / "data", manifest=place / "m")
    return client


def test_it_is_the_sorted_files(place):
    held(place)
    manifest = Manifest.load(place / "m", client=place.client)
    assert list(manifest) == list(place.client.find(place / "data")) == manifest[:]
    assert len(manifest) == len(NAMES) and manifest[-1].url == place / f"data/{NAMES[-1]}"
    with pytest.raises(IndexError):
        manifest[len(NAMES)]


def test_looking_gives_the_stores_answers_with_no_request(place):
    client, root = held(place), place / "data"

    def outcome(call, url):
        try:
            found = call(url)
            found = found if isinstance(found, bool | tuple) else list(found)
        except OSError as error:
            return type(error)
        if isinstance(found, keelfs.FileInfo):
            return found.is_dir or (found.url, found.size, found.version)
        return found

    patterns = ["*", "**", "**/*.txt", "d*/", "*/*", "d/**/[0-9].*", "**/e/*", "*.txt/k", "n*/*"]
    calls = [("glob", f"{root}/{pattern}") for pattern in patterns]
    for url in (root, *(f"{root}/{name}" for name in ("", "a", "d", "d/", "d/e", "d/1", "none"))):
        calls += [(name, url) for name in ("stat", "exists", "isdir", "listdir", "walk", "find")]
    for name, url in calls:
        expected = outcome(getattr(place.client, name), url)
        assert outcome(getattr(client, name), url) == expected, (name, url)
    assert client.glob_entries(f"{root}/**/*.bin") == place.client.glob_entries(f"{root}/**/*.bin")
    assert client.stats()["requests"] == 0


@pytest.mark.parametrize("cache", [False, True])
def test_reads_are_held_to_the_recorded_version(place, cache):
    client = held(place, cache=cache)
    assert client.read_many([place / f"data/{n}" for n in NAMES[3:]]) == [
        name.encode() for name in NAMES[3:]
    ]
    place.client.write_many({place / "data/a": b"A", place / "data/new": b""})
    place.client.remove(place / "data/a-b")
    for read in (client.read_bytes, client.open, client.memory_map):
        for name in ("a", "a-b"):
            with pytest.raises(FileChangedError):
                read(place / f"data/{name}")
        with pytest.raises(FileNotFoundError):
            read(place / "data/new")
        with pytest.raises(IsADirectoryError):
            read(place / "data/d")
    with pytest.raises(FileChangedError):
        client.copy(place / "data/a", place / "copy")
    client.copytree(place / "data/d", place / "copy")
    assert client.read_bytes(place / "copy/e/3.txt") == b"d/e/3.txt"
    assert client.without_manifests().read_bytes(place / "data/a") == b"A"


def test_changes_are_refused(place):
    client, url = held(place), place / "data/a"
    for change in (
        lambda: client.write_bytes(url, b""),
        lambda: client.open(url, "a"),
        lambda: client.remove(url),
        lambda: client.rmtree(place / "data"),
        lambda: client.rename(url, place / "elsewhere"),
        lambda: client.copy(place / "m", place / "data/m"),
        lambda: client.mkdir(place / "data/new"),
    ):
        with pytest.raises(OSError, match="manifest") as caught:
            change()
        assert caught.value.errno == errno.EROFS
    assert len(list(place.client.find(place.url))) == len(NAMES) + 1
    client.configure(place / "data/out", manifest=None)
    client.write_bytes(place / "data/out/a", b"1")


def test_a_directory_above_the_prefix_is_not_deleted_or_moved(place):
    place.client.write_many({place / name: b"1" for name in ("top/data/a", "to/b", "new/data/b")})
    client, top = Client(**place.settings), place / "top"
    client.configure(f"{top}/data", manifest=Manifest.build(f"{top}/data", client=client))
    before = list(client.find(place.url))
    for change in (
        lambda: client.rmtree(top),
        lambda: client.rmtree(place.url + "/"),
        lambda: client.rename(top, place / "moved"),
        lambda: client.rename(place / "new", top, overwrite=True),
        lambda: client.sync(place / "to", top, delete=True),
        lambda: client.sync(place / "new", top),
        lambda: client.copytree(place / "new", top),
    ):
        with pytest.raises(OSError, match="manifest") as caught:
            change()
        assert caught.value.errno == errno.EROFS
    assert list(client.find(place.url)) == before
    assert client.sync(place / "to", top).copied == 1
    client.rmtree(place / "to")


def test_long_runs_of_names_are_globbed_as_by_the_store(memory_place):
    names = [f"{n // 40}/{n:03}" + ("/x.é" if n % 23 == 0 else ".b") for n in range(400)]
    keelfs.write_many({memory_place / name: name.encode() for name in names})
    client = Client()
    client.configure(memory_place.url, manifest=Manifest.build(memory_place.url))
    for pattern in "**", "**/*7*", "**/*23", "**/*.é", "*/*", "*/*.b", "3/1*", "**/", "*/*6*/":
        url = memory_place / pattern
        assert client.glob(url) == keelfs.glob(url) != []
        found, listed = (
            [info.url if info.is_dir else info for info in each.glob_entries(url)]
            for each in (client, keelfs)
        )
        assert found == listed


def test_no_face_sends_a_request_to_look(moto_place):
    client, root = held(moto_place), moto_place / "data"
    fs = fsspec.filesystem("keel+s3", skip_instance_cache=True, **moto_place.settings)
    fs.client = client
    assert len(fs.find(root)) == len(NAMES) and len(fs.glob(f"{root}/**/*.txt")) == 4
    assert fs.info(f"{root}/d0")["size"] == 2 and len(fs.ls(f"{root}/d")) == 3
    assert len(list(Path(root, client=client).rglob("*.bin"))) == 1
    assert asyncio.run(keelfs.aio.Client(client).isdir(f"{root}/d"))
    assert client.stats()["requests"] == 0
    assert fs.cat(f"{root}/d0") == b"d0" and client.stats()["requests"] == 1


def test_a_path_stays_held_when_copied_to_another_clients(moto_place, memory_place):
    source = Path(memory_place / "data/a", client=held(memory_place, region="eu-west-1"))
    source.copy(target := Path(moto_place / "a", client=moto_place.client))
    memory_place.client.write_bytes(source, b"changed")
    with pytest.raises(FileChangedError):
        source.copy(target)


def test_a_second_epoch_from_the_disk_cache_sends_no_request(moto_place, tmp_path, no_hedges):
    client = held(moto_place, cache_dir=tmp_path / "blocks")
    names = [moto_place / f"data/{name}" for name in NAMES]
    first = client.read_many(names)
    assert client.read_many(names) == first and client.stats()["requests"] == len(NAMES)
    moto_place.client.rmtree(moto_place.url)  # so that any request would fail
    (tmp_path / "sent").write_bytes(pickle.dumps(client))
    program = """
        import pathlib, pickle, sys
        client = pickle.loads(pathlib.Path(sys.argv[1]).read_bytes())
        contents = client.read_many(info.url for info in client.find(sys.argv[2]))
        print(len(contents), client.stats()["requests"])
    """
    output, _ = run_python(program, tmp_path / "sent", moto_place / "data")
    assert output.split() == [str(len(NAMES)), "0"]


def test_another_host_fetches_the_same_manifest_or_fails(moto_place, tmp_path):
    client = held(moto_place)
    shutil.rmtree(tmp_path / "host-cache")
    client.configure(stat_ttl=1)
    assert pickle.loads(pickle.dumps(client)).listdir(moto_place / "data/d/e") == ["3.txt"]
    shutil.rmtree(tmp_path / "host-cache")
    moto_place.client.write_bytes(moto_place / "data/new", b"")
    Manifest.build(moto_place / "data", client=client).save(moto_place / "m", client=client)
    client.configure(stat_ttl=2)
    assert not client.exists(moto_place / "data/new")
    with pytest.raises(FileChangedError, match="manifest has been replaced"):
        pickle.loads(pickle.dumps(client)).exists(moto_place / "data/new")


def test_a_pickle_is_small_and_an_unused_file_is_deleted(memory_place, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    keelfs.write_many({memory_place / f"{n:04}": b"" for n in range(500)})
    Manifest.build(memory_place.url)
    assert os.listdir(tmp_path) == []
    pickled = pickle.dumps(Manifest.build(memory_place.url))
    assert len(pickled) < 500 and pickle.loads(pickled)[499].name == "0499"


def test_it_must_be_of_the_prefix(memory_place):
    client = held(memory_place)
    for prefix in (memory_place.url, memory_place / "other"):
        with pytest.raises(SettingError, match="The manifest is of"):
            client.configure(prefix, manifest=memory_place / "m")
    with pytest.raises(SettingError, match="needs a prefix"):
        Client(manifest=memory_place / "m")
    client = Client()
    client.configure(memory_place / "data/d", manifest=Manifest.load(memory_place / "m"))
    keelfs.remove(memory_place / "data/d/1.txt")
    assert client.listdir(memory_place / "data/d") == ["1.txt", "2.bin", "e"]


def test_an_empty_manifest_hides_everything(tmp_path):
    client = Client()
    client.configure(tmp_path, manifest=Manifest.build(tmp_path))
    (tmp_path / "new").touch()
    assert client.listdir(tmp_path) == client.glob(tmp_path / "**/n*") == []


def test_a_lost_manifest_is_not_taken_for_a_missing_file(tmp_path, monkeypatch):
    (tmp_path / "keelfs.toml").write_text(f'["{tmp_path}/data"]\nmanifest = "lost"')
    monkeypatch.setenv("KEELFS_CONFIG", str(tmp_path / "keelfs.toml"))
    (tmp_path / "data").mkdir()
    client, url = Client(), tmp_path / "data/a"
    for look in client.exists, client.read_bytes, lambda _: client.glob(tmp_path / "d*/*"):
        with pytest.raises(SettingError, match=r"manifest cannot be opened.*lost"):
            look(url)


def test_the_command_and_the_settings_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keelfs.write_many({f"data/{name}": b"1" for name in "abc"})
    (tmp_path / "keelfs.toml").write_text(f'["{tmp_path}/data"]\nmanifest = "data/m"')
    monkeypatch.setenv("KEELFS_CONFIG", str(tmp_path / "keelfs.toml"))
    program = """
        import keelfs.cli, pathlib

        def run(*arguments):
            try:
                keelfs.cli.main(arguments)
            except SystemExit as done:
                print("status", done.code, flush=True)

        run("manifest", "build", "data", "data/m")
        run("manifest", "diff", "data/m", "data/m")
        pathlib.Path("data/a").unlink()
        pathlib.Path("data/b").write_text("22")
        run("ls", "data")
        run("manifest", "diff", "--json", "data/m")
    """
    *lines, a, b, m, status = run_python(program)[0].splitlines()
    assert lines == ["3 files recorded", "status 0", "status 0", "a", "b", "c", "status 0"]
    changes = [(each["change"], each["url"][-1]) for each in map(json.loads, (a, b, m))]
    assert changes == [("removed", "a"), ("changed", "b"), ("added", "m")] and status == "status 1"
