"""What keelfs stores on GCS, as Google's client sees it, and how many requests that takes."""

import errno
import gzip
import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest
from google.api_core import exceptions

import keelfs
from keelfs.filesystems.object_store import writing
from tests.support import fault_kinds as faults
from tests.support.fault_fixtures import MIB, content

KEY = "projects/p/locations/us/keyRings/r/cryptoKeys/k"
ARGUMENTS = {"ContentType": "text/x", "CacheControl": "no-store", "Metadata": {"run": "7"}}


def described(wire, key):
    blob = wire.google.get_blob(key)
    metadata = {
        name: text for name, text in (blob.metadata or {}).items() if name != "keelfs-write"
    }
    key = (blob.kms_key_name or "").partition("/cryptoKeyVersions")[0]
    return blob.content_type, blob.cache_control, metadata, blob.storage_class, key


def test_googles_client_works_against_the_server(wire):
    bucket, data = wire.google, content(600_000)
    (blob := bucket.blob("d/a b", chunk_size=256 << 10)).upload_from_file(io.BytesIO(data))
    assert blob.download_as_bytes() == data and blob.download_as_bytes(start=5, end=9) == data[5:10]
    with pytest.raises(exceptions.PreconditionFailed):
        blob.upload_from_string(b"", if_generation_match=0)
    (joined := bucket.blob("joined")).compose([blob, blob])
    assert bucket.blob("copy").rewrite(joined) == (None, 1_200_000, 1_200_000)
    listing = bucket.list_blobs(delimiter="/", page_size=1)
    assert ([each.name for each in listing], listing.prefixes) == (["copy", "joined"], {"d/"})
    assert wire.client.read_bytes(wire / "copy") == data * 2
    with bucket.client.batch():
        bucket.delete_blobs(["copy", "joined"])
    assert wire.keys() == ["d/a b"] and not joined.exists()


def test_a_description_is_the_same_from_every_call(wire):
    client = wire.new_client(cache=False)
    info = client.write_bytes(wire / "a", b"data")
    blob = wire.google.get_blob("a")
    assert (info.version, info.mtime_ns // 10**9) == (
        str(blob.generation),
        int(blob.updated.timestamp()),
    )
    with client.open(wire / "a", "rb") as file:
        assert [file.info, client.stat(wire / "a"), *client.find(wire.url)] == [info] * 3


@pytest.mark.parametrize("count", [2, 33, pytest.param(1025, marks=pytest.mark.heavy)])
def test_parts_are_composed_in_order_and_leave_nothing(wire, monkeypatch, count):
    monkeypatch.setattr(writing, "part_size", lambda total: 100)
    data, arguments = content(count * 100 - 1), {"StorageClass": "NEARLINE", "SSEKMSKeyId": KEY}
    with wire.client.open(wire / "d/a", "xb", write_args=ARGUMENTS | arguments) as file:
        file.write(data)
    assert (wire.get("d/a"), wire.uploads()) == (data, [])
    assert described(wire, "d/a") == ("text/x", "no-store", {"run": "7"}, "NEARLINE", KEY)
    assert wire.relay.operations().count("DeleteObject") == 2  # asking before, and after


@pytest.mark.parametrize("size", [10, MIB])
def test_copies_moves_and_appends_keep_what_an_object_has(wire, size):
    client, data = wire.client, content(size)
    arguments = ARGUMENTS | {"StorageClass": "COLDLINE", "SSEKMSKeyId": KEY}
    client.write_bytes(wire / "a", data, write_args=arguments)
    client.copy(wire / "a", wire / "b")
    client.copy(wire / "a", wire / "c", overwrite=True)
    client.rename(wire / "a", wire / "d")
    with client.open(wire / "d", "ab") as file:
        file.write(b"more")
    kept = ("text/x", "no-store", {"run": "7"})
    assert described(wire, "b") == described(wire, "c") == (*kept, "STANDARD", "")
    assert described(wire, "d") == (*kept, "COLDLINE", KEY)
    assert (wire.get("d"), wire.uploads()) == (data + b"more", [])
    assert ("GetObject" in wire.relay.operations()) == (size < MIB)


@pytest.mark.parametrize("why", ["setting", "retention", "hold", "HeadObject", "DeleteObject"])
def test_no_part_is_stored_where_it_could_not_be_used_and_deleted(wire, monkeypatch, why):
    monkeypatch.setattr(writing, "part_size", lambda total: 256 << 10)
    properties = {"retention": {"retention_period": 9}, "hold": {"default_event_based_hold": True}}
    wire.bucket = wire.relay.upstream.new_bucket(**properties.get(why, {}))
    wire.relay.always(faults.denied, why)
    client = wire.new_client(gcs_parallel_writes=why != "setting")
    for size in (MIB, MIB + 1):
        with client.open(wire / str(size), "xb", write_args=ARGUMENTS) as file:
            file.write(content(size))
        assert wire.get(str(size)) == content(size)
        assert described(wire, str(size))[:3] == ("text/x", "no-store", {"run": "7"})
    assert {call.key for call in wire.relay.seen("UploadPart")} == {str(MIB), str(MIB + 1)}
    assert len(wire.relay.seen("GetBucket")) == (why != "setting")


def test_metadata_that_is_no_header_survives_a_move(wire):
    metadata = {"Title": "résumé Ã© 模型", "two\nlines": ""}
    wire.client.rename(wire.put("a", b"1", metadata=metadata), wire / "b")
    assert described(wire, "b")[2] == metadata


def test_appends_from_many_clients_all_land_once(wire):
    def append(worker):
        client = wire.new_client()
        for line in range(3):
            with client.open(wire / "log", "a") as file:
                file.write(f"{worker}-{line}\n")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(append, range(4)))
    assert sorted(wire.get("log").split()) == [
        b"%d-%d" % (a, b) for a in range(4) for b in range(3)
    ]


@pytest.mark.parametrize("version", ["0", "", "etag", "1&name=b", "9" * 30])
def test_a_version_that_is_no_generation_matches_nothing(wire, version):
    with pytest.raises(keelfs.FileChangedError):
        wire.client.write_bytes(wire / "a", b"1", if_version=version)
    assert wire.keys() == []


def test_a_download_needs_no_request_besides_those_for_data(wire, tmp_path, no_hedges):
    wire.client.copy(wire.put("a", data := content(7 * MIB)), tmp_path / "a")
    calls = wire.relay.seen("GetObject")
    assert (tmp_path / "a").read_bytes() == data and len(wire.relay.calls) <= len(calls) + 1
    generation = str(wire.google.get_blob("a").generation)
    assert {call.query["ifGenerationMatch"] for call in calls[1:]} == {generation}


def test_a_cached_file_is_confirmed_without_its_body(wire):
    assert wire.client.read_bytes(url := wire.put("a", b"old")) == wire.client.read_bytes(url)
    assert wire.client.stats()["bytes_read"] == 3
    assert wire.client.read_bytes(wire.put("a", b"new")) == b"new"


def test_a_gzip_object_is_read_as_stored(wire):
    stored = gzip.compress(b"text" * 1000)
    url = wire.put("a", stored, content_encoding="gzip")
    assert wire.client.read_bytes(url, 5, 20) == stored[5:20]
    with wire.client.open(url, "rb", compression="gzip") as file:
        assert file.read() == b"text" * 1000


def test_rmtree_takes_placeholders_too(wire):
    for key in ("d/", "d/e/", "d/e/a", "d/f/", "d2"):
        wire.put(key, b"")
    wire.client.rmtree(wire / "d")
    assert wire.keys() == ["d2"]


@pytest.mark.heavy
def test_more_keys_than_a_page_or_a_batch(wire):
    names = [*(f"d/{number:05}" for number in range(3100)), "d/01000/x", "d/02000/y"]
    keelfs.Client(**wire.relay.upstream.settings).write_many({wire / name: b"" for name in names})
    assert [info.url for info in wire.client.find(wire.url)] == sorted(wire / n for n in names)
    assert len(list(wire.client.scandir(wire / "d"))) == len(names)
    wire.client.rmtree(wire / "d")
    assert wire.keys() == [] and len(wire.relay.seen("DeleteObjects")) == 32


def test_an_emulator_without_batches(wire):
    wire.relay.always(faults.answer(404), "DeleteObjects")
    wire.client.remove_many([wire.put(name, b"") for name in "ab"])
    assert wire.keys() == []


@pytest.mark.parametrize(
    "body",
    [
        b'{"error": {"message": "me lacks access", "errors": [{"reason": "forbidden"}]}}',
        b"<Error><Code>AccessDenied</Code><Details>me lacks access</Details></Error>",
        b"me lacks access. " + b"It isn&#39;t allowed. " * 15,
    ],
)
def test_a_denial_is_a_permission_error_with_its_reason(wire, body):
    wire.relay.always(faults.answer(403, body))
    for call in (wire.client.read_bytes, wire.client.exists, wire.client.listdir):
        with pytest.raises(PermissionError, match="me lacks access"):
            call(wire / "a")


def test_buckets(wire):
    client, url = wire.client, f"{wire.url}-2"
    for call in (client.read_bytes, client.exists, lambda url: client.write_bytes(url, b"")):
        with pytest.raises(keelfs.NoSuchBucketError):
            call(f"{url}/a")
    (backend := client.backend(url)).create_bucket(url)
    assert url[5:] in client.listdir("gs://")
    with pytest.raises(FileExistsError):
        backend.create_bucket(url)
    client.write_bytes(f"{url}/a", b"")
    with pytest.raises(OSError) as error:
        backend.remove_bucket(url)
    assert error.value.errno == errno.ENOTEMPTY
    client.remove(f"{url}/a")
    backend.remove_bucket(url)
    assert not client.exists(url)


@pytest.mark.parametrize("url", ["gs://b/..", "gs://b/.", "gs://../o", "gs://b?x=/a", "gs:///a"])
def test_a_url_that_cannot_name_an_object_sends_nothing(wire, url):
    with pytest.raises(keelfs.InvalidURLError):
        wire.client.remove(url)
    assert not wire.relay.calls


def test_the_longest_key_leaves_room_for_parts(wire, monkeypatch):
    monkeypatch.setattr(writing, "part_size", lambda total: 2)
    with wire.client.open(wire / (key := "d/" + "é" * 510 + "/a"), "wb") as file:
        file.write(b"12345")
    assert (wire.get(key), wire.uploads()) == (b"12345", [])


def test_write_args_for_all_urls_leave_out_what_is_for_s3(wire):
    for_s3 = {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": "alias/k", "ACL": "public-read"}
    client = wire.new_client(write_args=ARGUMENTS | for_s3 | {"StorageClass": "STANDARD_IA"})
    client.write_bytes(wire / "a", b"1")
    assert described(wire, "a") == ("text/x", "no-store", {"run": "7"}, "STANDARD", "")
    assert "predefinedAcl" not in wire.relay.calls[0].query
    client.configure(write_args={"StorageClass": "NEARLINE", "SSEKMSKeyId": KEY})
    client.write_bytes(wire / "a", b"1")
    assert described(wire, "a")[3:] == ("NEARLINE", KEY)
    for prefix, name in [(None, "ContentTyp"), ("gs://", "SSECustomerKey")]:
        client.configure(prefix, write_args={name: "k" * 32})
        with pytest.raises(keelfs.SettingError, match=name):
            client.write_bytes(wire / "a", b"2")


def test_a_public_object_is_never_read_from_googles_cache(wire):
    client = wire.new_client(cache=False)
    for data in (b"old", b"new"):
        assert client.read_bytes(wire.put("a", data, cache_control="public, max-age=3600")) == data


def test_a_missing_name_has_its_request_id(wire):
    for call in (wire.client.read_bytes, wire.client.stat, wire.client.listdir):
        with pytest.raises(FileNotFoundError, match="request upload-") as raised:
            call(wire / call.__name__)
        assert raised.value.request_id.startswith("upload-")


def test_a_tree_syncs_to_s3_and_back(wire, moto_place, tmp_path):
    client = wire.new_client(**moto_place.settings)
    files = {"a": b"1", "d/b é": content(70_000), "d/e/empty": b""}
    client.write_many({wire / f"one/{name}": data for name, data in files.items()})
    for source, target in ((wire / "one", moto_place / "x"), (moto_place / "x", wire / "two")):
        assert (client.sync(source, target).copied, client.sync(source, target).copied) == (3, 0)
    assert {name: wire.get(f"two/{name}") for name in files} == files
    wire.relay.calls.clear()
    assert client.sync(wire / "one", wire / "two").copied == 0
    assert "GetObject" not in wire.relay.operations()  # their MD5s settle it


@pytest.mark.parametrize("scheme", ["gs", "gcs", "keel+gs"])
def test_through_fsspec_with_gcsfs_options(wire, scheme):
    fsspec.register_implementation("keel+gs", "keelfs.fsspec:KeelGCSFileSystem", clobber=True)
    fs = fsspec.filesystem("keel+gs", token="anon", endpoint_url=wire.relay.server.endpoint)
    fs.pipe(url := f"{scheme}://{wire.bucket}/d/a", b"1")
    assert pickle.loads(pickle.dumps(fs)).find(wire.bucket) == [f"{wire.bucket}/d/a"]
    assert not any("authorization" in call.headers for call in wire.relay.calls)
    assert wire.client.read_bytes(url) == b"1"
