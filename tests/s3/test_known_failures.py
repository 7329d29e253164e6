"""Failures that users of other S3 libraries have reported, one test for each.

Those about credentials are in test_credentials.py, about regions in test_addressing.py, about cut
replies and vanished uploads in tests/faults, and about forks and exits in tests/processes.
"""

import base64
import hashlib

import pytest

import keelfs
from keelfs.filesystems.object_store import upload, writing
from keelfs.filesystems.s3.upload import MIN_PART
from keelfs.http.upload import MAX_PARTS
from tests.support import fault_kinds as faults
from tests.support.fault_fixtures import MIB, content


def test_a_key_that_another_program_creates_exists_at_once(wire):
    assert not wire.client.exists(wire / "d/a") and not wire.client.exists(wire / "d")
    assert wire.client.glob(wire / "d/*") == []
    wire.put("d/a", b"1")
    assert wire.client.exists(wire / "d/a") and wire.client.isdir(wire / "d")
    assert wire.client.glob(wire / "d/*") == [wire / "d/a"]


@pytest.mark.parametrize("new", [b"a much longer content", b"x", b"OLD ONE"])
def test_an_object_that_is_rewritten_after_a_listing_is_read_whole(wire, new):
    url = wire.put("a", b"old one")
    assert wire.client.scandir(wire.url)[0].size == len(wire.client.read_bytes(url)) == 7
    wire.put("a", new)
    with wire.client.open(url, "rb") as file:
        assert file.read() == new


def test_an_object_that_grows_after_opening_is_not_cut_short(wire):
    with wire.client.open(url := wire.put("a", content(MIB)), "rb") as file:
        wire.put("a", content(2 * MIB))
        with pytest.raises(keelfs.FileChangedError):
            file.read()
    assert wire.client.read_bytes(url) == content(2 * MIB)


def test_a_server_that_refuses_if_match_on_reads(wire):
    wire.relay.always(
        faults.refuse(501, "NotImplemented"), where=lambda call: "if-match" in call.headers
    )
    with wire.client.open(wire.put("a", content(MIB)), "rb") as file:
        assert file.read_ranges([(500_000, 500_010)]) == [content(MIB)[500_000:500_010]]
        wire.put("a", content(MIB, seed=1))
        with pytest.raises(keelfs.FileChangedError):
            file.read_ranges([(900_000, 900_010)])


def test_a_stream_of_unknown_length_goes_past_10000_of_its_first_parts(stage, monkeypatch):
    """In miniature: the first parts hold one byte each."""
    parts = {}

    def answer(request, operation):
        if operation == "UploadPart":
            parts[int(request.url.split("partNumber=")[1].split("&")[0])] = request.body.read()
        return 200, {"ETag": "v"}, b"<Result><UploadId>1</UploadId></Result>"

    monkeypatch.setattr(writing, "part_size", lambda total: 1)
    scene, data = stage(), content(12_000)
    scene.answer = answer
    with scene.client().open("s3://bucket/a", "wb") as file:
        file.write(data)
    assert b"".join(parts[number + 1] for number in range(len(parts))) == data
    assert len(parts) <= MAX_PARTS
    assert {len(parts[number + 1]) for number in range(6000)} == {1}


def test_the_largest_sizes_that_the_manual_states():
    sizes = [writing.stream_part_size(writing.PART, sent) for sent in range(MAX_PARTS)]
    assert sizes.count(writing.PART) * writing.PART // (1 << 30) == 46
    assert round(sum(sizes) / (1 << 40), 2) == 1.99
    for total in (1, 50 << 30, 5 << 40, 29 << 40, MAX_PARTS * upload.MAX_PART):
        size = writing.part_size(total)
        count = -(-total // size)
        assert MIN_PART <= size <= upload.MAX_PART and count <= MAX_PARTS
        assert writing.stream_part_size(size, count - 1) == size


@pytest.mark.heavy
def test_parts_are_equal_whatever_the_writes(minio_wire):
    with minio_wire.client.open(minio_wire / "a", "wb") as file:
        for size in (1, 9 * MIB, 300_000, 3 * MIB, 5 * MIB + 7):
            file.write(bytes(size))
    parts = {call.query["partNumber"]: call.size for call in minio_wire.relay.seen("UploadPart")}
    assert parts == {"1": 8 * MIB, "2": 8 * MIB, "3": MIB + 300_008}


@pytest.mark.heavy
def test_appending_to_a_large_object_does_not_download_it(minio_wire):
    wire = minio_wire  # moto ignores If-Match on an upload in parts
    url = wire.put("a", data := content(5 * MIB))
    with wire.client.open(url, "ab") as file:
        file.write(b"more")
    assert "GetObject" not in wire.relay.operations()
    assert wire.get("a") == data + b"more"


@pytest.mark.heavy
def test_a_large_append(minio_wire):
    with minio_wire.client.open(minio_wire.put("a", b"old"), "ab") as file:
        file.write(data := content(17 * MIB))
    assert minio_wire.get("a") == b"old" + data


def test_a_denied_delete_names_the_keys(moto_wire):
    urls = [moto_wire.put(f"d/{name}", b"") for name in "abc"]
    refusals = b"".join(faults.error_xml("AccessDenied", Key=key) for key in ("d/b", "d/c"))
    moto_wire.relay.always(
        faults.answer(200, b"<DeleteResult>%s</DeleteResult>" % refusals), "DeleteObjects"
    )
    moto_wire.relay.always(faults.denied, "DeleteObject")
    client = moto_wire.client
    for delete in (lambda: client.remove_many(urls), lambda: client.rmtree(moto_wire / "d")):
        with pytest.raises(PermissionError, match="'d/b', 'd/c'"):
            delete()
    with pytest.raises(PermissionError, match="d/a"):
        client.remove(urls[0])


def test_names_are_not_cut_or_taken_as_patterns(wire):
    names = ["a", "a#1", "a?x=1", "a[1]", "a1", "a*"]
    wire.client.write_many({wire / name: name.encode() for name in names})
    assert wire.keys() == sorted(names)
    assert wire.client.read_bytes(wire / "a[1]") == b"a[1]"
    wire.client.remove(wire / "a*")
    assert wire.keys() == sorted(names[:-1])


def test_slashes_and_dots_are_key_bytes(mocked_place):
    client, keys = mocked_place.client, ["a//b/c", "a/../up", "a/./here", "a/b/other"]
    client.write_many({mocked_place / key: key.encode() for key in keys})
    assert client.listdir(mocked_place / "a//b") == ["c"]
    assert client.listdir(mocked_place / "a/..") == ["up"]
    assert [info.url for info in client.find(mocked_place.url)] == [
        mocked_place / key for key in sorted(keys)
    ]
    assert client.read_many([mocked_place / key for key in keys]) == [*map(str.encode, keys)]


def test_dots_and_doubled_slashes_reach_the_server_as_they_are(moto_wire):
    moto_wire.relay.always(faults.answer(200))
    moto_wire.client.write_bytes(moto_wire / "/a/../b//./c", b"")
    assert moto_wire.relay.calls[0].path == f"/{moto_wire.bucket}//a/../b//./c"


@pytest.mark.parametrize("cache", [True, False])
def test_a_marker_is_a_directory_to_every_call(wire, cache):
    client, url = wire.new_client(cache=cache), wire.put("d/", b"")
    for _ in range(2):  # before and after listings have filled the cache
        for spelling in (url, url.rstrip("/")):
            assert client.isdir(spelling) and not client.isfile(spelling)
            assert client.listdir(spelling) == []
            with pytest.raises(IsADirectoryError):
                client.read_bytes(spelling)
        assert [info.is_dir for info in client.scandir(wire.url)] == [True]
        assert list(client.find(wire.url)) == []
        assert list(client.walk(wire.url)) == [(wire.url, ["d"], []), (wire / "d", [], [])]


def test_only_the_requests_that_a_call_needs_are_sent(wire):
    wire.client.write_bytes(wire / "a/b/c", b"1")
    with wire.client.open(wire / "a/b/d", "w") as file:
        file.write("1")
    assert wire.relay.operations() == ["PutObject", "PutObject"]
    wire.client.makedirs(wire / "x/y")
    wire.client.makedirs(wire.url)
    with pytest.raises(keelfs.NoSuchBucketError):
        wire.client.makedirs("s3://no-such-bucket")
    assert set(wire.relay.operations()) == {"HeadObject", "ListObjectsV2", "PutObject"}


def test_a_bulk_delete_carries_its_md5(wire):
    wire.client.remove_many([wire.put(name, b"") for name in "ab"])
    (call,) = wire.relay.calls
    assert base64.b64decode(call.headers["content-md5"]) == hashlib.md5(call.body).digest()
    assert wire.keys() == []


def test_a_glob_lists_only_what_can_match(wire):
    for key in ("logs/2024/a", "logs/2025/a", "logs/2025/b", "logs/other/a", "models/a"):
        wire.put(key, b"")
    assert wire.client.glob(wire / "logs/202[5-9]/a*") == [wire / "logs/2025/a"]
    asked = [(call.query["prefix"], call.query["delimiter"]) for call in wire.relay.calls]
    assert asked == [("logs/202", "/"), ("logs/2025/a", "/")]
