"""`head`, `tail`, `find`, and completion."""

import json
import os
import subprocess
import sys
import time

import pytest

import keelfs
from keelfs.cli import printing

TEXTS = {
    "lines": b"".join(b"line %d\n" % number for number in range(30)),
    "unended": b"a\r\n\nb\n\xff",
    "blank": b"\n\n\n",
    "empty": b"",
}


@pytest.mark.parametrize(
    "arguments",
    [
        *(
            f"{name} {how}"
            for name in ("head", "tail")
            for how in ("", "-2", "-qn0", "-n 99", "-qn1")
        ),
        *("head -c 5", "head -c 0", "tail -c 5", "tail -qc 0", "tail -c 999", "tail -n -3"),
        *("tail -n +3", "tail -n +1", "tail -n +99", "tail -c +3"),
    ],
)
def test_head_and_tail_print_what_coreutils_does(run, monkeypatch, arguments):
    monkeypatch.setattr(printing, "_FIRST_STEP", 3)
    keelfs.write_many(TEXTS)
    for names in [*([name] for name in TEXTS), TEXTS]:
        words = [*arguments.split(), *names]
        if "-2" in words and len(names) > 1:
            words[1] = "-n2"
        assert run(*words) == (0, subprocess.check_output(words), [])


def test_head_and_tail_fetch_only_an_end(run, moto_wire):
    url = moto_wire.put("log", b"".join(b"%07d\n" % number for number in range(1 << 20)))
    options = ("--endpoint-url", moto_wire.relay.server.endpoint, url)
    assert run("tail", "-n2", *options).lines == ["1048574", "1048575"]
    assert run("tail", "-c8", *options).lines == ["1048575"]
    assert run("head", "-n2", *options).lines == ["0000000", "0000001"]
    for call in moto_wire.relay.seen("GetObject"):
        first, last = map(int, call.headers["range"].removeprefix("bytes=").split("-"))
        assert last - first < 1 << 20


def test_tail_follows_growth_truncation_and_rotation(run, place, monkeypatch):
    client, log = place.client, place / "log"
    client.write_bytes(log, b"1\n2\n")
    changes = [b"1\n2\n3", b"1\n2\n3", b"1\n2\n3\n", b"x\n", None, b"again\n"]

    def change(seconds):
        if not changes:
            raise KeyboardInterrupt
        data = changes.pop(0)
        client.remove(log) if data is None else client.write_bytes(log, data)

    monkeypatch.setattr(printing, "sleep", change)
    status, out, errors = run("tail", "-fn1", log)
    assert (status, out) == (130, b"2\n3\nx\nagain\n") and len(errors) == 1
    assert "shorter" in errors[0]


def test_tail_reads_a_local_log_that_grows_while_it_is_read(run, monkeypatch):
    keelfs.write_bytes("log", b"1\n2\n")
    backend = type(keelfs.Client().backend("log"))
    open_direct = backend.open_direct

    def then_grow(self, url):
        file = open_direct(self, url)
        with open(url, "ab") as log:
            log.write(b"more\n")
        return file

    monkeypatch.setattr(backend, "open_direct", then_grow)
    assert run("tail", "-n1", "log").lines == ["2"]


def test_head_and_tail_go_on_after_a_bad_operand(run):
    keelfs.write_many({"d/f": b"", "f": b"1\n"})
    for name in ("head", "tail"):
        status, out, errors = run(name, "-q", "absent", "d", "f")
        assert (status, out, len(errors)) == (1, b"1\n", 2)
        assert "many" in run(name, "-n", "many", "f").failure


def test_find_by_name_and_size(run, place):
    files = {"a.json": b"1", "d/b.json": bytes(2000), "d/e/c.bin": bytes(1000)}
    place.client.write_many({place / name: data for name, data in files.items()})

    def found(*tests):
        return [url.removeprefix(place / "") for url in run("find", place.url, *tests).lines]

    assert found() == list(files)
    assert found("-name", "*.json") == ["a.json", "d/b.json"]
    assert found("--name", "a*", "--name", "c*") == ["a.json", "d/e/c.bin"]
    assert found("--larger-than", "1kB") == ["d/b.json"]
    assert found("--smaller-than=1KiB", "--larger-than=1") == ["d/e/c.bin"]
    assert found("--type", "d") == ["d", "d/e"]
    assert found("--max-depth", "2") == ["a.json", "d/b.json"]
    assert run("find", "-0", place / "a*").out == (place / "a.json\0").encode()
    assert json.loads(run("find", "--json", place / "d/e").out)["size"] == 1000


def test_find_by_age(run):
    keelfs.write_many({"old": b"", "new": b""})
    os.utime("old", (time.time() - 3 * 86400,) * 2)
    assert run("find", "--older-than", "2d").lines == ["./old"]
    assert run("find", "--newer-than", "1h30m").lines == ["./new"]
    assert "a unit" in run("find", "--older-than", "7").failure
    assert "a size" in run("find", "--larger-than", "big").failure
    assert "last name" in run("find", "--name", "d/*").failure


def test_bash_completes_a_url(run, moto_place, tmp_path):
    names = ["data/year=1/a", "data/year=2/b", "data/$(date)", "model"]
    moto_place.client.write_many({moto_place / name: b"" for name in names})
    bucket = moto_place.url.removeprefix("s3:")
    (script := tmp_path / "completion").write_bytes(run("completion", "bash").out)
    (program := tmp_path / "keelfs").write_text(f"#!/bin/sh\nexec {sys.executable} -m keelfs\n")
    program.chmod(0o755)
    line = f"""
        . {script}; COMP_WORDS=(keelfs ls s3 : {bucket}/data/year =); COMP_CWORD=5
        _keelfs_completion {program}; echo "${{COMPREPLY[@]}}"
    """
    assert subprocess.check_output(["bash", "-c", line], text=True) == "1/ 2/\n"


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("pre", ["plain,presign"]),
        ("cp --sto", ["plain,--storage-class"]),
        ("cat some", ["file,some"]),
        ("cat memory : //{}/m", ["plain,//{}/model"]),
        ("cat memory : //{}/d", ["plain,//{}/data/", "plain,//{}/data/a"]),
        ("cat nope : //x", [""]),
    ],
)
def test_what_is_offered(run, memory_place, monkeypatch, typed, offered):
    keelfs.write_many({memory_place / name: b"" for name in ("data/a", "data/$(date)", "model")})
    root = memory_place.url.removeprefix("memory://")
    words = ["keelfs", *typed.format(root).split()]
    monkeypatch.setenv("_KEELFS_COMPLETE", "bash_complete")
    monkeypatch.setenv("COMP_WORDS", "\n".join(words))
    monkeypatch.setenv("COMP_CWORD", str(len(words) - 1))
    assert run().lines == [line.format(root) for line in offered]


def test_ls_lists_versions(run, moto_place):
    client, url = moto_place.client, moto_place / "d/a"
    moto_place.server.boto3().put_bucket_versioning(
        Bucket=moto_place.url[5:], VersioningConfiguration={"Status": "Enabled"}
    )
    for data in (b"1", b"22"):
        client.write_bytes(url, data)
    new, old = (each.version_id for each in client.versions(url))
    for operand in (url, moto_place / "d", moto_place.url, moto_place / "d/*"):
        rows = [line.split()[2:] for line in run("ls", "--versions", operand).lines]
        assert rows == [["2", new, "current", url], ["1", old, "old", url]]
    client.remove(url)
    rows = map(json.loads, run("ls", "--versions", "--json", moto_place / "d").lines)
    assert [(row["version_id"], row["is_current"]) for row in rows] == [(new, False), (old, False)]
    assert run("cp", "--version-id", old, url, url).lines == [] and client.read_bytes(url) == b"1"
    assert run("cp", "-n", "--version-id", new, url, moto_place / "d").lines == []
    assert run("cp", "--version-id", new, url, ".").lines == []
    assert (client.read_bytes("a"), client.read_bytes(url)) == (b"22", b"1")
    assert "No such file" in run("ls", "--versions", moto_place / "no").failure
    assert "no old versions" in run("ls", "--versions").failure


def test_an_address_in_a_refusal_is_not_taken_for_a_password(run, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError(13, "job@project.example may not list it", "memory://bucket")

    monkeypatch.setattr(keelfs.Client, "stat", refuse)
    failure = run("stat", "memory://bucket").failure
    assert failure == "keelfs: memory://bucket: job@project.example may not list it"
