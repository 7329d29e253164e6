"""Ten minutes of checked operations under faults. SOAK_SECONDS sets another length."""

import json
import os
import statistics
from pathlib import Path

import pytest

from tests.support.fault_fixtures import MIB, run_python
from tests.support.fault_kinds import Chaos
from tests.support.fault_relay import Relay

SECONDS = float(os.environ.get("SOAK_SECONDS", 600))
# How far the last third of the run may lie above the middle one. The first fills the pools.
ALLOWED_GROWTH = {
    "heap": 8 * MIB,
    "resident": 48 * MIB,  # it swings with what the allocator keeps
    "objects": 3000,
    "threads": 4,
    "descriptors": 8,
}


@pytest.mark.soak
@pytest.mark.timeout(SECONDS + 600)
def test_memory_threads_and_descriptors_stay_flat(minio_server, tmp_path):
    buckets = [f"s3://{minio_server.new_bucket()}" for _ in range(6)]
    with Relay(minio_server, record=False) as relay:
        relay.always(Chaos(0.05, seed=4))
        job = Path(__file__).with_name("job.py")
        output, _ = run_python(
            job, SECONDS, tmp_path, *buckets, server=relay.server, timeout=SECONDS + 500
        )
    rounds = [json.loads(line) for line in output.splitlines()]
    print(*rounds, sep="\n")
    third = len(rounds) // 3
    for name, allowed in ALLOWED_GROWTH.items():
        # The upper quartile, since idle threads and connections come and go.
        middle, last = (
            statistics.quantiles([each[name] for each in part])[2]
            for part in (rounds[third:-third], rounds[-third:])
        )
        assert last - middle <= allowed, f"{name} grew from {middle} to {last}"
