"""A long job: threads at work on S3, local disk and memory, in rounds.

Arguments: seconds to run, a local directory, and buckets. After each round it prints what the
process holds, as a line of JSON.
"""

import concurrent.futures
import ctypes
import gc
import json
import os
import sys
import time

import psutil

import keelfs
from tests.support.fault_workload import Workload

ROUNDS = 20

seconds, local, *buckets = sys.argv[1:]
client = keelfs.Client(cache_bytes="32MiB", timeout=1)
roots = [*buckets, local, "memory://soak"]
for root in roots:
    client.makedirs(root)
workloads = [Workload(client, root, seed) for seed, root in enumerate(roots)]
process = psutil.Process()


class MallocTotals(ctypes.Structure):
    _fields_ = (("counts", ctypes.c_size_t * 10),)


def heap_in_use():
    """What is allocated, by Python and by libcurl alike. It needs glibc."""
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = MallocTotals
    _, _, _, _, mapped, _, _, in_arenas, _, _ = mallinfo2().counts
    return mapped + in_arenas


def work(workload, until):
    steps = 0
    while time.monotonic() < until or not steps:
        workload.step()
        steps += 1
        time.sleep(0.001)  # or the local ones would crowd out the rest
    return steps


def read_in_a_child():
    if not (pid := os.fork()):
        os._exit(client.read_bytes(f"{buckets[0]}/a/0") != b"data")
    assert os.waitpid(pid, 0)[1] == 0


with concurrent.futures.ThreadPoolExecutor(len(roots)) as pool:
    for _ in range(ROUNDS):
        until = time.monotonic() + float(seconds) / ROUNDS
        steps = sum(pool.map(work, workloads, [until] * len(roots)))
        for workload, root in zip(workloads, roots, strict=True):  # the files are memory too
            client.remove_many(f"{root}/{name}" for name in workload.files)
            workload.files.clear()
        client.write_bytes(f"{buckets[0]}/a/0", b"data")
        read_in_a_child()
        client.remove(f"{buckets[0]}/a/0")
        gc.collect()
        held = {
            "steps": steps,
            "heap": heap_in_use(),
            "resident": process.memory_info().rss,
            "objects": sys.getallocatedblocks(),
            "threads": process.num_threads(),
            "descriptors": process.num_fds(),
        }
        print(json.dumps(held), flush=True)
