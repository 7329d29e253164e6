"""Mixed operations while a fifth of all requests fail, in every way that the relay knows."""

import concurrent.futures

import pytest

import keelfs
from tests.support.fault_fixtures import Wire
from tests.support.fault_kinds import Chaos
from tests.support.fault_relay import Relay
from tests.support.fault_workload import Workload


def run_in_chaos(server, operations, workers, seed, large_share):
    chaos = Chaos(0.2, seed)
    with Relay(server, record=False) as relay:
        relay.always(chaos)
        client = keelfs.Client(**relay.server.settings, timeout=1)
        wires = [Wire(relay, server.new_bucket()) for _ in range(workers)]

        def work(index):
            workload = Workload(client, wires[index].url, f"{seed} {index}", large_share)
            for _ in range(operations // workers):
                workload.step()
            return workload.files

        with concurrent.futures.ThreadPoolExecutor(workers) as pool:
            outcomes = list(pool.map(work, range(workers)))
    for wire, files in zip(wires, outcomes, strict=True):
        assert wire.keys() == sorted(files)
        assert all(wire.get(key) == data for key, data in files.items())
        # Where the reply that named a new upload was lost, it stays behind, but with no parts.
        assert not any(wire.uploads())
    assert 0.15 < chaos.faults.total() / chaos.requests < 0.25
    assert client.stats()["retries"] > chaos.faults.total() // 2
    return chaos


def test_a_few_operations_on_moto(moto_server, no_backoff, monkeypatch):
    monkeypatch.setattr(Chaos, "STALL_SHARE", 0)
    run_in_chaos(moto_server, 200, workers=1, seed=1, large_share=0)


@pytest.mark.heavy
@pytest.mark.timeout(900)
def test_ten_thousand_operations(minio_server):
    chaos = run_in_chaos(minio_server, 10_000, workers=16, seed=2, large_share=0.004)
    assert set(chaos.faults) == Chaos.every_fault()


@pytest.mark.soak
@pytest.mark.timeout(3600)
def test_fifty_thousand_operations_with_more_large_files(minio_server):
    run_in_chaos(minio_server, 50_000, workers=16, seed=3, large_share=0.02)
