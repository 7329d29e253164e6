"""A tree of mixed sizes, copied by command and synced."""

import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks import ceiling
from benchmarks.bucket import Prefix
from benchmarks.data import KiB, MiB, in_words, noise, scaled
from benchmarks.drivers import connect
from benchmarks.row import Fixture, Row
from benchmarks.targets import CEILING, KEELFS, Faster
from tests.support.servers import find_tool


def sizes(scale):
    small = [(1 + index % 64) * KiB for index in range(scaled(1000, scale))]
    return [*small, *[MiB] * scaled(100, scale), *[scaled(64 * MiB, scale)] * 4]


def files(scale):
    return {
        f"d{index % 10}/d{index // 10 % 3}/file-{index}": noise(size, index)
        for index, size in enumerate(sizes(scale))
    }


TREE = Fixture("tree", lambda scale: files(scale).items(), local=True)


def command(name, source, target):
    if name == "aws":
        return [find_tool(name), "s3", "cp", "--recursive", "--only-show-errors", source, target]
    if name == "s5cmd":
        return [find_tool(name), "--log", "error", "cp", f"{source}/*", f"{target}/"]
    return [Path(sys.executable).with_name("keelfs"), "cp", "-r", source, target]


def download(name, job):
    line = command(name, job.remote, f"{job.local_scratch}/tree")
    return partial(subprocess.run, line, check=True)


def upload(name, job):
    line = command(name, job.local, f"{job.remote_scratch}/tree")
    return partial(subprocess.run, line, check=True)


def downloaded(job, result):
    root = Path(job.local_scratch, "tree")
    paths = (path for path in root.rglob("*") if path.is_file())
    return {str(path.relative_to(root)): path.read_bytes() for path in paths}


def uploaded(job, result):
    return Prefix(f"{job.remote_scratch}/tree", job.direct_endpoint).contents()


def upload_bare(job):
    return ceiling.upload(job, list(files(job.scale).values()))


def times_modified(job):
    listing = Prefix(job.remote, job.direct_endpoint).listing()
    return {name: entry["last_modified"] for name, entry in listing.items() if entry["size"]}


def sync(name, job):
    connect(name, job)
    if name == KEELFS:
        from keelfs import sync as synchronise
    else:
        from fsspec.generic import rsync as synchronise
    synchronise(job.local, job.remote)  # keelfs compares contents the first time.
    before = times_modified(job)

    def work():
        synchronise(job.local, job.remote)
        return before

    return work


def describe(scale):
    return f"{len(sizes(scale)):,} files, {in_words(sum(sizes(scale)))}"


def copy(direction, work, observe, bare):
    return Row(
        f"cp-{direction}-s3",
        lambda scale: f"Copy a tree {direction} S3 by command ({describe(scale)})",
        {name: partial(work, name) for name in (KEELFS, "aws", "s5cmd")} | {CEILING: bare},
        expect=files,
        observe=observe,
        bytes_moved=lambda scale: sum(sizes(scale)),
        targets=[Faster("aws", 2), Faster("s5cmd", 1 / 1.25)],
        fixture=TREE,
        max_scale=5,
    )


ROWS = [
    copy("from", download, downloaded, ceiling.download_fixture),
    copy("to", upload, uploaded, upload_bare),
    Row(
        "sync",
        lambda scale: f"Sync an unchanged tree of {len(sizes(scale)):,} files again",
        {name: partial(sync, name) for name in (KEELFS, "s3fs")},
        expect=lambda scale: True,
        observe=lambda job, before: times_modified(job) == before,
        targets=[Faster("s3fs")],
        fixture=TREE,
        max_scale=5,
    ),
]
