"""Failures that users of other libraries have reported with tensors and records."""

import threading

import numpy as np
import pytest

from keelfs import tensors
from tests.support import fault_kinds as faults
from tests.support.fault_fixtures import MIB, content
from tests.tensors.support import allocating_under


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_network_faults_in_a_record_stream_are_not_corruption(moto_wire, no_backoff, compression):
    records = [content(20_000, seed) for seed in range(60)]
    url, client = moto_wire / "data.tfrecord", moto_wire.new_client(cache=False, max_attempts=6)
    with tensors.RecordWriter(url, compression=compression, client=client) as writer:
        for record in records:
            writer.write(record)
    rules = [
        moto_wire.relay.inject(fault, "GetObject", after=1)
        for fault in (faults.cut_body, faults.reset, faults.internal_error)
    ]
    assert list(tensors.read_records(url, compression=compression, client=client)) == records
    assert all(rule.fired for rule in rules[:2])
    moto_wire.relay.always(faults.reset, "GetObject", after=1)
    with pytest.raises(ConnectionError):
        list(tensors.read_records(url, compression=compression, client=client))


def test_saving_tensors_does_not_double_memory(tmp_path):
    arrays = {str(index): np.full(2 * MIB, index, np.float32) for index in range(8)}
    tensors.save(tmp_path / "warm.safetensors", {"a": np.zeros(1)})
    with allocating_under(16 * MIB):
        tensors.save(tmp_path / "a.safetensors", arrays)
    assert (tmp_path / "a.safetensors").stat().st_size > 64 * MIB


@pytest.mark.heavy
def test_tensors_on_network_storage_come_in_large_parallel_reads(minio_wire, no_hedges):
    arrays = {str(index): np.full(8192, index, np.float32) for index in range(512)}
    tensors.save(url := minio_wire / "a.safetensors", arrays, client=minio_wire.client)
    together = threading.Barrier(3, timeout=60)

    def wait_for_the_others(call):
        together.wait()
        return call.forward()

    def large(call):
        first, last = call.headers["range"].removeprefix("bytes=").split("-")
        return int(first) > MIB and int(last) - int(first) > MIB

    rule = minio_wire.relay.inject(wait_for_the_others, "GetObject", times=3, where=large)
    client = minio_wire.new_client(timeout=3600)
    loaded = tensors.load(url, client=client)
    assert all(np.array_equal(loaded[name], array) for name, array in arrays.items())
    assert rule.fired == 3 and client.stats()["requests"] <= 16
