"""A model's folder, brought to local disk."""

import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks import ceiling
from benchmarks.data import KiB, noise, scaled
from benchmarks.row import Fixture, Row
from benchmarks.rows.models import MODEL_BYTES, megabytes
from benchmarks.targets import CEILING, KEELFS, Faster
from tests.support.servers import find_tool


def files(scale):
    sizes = {
        "config.json": KiB,
        "generation_config.json": 200,
        "model-00001-of-00002.safetensors": scaled(0.6 * MODEL_BYTES, scale),
        "model-00002-of-00002.safetensors": scaled(0.4 * MODEL_BYTES, scale),
        "model.safetensors.index.json": 24 * KiB,
        "tokenizer.json": scaled(3500 * KiB, min(scale, 1)),
        "tokenizer_config.json": 4 * KiB,
    }
    return {name: noise(size, seed) for seed, (name, size) in enumerate(sizes.items())}


def call(job):
    """The process's first call, so loading the S3 backend and connecting are on the clock."""
    from keelfs import local

    return partial(local, job.remote)


def command(name, job):
    target = f"{job.local_scratch}/model"
    if name == "keelfs-command":
        line = [Path(sys.executable).with_name("keelfs"), "local", job.remote]
    elif name == "aws":
        line = [find_tool(name), "s3", "sync", "--only-show-errors", job.remote, target]
    else:
        line = [find_tool(name), "--log", "error", "sync", f"{job.remote}/*", f"{target}/"]
    return lambda: subprocess.check_output(line, text=True).strip() or target


ROWS = [
    Row(
        "local-folder",
        lambda scale: f"`keelfs.local` of a {megabytes(scale)} model's folder, cold",
        {KEELFS: call, CEILING: ceiling.download_fixture}
        | {name: partial(command, name) for name in ("keelfs-command", "aws", "s5cmd")},
        expect=files,
        observe=lambda job, path: {file.name: file.read_bytes() for file in Path(path).iterdir()},
        bytes_moved=partial(scaled, MODEL_BYTES),
        targets=[Faster("aws", 2), Faster("s5cmd")],
        fixture=Fixture("model-folder", lambda scale: files(scale).items()),
        max_scale=4,
    ),
]
