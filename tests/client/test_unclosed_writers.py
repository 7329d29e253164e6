"""Writers that are dropped, or still open when the program ends."""

import bz2
import gc
import gzip
import os
import subprocess
import sys

import pytest

PROGRAM = """
import json, sys, threading, keelfs
urls = sys.argv[1:]
def start():
    files = [keelfs.open(url, "w") for url in urls]
    for file in files:
        file.write("new")
    return files
"""


@pytest.mark.parametrize(
    ("ending", "status", "content"),
    [
        ("files = start()", 0, b"new"),
        ("files = start(); files.append(files); sys.exit(0)", 0, b"new"),
        ("files = start(); 1 / 0", 1, b"old"),
        ("def main():\n    files = start()\n    raise KeyboardInterrupt\nmain()", -2, b"old"),
        ("json.dump([1, object()], keelfs.open(urls[0], 'w'))", 1, b"old"),
    ],
    ids=["ends", "exits", "raises", "interrupted", "fails-in-a-library"],
)
def test_a_writer_open_at_exit(tmp_path, moto_place, ending, status, content):
    urls = [str(tmp_path / "file"), moto_place / "file"]
    moto_place.client.write_many(dict.fromkeys(urls, b"old"))
    run = subprocess.run(
        [sys.executable, "-c", PROGRAM + ending, *urls],
        env=os.environ | moto_place.server.environ,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert run.returncode == status and "Exception ignored" not in run.stderr, run.stderr
    assert moto_place.client.read_many(urls) == [content, content]
    assert os.listdir(tmp_path) == ["file"]


@pytest.mark.parametrize("mode", ["w", "a"])
def test_a_writer_in_a_cycle_is_closed_by_the_collector(place, mode):
    cycle = [place.client.open(place / "file", mode)]
    cycle[0].write("all of it")
    cycle.append(cycle)
    del cycle
    gc.collect()
    assert place.client.read_bytes(place / "file") == b"all of it"


def test_a_dropped_writer_that_had_failed_publishes_nothing(memory_place):
    file = memory_place.client.open(memory_place / "file", "wb")
    file.write(b"half")
    with pytest.raises(TypeError):
        file.write("text")
    del file
    gc.collect(0)
    assert memory_place.client.listdir(memory_place.url) == []


def test_a_binary_file_outlives_the_text_file_that_it_came_from(memory_place):
    text = memory_place.client.open(memory_place / "file", "w")
    text.write("one ")
    with text.detach() as binary:
        del text
        binary.write(b"two")
    assert memory_place.client.read_bytes(memory_place / "file") == b"one two"


LAYERED = """
import bz2, fsspec, gzip, io, keelfs
from keelfs import gfile
fs = fsspec.filesystem("keel+file")
files = [
    fs.open("own.gz", "wb", compression="gzip"),
    fsspec.open("keel+file://theirs.gz", "wb", compression="gzip").open(),
    gzip.open(keelfs.open("plain.gz", "wb"), "wb"),
    bz2.open(keelfs.open("plain.bz2", "wb"), "wb"),
    io.BufferedWriter(keelfs.open("buffered", "wb")),
    fs.open("unfinished", "wb", compression="gzip").__enter__(),
]
texts = [
    fs.open("own-text.gz", "w", compression="gzip"),
    fsspec.open("keel+file://theirs-text.gz", "wt", compression="gzip").open(),
    fsspec.open("keel+file://text", "w").open(),
    io.TextIOWrapper(keelfs.open("unfinished-wrapped", "wb").__enter__()),
    gfile.GFile("unfinished-gfile", "w"),
]
for file in files:
    file.write(b"new")
for file in texts:
    file.write("new")
texts[-1].__enter__()
"""


def test_what_lies_over_a_writer_is_finished_first_at_exit(tmp_path):
    subprocess.run([sys.executable, "-c", LAYERED], cwd=tmp_path, check=True, timeout=60)
    unpack = {".gz": gzip.decompress, ".bz2": bz2.decompress, "": bytes}
    found = {path.name: unpack[path.suffix](path.read_bytes()) for path in tmp_path.iterdir()}
    names = ["own.gz", "theirs.gz", "plain.gz", "plain.bz2", "buffered", "text"]
    assert found == dict.fromkeys([*names, "own-text.gz", "theirs-text.gz"], b"new")
