"""A machine that fails: `kill -9` at every step, and a disk that fills up."""

import errno
import os
from pathlib import Path

import pytest

import keelfs
from tests.support.fault_fixtures import run_python, unfinished_uploads

KILLED = Path(__file__).with_name("killed.py")


def on_disk(directory):
    return {str(path) for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize("operation", ["write", "copy", "rename", "sync"])
def test_kill_on_a_local_disk(tmp_path, operation):
    steps, _ = run_python(KILLED, operation, tmp_path, tmp_path)
    assert int(steps) >= 1


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("operation", "route"),
    [
        ("write", "s3-s3"),
        ("copy", "local-s3"),
        ("copy", "s3-local"),
        ("rename", "s3-local"),
        ("rename", "s3-s3"),
        ("rename-directory", "local-s3"),
        ("rename-directory", "s3-s3"),
        ("sync", "local-s3"),
        ("sync", "s3-local"),
    ],
)
def test_kill_with_s3(minio_place, tmp_path, operation, route):
    roots = [minio_place.url if end == "s3" else tmp_path for end in route.split("-")]
    steps, _ = run_python(KILLED, operation, *roots, server=minio_place.server, timeout=280)
    assert int(steps) >= 5
    if operation == "write":
        s3, bucket = minio_place.server.boto3(), minio_place.url.removeprefix("s3://")
        assert any(unfinished_uploads(s3, bucket))
        assert minio_place.client.clean(minio_place.url) == 0  # their writers might be alive
        assert minio_place.client.clean(minio_place.url, older_than=0) > 0
        assert unfinished_uploads(s3, bucket) == []


def test_what_a_crash_leaves_is_not_data_and_can_be_cleaned(tmp_path):
    crashed, client = tmp_path / "crashed", keelfs.Client()
    run_python(KILLED, "write", crashed, crashed)
    data = {info.url for info in client.find(crashed)}
    staged = on_disk(crashed) - data
    assert staged and {os.path.basename(url) for url in data} == {"a"}
    assert client.sync(crashed, tmp_path / "copy").copied == len(data)
    assert len(on_disk(tmp_path / "copy")) == len(data)
    assert client.clean(crashed) == 0
    assert client.clean(crashed, older_than=0) == len(staged)
    assert on_disk(crashed) == data


def test_a_full_disk_keeps_the_old_file(moto_wire, tmp_path):
    """The kernel refuses writes past a limit on file size just as it does on a full disk."""
    program = """
        import resource, sys, keelfs
        local, remote = sys.argv[1:]
        keelfs.write_bytes(remote + "-source", bytes(2 << 20))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

        def stream(url, mode, data):
            with keelfs.open(url, mode) as file:
                file.write(data)

        for attempt in (
            lambda: keelfs.write_bytes(local, bytes(2 << 20)),
            lambda: stream(local, "w", "x" * ((1 << 20) + 1)),
            lambda: keelfs.rename(remote + "-source", local, overwrite=True),
            lambda: stream(remote, "ab", bytes(10 << 20)),
        ):
            try:
                attempt()
            except OSError as error:
                print(error.errno, error.filename)
    """
    (local := tmp_path / "a").write_bytes(b"old")
    remote = moto_wire.put("a", b"old")
    output, _ = run_python(program, local, remote, server=moto_wire.relay.server)
    assert output.splitlines() == [f"{errno.EFBIG} {url}" for url in (local, local, local, remote)]
    assert (local.read_bytes(), moto_wire.get("a")) == (b"old", b"old")
    assert (os.listdir(tmp_path), moto_wire.keys()) == (["a"], ["a", "a-source"])


def test_onto_itself_or_into_itself_loses_nothing(place):
    client, directory, file = place.client, place / "d", place / "d/a"
    client.write_bytes(file, b"data")
    client.rename(file, file, overwrite=True)
    client.rename(directory, directory, overwrite=True)
    for attempt in (
        lambda: client.copy(file, file, overwrite=True),
        lambda: client.copy(file, file),
        lambda: client.rename(directory, place / "d/inner"),
        lambda: client.rename(directory + "/", place / "d/inner/", overwrite=True),
        lambda: client.copytree(directory, directory + "/", overwrite=True),
        lambda: client.copytree(directory, place / "d/inner"),
        lambda: client.sync(directory, directory + "/", delete=True),
        lambda: client.sync(directory, place.url, delete=True),
    ):
        with pytest.raises(OSError):
            attempt()
    assert [info.url for info in client.find(place.url)] == [file]
    assert client.read_bytes(file) == b"data"


@pytest.mark.heavy
def test_onto_itself_by_another_spelling(minio_place):
    client = keelfs.Client(**minio_place.settings)
    client.write_bytes(url := minio_place / "a", b"data")
    client.rename(url, url.replace("s3:", "S3:"), overwrite=True)
    assert client.read_bytes(url) == b"data"
