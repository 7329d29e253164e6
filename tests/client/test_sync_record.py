"""`sync` makes the bytes equal, and a second run moves no body."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import keelfs
from keelfs.client.transfer import comparing, record
from keelfs.client.transfer.trees import Tree
from keelfs.filesystems import FileInfo
from keelfs.filesystems.object_store import replies, upload
from keelfs.filesystems.posix import filesystem, names, reader, writer
from keelfs.filesystems.s3 import listing
from tests.client.test_sync import contents, fill
from tests.support.fault_fixtures import MIB, content, run_python


@pytest.fixture(autouse=True)
def records(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache := tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("TMPDIR", str(cache))
    return cache / "keelfs/sync"


@pytest.fixture
def reads(monkeypatch):
    """The URLs that are read to compare them."""
    seen, chunks = [], comparing.chunks

    def noted(mount, info, **options):
        seen.append(info.url)
        return chunks(mount, info, **options)

    monkeypatch.setattr(comparing, "chunks", noted)
    return seen


@pytest.fixture
def trees(tmp_path):
    fill(tmp_path / "a", {"x": b"1", "d/y": b"2"})
    keelfs.sync(tmp_path / "a", tmp_path / "b")
    return tmp_path / "a", tmp_path / "b"


def test_steps_of_one_size_replace_each_other(place, tmp_path):
    client = place.client
    for step in (1, 2):
        fill(place / f"step-{step}", {"model": b"%d" % step}, client)
    for step in (1, 2, 1):
        for pair in [
            (place / f"step-{step}", tmp_path),
            (place / f"step-{step}", place / "within"),
            (tmp_path, place / "up"),
        ]:
            assert client.sync(*pair) == (1, 1, 0)
            assert contents(pair[1], client) == {"model": b"%d" % step}


@pytest.mark.parametrize("etags", ["as they are", "no MD5"])
def test_no_body_moves_again_in_either_direction(place, tmp_path, reads, monkeypatch, etags):
    if etags == "no MD5":
        version_of = replies.version_of
        for module in (replies, listing, upload):
            monkeypatch.setattr(module, "version_of", lambda etag: version_of(etag)[::-1])
    client, up, down = place.client, tmp_path / "up", tmp_path / "down"
    large = {"parts": content(8 * MIB + 1)} if etags == "as they are" else {}
    fill(up, {"small": b"1", "empty": b""} | large)
    pairs = [(up, place / "a"), (place / "a", place / "b"), (place / "b", down)]
    for pair in pairs if large else pairs[:1]:  # a server does not know our garbled ETags
        assert client.sync(*pair).copied == 2 + len(large)
        for again in (pair, pair[::-1]):
            assert keelfs.Client(**place.settings).sync(*again) == (0, 0, 0)
    assert reads == []


def test_a_new_process_only_lists(moto_place, tmp_path):
    fill(moto_place.url, {"a": b"1", "d/b": b"2"}, moto_place.client)
    moto_place.client.sync(moto_place.url, tmp_path)
    program = """
        import sys, keelfs
        keelfs.Client().backend("/").__class__.open_direct = None
        print(keelfs.sync(*sys.argv[1:]).copied, keelfs.stats()["requests"])
    """
    assert run_python(program, tmp_path, moto_place.url, server=moto_place.server)[0] == "0 2\n"


@pytest.mark.parametrize("part", [5 * MIB, 5 * MIB + 1])
def test_another_tools_upload_is_recognised(moto_place, tmp_path, reads, part):
    data, s3 = content(5 * MIB + 9), moto_place.server.boto3()
    where = {"Bucket": moto_place.url[5:], "Key": "file"}
    where["UploadId"], parts = s3.create_multipart_upload(**where)["UploadId"], []
    for number, piece in enumerate([data[:part], data[part:]], 1):
        etag = s3.upload_part(**where, PartNumber=number, Body=piece)["ETag"]
        parts.append({"PartNumber": number, "ETag": etag})
    s3.complete_multipart_upload(**where, MultipartUpload={"Parts": parts})
    fill(tmp_path, {"file": data})
    assert moto_place.client.sync(tmp_path, moto_place.url).copied == 0
    assert (moto_place / "file" in reads) == bool(part % MIB)  # a size that nobody guesses
    fill(tmp_path, {"file": data[:-1] + b"!"})
    assert moto_place.client.sync(moto_place.url, tmp_path).copied == 1


def test_two_uploads_of_the_same_parts_are_not_downloaded(moto_place, reads):
    for side in "ab":
        fill(moto_place / side, {"file": content(8 * MIB + 1)}, moto_place.client)
    assert moto_place.client.sync(moto_place / "a", moto_place / "b").copied == 0
    assert reads == []


def test_a_source_that_changes_before_it_is_copied_is_recorded_as_copied(
    place, tmp_path, monkeypatch
):
    client = place.client
    fill(source := place / "source", {"file": b"1"}, client)
    entries = Tree.entries

    def then_change(tree, **options):
        yield from entries(tree, **options)
        if tree.url == source:
            monkeypatch.setattr(Tree, "entries", entries)
            fill(source, {"file": b"2"}, client)

    monkeypatch.setattr(Tree, "entries", then_change)
    client.sync(source, tmp_path / "copy")
    assert contents(tmp_path / "copy") == {"file": b"2"}
    fill(source, {"file": b"1"}, client)  # on S3, the version that was listed
    client.sync(source, tmp_path / "copy")
    assert contents(tmp_path / "copy") == {"file": b"1"}


def test_a_file_that_changes_while_it_is_compared_is_copied(trees, monkeypatch):
    chunks = comparing.chunks

    def changing(mount, info, **options):
        fill(trees[1], {"x": b"?"})
        return chunks(mount, info, **options)

    monkeypatch.setattr(comparing, "chunks", changing)
    assert keelfs.sync(*trees, checksum=True, include="x").copied == 1
    assert contents(trees[1]) == contents(trees[0])


@pytest.mark.parametrize("scheme", ["", "local://"])
def test_a_rewrite_within_a_coarse_clocks_tick_is_not_missed(tmp_path, monkeypatch, reads, scheme):
    now = [1_700_000_001.0]  # It moves only when `sync` waits.
    written = {}

    def stamp(url, status):
        data = Path(url.removeprefix(scheme)).read_bytes()
        if written.get(url, [None])[0] != data:
            written[url] = data, int(now[0]) * 10**9
        return written[url][1]

    def describe(url, status, describe=names.describe):
        if (info := describe(url, status)).is_dir:
            return info
        return info._replace(version=f"1-1-{stamp(url, status)}")

    def describe_entry(url, entry):
        if entry["type"] == "directory":
            return FileInfo(url, 0, 0, True, None)
        return FileInfo(url, 1, stamp(url, None), False, f"{stamp(url, None)}-1")

    for module in (filesystem, reader, writer):
        monkeypatch.setattr(module, "describe", describe)
    monkeypatch.setattr("keelfs.filesystems.fsspec_backend.entries.describe", describe_entry)
    monkeypatch.setattr(record, "pause", lambda seconds: now.append(now.pop() + seconds))
    monkeypatch.setattr(record, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    (source := tmp_path / "a/file").parent.mkdir()
    trees = [f"{scheme}{tmp_path}/{name}" for name in "ab"]
    for number, changed in enumerate([source, source, tmp_path / "b/file", source]):
        changed.write_bytes(b"%d" % number)
        assert keelfs.sync(*trees).copied == 1
    reads.clear()
    assert keelfs.sync(*trees).copied == 0 and reads == []


def test_checksum_trusts_no_record(tmp_path):
    fill(tmp_path / "a", {"file": b"1"})
    trees, file = [f"local://{tmp_path}/{name}" for name in "ab"], tmp_path / "a/file"
    keelfs.sync(*trees)
    before = file.stat().st_mtime_ns
    file.write_bytes(b"2")
    os.utime(file, ns=(before, before))
    assert keelfs.sync(*trees, checksum=True).copied == 1


def test_patterns_and_interruptions_lose_nothing_that_is_known(trees, reads):
    def interrupt(action, url):
        raise KeyboardInterrupt

    keelfs.sync(*trees, exclude="d")
    fill(trees[0], {"new": b""})
    with pytest.raises(KeyboardInterrupt):
        keelfs.sync(*trees, report=interrupt)
    assert keelfs.sync(*trees) == (0, 0, 0) and reads == []


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:-3], lambda data: data[:20] + data[21:], lambda data: b"keelfs sync 2\n"],
)
def test_a_damaged_record_costs_one_comparison(trees, records, reads, damage):
    (file,) = records.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert keelfs.sync(*trees) == (0, 0, 0) and reads
    reads.clear()
    assert keelfs.sync(*trees) == (0, 0, 0) and not reads


def test_a_stored_record_is_understood(records, reads, monkeypatch):
    source, target = "memory://sample/a", "memory://sample/b"
    client = keelfs.Client()
    listed = lambda url, **_: iter([FileInfo(url + "/f", 3, 0, False, "v" + url[-1])])  # noqa: E731
    monkeypatch.setattr(client.backend(source), "tree", listed)
    records.mkdir(parents=True)
    (records / "74c6f049c58dc40b47424ab0cae70f06").write_bytes(
        b"keelfs sync 1\n" + bytes.fromhex("6f23cad0411c4fff5d3e11ce77052dd7")
    )
    assert client.sync(source, target) == client.sync(target, source) == (0, 0, 0)
    assert reads == []


@pytest.mark.parametrize("unusable", [["XDG_CACHE_HOME"], ["XDG_CACHE_HOME", "TMPDIR"]])
def test_sync_works_with_no_home(tmp_path, monkeypatch, reads, unusable):
    (tmp_path / "file").touch()
    for variable in unusable:
        monkeypatch.setenv(variable, str(tmp_path / "file"))
    fill(tmp_path / "a", {"x": b"1"})
    assert [keelfs.sync(tmp_path / "a", tmp_path / "b").copied for _ in range(2)] == [1, 0]
    assert bool(reads) == ("TMPDIR" in unusable)


def test_a_home_is_synced_without_its_record(tmp_path, monkeypatch, reads):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home/.cache"))
    fill(tmp_path / "home", {"x": b"1", ".cache/other": b"2"})
    pair = tmp_path / "home", tmp_path / "backup"
    assert keelfs.sync(*pair, delete=True) == (2, 2, 0)
    assert keelfs.sync(*pair, delete=True) == keelfs.sync(*pair[::-1], delete=True) == (0, 0, 0)
    assert contents(pair[0]) == contents(pair[1]) and reads == []


def test_the_least_recently_used_records_go(trees, records, reads, monkeypatch):
    monkeypatch.setattr(record, "_MAX_FILES", 2)
    for number in range(3):
        for file in records.iterdir():
            os.utime(file, (0, time.time() - 10))
        keelfs.sync(*trees)
        keelfs.sync(trees[0], trees[0].with_name(str(number)))
    assert len(os.listdir(records)) == 2 and reads == []


def test_runs_side_by_side_leave_one_whole_record(trees, records, reads):
    fill(trees[0], {"x": b"3"})
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: keelfs.sync(*trees), range(4)))
    assert keelfs.sync(*trees).copied == 0 and len(os.listdir(records)) == 1
    assert contents(trees[1]) == {"x": b"3", "d/y": b"2"}


def test_a_pipe_in_the_target_is_not_written_to(tmp_path):
    fill(tmp_path / "a", {"x": b""})
    (tmp_path / "b").mkdir()
    os.mkfifo(tmp_path / "b/x")
    with pytest.raises(FileExistsError, match="not a regular file"):
        keelfs.sync(tmp_path / "a", tmp_path / "b")
    assert keelfs.sync(tmp_path / "a", tmp_path / "b", delete=True) == (1, 0, 1)
    assert (tmp_path / "b/x").is_file()
