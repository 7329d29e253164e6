"""How many requests run at once, and on how many threads."""

import json
import threading

import numpy as np
import pytest

from keelfs import tensors
from keelfs.http import limits
from tests.support.fault_fixtures import MIB, run_python
from tests.support.fault_relay import Answer

SMALL_CALLS = """
import asyncio, json, sys, psutil, keelfs
urls = [f"{sys.argv[1]}/{number}" for number in range(200)]

async def gather(call, *arguments):
    await asyncio.gather(*(call(url, *arguments) for url in urls))

counts, before = {}, psutil.Process().num_threads()
for name, work in {
    "aio.stat": lambda: asyncio.run(gather(keelfs.aio.stat)),
    "aio.read_bytes": lambda: asyncio.run(gather(keelfs.aio.read_bytes)),
    "aio.write_bytes": lambda: asyncio.run(gather(keelfs.aio.write_bytes, b"1")),
    "stat_many": lambda: keelfs.stat_many(urls, fresh=True),
    "write_many": lambda: keelfs.write_many(dict.fromkeys(urls, b"1")),
    "read_many": lambda: keelfs.read_many(urls),
}.items():
    work()
    counts[name] = psutil.Process().num_threads() - before  # an idle worker stays for seconds
print(json.dumps([counts, keelfs.stats()["retries"]]))
"""


def test_small_calls_and_their_retries_need_no_thread_each(moto_wire):
    moto_wire.relay.inject(lambda call: Answer(500), times=100)
    moto_wire.relay.always(lambda call: Answer(200, {"etag": '"v"'}, b"1"))
    output, _ = run_python(SMALL_CALLS, moto_wire.url, server=moto_wire.relay.server)
    counts, retries = json.loads(output)
    assert max(counts.values()) <= 5 and retries == 100, counts


def together(count):
    """A fault that lets requests through only once so many are waiting."""
    barrier = threading.Barrier(count, timeout=30)

    def hold(call):
        barrier.wait()
        return call.forward()

    return hold


def test_copies_on_the_server_take_no_share_of_the_memory(moto_wire):
    client, source = moto_wire.client, moto_wire.put("source", b"1")
    large = client.stat(source)._replace(size=100 * MIB)
    barrier = threading.Barrier(6, timeout=30)

    def copied(call):
        barrier.wait()
        etag = f"<ETag>{large.version}</ETag>"
        return Answer(200, body=f"<CopyObjectResult>{etag}</CopyObjectResult>".encode())

    rule = moto_wire.relay.always(copied, "CopyObject")
    client.copy_many([(large, moto_wire / name) for name in "abcdef"], overwrite=True)
    assert rule.fired == 6


def test_shards_are_saved_side_by_side(moto_wire):
    weights = {name: np.arange(200.0) for name in "abcd"}
    rule = moto_wire.relay.always(together(4), "PutObject", where=lambda call: call.size > 1600)
    url = moto_wire / "model.safetensors"
    tensors.save(url, weights, max_shard_size=1700, client=moto_wire.client)
    assert rule.fired == 4 and list(tensors.load(url, client=moto_wire.client)) == list("abcd")


@pytest.mark.parametrize(
    ("count", "round_trip", "width"), [(10, 0.03, 32), (300, 0.03, 67), (300, 0.3, 128)]
)
def test_a_batch_opens_the_connections_that_pay(count, round_trip, width):
    own = limits.Limits(128)
    own.round_trip = round_trip
    assert own.width(count) == width
    assert max(own.width(count) for _ in range(300)) == 128  # they are kept, and used again
