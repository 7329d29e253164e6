import errno
import io
import json
import os
import pathlib
import shutil
import subprocess
import sys

import numpy as np
import pytest

import keelfs
from keelfs import tensors

FILES = {"a.txt": b"0123456789", "b[1].txt": b"literal", "b1.txt": b"b", "d/e/deep": b"deep"}


@pytest.fixture
def filled(place):
    place.client.write_many({place / name: data for name, data in FILES.items()})
    return place


def content(client, url):
    return {info.url[len(str(url)) + 1 :]: client.read_bytes(info.url) for info in client.find(url)}


def test_ls_and_stat(run, filled):
    assert run("ls", filled.url).lines == ["a.txt", "b1.txt", "b[1].txt", "d/"]
    assert run("ls", "-r", filled / "").lines == sorted(FILES)
    assert run("ls", "-d", filled / "d").lines == [filled / "d/"]
    assert run("ls", filled / "b[1].txt").lines == [filled / "b[1].txt"]
    assert run("ls", filled / "[ad]*").lines == [filled / "a.txt", "", filled / "d:", "e/"]
    assert run("ls", "-l", filled.url).lines[0].split()[2:] == ["10", "a.txt"]
    assert run("ls", "-lh", filled.url).lines[0].split()[2:] == ["10", "B", "a.txt"]
    listed = [json.loads(line) for line in run("ls", "-r", "--json", filled.url).lines]
    assert {row["url"]: row["size"] for row in listed} == {
        filled / name: len(data) for name, data in FILES.items()
    }
    described = json.loads(run("stat", "--json", filled / "a.txt").out)
    assert (described["version"], described["is_dir"]) == (listed[0]["version"], False)
    assert "    Type: directory" in run("stat", filled / "d").lines
    partly = run("ls", filled / "absent", filled / "a.txt")
    assert "absent: No such file" in partly.failure and b"a.txt" in partly.out
    assert "Nothing matches" in run("ls", filled / "*.bin").failure


def test_du(run, filled):
    rows = [f"4\t{filled / 'd/e'}", f"4\t{filled / 'd'}", f"22\t{filled.url}"]
    assert run("du", filled.url).lines == rows
    assert run("du", "-d1", filled.url).lines == rows[1:]
    assert run("du", "-s", filled.url).lines == rows[2:]
    assert run("du", "-sch", filled / "d", filled / "a.txt").lines[-1] == "14 B\ttotal"


def test_cat(run, filled):
    assert run("cat", filled / "b[1].txt", filled / "a*").out == b"literal0123456789"
    ranges = ["--range=2:4", "--range", "-2:", "--range=:1", "--range=5:3", "--range=9:99"]
    assert run("cat", *ranges, filled / "a.txt") == (0, b"238909", [])
    assert run("cp", filled / "a.txt", "-").out == FILES["a.txt"]
    assert "START:END" in run("cat", "--range=1-2", filled / "a.txt").failure
    partly = run("cat", filled / "d", filled / "b1.txt")
    assert "Is a directory" in partly.failure and partly.out == b"b"


@pytest.mark.parametrize(
    "arguments",
    [
        "cp f new",
        "cp f g",
        "cp f old",
        "cp f old/",
        "cp f g old",
        "cp f g new",
        "cp f absent old",
        "cp f d/f old",
        "cp d new",
        "cp -r d new",
        "cp -r d/ new/",
        "cp -r d old",
        "cp -r d/ old/",
        "cp -r d/. old",
        "cp -r d/. new",
        "cp -r d f old",
        "mv f g",
        "mv f g old",
        "mv f d/f old",
        "mv d new",
        "mv d/ old/",
        "mv d d/e",
        "rm f absent g",
        "rm -f absent",
        "rm d",
        "rm -r d/ f",
    ],
)
def test_operands_mean_what_they_mean_to_coreutils(run, place, tmp_path, arguments):
    for name in ("f", "g", "d/f", "d/e/x", "old/kept"):
        keelfs.write_bytes(tmp_path / name, name.encode())
    place.client.copytree(tmp_path, place.url)
    words = arguments.split()
    if words[:3] == ["cp", "-r", "d/"] and words[3] == "old/" and sys.platform != "linux":
        words[2] = "d"  # BSD's cp takes `d/` for `d/.`
    expected = subprocess.run(words, capture_output=True).returncode
    command, *rest = arguments.split()
    outcome = run(command, *[word if word[0] == "-" else place / word for word in rest])
    assert content(place.client, place.url) == content(keelfs, tmp_path)
    assert outcome.status == len(outcome.errors) == min(expected, 1)


def test_copying_and_moving_between_backends(run, filled):
    assert run("cp", filled / "*.txt", "made/").lines == []
    assert sorted(os.listdir("made")) == ["a.txt", "b1.txt", "b[1].txt"]
    assert run("mv", "made/*", filled / "moved/").lines == os.listdir("made") == []
    assert run("mv", filled / "moved", "back").lines == []
    assert len(os.listdir("back")) == 3
    assert run("cp", "-r", filled / "[d]", "one/").lines == []
    assert content(keelfs, "one") == {"d/e/deep": b"deep"}
    assert run("rm", filled / "b[1].txt", filled / "a*").lines == []
    assert filled.client.listdir(filled.url) == ["b1.txt", "d"]


def test_no_clobber(run, filled):
    keelfs.write_many({"a.txt": b"new", "c.txt": b"new", "d/e/deep": b"new", "d/e/more": b"new"})
    assert run("cp", "-rn", "a.txt", "c.txt", "d", filled.url).lines == []
    assert run("mv", "-n", "a.txt", filled.url).lines == [] and os.path.exists("a.txt")
    assert content(filled.client, filled.url) == FILES | {"c.txt": b"new", "d/e/more": b"new"}


def test_standard_input(run, place, monkeypatch):
    data = os.urandom(3 << 20)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    assert run("cp", "-", place / "f").lines == []
    assert run("cp", "-n", "-", place / "f").lines == []
    assert run("cat", place / "f").out == data
    assert "a file's name" in run("cp", "-", place.url).failure


def test_a_listed_name_never_leads_outside(run, moto_place):
    moto_place.client.write_many({moto_place / "in/../escaped": b"x", moto_place / "in/ok": b"x"})
    os.mkdir("out")
    assert "cannot be kept" in run("cp", "-r", moto_place / "in/*", "out").failure
    assert "cannot be stored" in run("cp", "-r", moto_place / "in", "out").failure
    assert "cannot be stored" in run("cp", "-rn", moto_place / "in", "out").failure
    assert content(keelfs, os.getcwd()) == {"out/ok": b"x", "out/in/ok": b"x"}


def test_rm_goes_on_after_a_file_that_cannot_be_removed(run, monkeypatch):
    names = [f"{number:03}" for number in range(200)]
    keelfs.write_many(dict.fromkeys(names, b""))
    backend = type(keelfs.client.default_client().backend("."))
    remove = backend.remove

    def refusing(self, url):
        if url in ("000", "100"):
            raise PermissionError(errno.EACCES, "Refused", url)
        remove(self, url)

    monkeypatch.setattr(backend, "remove", refusing)
    status, _, errors = run("rm", *names)
    assert (status, sorted(errors)) == (1, ["keelfs: 000: Refused", "keelfs: 100: Refused"])
    assert sorted(os.listdir()) == ["000", "100"]


def test_rm_spares_what_links_lead_to_and_the_working_directory(run):
    keelfs.write_bytes("d/f", b"x")
    os.symlink("d", "link"), os.symlink("absent", "broken"), os.symlink("d", "link2")
    assert run("rm", "-r", "link/").failure and "Refusing" in run("rm", "-r", ".").failure
    assert run("rm", "-r", "link", "broken").lines == run("rm", "l*").lines == []
    assert os.listdir() == ["d"] and os.listdir("d") == ["f"]


def test_cp_r_never_writes_through_a_link_inside_the_target(run):
    keelfs.write_many({"src/latest/f": b"2", "src/file": b"2", "out/step1/f": b"1"})
    os.symlink("step1", "out/latest"), os.symlink("step1/f", "out/file"), os.symlink("out", "named")
    assert "link is in the way" in run("cp", "-rn", "src/latest", "out").failure
    assert "reached by this link" in run("cp", "-r", "out/latest", "out").failure
    assert os.path.islink("out/latest")
    assert run("cp", "-r", "src/*", "named").lines == run("cp", "-r", "src/.", "named").lines == []
    assert content(keelfs, "out") == {"file": b"2", "latest/f": b"2", "step1/f": b"1"}


def test_sync(run, place):
    keelfs.write_many({"src/a": b"1", "src/d/b": b"2", "src/skip.tmp": b"3"})
    place.client.write_many({place / "extra": b"", place / "own.tmp": b""})
    arguments = ("sync", "src", place.url, "--delete", "--exclude", "*.tmp")
    plan = [f"copy {place / 'a'}", f"copy {place / 'd/b'}", f"delete {place / 'extra'}"]
    assert run(*arguments, "--dry-run").lines == plan
    assert place.client.listdir(place.url) == ["extra", "own.tmp"]
    assert sorted(run(*arguments).lines) == plan
    assert run(*arguments).lines == []
    pathlib.Path("src/a").write_bytes(b"9")
    os.utime("src/a", (1e9, 1e9))
    assert run(*arguments, "--include", "d").lines == []
    assert "excluding wins" in run(*arguments, "--exclude", "*", "--include", "a").failure
    assert run(*arguments).lines == plan[:1]
    assert run(*arguments, "--checksum").lines == []
    shutil.rmtree("src")
    assert "src" in run(*arguments).failure
    assert content(place.client, place.url) == {"a": b"9", "d/b": b"2", "own.tmp": b""}


def test_tensors(run, place):
    model = {"weight": np.zeros((512, 1024), "float32"), "step": np.array(3)}
    tensors.save(place / "m.safetensors", model, client=place.client)
    lines = run("tensors", place / "m.safetensors").lines
    assert lines[0].split() == ["NAME", "DTYPE", "SHAPE", "SIZE"]
    assert "weight  float32  [512, 1024]  2.0 MiB" in lines
    assert lines[-1] == "2 tensors, 524,289 elements, 2.0 MiB"
    rows = list(map(json.loads, run("tensors", "--json", place / "m.safetensors").lines))
    assert {"name": "step", "dtype": "int64", "shape": [], "size": 8} in rows
    place.client.write_bytes(place / "bad.safetensors", b"no tensors here")
    assert "bad.safetensors" in run("tensors", place / "bad.safetensors").failure


def test_tensors_of_a_format_and_a_variant(run, tmp_path):
    for name in "model.safetensors", "model.fp16.safetensors", "other.npz":
        tensors.save(tmp_path / name, {name: np.ones(1)})
    assert run("tensors", "--variant=fp16", tmp_path).lines[1].startswith("model.fp16.")
    assert run("tensors", "--format=npz", tmp_path).lines[1].startswith("other.npz")
    assert "format must be one of" in run("tensors", "--format=h5", tmp_path).failure


def test_plugins_say_why_one_failed(run, tmp_path, monkeypatch):
    metadata = b"Metadata-Version: 2.1\nName: half-done\nVersion: 1.5\n"
    entry = b"[keelfs.filesystems]\nhalf = no_such_module:Backend\n"
    home = "half_done-1.5.dist-info"
    keelfs.write_many({f"{home}/METADATA": metadata, f"{home}/entry_points.txt": entry})
    monkeypatch.syspath_prepend(tmp_path)
    rows = {line.split()[0]: line for line in run("plugins").lines}
    assert rows["s3"].split() == ["s3", "built", "in", "-", "ok"]
    assert rows["half"].split()[1:4] == ["half-done", "1.5", "failed:"]
    assert "no_such_module" in rows["half"]


def test_cache(run, moto_place):
    def used():
        return json.loads(run("cache", "--cache-dir=disk", "show", "--json").out)["bytes"]

    moto_place.client.write_many({moto_place / f"d/{n}": bytes(1 << 20) for n in range(2)})
    assert "--cache-dir" in run("cache", "warm", moto_place / "d").failure
    assert run("cache", "warm", "--cache-dir=disk", moto_place / "d").lines == ["2.0 MiB cached"]
    assert used() >= 2 << 20
    assert os.path.abspath("disk") in run("cache", "--cache-dir=disk").lines[0]
    assert run("cache", "clear", "--cache-dir=disk").lines == [] and used() == 0


def test_clean(run, moto_place):
    moto_place.server.boto3().create_multipart_upload(Bucket=moto_place.url[5:], Key="left")
    assert run("clean", moto_place.url, "--older-than=99999d").lines[0].startswith("0 ")
    assert run("clean", moto_place.url, "--older-than=0").lines == ["1 unfinished write discarded"]


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["frob"], "No such command"),
        (["cp", "one"], "keelfs cp --help"),
        (["ls", "nope://x"], "Unknown scheme"),
        (["ls", "--endpoint-url", "ftp://x"], "endpoint_url"),
        (["--profile", "absent", "ls", "s3://bucket"], "absent"),
        (["cat", "two\nlines\x1b[2J"], "two\\nlines\\x1b[2J"),
        (["clean", ".", "--older-than=soon"], "a time such as"),
        (["clean", ".", "--older-than=7"], "a unit"),
    ],
)
def test_a_failure_is_one_line(run, arguments, reason):
    assert reason in run(*arguments).failure


def test_cp_reads_a_pipe_and_passes_a_broken_link(run):
    source, sink = os.pipe()
    os.write(sink, b"piped"), os.close(sink)
    assert run("cp", f"/dev/fd/{source}", "in/f").lines == []
    os.close(source)
    os.symlink("absent", "in/broken")
    assert "broken" in run("cp", "in/*", "out/").failure
    assert content(keelfs, "out") == {"f": b"piped"}
