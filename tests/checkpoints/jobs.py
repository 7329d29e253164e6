"""Runs gloo jobs. It imports torch once, and forks the ranks of each job from that.

A line of input is `[job, ranks, seconds, *arguments]`. All ranks are killed that many seconds after
the first step, unless it is null. The answer is a line with each rank's exit status.
"""

import errno
import json
import multiprocessing
import os
import random
import sys
import tempfile
import time

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch.distributed._shard import sharded_tensor
from torch.distributed._shard.sharding_spec import ChunkShardingSpec
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor, init_device_mesh

import keelfs
from keelfs.tensors import Checkpoints
from tests.checkpoints.support import same

STEPS = 24
WHOLE = {
    "rows": torch.arange(3_000_000.0).reshape(1000, 3000),
    "one row": torch.ones(1, 5),
    "columns": torch.arange(70).reshape(7, 10).bfloat16(),
    "replicated": torch.arange(5),
}
PLACEMENTS = {"columns": Shard(1), "replicated": Replicate()}
SHARED = torch.arange(500_000.0)

fork = multiprocessing.get_context("fork")


def train(rank, ranks, url, log):
    """Every source of randomness and every part of the state decides the next loss."""
    torch.manual_seed(0)
    layers = torch.nn.Linear(64, 64), torch.nn.Dropout(), torch.nn.Linear(64, 64)
    model = torch.nn.Sequential(*layers, torch.nn.BatchNorm1d(64))
    model[2].weight = model[0].weight
    if ranks > 1:
        fully_shard(model)
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [5, 15], 0.5)
    torch.manual_seed(rank + 1)
    python, numpy = random.Random(rank), np.random.default_rng(rank)
    parts = {"model": model, "optimizer": optimizer, "scheduler": scheduler}

    def current():
        randoms = torch.get_rng_state(), python.getstate(), numpy.bit_generator.state
        return {name: part.state_dict() for name, part in parts.items()} | {"random": randoms}

    saved = Checkpoints(url, keep=2)
    if (done := saved.latest()) is not None:
        state = saved.load(done, into=current() if ranks > 1 else None)
        for name, part in parts.items():
            part.load_state_dict(state[name])
        torch.set_rng_state(state["random"][0])
        python.setstate(state["random"][1])
        numpy.bit_generator.state = state["random"][2]
    for step in range((done or 0) + 1, STEPS + 1):
        optimizer.zero_grad()
        loss = (model(torch.randn(8, 64) * python.random()) - numpy.random()).square().mean()
        loss.backward()
        optimizer.step()
        scheduler.step()
        with open(log, "a") as file:
            file.write(f"{rank} {step} {loss.item()!r}\n")
        saved.save(step, current(), wait=False)
        started.send(None)


def spread(ranks, factor):
    mesh = init_device_mesh("cpu", (ranks,))
    return {
        name: distribute_tensor(tensor * factor, mesh, [PLACEMENTS.get(name, Shard(0))])
        for name, tensor in WHOLE.items()
    }


def own_state(rank):
    return {
        "a own": torch.full((1000,), float(rank)),
        "b shared": SHARED,
        "c own": np.full(3, rank, "f4"),
        "flag": [1, True][rank % 2],
        f"stage {rank}": torch.full((2,), rank),
    }


def legacy(ranks, factor):
    spec = ChunkShardingSpec(0, [f"rank:{rank}/cpu" for rank in range(ranks)])
    return sharded_tensor.full(spec, (6, 2), 3.0 * factor)


def save_parts(rank, ranks, url):
    state = {"spread": spread(ranks, 1), "legacy": legacy(ranks, 1), "own": own_state(rank)}
    state["tied"] = {name: tensor.detach() for name, tensor in state["spread"].items()}
    saved = Checkpoints(url)
    saved.save(1, state)
    saved.save(2, state, wait=False)
    state["spread"]["rows"].zero_()
    for step in 1, 2:
        loaded = saved.load(step)
        same(dict(sorted(loaded["own"].items())), dict(sorted(own_state(rank).items())))
        same(loaded["spread"], WHOLE)


def load_parts(rank, ranks, url):
    state = {"spread": spread(ranks, 0), "legacy": legacy(ranks, 0)}
    state["tied"] = {"columns": torch.zeros_like(WHOLE["columns"])}
    shared = distribute_tensor(SHARED * 0, state["spread"]["rows"].device_mesh, [Shard(0)])
    state["own"] = {"b shared": shared, "stage 1": torch.zeros(2, dtype=torch.int64)}
    Checkpoints(url).load(into=state)
    same({name: tensor.full_tensor() for name, tensor in state["spread"].items()}, WHOLE)
    same(state["tied"]["columns"], WHOLE["columns"])
    assert isinstance(state["tied"]["rows"], DTensor)
    same(state["tied"]["rows"].to_local(), state["spread"]["rows"].to_local())
    assert state["legacy"].local_tensor().unique().tolist() == [3]
    same(state["own"].pop("b shared").full_tensor(), SHARED)
    same(state["own"].pop("stage 1"), torch.full((2,), 1))
    same(state["own"], {name: own_state(rank % 2)[name] for name in ("a own", "c own", "flag")})


def fail_on_one_rank(rank, ranks, url, elsewhere):
    client = keelfs.Client()
    saved = Checkpoints(url, client=client)
    with pytest.raises(TypeError, match=r"(?s)state\['a'\] cannot be stored.*rank 1"):
        saved.save(1, {"a": print if rank else 1}, wait=False)
    with pytest.raises(ValueError, match=r"different steps: \[0, 1\]"):
        saved.save(rank, {})
    with pytest.raises(FileNotFoundError, match="must reach the same storage"):
        Checkpoints(f"{elsewhere}/{rank}").save(1, own_state(rank))

    def refuse(*arguments, **options):
        raise OSError(errno.ENOSPC, "injected fault")

    with pytest.MonkeyPatch.context() as patch:
        if rank:
            patch.setattr(client, "write_bytes", refuse)
        saved.save(1, own_state(rank), wait=False)
        with pytest.raises(OSError, match=r"(?s)injected fault.*rank 1"):
            saved.wait()
    saved.save(2, own_state(rank), wait=False)  # the job ends with this under way


def lose_a_rank(rank, ranks, url):
    client = keelfs.Client()
    if rank:
        client.write_bytes = lambda *arguments, **options: os._exit(0)
    saved = Checkpoints(url, client=client)
    saved.save(1, own_state(rank), wait=False)
    with pytest.raises(RuntimeError, match="Connection"):
        saved.wait()
    os._exit(0)


def be_rank(job, rank, ranks, store, arguments):
    os.dup2(2, 1)
    if ranks > 1:
        dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=ranks)
    globals()[job](rank, ranks, *arguments)
    if ranks > 1:
        dist.barrier()
        dist.destroy_process_group()


if __name__ == "__main__":
    import torch._dynamo  # an optimiser's first step would import it in every rank

    import keelfs.filesystems.s3.filesystem
    import keelfs.tensors.checkpoints.sharded

    for line in sys.stdin:
        job, ranks, seconds, *arguments = json.loads(line)
        has_started, started = fork.Pipe(duplex=False)
        with tempfile.TemporaryDirectory() as directory:
            processes = [
                fork.Process(target=be_rank, args=(job, n, ranks, f"{directory}/store", arguments))
                for n in range(ranks)
            ]
            for process in processes:
                process.start()
            started.close()
            if seconds is not None:
                has_started.poll(100)
            deadline = time.monotonic() + (100 if seconds is None else seconds)
            for process in processes:
                process.join(max(deadline - time.monotonic(), 0))
            for process in processes:
                process.kill()
            for process in processes:
                process.join()
        print(json.dumps([process.exitcode for process in processes]), flush=True)
