"""Old versions on moto, MinIO and the GCS server."""

import asyncio
import errno
import gzip
import os
import pickle

import numpy as np
import pytest

import keelfs
from keelfs import aio, tensors
from keelfs.filesystems.object_store import writing
from keelfs.filesystems.s3 import listing as s3_listing
from tests.support.places import Place, bucket_place

ON_S3 = ["moto", pytest.param("minio", marks=pytest.mark.heavy)]
on_s3 = pytest.mark.parametrize("store", ON_S3, indirect=True)


def set_versioning(place, status="Enabled"):
    admin, bucket = place.server.boto3(), place.url.removeprefix("s3://")
    admin.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": status})


@pytest.fixture(params=[*ON_S3, "gcs"])
def store(request):
    server = request.getfixturevalue(f"{request.param}_server")
    if request.param == "gcs":
        bucket = server.new_bucket(versioning_enabled=True)
        return Place("gcs", f"gs://{bucket}", server, server.settings)
    set_versioning(place := bucket_place(request.param, server))
    return place


def history(place, name, *contents):
    """Write versions, and return the URL and their ids, oldest first."""
    for data in contents:
        place.client.write_bytes(place / name, data)
    return place / name, *[each.version_id for each in place.client.versions(place / name)][::-1]


def test_versions_are_those_of_one_file_newest_first(store):
    client, name = store.client, "d/a b+%20é?versionId=1"
    client.write_many({store / (name + tail): b"x" for tail in (".bak", "2")})
    url, *_ = history(store, name, b"1", b"22", b"22")
    found = client.versions(url)
    assert [(each.size, each.is_current) for each in found] == [(2, True), (2, False), (1, False)]
    assert len(set(found)) == 3 and found[0] != found[1]
    assert pickle.loads(pickle.dumps(found)) == found
    assert [client.stat(url, version_id=each.version_id) for each in found] == found
    assert tuple(found[0]) == tuple(client.stat(url, fresh=True))
    assert [each.url for each in client.versions(store / "d/")] == [url] * 3 + [
        url + ".bak",
        url + "2",
    ]
    with pytest.raises(FileNotFoundError):
        client.versions(store / "d/a")
    with pytest.raises(IsADirectoryError):
        client.versions(store / "d")


def test_every_read_takes_an_id(store):
    client = store.client
    url, empty, old, _ = history(store, "a", b"", b"old text", b"new")
    assert client.read_bytes(url, version_id=empty) == b""
    assert client.read_bytes(url, -4, version_id=old) == b"text"
    assert client.read_bytes(url, 20, 30, version_id=old) == b""
    assert client.read_into(url, room := bytearray(9), 4, version_id=old) == 4
    assert room[:4] == b"text"
    assert client.read_ranges(url, [(0, 3), (4, 5)], version_id=old) == [b"old", b"t"]
    assert client.memory_map(url, version_id=old) == b"old text"

    async def read():
        twin = aio.Client(client)
        async with twin.open(url, "rb", version_id=old) as file:
            opened = await file.read()
        described = await twin.stat(url, version_id=old)
        listed = await twin.versions(url)
        return opened, await twin.read_bytes(url, version_id=old), described.size, len(listed)

    assert asyncio.run(read()) == (b"old text", b"old text", 8, 3)


@pytest.mark.parametrize("mode, compression", [("rb", None), ("r", None), ("rb", "gzip")])
def test_a_pickled_file_keeps_its_version(store, mode, compression):
    pack = gzip.compress if compression else bytes
    url, old, _ = history(store, "a", pack(b"old"), pack(b"new"))
    with store.client.open(url, mode, version_id=old, compression=compression) as file:
        file.read(1)
        with pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(file)))) as twin:
            assert (os.fsencode(twin.read()), twin.info.version_id) == (b"ld", old)


@pytest.mark.parametrize("immutable", [False, True])
def test_the_caches_keep_versions_apart(store, tmp_path, immutable):
    data = os.urandom(3 << 20)
    url, old, _ = history(store, "a", data, b"new")
    for _ in range(2):  # the second client has only the disk cache
        client = keelfs.Client(**store.settings, cache_dir=tmp_path, immutable=immutable)
        for _ in range(2):
            assert client.read_bytes(url, version_id=old) == data
            assert client.stat(url, version_id=old).size == len(data)
            assert (client.stat(url).size, client.read_bytes(url)) == (3, b"new")
    assert client.stats()["bytes_read"] == 0


def test_a_read_of_a_version_takes_one_request_and_is_cached(store):
    client = store.client
    url, old, _ = history(store, "a", b"old", b"new")
    for fetched in (3, 0):
        before = client.stats()
        assert client.read_bytes(url, version_id=old) == b"old"
        after = client.stats()
        assert [after[name] - before[name] for name in ("requests", "bytes_read")] == [1, fetched]


def test_a_manifest_neither_serves_nor_learns_an_old_version(store):
    client = store.client
    url, old, _ = history(store, "d/a", b"old!", b"new")
    client.configure(store / "d", manifest=keelfs.Manifest.build(store / "d", client=client))
    assert client.read_bytes(url) == b"new"
    assert client.read_bytes(url, version_id=old) == b"old!"
    assert (client.read_bytes(url), client.stat(url).size) == (b"new", 3)
    assert [each.size for each in client.versions(url)] == [3, 4]


def test_a_deleted_file_is_brought_back(store):
    client = store.client
    url, old, _ = history(store, "a", b"old", b"new")
    client.remove(url)
    assert [each.is_current for each in client.versions(url)] == [False, False]
    assert client.read_bytes(url, version_id=old) == b"old" and not client.exists(url)
    client.copy(url, url, version_id=old)
    assert client.read_bytes(url) == b"old"


@pytest.mark.parametrize("size", [3, pytest.param(11 << 20, marks=pytest.mark.heavy)])
def test_an_old_version_is_copied_on_the_server(store, monkeypatch, size):
    monkeypatch.setattr(writing, "COPY_PART", 5 << 20)
    client, data, url = store.client, os.urandom(size), store / "a"
    client.write_bytes(url, data, write_args={"ContentType": "text/old"})
    _, old, _ = history(store, "a", b"new")
    with pytest.raises(FileExistsError):
        client.copy(url, url, version_id=old)
    client.copy(url, store / "b", version_id=old)
    client.copy(url, url, version_id=old, overwrite=True, progress=lambda done, total: None)
    assert client.stats()["bytes_read"] == 0
    for name in "ab":
        assert client.read_bytes(store / name) == data
        assert client.backend(url).headers(store / name)["content-type"] == "text/old"
    client.copy(url, url, version_id=client.versions(url)[0].version_id, overwrite=True)
    assert [each.size for each in client.versions(url)] == [size, size, 3, size]


def test_versions_are_copied_in_a_batch_and_never_moved(store, tmp_path):
    client = store.client
    url, *_ = history(store, "a", b"old", b"new")
    new, old = client.versions(url)
    client.copy_many([(old, tmp_path / "old"), (new, tmp_path / "new")])
    assert [(tmp_path / name).read_text() for name in ("old", "new")] == ["old", "new"]
    with pytest.raises(OSError, match="would be written here"):
        client.copy_many([(old, store / "b"), (new, store / "b")])
    with pytest.raises(OSError, match="not moved"):
        client.rename_many([(old, store / "b")])
    with pytest.raises(TypeError):
        client.remove_many([old])
    with pytest.raises(ValueError, match="for reading"):
        client.open(url, "w", version_id=old.version_id)
    assert client.versions(store / "") == [new, old]


def test_tensors_are_loaded_at_a_version(store):
    client = store.client
    for name in ("m.safetensors", "m.npz"):
        for value in (1, 2):
            tensors.save(store / name, {"w": np.full(3, value)}, client=client)
        old = client.versions(store / name)[-1].version_id
        assert tensors.load(store / name, version_id=old, client=client)["w"].sum() == 3
        with tensors.open(store / name, version_id=old, client=client) as file:
            assert file["w"][1] == 1
            assert pickle.loads(pickle.dumps(file["w"]))[1] == 1
    with pytest.raises(OSError, match="has several"):
        tensors.load(store / "m.safetensors.index.json", version_id=old, client=client)


def test_an_id_that_the_file_lacks_is_an_error(store):
    client = store.client
    (url, _), (_, other) = history(store, "a", b"1"), history(store, "b", b"2")
    for call in (client.read_bytes, client.stat):
        with pytest.raises(FileNotFoundError, match=other):
            call(url, version_id=other)
        with pytest.raises(OSError) as caught:
            call(url, version_id="x&y=/ é")
        assert caught.value.errno in (errno.ENOENT, errno.EINVAL)
        for bad, kind in [("", ValueError), ("a\n", ValueError), (1, TypeError)]:
            with pytest.raises(kind, match="version_id"):
                call(url, version_id=bad)


@on_s3
def test_pages_and_delete_markers(store, monkeypatch):
    client, plain = store.client, s3_listing.DocumentRequest
    url, *ids = history(store, "a +é", b"1", b"2", b"3")
    client.remove(url)
    ids += history(store, "a +é", b"4")[-1:]
    client.remove_many([f"{url}{number}" for number in range(20)])
    history(store, "a +éz", b"5")
    monkeypatch.setattr(
        s3_listing, "DocumentRequest", lambda *a: plain(*a[:3], a[3] | {"max-keys": "2"})
    )
    before = client.stats()["requests"]
    assert [each.version_id for each in client.versions(url)] == ids[::-1]
    assert client.stats()["requests"] - before == 3
    listed = store.server.boto3().list_object_versions(Bucket=store.url[5:], Prefix="a +é")
    for call in (client.read_bytes, client.stat):
        with pytest.raises(FileNotFoundError):
            call(url, version_id=listed["DeleteMarkers"][0]["VersionId"])


@on_s3
def test_the_null_version(store):
    place = bucket_place(store.kind, store.server)
    client = place.client
    url, *ids = history(place, "a", b"before")
    assert ids == ["null"]
    assert client.read_bytes(url, version_id="null") == b"before"
    client.write_bytes(url, b"again")
    assert client.stat(url, version_id="null").size == 5
    set_versioning(place)
    assert history(place, "a", b"after")[1] == "null"
    client.copy(url, url, version_id="null", overwrite=True)
    assert client.read_bytes(url) == client.read_bytes(url, version_id="null") == b"again"


@pytest.mark.heavy
@pytest.mark.parametrize("kind", ["garage", "rclone"])
def test_a_server_that_ignores_ids_never_passes_off_the_current_version(request, kind):
    place = bucket_place(kind, request.getfixturevalue(f"{kind}_server"))
    place.client.write_bytes(url := place / "a", b"current")
    for call in (place.client.read_bytes, place.client.stat):
        with pytest.raises(OSError) as caught:
            call(url, version_id="0" * 32)
        assert caught.value.errno in (errno.ENOTSUP, errno.ENOENT)


def test_other_filesystems_refuse(tmp_path):
    for url in (tmp_path / "a", "memory://versions/a"):
        with pytest.raises(OSError, match="keeps no old versions") as caught:
            keelfs.read_bytes(url, version_id="1")
        assert caught.value.errno == errno.ENOTSUP
        with pytest.raises(OSError, match="keeps no old versions"):
            keelfs.versions(url)
