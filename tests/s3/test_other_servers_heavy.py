"""What Garage, SeaweedFS and rclone do differently, beyond the behaviour suite."""

import contextlib
import errno
import shutil
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

import keelfs
from keelfs.filesystems.object_store import writing
from tests.support.fault_fixtures import MIB, content
from tests.support.places import bucket_place


@pytest.fixture(params=["garage", "seaweedfs", "rclone"])
def other(request):
    return bucket_place(request.param, request.getfixturevalue(f"{request.param}_server"))


def test_appends_all_land_or_are_refused_on_opening(other):
    def append(worker):
        client, written = keelfs.Client(**other.settings), []
        for line in range(10):
            try:
                file = client.open(other / "log", "a")
            except OSError as error:
                assert error.errno == errno.ENOTSUP
                continue
            with file:
                file.write(f"{worker}-{line}\n")
            written.append(f"{worker}-{line}")
        return written

    other.client.write_bytes(other / "log", b"")
    with ThreadPoolExecutor(4) as pool:
        written = [line for lines in pool.map(append, range(4)) for line in lines]
    assert len(written) == (40 if other.kind == "seaweedfs" else 0)
    assert sorted(other.client.read_bytes(other / "log").decode().split()) == written
    listed = other.server.boto3().list_objects_v2(Bucket=other.url.removeprefix("s3://"))
    assert [each["Key"] for each in listed["Contents"]] == ["log"]


@pytest.mark.parametrize("size", [1, 10 * MIB + 1])
def test_a_default_move_keeps_bytes_and_type(other, monkeypatch, size):
    monkeypatch.setattr(writing, "COPY_PART", 5 * MIB)
    client, data = other.client, content(size)
    arguments = {"ContentType": "text/x", "Metadata": {"run": "7"}}
    client.write_bytes(other / "a", data, write_args=arguments)
    client.copy(other / "a", other / "b")
    with pytest.raises(FileExistsError):
        client.rename(other / "a", other / "b")
    client.rename(other / "b", other / "c")
    whole = client.read_bytes(other / "c") == data
    assert whole and client.listdir(other.url) == ["a", "c"]
    headers = client.backend(other.url).headers(other / "c")
    assert (headers["content-type"], headers["x-amz-meta-run"]) == ("text/x", "7")


def test_a_directory_that_was_made_can_be_written_to(other):
    other.client.makedirs(other / "run/logs")
    other.client.mkdir(other / "run/logs/1")
    other.client.write_bytes(other / "run/logs/1/a", b"1")
    assert [info.url for info in other.client.find(other.url)] == [other / "run/logs/1/a"]


def test_listings_of_several_pages_are_whole_and_in_order(other, tmp_path):
    client = keelfs.Client(**other.settings, concurrency=8)
    names = [*(f"a/{number:04}/x" for number in range(1001)), "a-x/1", "a.txt", "a/0500.txt", "0"]
    client.write_many({other / f"d/{name}": b"" for name in names})
    assert [info.url for info in client.find(other / "d")] == sorted(
        other / f"d/{n}" for n in names
    )
    inner = sorted({name.split("/")[1] for name in names if name.startswith("a/")})
    assert client.listdir(other / "d/a") == inner
    assert client.glob(other / "d/a/0*") == [other / f"d/a/{name}" for name in inner[:-1]]
    assert client.sync(other / "d", tmp_path).copied == len(names)
    keelfs.Client(**other.settings).rmtree(other / "d")  # a client that has yet to test the order
    assert list(client.find(other.url)) == []


def test_a_mirror_turns_files_into_directories_and_back(other, tmp_path):
    client = keelfs.Client(**other.settings, max_attempts=1)
    other.client.write_many({other / "d/a": b"1", other / "d/b/c/d": b"2"})
    client.write_many({tmp_path / "a/x": b"3", tmp_path / "b": b"4"})
    client.sync(tmp_path, other / "d", delete=True)
    names = [info.url for info in client.find(other.url)]
    assert (names, client.read_many(names)) == ([other / "d/a/x", other / "d/b"], [b"3", b"4"])


@pytest.mark.parametrize("name", ["d//a", "d/./a", "d\\a", "d/a/b"])
def test_a_move_to_what_may_be_the_same_place_loses_nothing(other, name):
    client = keelfs.Client(**other.settings, max_attempts=1, write_args={"ContentType": "text/x"})
    other.client.write_bytes(kept := other / "d/a", b"1")
    with contextlib.suppress(OSError):
        client.rename(kept, other / name, overwrite=True)
        kept = other / name
    assert client.read_bytes(kept) == b"1"


@pytest.mark.parametrize("kind", ["minio", "seaweedfs"])
def test_a_move_and_an_append_keep_headers_that_are_not_ascii(request, kind):
    place = bucket_place(kind, request.getfixturevalue(f"{kind}_server"))
    s3, bucket = place.server.boto3(), place.url.removeprefix("s3://")
    s3.put_object(Bucket=bucket, Key="a", ContentDisposition='inline; filename="résumé 模型.txt"')
    before = s3.head_object(Bucket=bucket, Key="a")["ContentDisposition"]
    place.client.rename(place / "a", place / "b")
    with place.client.open(place / "b", "a") as file:
        file.write("more")
    assert s3.head_object(Bucket=bucket, Key="b")["ContentDisposition"] == before


@pytest.mark.parametrize("name", ["./d", "x/../d", "/d/e"])
def test_a_directory_is_not_moved_to_what_may_be_itself(other, name):
    other.client.write_bytes(other / "top/d/a", b"1")
    with pytest.raises(shutil.SameFileError):
        other.client.rename(other / "top/d", other / f"top/{name}")
    assert other.client.read_bytes(other / "top/d/a") == b"1"


@pytest.mark.parametrize("algorithm", ["SHA256", "CRC32C"])
def test_a_chosen_checksum_and_another_region(other, algorithm):
    arguments, data = {"ChecksumAlgorithm": algorithm}, content(9 * MIB)
    client = keelfs.Client(**other.settings | {"region": "eu-west-1"}, write_args=arguments)
    client.write_many({other / "small": b"1", other / "large": data})
    client.rename(other / "large", other / "moved")
    whole = client.read_many([other / "small", other / "moved"]) == [b"1", data]
    assert whole


def test_a_signed_url_can_be_written_and_read(other):
    url = other / "d/a b+é"
    request = urllib.request.Request(other.client.sign(url, method="PUT"), b"data", method="PUT")
    request.add_header("Content-Type", "text/x")
    urllib.request.urlopen(request).close()
    with urllib.request.urlopen(other.client.sign(url)) as reply:
        assert reply.read() == b"data"
