"""No single entry stops a tree, and a failure that is not an entry's is not repeated."""

import contextlib
import errno
import os
import pickle

import fsspec
import pytest

import keelfs
from keelfs.client.transfer import failures
from keelfs.filesystems.memory import MemoryFileSystem
from tests.client.test_sync import contents, fill
from tests.support import fault_kinds as faults

GOOD = {"a": b"1", "d/b": b"2", "z": b"3"}


def through_fsspec(method):
    def call(place, source, target):
        kind = "s3" if place.server else "file"
        fs = fsspec.filesystem(f"keel+{kind}", **place.settings)
        getattr(fs, method)(f"{source}/", str(target), recursive=True)

    return call


CALLS = {
    "sync": lambda place, *trees: place.client.sync(*trees, delete=True),
    "copytree": lambda place, *trees: place.client.copytree(*trees),
    "rename": lambda place, *trees: place.client.rename(*trees),
    **{method: through_fsspec(method) for method in ("get", "put", "copy", "mv")},
}
ODD_FILES = {
    "broken link": lambda path: path.symlink_to("nowhere"),
    "link to itself": lambda path: path.symlink_to(path.name),
    "link through a file": lambda path: path.symlink_to("b/below"),
    "pipe": os.mkfifo,
}


@pytest.mark.parametrize("call", ["sync", "copytree", "rename", "put"])
def test_odd_local_files_are_named_after_the_rest_is_copied(moto_place, tmp_path, call):
    fill(tmp_path, GOOD)
    for name, make in ODD_FILES.items():
        make(tmp_path / "d" / name)
    extra = {"extra": b"", "d/pipe": b"old"} if call == "sync" else {}
    fill(target := moto_place / "target", extra, moto_place.client)
    with pytest.raises(OSError, match="4 entries failed") as caught:
        CALLS[call](moto_place, tmp_path, target)
    expected = sorted(f"{tmp_path}/d/{name}" for name in ODD_FILES)
    assert sorted(each.filename for each in caught.value.failures) == expected
    assert all(name in str(pickle.loads(pickle.dumps(caught.value))) for name in expected)
    assert contents(target, moto_place.client) == GOOD | extra
    assert len(list(keelfs.find(tmp_path))) == len(GOOD) + len(ODD_FILES)


@pytest.mark.parametrize("call", ["sync", "copytree", "rename", "get", "copy", "mv", "merge"])
def test_archived_objects_stop_nothing(moto_place, tmp_path, monkeypatch, call):
    monkeypatch.setattr(failures, "_FAILURES_IN_A_ROW", 1)
    client, source = moto_place.client, moto_place / "source"
    fill(source, GOOD, client)
    client.write_bytes(f"{source}/cold", b"4", write_args={"StorageClass": "GLACIER"})
    target = moto_place / "target" if call in ("copy", "mv", "merge") else tmp_path / "target"
    fill(target, extra := {"extra": b""} if call in ("sync", "merge") else {}, client)
    with pytest.raises(PermissionError, match=r"HTTP 403.*/cold"):
        CALLS["mv" if call == "merge" else call](moto_place, source, target)
    assert contents(target, client) == GOOD | extra
    assert len(list(client.find(source))) == 4


@pytest.mark.heavy
def test_an_archived_object_among_300(moto_place, tmp_path):
    fill(moto_place.url, files := {f"{n:03}": b"1" for n in range(299)}, moto_place.client)
    moto_place.client.write_bytes(moto_place / "025a", b"1", write_args={"StorageClass": "GLACIER"})
    with pytest.raises(PermissionError, match="025a"):
        moto_place.client.sync(moto_place.url, tmp_path, delete=True)
    assert contents(tmp_path) == files


@pytest.mark.parametrize("call", ["sync", "copytree", "rename", "get"])
def test_an_empty_key_is_a_directorys_marker(moto_place, tmp_path, call):
    files = {"empty": b"", "k.txt": b"1", "k/a": b"2", "m/n/deep": b"3"}
    fill(source := moto_place / "d", files | {"k": b"", "m": b"", "m/n": b""}, moto_place.client)
    CALLS[call](moto_place, source, tmp_path / "out")
    assert contents(tmp_path / "out") == files
    if call == "sync":
        assert moto_place.client.sync(source, tmp_path / "out", delete=True) == (0, 0, 0)
    assert moto_place.client.exists(source + "/") == (call != "rename")


@pytest.mark.parametrize("call", ["sync", "copytree", "get"])
def test_keys_that_a_disk_cannot_hold(moto_place, tmp_path, call):
    odd = ["../up", "k", "long" * 70, "long" * 71 + "/below"]
    fill(source := moto_place / "d", dict.fromkeys(odd, b"!") | GOOD, moto_place.client)
    fill(source, {"k/a": b"4"}, moto_place.client)
    (tmp_path / "out").mkdir()
    with pytest.raises(OSError) as caught:
        CALLS[call](moto_place, source, tmp_path / "out")
    assert type(caught.value) is OSError and caught.value.errno == errno.EIO
    assert {"up", "k", odd[2], "below"} <= {
        e.filename.split("/")[-1] for e in caught.value.failures
    }
    assert contents(tmp_path / "out") == GOOD | {"k/a": b"4"} and os.listdir(tmp_path) == ["out"]


def test_a_name_that_is_no_key(moto_place, tmp_path):
    fill(tmp_path, GOOD | {os.fsdecode(b"\xff"): b"", "/".join(["x" * 200] * 6): b""})
    with pytest.raises(OSError, match="2 entries failed"):
        moto_place.client.sync(tmp_path, moto_place.url)
    assert contents(moto_place.url, moto_place.client) == GOOD


@pytest.mark.parametrize("call", [keelfs.sync, keelfs.copytree])
def test_what_is_excluded_cannot_fail(tmp_path, monkeypatch, call):
    fill(source := tmp_path / "source", GOOD | {"skip/file": b""})
    for name, make in ODD_FILES.items():
        make(source / f"{name}.skip")
    (source / "loop.skip").symlink_to(".")
    fill(target := tmp_path / "target", {"skip/own": b""})
    opened, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: opened.append(path) or scandir(path))
    assert call(source, target, exclude=["*.skip", "skip"]).copied == 3
    assert opened and not [path for path in opened if "skip" in path]
    assert contents(target) == GOOD | {"skip/own": b""}


@pytest.mark.parametrize("pattern", ["run?", "run??", "run[!x]"])
def test_a_wildcard_for_one_character_is_no_slash(tmp_path, memory_place, pattern):
    fill(tmp_path, {"run/a": b"", "run1/a": b"", "run12/a": b""})
    assert keelfs.sync(tmp_path, memory_place.url, exclude=pattern).copied == 2
    assert keelfs.exists(memory_place / "run/a")


def test_a_directory_is_entered_unless_all_in_it_is_excluded(tmp_path, memory_place):
    fill(tmp_path, {".d/.kept": b"", ".d/other": b""})
    keelfs.sync(tmp_path, memory_place.url, exclude="[!.]*")
    assert list(contents(memory_place.url)) == [".d/.kept"]


@pytest.mark.parametrize("dry_run", [False, True])
def test_what_is_in_the_way_stays_after_a_failure(tmp_path, memory_place, dry_run):
    fill(tmp_path, GOOD)
    (tmp_path / "broken").symlink_to("nowhere")
    fill(memory_place.url, old := {"a/below": b"", "d": b"", "extra": b""})
    told = []
    with pytest.raises(OSError, match="3 entries failed"):
        keelfs.sync(
            tmp_path,
            memory_place.url,
            delete=True,
            dry_run=dry_run,
            report=lambda *a: told.append(a),
        )
    assert told == [("copy", memory_place / "z")]
    assert contents(memory_place.url) == old | ({} if dry_run else {"z": b"3"})


@pytest.mark.parametrize(
    ("code", "most"),
    [(errno.ENOSPC, 1), (errno.EDQUOT, 1), (errno.ECONNREFUSED, 3), (errno.EACCES, 100)],
)
@pytest.mark.parametrize("call", ["sync", "copytree", "rename"])
def test_what_would_fail_for_all_is_not_tried_for_all(memory_place, monkeypatch, call, code, most):
    fill(source := memory_place / "source", {str(number): b"" for number in range(200)})
    tried = []

    def refuse(self, source, url, *more):
        tried.append(url)
        raise OSError(code, f"InvalidAccessKeyId: {os.strerror(code)}", url)

    monkeypatch.setattr(MemoryFileSystem, "copy", refuse)
    monkeypatch.setattr(MemoryFileSystem, "rename", lambda *arguments: False)
    with pytest.raises(OSError, match=os.strerror(code)) as caught:
        CALLS[call](memory_place, source, memory_place / "target")
    assert most <= len(tried) <= most + 4  # those that were under way
    assert caught.value.errno == code and len(caught.value.failures) == 1
    assert len(keelfs.listdir(source)) == 200


@pytest.mark.parametrize("code", ["AccessDenied", "SignatureDoesNotMatch"])
def test_a_forbidden_folder_is_not_taken_for_bad_credentials(
    moto_wire, tmp_path, monkeypatch, code
):
    monkeypatch.setattr(failures, "_FAILURES_IN_A_ROW", 2)
    fill(tmp_path, dict.fromkeys([*(f"Token/{number}" for number in range(9)), "open"], b""))
    denial = faults.refuse(403, code)
    moto_wire.relay.always(denial, "PutObject", where=lambda call: "Token" in call.key)
    with pytest.raises(PermissionError, match="9 entries" if "Denied" in code else "gave up"):
        moto_wire.new_client(concurrency=1).sync(tmp_path, moto_wire.url)
    assert moto_wire.keys() == (["open"] if "Denied" in code else [])


def test_scattered_denials_are_no_reason_to_give_up(moto_wire, tmp_path, monkeypatch):
    monkeypatch.setattr(failures, "_FAILURES_IN_A_ROW", 2)
    fill(tmp_path, {f"{number}-{kind}": b"" for number in range(3) for kind in ("no", "yes")})
    denial = faults.refuse(403, "SignatureDoesNotMatch")
    moto_wire.relay.always(denial, "PutObject", where=lambda call: "-no" in call.key)
    with pytest.raises(PermissionError, match="3 entries failed"):
        moto_wire.new_client(concurrency=1).sync(tmp_path, moto_wire.url)
    assert moto_wire.keys() == ["0-yes", "1-yes", "2-yes"]


def test_a_file_that_vanishes_is_one_failure(tmp_path, memory_place):
    fill(tmp_path, GOOD)
    pairs = [(info, memory_place / info.name) for info in keelfs.find(tmp_path)]
    os.remove(tmp_path / "a")
    with pytest.raises(FileNotFoundError) as caught:
        keelfs.rename_many(pairs)
    assert [each.filename for each in caught.value.failures] == [f"{tmp_path}/a"]
    assert keelfs.listdir(memory_place.url) == ["b", "z"] and len(contents(tmp_path)) == 2


@pytest.mark.parametrize("call", ["sync", "copytree", "rename", "put"])
def test_an_upload_gets_the_type_of_its_name(moto_place, tmp_path, call):
    types = {"report.html": "text/html", "A.PNG": "image/png", "data:a#b?.json": "application/json"}
    types |= {"d.html/model": "binary/octet-stream", "a.csv.gz": "text/csv"}
    fill(tmp_path, dict.fromkeys(types, b"1"))
    CALLS[call](moto_place, tmp_path, moto_place / "d")
    backend = moto_place.client.backend(moto_place.url)
    assert {
        name: backend.headers(moto_place / f"d/{name}")["content-type"] for name in types
    } == types


def test_a_copy_keeps_a_type_and_a_nameless_source_takes_its_targets(moto_place, tmp_path):
    client = moto_place.client
    client.write_bytes(moto_place / "own.html", b"", write_args={"ContentType": "text/x-own"})
    client.copy(moto_place / "own.html", moto_place / "copy.json")
    fill(tmp_path, {"tmp1": bytes(9 << 20)})
    client.copy(tmp_path / "tmp1", moto_place / "large.html")
    for name, expected in (("copy.json", "text/x-own"), ("large.html", "text/html")):
        assert client.backend(moto_place.url).headers(moto_place / name)["content-type"] == expected


def test_nothing_is_moved_into_a_directory_that_is_moved_too(place):
    fill(place.url, GOOD, place.client)
    pairs = [(place / "a", place / "d/b"), (place / "d", place / "e")]
    with pytest.raises(OSError, match="moved too"):
        place.client.rename_many(pairs, overwrite=True)
    assert contents(place.url, place.client) == GOOD


@pytest.mark.parametrize(("inner", "moved"), [("d/x", "f/b"), ("d/x/b", "f")])
def test_a_source_may_lie_in_another(moto_place, inner, moved):
    fill(moto_place.url, {"d/x/b": b"2"}, client := moto_place.client)
    client.rename_many(
        [(moto_place / "d", moto_place / "e"), (moto_place / inner, moto_place / "f")]
    )
    assert contents(moto_place.url, client) == {"e/x/b": b"2", moved: b"2"}


@pytest.mark.parametrize("data", [b"", b"data"])
def test_a_move_that_merges_loses_no_marker(moto_place, data):
    s3, bucket = moto_place.server.boto3(), moto_place.url[5:]
    for key, body in {"d/a": b"1", "d/x/": data, "e/b": b"2"}.items():
        s3.put_object(Bucket=bucket, Key=key, Body=body)
    with pytest.raises(OSError, match="holds data") if data else contextlib.nullcontext():
        CALLS["mv"](moto_place, moto_place / "d", moto_place / "e")
    keys = [each["Key"] for each in s3.list_objects_v2(Bucket=bucket)["Contents"]]
    assert keys == (["d/a", "d/x/", "e/a", "e/b"] if data else ["e/a", "e/b", "e/x/"])
