"""How long a checkpoint that is saved in the background keeps training from running."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.bucket import Prefix
from benchmarks.data import scaled
from benchmarks.row import Row, SelfTimed
from benchmarks.rows.checkpoints import blank_state, state
from benchmarks.rows.models import MODEL_BYTES, megabytes, model
from benchmarks.targets import KEELFS, AtMost, Faster

ALONE_SECONDS = 0.3


def training_loop():
    """A function that trains a small model until told, and returns the steps in a second.

    Its steps are mostly Python, as they are where a GPU does the arithmetic.
    """
    import torch

    network = torch.nn.Sequential(*(torch.nn.Linear(16, 16) for _ in range(8)))
    optimizer, batch = torch.optim.AdamW(network.parameters()), torch.ones(4, 16)

    def train(stopped):
        steps, start = 0, time.perf_counter()
        while not steps or not stopped():
            optimizer.zero_grad()
            network(batch).sum().backward()
            optimizer.step()
            steps += 1
        return steps / (time.perf_counter() - start)

    train(lambda: True)
    return train


def stall(make_saver, job):
    """The second save is timed, since a run has many and only the first allocates."""
    tensors, train = state(job.scale), training_loop()
    start, read_back = make_saver(job, tensors)

    def work():
        began = time.perf_counter()
        finish = start(1)
        first = time.perf_counter() - began
        finish()
        enough = time.perf_counter() + ALONE_SECONDS
        alone = train(lambda: time.perf_counter() > enough)
        began = time.perf_counter()
        finish = start(2)
        seconds = time.perf_counter() - began
        with ThreadPoolExecutor(1) as pool:
            speed = train((saving := pool.submit(finish)).done) / alone
        saving.result()
        more = {
            "python speed": speed,
            "first stall": first,
            "saved after": time.perf_counter() - began,
        }
        return SelfTimed(seconds, read_back, more)

    return work


def keelfs_saver(job, tensors):
    import keelfs

    keelfs.read_bytes(job.warm_up)
    saved = keelfs.tensors.Checkpoints(job.remote_scratch, keep=1)

    def start(step):
        saved.save(step, tensors, wait=False)
        return saved.wait

    def read_back():
        from safetensors.numpy import load

        files = Prefix(job.remote_scratch, job.direct_endpoint).contents()
        [data] = [data for name, data in files.items() if name.endswith(".safetensors")]
        return load(bytes(data))

    return start, read_back


def connector_saver(job, tensors):
    from s3torchconnector import S3ClientConfig
    from s3torchconnector._s3client import S3Client
    from s3torchconnector.dcp import S3FileSystem, S3StorageReader, S3StorageWriter
    from torch.distributed import checkpoint

    region, endpoint = os.environ["AWS_REGION"], os.environ.get("AWS_ENDPOINT_URL")
    config = S3ClientConfig(force_path_style=bool(endpoint))
    client = S3Client(region, endpoint=endpoint, s3client_config=config)

    def storage(kind, step):
        made = kind(region, f"{job.remote_scratch}/{step}")
        made.fs = S3FileSystem(region, s3_client=client)  # its own takes no endpoint
        return made

    def start(step):
        writer = storage(S3StorageWriter, step)
        return checkpoint.async_save(tensors, storage_writer=writer, no_dist=True).result

    def read_back():
        loaded = blank_state(job.scale)
        checkpoint.load(loaded, storage_reader=storage(S3StorageReader, 2), no_dist=True)
        return loaded

    return start, read_back


def copying_saver(job, tensors):
    """One copy of the state, into memory that has been used before."""
    copies = blank_state(job.scale)

    def start(step):
        for name, tensor in tensors.items():
            copies[name].copy_(tensor)
        return partial(time.sleep, ALONE_SECONDS)

    return start, lambda: copies


SAVERS = {KEELFS: keelfs_saver, "connector": connector_saver, "one-copy": copying_saver}

ROWS = [
    Row(
        "checkpoint-stall",
        lambda scale: (
            f"The stall of a {megabytes(scale)} checkpoint that is saved in the background"
        ),
        {name: partial(stall, saver) for name, saver in SAVERS.items()},
        expect=model,
        observe=lambda job, read_back: read_back(),
        bytes_moved=partial(scaled, MODEL_BYTES),
        targets=[
            Faster("connector", 2),
            Faster("one-copy", 1 / 1.5),
            AtMost("memory", lambda scale: 1.15 * MODEL_BYTES * scale),
        ],
        max_scale=4,
    ),
]
