"""What Garage, SeaweedFS and rclone do differently, beyond the behaviour suite."""

import errno
from concurrent.futures import ThreadPoolExecutor

import pytest

import keelfs
from keelfs.filesystems.s3 import writing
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
    assert client.sync(other / "d", tmp_path).copied == len(names)
