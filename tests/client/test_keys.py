"""S3 keys that are no file names."""

import os

import pytest

import keelfs


@pytest.mark.parametrize("key", ["../escaped", "a/../../escaped", "/escaped", "a//b", "./a", ".."])
def test_a_hostile_key_never_leads_outside(moto_place, memory_place, tmp_path, key):
    client, source = moto_place.client, moto_place / "d"
    client.write_many({f"{source}/-fine": b"1", f"{source}/{key}": b"2"})
    for call, target in [
        (client.copytree, tmp_path / "a/b"),
        (client.sync, memory_place / "a/b"),
        (client.rename, tmp_path / "a/c"),
    ]:
        with pytest.raises(OSError, match="cannot be stored") as caught:
            call(source, target)
        assert caught.value.filename.startswith(source)
    assert client.glob(tmp_path / "**/*e*") == [f"{tmp_path}/a/{name}/-fine" for name in "bc"]
    assert [info.url for info in client.find(memory_place.url)] == [memory_place / "a/b/-fine"]
    assert client.read_bytes(f"{source}/{key}") == b"2"


def test_slashes_and_dots_are_key_bytes(moto_place):
    client, keys = moto_place.client, ["/a", "../b", "c//d"]
    client.write_many({moto_place / f"d/{key}": key.encode() for key in keys})
    assert client.listdir(moto_place / "d") == ["", "..", "c"]
    assert client.glob(moto_place / "d/c//*") == [moto_place / "d/c//d"]
    walked = [
        keelfs.urls.join(top, *files) for top, _, files in client.walk(moto_place / "d") if files
    ]
    assert sorted(walked) == sorted(moto_place / f"d/{key}" for key in keys)
    client.rename(moto_place / "d", moto_place / "e")
    stored = moto_place.server.boto3().list_objects_v2(Bucket=moto_place.url[5:])["Contents"]
    assert [each["Key"] for each in stored] == sorted(f"e/{key}" for key in keys)


@pytest.fixture
def shared(moto_place):
    """`d/x` is a key and a prefix."""
    moto_place.client.write_many({moto_place / "d/x": b"file", moto_place / "d/x/y": b"below"})
    return moto_place / "d/x"


@pytest.mark.parametrize("first", ["scandir", "glob", "find", "stat"])
def test_a_shared_name_is_the_file_in_any_call_order(moto_place, shared, first):
    client = moto_place.client
    client.invalidate()
    argument = {"glob": moto_place / "d/**", "stat": shared + "/"}.get(first, moto_place / "d")
    list(getattr(client, first)(argument))
    assert client.isfile(shared) and client.isdir(shared + "/")
    assert client.read_bytes(shared) == b"file"


def test_a_shared_name_in_listings(moto_place, shared):
    client = moto_place.client
    assert client.listdir(moto_place / "d") == ["x"]
    assert [files for _, _, files in client.walk(moto_place / "d")] == [["x"], ["y"]]
    assert [info.is_dir for info in client.glob_entries(moto_place / "d/*")] == [False]
    assert client.glob(moto_place / "d/*/") == [shared + "/"]
    assert client.glob(moto_place / "d/*/*") == [shared + "/y"]


@pytest.mark.parametrize(
    ("delete", "left"),
    [
        (lambda client, url: client.remove(url), ["/y"]),
        (lambda client, url: client.rename(url, url + "/z"), ["/y", "/z"]),
        (lambda client, url: client.rmtree(url + "/"), [""]),
        (lambda client, url: client.rename(url + "/", url + "2"), ["", "2/y"]),
    ],
)
def test_deleting_one_meaning_of_a_name_spares_the_other(moto_place, shared, delete, left):
    delete(moto_place.client, shared)
    assert [info.url for info in moto_place.client.find(moto_place.url)] == [
        shared + rest for rest in left
    ]


def test_a_shared_name_is_downloaded_as_the_directory(moto_place, shared, tmp_path):
    with pytest.raises(OSError, match="share this name") as caught:
        moto_place.client.sync(moto_place / "d", tmp_path)
    assert caught.value.filename == shared and os.listdir(tmp_path / "x") == ["y"]


def test_sync_drops_one_meaning_of_a_name(moto_place, shared, tmp_path):
    (tmp_path / "x").write_bytes(b"file")
    assert moto_place.client.sync(tmp_path, moto_place / "d", delete=True).deleted == 1
    assert [info.url for info in moto_place.client.find(moto_place.url)] == [shared]
