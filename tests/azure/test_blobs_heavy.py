"""What keelfs writes, as Microsoft's client sees it, and the reverse."""

import errno
import gzip
import hashlib
import itertools

import fsspec
import pytest
from azure.storage.blob import ContentSettings

import keelfs
from keelfs.fsspec import KeelAzureFileSystem
from tests.support.azure import ACCOUNT
from tests.support.fault_fixtures import MIB, content

ARGUMENTS = {
    "ContentType": "text/csv",
    "CacheControl": "no-cache",
    "StorageClass": "Cool",
    # Azure sorts these otherwise than by their bytes when it checks the signature.
    "Metadata": {"a1": "x", "a_b": "y z", "ab": "z"},
}


def stored(wire, key):
    found = wire.blob(key).get_blob_properties()
    found.metadata.pop("keelfs_write", None)
    return {
        "ContentType": found.content_settings.content_type,
        "CacheControl": found.content_settings.cache_control,
        "StorageClass": found.blob_tier,
        "Metadata": found.metadata,
    }


@pytest.mark.parametrize("size", [0, 10, 2500])
def test_write_args_survive_an_append_and_a_move(wire, small_parts, size):
    info = wire.client.write_bytes(wire / "a", content(size), write_args=ARGUMENTS)
    assert info == wire.new_client().stat(wire / "a") == next(wire.new_client().find(wire.url))
    assert stored(wire, "a") == ARGUMENTS
    with wire.client.open(wire / "a", "ab") as file:
        file.write(b"more")
    wire.client.rename(wire / "a", wire / "b")
    assert (stored(wire, "b"), wire.get("b")) == (ARGUMENTS, content(size) + b"more")


def test_a_copy_stays_on_the_server_unless_it_changes_the_type(wire, azurite_server):
    wire.put("a", b"data", metadata={"kept": "1"})
    other = azurite_server.new_bucket()
    wire.client.copy(wire / "a", f"abfs://{other}/b")
    wire.new_client(write_args={"Metadata": {"added": "2"}}).copy(f"az://{other}/b", wire / "b")
    assert "GetObject" not in wire.relay.operations()
    assert stored(wire, "b")["Metadata"] == {"kept": "1", "added": "2"}
    wire.new_client(write_args={"ContentType": "text/csv"}).copy(wire / "a", wire / "c")
    assert (stored(wire, "c")["ContentType"], wire.get("c")) == ("text/csv", b"data")


def test_a_metadata_name_that_azure_cannot_store(wire):
    with pytest.raises(keelfs.SettingError, match="'run-id' cannot be used"):
        wire.client.write_bytes(wire / "a", b"", write_args={"Metadata": {"run-id": "1"}})


def test_appends_keep_the_large_blocks_and_do_not_pile_up_small_ones(wire):
    wire.client.write_bytes(wire / "log", old := content(9 * MIB + 5))
    client = wire.new_client()
    for _ in range(3):
        with client.open(wire / "log", "ab") as file:
            file.write(b"line\n")
    assert wire.get("log") == old + b"line\n" * 3
    assert [block.size for block in wire.blob("log").get_block_list()[0]] == [8 * MIB, MIB + 5, 15]
    assert client.stats()["bytes_written"] == 5 + 10 + 15


@pytest.mark.parametrize("size", [0, 3, 300_000])
def test_ranges_from_the_end_and_past_it(wire, size):
    url = wire.put("a", data := content(size))
    for start, end in [(-5, None), (-5, -1), (0, -1), (size, None), (size + 9, size + 20), (0, 1)]:
        assert wire.new_client().read_bytes(url, start, end) == data[start:end]
    assert not any("=-" in call.headers["range"] for call in wire.relay.seen("GetObject"))


def test_a_blob_that_is_stored_compressed_is_read_as_stored(wire):
    data = gzip.compress(b"text" * 100)
    url = wire.put("a.gz", data, content_settings=ContentSettings(content_encoding="gzip"))
    assert wire.client.read_bytes(url) == data


def test_an_append_blob_can_be_read(wire):
    assert wire.client.read_bytes(wire.put("a", b"log", blob_type="AppendBlob")) == b"log"


@pytest.mark.parametrize("version", ["*", "", '1"\r\nx-ms-meta-a: 1', "0x1"])
def test_a_made_up_version_matches_nothing(wire, version):
    with pytest.raises(keelfs.FileChangedError):
        wire.client.write_bytes(wire.put("a", b"old"), b"new", if_version=version)
    assert wire.get("a") == b"old"


def test_a_leased_blob_is_busy_and_has_not_changed(wire):
    url = wire.put("a", b"old")
    wire.blob("a").acquire_lease()
    for call in (wire.client.remove, lambda url: wire.client.write_bytes(url, b"new")):
        with pytest.raises(OSError, match=r"LeaseIdMissing.*HTTP 412") as error:
            call(url)
        assert error.value.errno == errno.EBUSY


def test_many_blobs_are_deleted_in_batches(wire):
    wire.client.write_many({wire / f"d/{number} é&?%": b"" for number in range(260)})
    wire.client.rmtree(wire / "d")
    assert wire.keys() == [] and len(wire.relay.seen("DeleteObjects")) == 2
    assert [call.key for call in wire.relay.seen("DeleteObject")] == ["d/"]


def test_a_name_that_azure_would_shorten_is_refused_but_is_a_fine_prefix(wire):
    hidden, model = wire.put(".hidden", b""), wire.put("model.bin", b"")
    assert wire.client.glob(wire / ".*") + wire.client.glob(wire / "model.*") == [hidden, model]
    for call in (wire.client.remove, lambda url: wire.client.open(url, "wb")):
        with pytest.raises(keelfs.InvalidURLError):
            call(f"{model}.")


def test_an_append_never_takes_on_block_ids_so_short_that_they_could_collide(wire):
    blob = wire.blob("log")
    blob.stage_block("1", old := content(9 * MIB))
    blob.commit_block_list(["1"])
    with wire.client.open(wire / "log", "ab") as file:
        file.write(b"more")
    assert wire.get("log") == old + b"more"
    assert [len(call.query["blockid"]) for call in wire.relay.seen("UploadPart")] == [64, 64]


def test_every_spelling_names_the_same_file(wire):
    client, hadoop = wire.client, f"abfss://{wire.bucket}@{ACCOUNT}.dfs.core.windows.net"
    client.write_bytes(wire / "d/a", b"1")
    assert client.read_bytes(f"{hadoop}/d/a") == b"1"
    assert client.glob(f"{hadoop}/*/*") == [f"{hadoop}/d/a"]
    client.write_bytes(f"abfs://{wire.bucket}@{ACCOUNT}/d/a", b"22")
    assert client.read_bytes(f"{hadoop}/d/a") == client.read_bytes(wire / "d/a") == b"22"
    client.rename(wire / "d/a", f"{hadoop}/d/a", overwrite=True)
    assert wire.get("d/a") == b"22"


def test_containers(wire):
    client, url = wire.client, f"{wire.url}-new"
    with pytest.raises(keelfs.NoSuchBucketError) as error:
        client.stat(f"{url}/a")
    assert len(error.value.request_id) == 36
    client.create_bucket(url)
    with pytest.raises(FileExistsError):
        client.create_bucket(url)
    assert {wire.bucket, f"{wire.bucket}-new"} <= set(client.listdir("az://"))
    client.write_bytes(f"{url}/a", b"")
    with pytest.raises(OSError) as error:
        client.remove_bucket(url)
    assert error.value.errno == errno.ENOTEMPTY
    client.remove(f"{url}/a")
    client.remove_bucket(url)
    assert not client.exists(url)


def test_fsspec_with_the_options_of_adlfs(wire):
    fsspec.register_implementation("keel+az", KeelAzureFileSystem, clobber=True)
    options = {"connection_string": wire.relay.server.connection_string, "blocksize": 1 << 20}
    with fsspec.open(f"keel+{wire.url}/d/a.txt", "w", **options) as file:
        file.write("text")
    fs = fsspec.filesystem("keel+az", **options)
    assert fs.ls(f"{wire.bucket}/d", detail=False) == [f"{wire.bucket}/d/a.txt"]
    assert fs.cat(f"abfs://{wire.bucket}/d/a.txt") == wire.get("d/a.txt") == b"text"


def test_a_tree_syncs_between_any_two_clouds(azurite_server, gcs_server, moto_server):
    servers = {"az": azurite_server, "gs": gcs_server, "s3": moto_server}
    client = keelfs.Client(**azurite_server.settings | gcs_server.settings | moto_server.settings)
    roots = [f"{scheme}://{server.new_bucket()}" for scheme, server in servers.items()]
    files = {"a-b": b"", "a/b": b"small", "a/é ?/c": content(9 * MIB)}
    for root in roots:
        client.write_many({f"{root}/own/{name}": data for name, data in files.items()})
    for source, target in itertools.permutations(roots, 2):
        source, target = f"{source}/own", f"{target}/from-{source[:2]}"
        client.write_bytes(f"{target}/stale", b"")
        assert client.sync(source, target, delete=True).copied == 3
        found = {info.url: hashlib.md5(client.read_bytes(info.url)) for info in client.find(target)}
        assert {url: digest.digest() for url, digest in found.items()} == {
            f"{target}/{name}": hashlib.md5(data).digest() for name, data in files.items()
        }
        assert client.sync(source, target, delete=True).copied == 0


def test_write_args_for_all_urls_leave_out_what_is_for_s3(wire):
    client = wire.new_client(write_args={"ACL": "private", "StorageClass": "STANDARD"})
    client.write_bytes(wire / "a", b"1")
    assert wire.get("a") == b"1"
