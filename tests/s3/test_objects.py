"""The S3 backend's own work, on every server: parts, copies, appends, listings and headers."""

import base64
import concurrent.futures
import gzip
import ssl
import urllib.request
import zlib

import pytest

import keelfs
from keelfs.filesystems.object_store import writing
from tests.support import fault_kinds as faults
from tests.support.fault_fixtures import MIB, content, run_python


def test_a_files_life(s3_place):
    client, url, data = s3_place.client, s3_place / "d/a", content(8 * MIB + 5)
    with client.open(url, "xb") as file:
        file.write(data)
    assert file.info.version.endswith("-2")
    assert client.read_bytes(url) == data
    with client.open(url, "ab") as file:
        file.write(b"more")
    client.rename(url, s3_place / "b")
    assert client.read_ranges(s3_place / "b", [(0, 3), (-6, None)]) == [
        data[:3],
        data[-2:] + b"more",
    ]
    with pytest.raises(FileExistsError):
        client.write_bytes(s3_place / "b", b"", overwrite=False)
    with pytest.raises(keelfs.FileChangedError):
        client.write_bytes(s3_place / "b", b"", if_version="0" * 32)
    client.write_many({s3_place / f"d/{index}": b"" for index in range(3)})
    assert client.listdir(s3_place / "d") == ["0", "1", "2"]
    client.rmtree(s3_place.url)
    assert client.listdir(s3_place.url) == []


def test_ranges_at_and_past_the_end(s3_place):
    client = keelfs.Client(**s3_place.settings, cache=False)
    for data in (b"", b"abc"):
        client.write_bytes(s3_place / "a", data)
        for start, end in [(0, None), (-2, None), (-9, None), (3, None), (9, 12), (2, 9), (1, 1)]:
            assert client.read_bytes(s3_place / "a", start, end) == data[start:end]


NAMES = [
    "a b",
    "a+b",
    "a%20b",
    "a#b?c=d&e",
    "<a>&amp;",
    "é😀",
    "a\rb",
    "a\nb",
    " a ",
    "a\\b",
    "~'\"",
]


def test_keys_are_literal_in_paths_listings_copies_and_deletes(s3_place):
    client = s3_place.client
    # moto's server cannot route a path that holds a line feed.
    names = [name for name in NAMES if "\n" not in name or s3_place.kind != "moto"]
    client.write_many({s3_place / f"d +%/{name}": name.encode() for name in names})
    assert client.listdir(s3_place / "d +%") == sorted(names)
    client.rename(s3_place / "d +%", s3_place / "e")
    assert client.read_many([s3_place / f"e/{name}" for name in names]) == [*map(str.encode, names)]
    client.rmtree(s3_place / "e")
    assert list(client.find(s3_place.url)) == []


def test_mock_aws_works_when_moto_is_imported_late(no_endpoint):
    program = """
        import keelfs
        client = keelfs.Client()
        backend = client.backend("s3://bucket")
        import moto
        with moto.mock_aws():
            backend.create_bucket("s3://bucket")
            client.write_bytes("s3://bucket/a", b"mocked")
            print(client.read_bytes("s3://bucket/a").decode())
    """
    assert run_python(program)[0] == "mocked\n"


def test_the_longest_key(moto_place):
    url = moto_place / ("k" * 1024)
    assert not moto_place.client.exists(url)
    moto_place.client.write_bytes(url, b"1")
    assert moto_place.client.read_bytes(url) == b"1"


def test_compressed_objects_are_read_as_stored(wire):
    stored = gzip.compress(b"text" * 100)
    assert wire.client.read_bytes(wire.put("a", stored, ContentEncoding="gzip")) == stored


def crc32(data):
    return base64.b64encode(zlib.crc32(data).to_bytes(4)).decode()


def test_every_upload_carries_a_checksum_as_a_header(moto_wire):
    moto_wire.client.write_bytes(moto_wire / "a", b"small")
    moto_wire.client.write_bytes(moto_wire / "b", content(8 * MIB + 1))
    seen = moto_wire.relay.seen
    assert seen("CreateMultipartUpload")[0].headers["x-amz-checksum-algorithm"] == "CRC32"
    assert len(seen("PutObject") + seen("UploadPart")) == 3
    for call in seen("PutObject") + seen("UploadPart"):
        assert call.headers["x-amz-checksum-crc32"] == crc32(call.body)
    for call in seen("UploadPart"):
        assert crc32(call.body).encode() in seen("CompleteMultipartUpload")[0].body


def test_without_checksums_a_plain_http_body_is_signed(wire, monkeypatch):
    monkeypatch.setenv("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required")
    wire.client.write_bytes(wire / "a", b"data")
    headers = wire.relay.calls[0].headers
    assert "x-amz-checksum-crc32" not in headers and len(headers["x-amz-content-sha256"]) == 64


def test_write_args_and_requester_pays(moto_wire):
    arguments = {"ContentType": "text/x", "StorageClass": "STANDARD_IA", "Metadata": {"Run": "7"}}
    client = moto_wire.new_client(write_args=arguments, requester_pays=True)
    client.write_bytes(moto_wire / "a", b"1")
    client.copy(moto_wire.put("plain", b"1"), moto_wire / "b")
    client.copy(moto_wire / "plain", moto_wire / "c", overwrite=True)
    for key in "abc":
        head = moto_wire.s3.head_object(Bucket=moto_wire.bucket, Key=key)
        assert (head["ContentType"], head["StorageClass"]) == ("text/x", "STANDARD_IA")
        assert head["Metadata"]["run"] == "7"
    assert {call.headers["x-amz-request-payer"] for call in moto_wire.relay.calls} == {"requester"}


def test_write_args_of_one_call_go_over_the_settings(moto_wire):
    client = moto_wire.new_client(write_args={"ContentType": "text/x", "CacheControl": "no-cache"})
    client.write_bytes(moto_wire / "a", b"1", write_args={"ContentType": "text/y"})
    client.write_bytes(moto_wire / "b", b"1")
    pairs = [(moto_wire / "b", moto_wire / "c")]
    client.copy_many(pairs, overwrite=True, write_args={"ContentType": "text/z"})
    found = [client.backend(moto_wire.url).headers(moto_wire / key) for key in "abc"]
    assert [each["content-type"] for each in found] == ["text/y", "text/x", "text/z"]
    assert {each["cache-control"] for each in found} == {"no-cache"}


def test_copies_and_appends_keep_type_and_metadata(wire):
    url = wire.put("a", b"1", ContentType="text/x", Metadata={"run": "7"})
    wire.client.copy(url, wire / "b")
    wire.client.copy(url, wire / "c", overwrite=True)
    with wire.client.open(url, "a") as file:
        file.write("2")
    for key in "abc":
        head = wire.s3.head_object(Bucket=wire.bucket, Key=key)
        metadata = {name.lower(): text for name, text in head["Metadata"].items()}
        assert (head["ContentType"], metadata["run"]) == ("text/x", "7")


def test_a_large_copy_moves_no_data_through_the_client(wire, monkeypatch):
    monkeypatch.setattr(writing, "COPY_PART", 5 * MIB)
    data = content(10 * MIB + 1)
    wire.client.copy(wire.put("a", data), wire / "b", overwrite=True)
    assert len(wire.relay.seen("UploadPartCopy")) == 3
    assert not {"GetObject", "UploadPart"} & set(wire.relay.operations())
    assert wire.get("b") == data


def test_a_copy_is_decided_by_the_server_not_by_a_look_first(wire):
    def rival_first(call):
        wire.put("b", b"rival")
        return call.forward()

    wire.relay.inject(rival_first, "CompleteMultipartUpload", where=lambda call: call.key == "b")
    with pytest.raises(FileExistsError):
        wire.client.copy(wire.put("a", b"1"), wire / "b")
    assert (wire.get("b"), wire.uploads()) == (b"rival", [])


def test_a_server_without_bulk_delete(moto_wire):
    moto_wire.relay.always(faults.refuse(501, "NotImplemented"), "DeleteObjects")
    moto_wire.client.remove_many([moto_wire.put(name, b"") for name in "abc"])
    assert moto_wire.keys() == []


@pytest.mark.heavy
def test_more_keys_than_a_page_or_a_batch(minio_wire):
    names = [f"{index:04}" for index in range(1100)]
    direct = keelfs.Client(**minio_wire.relay.upstream.settings)
    direct.write_many({minio_wire / f"d/{name}": b"" for name in names})
    assert minio_wire.client.listdir(minio_wire / "d") == names
    minio_wire.client.rmtree(minio_wire / "d")
    assert max(call.body.count(b"<Key>") for call in minio_wire.relay.seen("DeleteObjects")) <= 1000
    assert minio_wire.keys() == []


@pytest.mark.heavy
def test_appends_from_many_clients_all_land_once(minio_place):
    def append(worker):
        client = keelfs.Client(**minio_place.settings)
        for line in range(5):
            with client.open(minio_place / "log", "a") as file:
                file.write(f"{worker}-{line}\n")

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        list(pool.map(append, range(6)))
    lines = minio_place.client.read_bytes(minio_place / "log").decode().split()
    assert sorted(lines) == [f"{worker}-{line}" for worker in range(6) for line in range(5)]


@pytest.mark.heavy
def test_a_customer_key_reaches_every_request(minio_place):
    client = keelfs.Client(**minio_place.settings, write_args={"SSECustomerKey": b"k" * 32})
    data = content(9 * MIB)
    client.write_bytes(minio_place / "a", data)
    with client.open(minio_place / "a", "ab") as file:
        file.write(b"more")
    client.copy(minio_place / "a", minio_place / "b")
    client.copy(minio_place / "b", minio_place / "c", overwrite=True)
    assert client.read_bytes(minio_place / "c") == data + b"more"
    with pytest.raises(OSError, match="Encryption"):
        minio_place.client.read_bytes(minio_place / "c")


@pytest.mark.heavy
def test_a_signed_url_needs_no_keys(minio_place):
    minio_place.client.write_bytes(url := minio_place / "a b+é", b"data")
    trust = ssl.create_default_context(cafile=minio_place.server.ca_bundle)
    with urllib.request.urlopen(minio_place.client.sign(url), context=trust) as reply:
        assert reply.read() == b"data"
    with pytest.raises(ValueError, match="7 days"):
        minio_place.client.sign(url, expires=8 * 86400)


@pytest.mark.parametrize("overwrite", [True, False])
def test_a_copy_takes_the_tags_of_the_settings(wire, overwrite):
    wire.client.write_bytes(wire / "a", b"1", write_args={"Tagging": "keep=no"})
    client = wire.new_client(write_args={"Tagging": "keep=yes"})
    client.copy(wire / "a", wire / "b", overwrite=overwrite)
    tags = wire.s3.get_object_tagging(Bucket=wire.bucket, Key="b")["TagSet"]
    assert tags == [{"Key": "keep", "Value": "yes"}]


@pytest.mark.parametrize(
    ("given", "stored"), [(None, "text/html"), ({"ContentType": "text/plain"}, "text/plain")]
)
def test_a_content_type_gives_way_to_write_args(moto_place, given, stored):
    backend = moto_place.client.backend(url := moto_place / "report.html")
    options = keelfs.WriteOptions(content_type="text/html", write_args=given)
    backend.put(url, memoryview(b"<p>"), options)
    assert backend.takes_content_type and backend.headers(url)["content-type"] == stored


def test_a_botocore_client_goes_where_keelfs_does(s3_place):
    s3_place.client.write_bytes(url := s3_place / "a", b"data")
    client = s3_place.client.backend(url).botocore_client(url)
    assert client.head_object(Bucket=s3_place.url[5:], Key="a")["ContentLength"] == 4


@pytest.mark.heavy
@pytest.mark.parametrize("size", [1, 6 * MIB])
def test_an_append_takes_the_customer_key_of_its_call_and_remove_needs_none(minio_place, size):
    client, url, key = minio_place.client, minio_place / "a", {"SSECustomerKey": b"k" * 32}
    for data in (content(size), b"more"):
        with client.open(url, "ab", write_args=key) as file:
            file.write(data)
    reader = keelfs.Client(**minio_place.settings, write_args=key)
    assert reader.read_bytes(url) == content(size) + b"more"
    client.remove(url)
    assert client.listdir(minio_place.url) == []


@pytest.mark.heavy
@pytest.mark.parametrize("algorithm", ["SHA256", "sha1", "CRC32C", "CRC32"])
@pytest.mark.parametrize("size", [1, 9 * MIB])
def test_the_chosen_checksum_is_stored(minio_wire, algorithm, size):
    wire, client = minio_wire, minio_wire.new_client(write_args={"ChecksumAlgorithm": algorithm})
    client.makedirs(wire / "d")
    client.write_bytes(wire / "a", data := content(size))
    client.copy(wire / "a", wire / "b")
    with client.open(wire / "b", "ab") as file:
        file.write(b"more")
    for key, expected in (("a", data), ("b", data + b"more")):
        head = wire.s3.head_object(Bucket=wire.bucket, Key=key, ChecksumMode="ENABLED")
        assert head[f"Checksum{algorithm.upper()}"] and wire.get(key) == expected


def test_a_checksum_is_the_one_that_boto3_sends(moto_wire):
    for algorithm in ("SHA256", "SHA1", "CRC32"):
        arguments = {"ChecksumAlgorithm": algorithm}
        moto_wire.client.write_bytes(moto_wire / "a", b"data", write_args=arguments)
        theirs = moto_wire.s3.put_object(
            Bucket=moto_wire.bucket, Key="b", Body=b"data", **arguments
        )
        sent = moto_wire.relay.calls[-1].headers[f"x-amz-checksum-{algorithm.lower()}"]
        assert sent == theirs[f"Checksum{algorithm}"]
    with pytest.raises(keelfs.SettingError, match="CRC64NVME"):
        moto_wire.client.write_bytes(moto_wire / "a", b"", write_args={"ChecksumAlgorithm": "X"})
