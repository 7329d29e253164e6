"""`sync`, `copytree`, `copy_many` and `rename`, beyond the behaviour suite."""

import os
import random

import pytest

import keelfs
from keelfs.client import spool


def contents(url, client=keelfs):
    return {info.url[len(f"{url}/") :]: client.read_bytes(info.url) for info in client.find(url)}


def fill(url, files, client=keelfs):
    client.write_many({f"{url}/{name}": data for name, data in files.items()})


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source"


@pytest.fixture
def target(memory_place):
    return memory_place / "target"


@pytest.mark.parametrize("checksum", [False, True])
def test_sync_goes_by_content_and_never_by_time(source, target, checksum):
    fill(source, dict.fromkeys(["same", "older", "newer"], b"new") | {"longer": b"newer"})
    fill(target, dict.fromkeys(["older", "newer", "longer"], b"old") | {"same": b"new"})
    later = keelfs.stat(f"{target}/same").mtime_ns + 10**12
    for name in ("newer", "same"):
        os.utime(source / name, ns=(later, later))
    assert keelfs.sync(source, target, checksum=checksum) == (3, 11, 0)
    assert contents(target) == contents(source)


def test_a_rewrite_within_s3s_second_is_not_missed(source, moto_place):
    client = moto_place.client
    fill(source, {"file": b"one"})
    client.sync(source, moto_place.url)
    (source / "file").write_bytes(b"two")
    same_second = client.stat(moto_place / "file", fresh=True).mtime_ns + 999
    os.utime(source / "file", ns=(same_second, same_second))
    assert client.sync(source, moto_place.url).copied == 1
    before = client.stats()["requests"]
    assert client.sync(source, moto_place.url).copied == 0
    assert client.stats()["requests"] == before + 2  # a listing of each side


def test_a_dry_run_reports_what_a_real_one_does(source, target):
    fill(source, {"new": b"12", "d": b"3"})
    fill(target, before := {"extra": b"", "d/in-the-way": b""})
    expected = [("copy", "d"), ("copy", "new"), ("delete", "d/in-the-way"), ("delete", "extra")]
    for dry_run in (True, False):
        assert contents(target) == before
        told = set()
        report = lambda *each: told.add(each)  # noqa: B023, E731
        assert keelfs.sync(source, target, delete=True, dry_run=dry_run, report=report) == (2, 3, 2)
        assert told == {(action, f"{target}/{name}") for action, name in expected}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"exclude": "*.tmp"}, {"a.bin", "d/b.bin", ".git/c", "old.tmp"}),
        ({"exclude": [".git/", "d/*.bin"]}, {"a.bin", "d/b.tmp", ".git/old"}),
        ({"include": ["*.bin"], "exclude": ["d"]}, {"a.bin", "old.tmp", ".git/old"}),
    ],
)
def test_what_is_ruled_out_is_neither_copied_nor_deleted(source, target, options, expected):
    fill(source, dict.fromkeys(["a.bin", "d/b.bin", "d/b.tmp", ".git/c"], b""))
    fill(target, dict.fromkeys(["old.tmp", "old.bin", ".git/old"], b""))
    keelfs.sync(source, target, delete=True, **options)
    assert set(contents(target)) == expected


@pytest.mark.parametrize("error", [FileNotFoundError, NotADirectoryError])
def test_sync_from_what_is_no_directory_deletes_nothing(source, target, error):
    fill(target, {"file": b"1"})
    if error is NotADirectoryError:
        source.touch()
    with pytest.raises(error):
        keelfs.sync(source, target, delete=True)
    assert contents(target) == {"file": b"1"}


def test_sync_upwards_never_harms_its_source(target):
    fill(target, files := {"d/a": b"1", "d/d/a": b"22"})
    with pytest.raises(OSError, match="would delete the source"):
        keelfs.sync(f"{target}/d", target, delete=True)
    with pytest.raises(OSError, match="written into the source"):
        keelfs.sync(f"{target}/d", target)
    assert contents(target) == files


@pytest.mark.parametrize("order", [1, -1])
def test_a_file_against_a_directory_is_refused_or_deleted_first(source, target, order):
    new, old = [{"0": b"", "x": b"file", "x.txt": b"1"}, {"1": b"", "x/y/z": b"deep"}][::order]
    fill(source, new)
    fill(target, old)
    rest = {name: data for name, data in new.items() if name not in ("x", "x/y/z")}
    for call, expected in ((keelfs.copytree, old), (keelfs.sync, old | rest)):
        with pytest.raises((IsADirectoryError, NotADirectoryError), match="where the source has"):
            call(source, target)
        assert contents(target) == expected
    keelfs.sync(source, target, delete=True)
    assert contents(target) == new


def random_tree(url, dice, depth=2):
    keelfs.makedirs(url)
    for name in dice.sample(["a", "a.b", "a-", "a0", "b"], dice.randint(0, 4)):
        if depth and dice.random() < 0.5:
            random_tree(f"{url}/{name}", dice, depth - 1)
        else:
            keelfs.write_bytes(f"{url}/{name}", dice.randbytes(dice.randint(0, 2)))


def test_sync_makes_any_tree_into_any_other(memory_place, target, monkeypatch):
    monkeypatch.setattr(spool, "_IN_MEMORY", 3)  # as with a tree too large for memory
    dice = random.Random(0)
    for number in range(100):
        random_tree(source := memory_place / str(number), dice)
        keelfs.sync(source, target, delete=True)
        assert [level[1:] for level in keelfs.walk(target)] == [
            level[1:] for level in keelfs.walk(source)
        ]
        assert contents(target) == contents(source)
        assert keelfs.sync(source, target, delete=True, checksum=True) == (0, 0, 0)


def test_an_interrupted_sync_deletes_nothing_and_resumes(source, target):
    fill(source, files := {f"{number:02}": b"1" for number in range(30)})
    fill(target, {"extra": b""})

    def interrupt(action, url):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        keelfs.sync(source, target, delete=True, report=interrupt)
    done = len(contents(target)) - 1
    assert 0 < done < 30
    assert keelfs.sync(source, target, delete=True) == (30 - done, 30 - done, 1)
    assert contents(target) == files


@pytest.mark.parametrize("call", [keelfs.copytree, keelfs.sync, keelfs.rename])
def test_progress_rises_to_the_total(source, target, call):
    fill(source, {"a": bytes(5 << 20), "d/b": bytes(7)})
    steps = []
    call(source, target, progress=lambda *step: steps.append(step))
    assert steps == sorted(steps) and steps[-1] == ((5 << 20) + 7,) * 2


@pytest.mark.parametrize("call", [keelfs.copytree, keelfs.sync, keelfs.rename])
def test_an_empty_directory_arrives(source, target, call):
    source.mkdir()
    call(source, target)
    assert keelfs.listdir(target) == []


@pytest.mark.parametrize("name", ["file", "late"])
def test_a_move_keeps_what_was_written_meanwhile(source, target, name):
    fill(source, {"file": b"old", "other": b""})

    def write_at_the_end(done, total):
        if done == total:
            fill(source, {name: b"written late"})

    with pytest.raises(keelfs.FileChangedError):
        keelfs.rename(source, target, progress=write_at_the_end)
    assert contents(source) == {name: b"written late"}


def test_a_move_that_fails_deletes_nothing(source, target, monkeypatch):
    fill(source, files := {"a": b"1", "b": b"2", "c": b"3"})
    client = keelfs.Client()
    put = client.backend(target).put

    def refuse_one(url, data, options):
        if url.endswith("c"):
            raise PermissionError(url)
        return put(url, data, options)

    monkeypatch.setattr(client.backend(target), "put", refuse_one)
    with pytest.raises(PermissionError):
        client.rename(source, target)
    assert contents(source) == files


def test_copy_many_finds_every_source_first(source, target):
    fill(source, files := {"a": b"1", "b": b"2"})
    with pytest.raises(FileNotFoundError):
        keelfs.copy_many((source / name, f"{target}/{name}") for name in "abc")
    assert not keelfs.exists(target)
    finished = []
    pairs = [(info, f"{target}/{info.name}") for info in keelfs.find(source)]
    fill(source, changed := {"b": b"changed since it was listed"})
    keelfs.copy_many(pairs, finished=finished.append)
    assert sorted(finished) == [url for _, url in pairs]
    assert contents(target) == files | changed


def test_a_copy_within_s3_moves_no_bytes_through_the_client(moto_place):
    client = moto_place.client
    fill(moto_place / "source", {"a": bytes(100_000)}, client)
    before = client.stats()
    client.copytree(moto_place / "source", moto_place / "copy")
    client.rename(moto_place / "copy", moto_place / "moved")
    assert client.stats()["bytes_read"] - before["bytes_read"] < 50_000
    assert contents(moto_place / "moved", client) == {"a": bytes(100_000)}


def test_write_args_go_with_each_call_or_are_refused(moto_place, source, target):
    client, typed = moto_place.client, {"write_args": {"ContentType": "text/csv"}}
    fill(source, {"file": b"1"})
    calls = {
        "a": lambda url: client.write_bytes(url, b"1", **typed),
        "b": lambda url: client.write_many({url: b"1"}, **typed),
        "c": lambda url: client.copy_many([(source / "file", url)], **typed),
    }
    boto = moto_place.server.boto3()
    for key, call in calls.items():
        call(moto_place / key)
        assert boto.head_object(Bucket=moto_place.url[5:], Key=key)["ContentType"] == "text/csv"
        with pytest.raises(OSError, match="takes no write_args"):
            call(target)


def test_copytree_can_pass_over_what_is_there(source, target):
    fill(source, {"a": b"new", "d/b": b"new"})
    fill(target, {"a": b"old"})
    assert keelfs.copytree(source, target, skip_existing=True) == (1, 3, 0)
    assert contents(target) == {"a": b"old", "d/b": b"new"}
