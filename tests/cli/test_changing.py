"""Buckets, signed URLs, and the options of `cp`, `mv` and `rm`."""

import errno
import io
import os
import sys
import urllib.request
import uuid

import pytest

import keelfs
from tests.client.test_sync import contents, fill

TREE = dict.fromkeys(["a.json", "b.tmp", "logs/c.json", "logs/d.txt", "e/logs/f"], b"1")


def test_mb_and_rb(run, moto_place):
    bucket, client = f"s3://made-{uuid.uuid4().hex[:8]}", moto_place.client
    assert run("mb", bucket).lines == []
    assert "exists" in run("mb", bucket + "/").failure
    client.write_bytes(f"{bucket}/d/file", b"")
    assert "BucketNotEmpty" in run("rb", bucket).failure
    keelfs.makedirs("local/inner")
    for url in (f"{bucket}/d", "s3://", "local"):
        assert "bucket's URL" in run("rb", "--force", url).failure
        assert "bucket's URL" in run("mb", url).failure
    assert client.listdir(f"{bucket}/d") == ["file"] and os.listdir("local") == ["inner"]
    assert run("rb", "--force", bucket).lines == []
    assert "NoSuchBucket" in run("rb", bucket).failure


def test_presign(run, moto_place):
    fill(moto_place.url, {"a b": b"1", "c": b"2"}, moto_place.client)
    (put,) = run("presign", "--method=put", "--expires-in=90", moto_place / "new[1]").lines
    request = urllib.request.Request(put, b"3", {"Content-Type": "text/plain"}, method="PUT")
    urllib.request.urlopen(request).close()
    for url, data in zip(run("presign", moto_place / "*").lines, b"123", strict=True):
        with urllib.request.urlopen(url) as reply:
            assert reply.read() == bytes([data]) and "Expires=3600" in url
    assert "Expires=90" in put
    assert "7 days" in run("presign", "--expires-in=8d", moto_place / "c").failure
    assert "cannot sign" in run("presign", "local").failure


def test_a_dry_run_says_what_it_would_do_and_changes_nothing(run, place):
    fill(place.url, files := {"d/a": b"1", "d/e/b": b"2", "f": b"3", "out/f": b"4"}, place.client)

    def told(*words):
        operands = [word if word[0] == "-" else place / word for word in words[1:]]
        return [
            line.replace(place / "", "") for line in run(words[0], "--dry-run", *operands).lines
        ]

    assert told("cp", "-r", "d", "f", "out") == ["copy out/f", "copy out/d/a", "copy out/d/e/b"]
    assert told("cp", "-n", "f", "out") == told("mv", "-n", "f", "out") == []
    assert told("mv", "d", "f", "out") == ["move d to out/d", "move f to out/f"]
    assert told("rm", "-r", "d", "f") == ["delete d/a", "delete d/e/b", "delete d/", "delete f"]
    assert "-r removes" in run("rm", "--dry-run", place / "d").failure
    assert run("cp", "--dry-run", "-", place / "new").lines == [f"copy {place / 'new'}"]
    assert contents(place.url, place.client) == files
    assert place.client.listdir(place / "out") == ["f"]


def test_a_link_is_not_its_target_however_it_is_spelt(run):
    fill(".", {"src/latest/f": b"2", "src/step1/f": b"1", "out/step1/f": b"0"})
    os.symlink("step1", "out/latest")
    assert run("cp", "-r", "src/*", "src/../out").lines == []
    assert contents("out") == contents("src")


def test_a_dry_run_replaces_no_link(run):
    fill(".", {"src/latest/f": b"2", "out/step1/f": b"1"})
    os.symlink("step1", "out/latest")
    for source in ("src/.", "src/latest"):
        assert run("cp", "-r", "--dry-run", source, "out").lines == ["copy out/latest/f"]
    assert os.path.islink("out/latest")


@pytest.mark.parametrize("source", ["src/.", "src/*"])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--exclude *.tmp", ["a.json", "e/logs/f", "logs/c.json", "logs/d.txt"]),
        ("--exclude logs", ["a.json", "b.tmp"]),
        ("--include *.json", ["a.json", "logs/c.json"]),
        ("--include logs --exclude *.txt", ["e/logs/f", "logs/c.json"]),
        ("--exclude ./logs", ["a.json", "b.tmp", "e/logs/f"]),
        ("--exclude logs/*.txt --exclude e/logs", ["a.json", "b.tmp", "logs/c.json"]),
    ],
)
def test_cp_takes_patterns(run, source, options, expected):
    fill("src", TREE)
    assert run("cp", "-r", *options.split(), source, "out/").lines == []
    assert list(contents("out")) == expected


def test_cp_sets_the_type_and_the_storage_class(run, moto_place, monkeypatch):
    fill(".", {"report.html": b"1", "d/a.json": b"2"})
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"3")))
    for words in (
        ("-r", "report.html", "d", moto_place / "up/"),
        ("-", moto_place / "up/piped"),
        ("-r", moto_place / "up", moto_place / "again"),
    ):
        kind = "onezone_ia" if "again" in words[-1] else "STANDARD_IA"
        assert run("cp", "--storage-class", kind, *words).lines == []
    s3 = moto_place.server.boto3()
    for top, kind in (("up", "STANDARD_IA"), ("again", "ONEZONE_IA")):
        for key, media in (
            ("report.html", "text/html"),
            ("d/a.json", "/json"),
            ("piped", "stream"),
        ):
            head = s3.head_object(Bucket=moto_place.url[5:], Key=f"{top}/{key}")
            assert head["StorageClass"] == kind and head["ContentType"].endswith(media)
    assert "takes no write_args" in run("cp", "-r", "--storage-class=GLACIER", "d", "e").failure
    assert not os.path.exists("e")


@pytest.mark.parametrize(
    "words", ["cp -r src/.", "cp -r src/*", "sync -q --delete src", "mv src/*"]
)
def test_each_failure_is_a_line_and_the_rest_is_copied(run, memory_place, words):
    fill("src", TREE)
    os.mkfifo("src/a-pipe"), os.symlink("nowhere", "src/logs/broken")
    status, _, errors = run(*words.split(), memory_place / "")
    assert status == 1 and len(errors) == 2
    assert "/a-pipe: " in min(errors) and "/logs/broken: " in max(errors)
    assert contents(memory_place.url) == TREE and len(list(keelfs.find("src"))) == len(TREE) + 2


def test_rm_takes_a_directory_that_only_seems_to_lie_in_another(run):
    fill(".", dict.fromkeys(["d/e/f", "beside/f", "far/inner/f", "far/kept"], b""))
    os.symlink("../far", "d/link")
    assert run("rm", "-r", "d", "d/e", "d/../beside", "d/link/inner").lines == []
    assert list(contents(".")) == ["far/kept"]


def test_rb_leaves_a_bucket_with_versions_as_it_is(run, moto_place):
    status = {"VersioningConfiguration": {"Status": "Enabled"}}
    moto_place.server.boto3().put_bucket_versioning(Bucket=moto_place.url[5:], **status)
    fill(moto_place.url, TREE, moto_place.client)
    assert "keeps versions" in run("rb", "--force", moto_place.url).failure
    assert contents(moto_place.url, moto_place.client) == TREE


@pytest.mark.parametrize("words", ["rm -rf s3://*", "rm s3://*/a.json", "mv s3://** out/"])
def test_no_pattern_takes_from_every_bucket(run, moto_place, words):
    fill(moto_place.url, TREE, moto_place.client)
    assert "name a bucket" in run(*words.split()).failure
    assert contents(moto_place.url, moto_place.client) == TREE


@pytest.mark.parametrize("words", ["cp -r logs a.json", "cp b.tmp a.json/", "mv b.tmp a.json/"])
def test_a_file_is_no_directory_to_put_things_in(run, place, words):
    fill(place.url, TREE, place.client)
    *command, source, target = words.split()
    assert "Not a directory" in run(*command, place / source, place / target).failure
    assert contents(place.url, place.client) == TREE


def test_among_several_sources_a_pattern_that_just_misses_is_refused(run):
    fill("src", TREE)
    assert (
        "'logs/d.txt' would" in run("cp", "-r", "--exclude=src/logs/d.txt", "src/*", "o/").failure
    )
    assert not os.path.exists("o")


def test_a_directory_with_nothing_included_leaves_the_target_alone(run):
    fill(".", {"src/a.json": b"", "src/latest/f": b"", "src/other/f": b"", "out/step1/f": b""})
    os.symlink("step1", "out/latest")
    assert run("cp", "-r", "--include=*.json", "src/*", "out").lines == []
    assert os.path.islink("out/latest")
    assert sorted(os.listdir("out")) == ["a.json", "latest", "step1"]


@pytest.mark.parametrize("pattern", ["d/f", "a,b"])
def test_a_pattern_is_refused_before_a_link_is_replaced(run, pattern):
    fill(".", {"d/f": b"", "out/big/old": b""})
    os.symlink("big", "out/d")
    assert "Cannot use the pattern" in run("cp", "-r", "--exclude", pattern, "d", "out").failure
    assert os.path.islink("out/d")


def test_a_link_in_a_target_spelt_with_a_tilde_is_replaced(run, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    fill(".", {"latest/f": b"2", "out/step1/f": b"1"})
    os.symlink("step1", "out/latest")
    assert run("cp", "-r", "latest", "~/out").lines == []
    assert contents("out") == {"latest/f": b"2", "step1/f": b"1"}


def test_directories_that_are_poured_into_one_go_in_their_order(run):
    fill(".", {"a/f": b"a", "a/d/g": b"a", "b/f": b"b", "d/g": b"d"})
    assert run("cp", "-r", "a/.", "d", "b/.", "out/").lines == []
    assert contents("out") == {"d/g": b"d", "f": b"b"}
    assert run("cp", "-rn", "a/.", "b/.", "kept/").lines == []
    assert contents("kept") == contents("a")


def test_a_source_that_would_go_into_itself_stops_no_other(run):
    fill(".", {"d/f": b"1", "f": b"2", "out/old": b"3"})
    assert "into itself" in run("cp", "-r", "*", "out").failure
    assert contents("out") == {"d/f": b"1", "f": b"2", "old": b"3"}


def test_a_link_by_which_another_source_is_reached_stays(run):
    fill(".", {"far/inner": b"1", "link": b"2", "out/old": b""})
    os.symlink("../far", "out/link")
    assert "reached by this link" in run("cp", "-r", "link", "out/link/inner", "out").failure
    assert os.path.islink("out/link") and keelfs.read_bytes("out/inner") == b"1"


def test_a_link_is_not_replaced_by_its_own_copy(run):
    fill(".", {"far": b"1", "out/old": b""})
    os.symlink("../far", "out/link")
    assert "reached by this link" in run("cp", "-r", "out/link", "out").failure
    assert os.path.islink("out/link")


def test_a_link_stays_until_the_copy_of_a_file_can_replace_it(run, monkeypatch):
    def fail(job, *_):
        raise OSError(errno.EIO, "Input/output error", job.source.url)

    fill(".", {"a/f": b"1", "b": b"2", "far": b"3", "out/a/old": b""})
    os.symlink("../../far", "out/a/f")
    monkeypatch.setattr("keelfs.client.transfer.batch.copy_file", fail)
    assert run("cp", "-r", "a", "b", "out").status == 1
    assert os.path.islink("out/a/f")


def test_no_clobber_passes_over_a_file_that_an_earlier_source_has_brought(run):
    fill(".", {"a/f": b"a", "f": b"f", "g": b"g"})
    assert run("cp", "-rn", "a/.", "f", "g", "out/").lines == []
    assert contents("out") == {"f": b"a", "g": b"g"}


def test_a_recursive_copy_reads_a_device_that_is_its_only_source(run):
    assert run("cp", "-r", os.devnull, "out/").lines == []
    assert contents("out") == {"null": b""}


def test_two_directories_of_one_name_are_not_mixed(run):
    fill(".", {"a/d/f": b"a", "b/d/f": b"b", "b/d/g": b"b"})
    assert "would be written here" in run("cp", "-r", "a/d", "b/d", "out/").failure
    assert contents("out") == {"d/f": b"a"}


@pytest.mark.parametrize("words", ["cp -r src/*", "cp src/a.json src/b.tmp"])
def test_a_pattern_may_be_a_path_in_the_target_of_several_sources(run, tmp_path, words):
    fill("src", TREE), fill("out", {"a.json": b"kept", "logs/c.json": b"kept"})
    options = [f"--exclude={tmp_path}/out/{name}" for name in ("a.json", "logs")]
    assert run(*words.split(), "out", *options).lines == []
    found = contents("out")
    assert (found["a.json"], found["logs/c.json"], found["b.tmp"]) == (b"kept", b"kept", b"1")


@pytest.mark.parametrize("command", ["cp -r", "mv"])
def test_an_empty_key_that_marks_a_directory_stands_for_it(run, moto_place, command):
    keys = {"a": b"", "a/f": b"1", "t/d": b"", "t/d/f": b"2", "t/empty": b""}
    moto_place.client.write_many({moto_place / key: data for key, data in keys.items()})
    assert run(*command.split(), moto_place / "a", "one").lines == []
    assert run(*command.split(), moto_place / "t/*", "all/").lines == []
    assert contents(".") == {"all/d/f": b"2", "all/empty": b"", "one/f": b"1"}
