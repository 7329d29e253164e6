"""One rank of a gloo job: `dcp_ranks.py RANK WORLD STORE ACTION:IMPLEMENTATION:URL...`"""

import sys

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh

from keelfs.tensors.dcp import StorageReader, StorageWriter

WHOLE = {
    "rows": torch.arange(600_000.0).reshape(1000, 600),
    "columns": torch.arange(70).reshape(7, 10).bfloat16(),
    "replicated": torch.arange(5),
}
PLACEMENTS = {"rows": Shard(0), "columns": Shard(1), "replicated": Replicate()}


def main(rank, world, store, *steps):
    dist.init_process_group("gloo", f"file://{store}", rank=int(rank), world_size=int(world))
    mesh = init_device_mesh("cpu", (int(world),))
    for action, implementation, url in (step.split(":", 2) for step in steps):
        ours, factor = implementation == "keelfs", int(action == "save")
        state = {
            name: distribute_tensor(tensor * factor, mesh, [PLACEMENTS[name]])
            for name, tensor in WHOLE.items()
        } | {"step": 12 * factor}
        if action == "save":
            dcp.save(state, storage_writer=(StorageWriter if ours else dcp.FileSystemWriter)(url))
        else:
            dcp.load(state, storage_reader=(StorageReader if ours else dcp.FileSystemReader)(url))
            assert state["step"] == 12
            for name, tensor in WHOLE.items():
                assert torch.equal(state[name].full_tensor(), tensor), name
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
