"""torch.distributed.checkpoint on S3, from one rank."""

import tempfile
import warnings
from functools import partial
from pathlib import Path

from benchmarks import ceiling
from benchmarks.bucket import Prefix
from benchmarks.data import noise, scaled
from benchmarks.drivers import connect
from benchmarks.row import Fixture, Row
from benchmarks.rows.models import MODEL_BYTES, megabytes, model
from benchmarks.targets import CEILING, KEELFS, Faster


def state(scale):
    import torch

    return {name: torch.from_numpy(array) for name, array in model(scale).items()}


def blank_state(scale):
    return {name: tensor.zero_() for name, tensor in state(scale).items()}


def checkpoint_files(scale):
    from torch.distributed import checkpoint

    # torch warns that there is only one rank.
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        checkpoint.save(state(scale), checkpoint_id=directory, no_dist=True)
        return [(path.name, path.read_bytes()) for path in Path(directory).iterdir()]


def storage(name, job):
    """A contender's reader and writer classes, once it has made its first request."""
    connect(name, job)
    if name == KEELFS:
        from keelfs.tensors.dcp import StorageReader, StorageWriter

        return StorageReader, StorageWriter
    from torch.distributed.checkpoint._fsspec_filesystem import FsspecReader, FsspecWriter

    return FsspecReader, FsspecWriter


def save(name, job):
    from torch.distributed import checkpoint

    tensors, (_, writer) = state(job.scale), storage(name, job)
    return lambda: checkpoint.save(tensors, storage_writer=writer(job.remote_scratch), no_dist=True)


def load(name, job):
    from torch.distributed import checkpoint

    tensors, (reader, _) = blank_state(job.scale), storage(name, job)

    def work():
        checkpoint.load(tensors, storage_reader=reader(job.remote), no_dist=True)
        return tensors

    return work


def saved(job, result):
    from torch.distributed import checkpoint

    for name, data in Prefix(job.remote_scratch, job.direct_endpoint).contents().items():
        Path(job.local_scratch, name).write_bytes(data)
    tensors = blank_state(job.scale)
    checkpoint.load(tensors, checkpoint_id=job.local_scratch, no_dist=True)
    return tensors


def save_bare(job):
    return ceiling.upload(job, [noise(scaled(MODEL_BYTES, job.scale))])


ROWS = [
    Row(
        "dcp-save",
        lambda scale: f"Save a {megabytes(scale)} distributed checkpoint",
        {name: partial(save, name) for name in (KEELFS, "s3fs")} | {CEILING: save_bare},
        expect=model,
        observe=saved,
        bytes_moved=partial(scaled, MODEL_BYTES),
        targets=[Faster("s3fs")],
        max_scale=4,
    ),
    Row(
        "dcp-load",
        lambda scale: f"Load a {megabytes(scale)} distributed checkpoint",
        {name: partial(load, name) for name in (KEELFS, "s3fs")}
        | {CEILING: ceiling.download_fixture},
        expect=model,
        targets=[Faster("s3fs")],
        fixture=Fixture("checkpoint", checkpoint_files),
        bytes_used=partial(scaled, MODEL_BYTES),
        max_scale=2,  # s3fs fetches a block of 50 MiB for nearly every tensor.
    ),
]
