import contextlib
import dataclasses
import itertools
import os
import pickle
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.api import CheckpointException

import keelfs
from keelfs.tensors import FormatError
from keelfs.tensors.dcp import StorageReader, StorageWriter
from keelfs.tensors.models import publishing
from tests.support.fault_relay import Hangup
from tests.tensors.support import Faults, few_descriptors, refuse_conditions, traffic

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


def state(value):
    base = torch.arange(12.0).reshape(3, 4) * value
    return {
        "model": {"w": base, "view": base[1:, ::2], "transposed": base.T.clone()},
        "scalar": torch.tensor(value),
        "empty": torch.empty(0, 2),
        "note": f"save {value}",
    }


def save(place, value, **options):
    dcp.save(state(value), storage_writer=StorageWriter(place.url, client=place.client), **options)


def loaded_value(reader):
    loaded = state(0)
    dcp.load(loaded, storage_reader=reader)
    expected = state(int(loaded["scalar"]))
    assert loaded.pop("note") == expected.pop("note")
    torch.testing.assert_close(loaded, expected, rtol=0, atol=0)
    return int(loaded["scalar"])


def load(place):
    return loaded_value(StorageReader(place.url, client=place.client))


def cause(caught):
    return caught.value.failures[0][0]


def run_job(tmp_path, world, environ, *steps):
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    environ = os.environ | environ | {"GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"}
    script, store = Path(__file__).with_name("dcp_ranks.py"), tmp_path / f"store{world}"
    ranks = [
        subprocess.Popen(
            [sys.executable, script, str(rank), str(world), store, *steps], env=environ
        )
        for rank in range(world)
    ]
    try:
        assert [rank.wait(200) for rank in ranks] == [0] * world
    finally:
        for rank in ranks:
            rank.kill()


def test_two_ranks_save_and_three_load(tmp_path, minio_place):
    ours, theirs, remote = tmp_path / "ours", tmp_path / "theirs", minio_place / "step-1"
    environ = minio_place.server.environ
    saves = [f"save:keelfs:{ours}", f"save:torch:{theirs}", *[f"save:keelfs:{remote}"] * 2]
    run_job(tmp_path, 2, environ, *saves)
    assert len(minio_place.client.listdir(remote)) == 3
    loads = [f"load:torch:{ours}", f"load:keelfs:{theirs}", f"load:keelfs:{remote}"]
    run_job(tmp_path, 3, environ, *loads)


def test_a_save_replaces_the_earlier_one_and_nothing_else(place):
    place.client.write_bytes(place / "other.distcp", b"keep")
    for value in 1, 2:
        save(place, value)
        assert load(place) == value
    assert len(place.client.listdir(place.url)) == 3


def test_saves_with_a_cached_plan_and_one_writer(place):
    class Caching(dcp.DefaultSavePlanner):
        pass

    Caching.__name__ = place.url  # torch keeps plans for good, under this name
    writer, save_ids = StorageWriter(place.url, client=place.client), set()
    for value in 1, 2, 3:
        dcp.save(state(value), storage_writer=writer, planner=Caching(enable_plan_caching=True))
        assert load(place) == value and len(place.client.listdir(place.url)) == 2
        reader = StorageReader(place.url, client=place.client)
        save_ids.add(reader.read_metadata().storage_meta.save_id)
    assert len(save_ids) == 3


def test_finishing_twice_keeps_the_data(memory_place):
    class Retrying(StorageWriter):
        def finish(self, metadata, results):
            for _ in range(2):
                super().finish(metadata, results)

    dcp.save(state(1), storage_writer=Retrying(memory_place.url))
    assert load(memory_place) == 1


def test_a_load_that_a_save_overtakes(place):
    class Overtaken(StorageReader):
        def read_data(self, plan, planner):
            save(place, 2)
            return super().read_data(plan, planner)

    save(place, 1)
    with pytest.raises(CheckpointException) as caught:
        loaded_value(Overtaken(place.url, client=place.client))
    assert isinstance(cause(caught), keelfs.FileChangedError) and load(place) == 2


@pytest.mark.parametrize("conditions", [True, False])
def test_saves_at_once_leave_one_whole_checkpoint(place, monkeypatch, conditions):
    if not conditions:
        refuse_conditions(monkeypatch, place)
    together = threading.Barrier(4)

    class Racing(StorageWriter):
        def finish(self, metadata, results):
            together.wait(30)
            super().finish(metadata, results)

    def attempt(value):
        try:
            dcp.save(state(value), storage_writer=Racing(place.url, client=place.client))
        except CheckpointException as error:
            assert isinstance(error.failures[0][0], keelfs.FileChangedError)
            return None
        return value

    with ThreadPoolExecutor(4) as pool:
        for first in range(0, 12, 4):
            winners = list(pool.map(attempt, range(first, first + 4)))
            assert load(place) in winners
            assert len(place.client.listdir(place.url)) == 2


def test_publishing_takes_one_request(moto_place):
    class Counting(StorageWriter):
        def finish(self, metadata, results):
            with traffic(moto_place.client) as used:
                super().finish(metadata, results)
            requests.append(used["requests"])

    requests = []
    dcp.save(state(1), storage_writer=Counting(moto_place.url, client=moto_place.client))
    assert requests == [1] and load(moto_place) == 1


def test_a_save_replaces_one_that_finished_during_its_upload(place):
    class Slow(StorageWriter):
        def finish(self, metadata, results):
            save(place, 1)
            super().finish(metadata, results)

    dcp.save(state(2), storage_writer=Slow(place.url, client=place.client))
    assert load(place) == 2 and len(place.client.listdir(place.url)) == 2


def test_a_save_that_was_overtaken_unawares_does_not_publish_again(moto_wire, no_backoff):
    """The rival has removed its data."""

    def overtaken_and_lost(call):
        call.forward()
        dcp.save(state(2), storage_writer=StorageWriter(url, client=moto_wire.new_client()))
        raise Hangup

    url = moto_wire / "step"
    moto_wire.relay.inject(
        overtaken_and_lost, "PutObject", where=lambda call: call.key.endswith("/.metadata")
    )
    with contextlib.suppress(CheckpointException):
        dcp.save(state(1), storage_writer=StorageWriter(url, client=moto_wire.client))
    assert loaded_value(StorageReader(url, client=moto_wire.new_client())) == 2


def test_without_versions_a_save_during_the_upload_leaves_no_data(memory_place, monkeypatch):
    class Slow(StorageWriter):
        def finish(self, metadata, results):
            save(place, 1)
            super().finish(metadata, results)

    place, find = memory_place, publishing.find
    monkeypatch.setattr(publishing, "find", lambda *given: find(*given)._replace(version=None))
    save(place, 0)
    dcp.save(state(2), storage_writer=Slow(place.url, client=place.client))
    assert load(place) == 2 and len(place.client.listdir(place.url)) == 2


def test_linked_metadata_is_replaced(tmp_path):
    dcp.save(state(1), storage_writer=StorageWriter(tmp_path / "blobs"))
    (tmp_path / "step").mkdir()
    for blob in (tmp_path / "blobs").iterdir():
        (tmp_path / "step" / blob.name).symlink_to(blob)
    dcp.save(state(2), storage_writer=StorageWriter(tmp_path / "step"))
    assert [loaded_value(StorageReader(tmp_path / name)) for name in ("blobs", "step")] == [1, 2]


def test_more_files_than_descriptors(tmp_path):
    saved = {f"t{n}": torch.tensor([n]) for n in range(300)}
    writer = dcp.FileSystemWriter(tmp_path, single_file_per_rank=False, sync_files=False)
    dcp.save(saved, storage_writer=writer)
    loaded = {name: torch.tensor([-1]) for name in saved}
    with few_descriptors():
        dcp.load(loaded, storage_reader=StorageReader(tmp_path))
    assert loaded == saved


def test_compatible_with_torchs_own(posix_place):
    writer = dcp.FileSystemWriter(posix_place.url, single_file_per_rank=False)
    dcp.save(state(1), storage_writer=writer)
    assert load(posix_place) == 1
    save(posix_place, 2)
    assert loaded_value(dcp.FileSystemReader(posix_place.url)) == 2
    assert len(os.listdir(posix_place.url)) == 2


def test_metadata_of_torch_2_2_and_with_saved_plans(tmp_path):
    from torch.distributed._shard.sharded_tensor.metadata import TensorProperties

    class Keeping(dcp.FileSystemWriter):
        def prepare_global_plan(self, plans):
            self.plans = super().prepare_global_plan(plans)
            return self.plans

    dcp.save(state(1), storage_writer=(writer := Keeping(tmp_path)))
    metadata = pickle.loads((tmp_path / ".metadata").read_bytes())
    del metadata.storage_meta, metadata.version
    for stored in metadata.state_dict_metadata.values():
        if hasattr(stored, "properties"):
            stored.properties = TensorProperties(stored.properties.dtype)
    metadata.all_local_plans = writer.plans
    (tmp_path / ".metadata").write_bytes(pickle.dumps(metadata))
    assert loaded_value(StorageReader(tmp_path)) == 1


def test_an_item_that_only_torch_can_decode(memory_place):
    loaded = {"z": torch.zeros(1, dtype=torch.complex64)}
    dcp.save({"z": torch.tensor([2j]).conj()}, storage_writer=StorageWriter(memory_place.url))
    dcp.load(loaded, storage_reader=StorageReader(memory_place.url))
    assert loaded["z"].item() == -2j


def test_async_save_and_checkpoint_id(memory_place):
    writer = StorageWriter("memory://unused")
    dcp.async_save(state(3), checkpoint_id=memory_place.url, storage_writer=writer).result()
    assert load(memory_place) == 3
    assert StorageWriter.validate_checkpoint_id("s3://bucket/step")
    assert StorageReader.validate_checkpoint_id("gs://bucket/step")
    assert not StorageReader.validate_checkpoint_id("nothing://step")


def test_ranks_that_save_on_their_own(posix_place):
    save(posix_place, 1)
    save(posix_place, 2, use_collectives=False)
    assert load(posix_place) == loaded_value(dcp.FileSystemReader(posix_place.url)) == 2
    assert len(os.listdir(posix_place.url)) == 2


def test_refusing_to_overwrite(posix_place):
    dcp.save(state(1), storage_writer=StorageWriter(posix_place.url, overwrite=False))
    with pytest.raises(CheckpointException) as caught:
        dcp.save(state(2), storage_writer=StorageWriter(posix_place.url, overwrite=False))
    assert isinstance(cause(caught), FileExistsError) and load(posix_place) == 1


@pytest.mark.filterwarnings("ignore:The checkpoint is saved")
@pytest.mark.parametrize("kind", ["before", "after", "crash"])
def test_a_fault_at_any_step_leaves_one_whole_checkpoint(memory_place, kind):
    outcomes = set()
    for step in itertools.count():
        save(memory_place, 1)
        with pytest.MonkeyPatch.context() as patch:
            faults = Faults(patch, memory_place.client.backend(memory_place.url), step, kind)
            try:
                save(memory_place, 2)
                failed = False
            except CheckpointException:
                failed = True
        outcomes.add((load(memory_place), failed))
        if not faults.struck:
            break
    assert outcomes - {(2, True)} == {(1, True), (2, False)}


def test_a_rank_fetches_only_its_rows(moto_place):
    client, whole = moto_place.client, torch.arange(2.0**22).reshape(1024, -1)
    dcp.save({"w": whole}, storage_writer=StorageWriter(moto_place.url, client=client))

    class Rows(dcp.DefaultLoadPlanner):
        def create_local_plan(self):
            part = dcp.ChunkStorageMetadata(torch.Size([512, 0]), torch.Size([128, 4096]))
            stored = self.metadata.state_dict_metadata["w"]
            items = dcp.planner_helpers.create_read_items_for_chunk_list("w", stored, [part])
            return dcp.LoadPlan(items)

        def lookup_tensor(self, index):
            return self.state_dict["w"]

    part = {"w": torch.empty(128, 4096)}
    with traffic(client) as used:
        dcp.load(part, storage_reader=StorageReader(moto_place.url, client=client), planner=Rows())
    assert torch.equal(part["w"], whole[512:640])
    assert used["bytes_read"] < whole.nbytes / 8 + 400_000


def test_ranks_that_saw_different_saves_refuse_to_load(posix_place):
    plans = []
    for value in 1, 2:
        save(posix_place, value)
        reader = StorageReader(posix_place.url)
        reader.set_up_storage_reader(reader.read_metadata(), False)
        plans.append(reader.prepare_local_plan(dcp.LoadPlan([])))
    with pytest.raises(keelfs.FileChangedError):
        reader.prepare_global_plan(plans)


def test_code_in_the_metadata_never_runs(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / ".metadata").write_bytes(pickle.dumps(Payload()))
    with pytest.raises(FormatError, match=r"\.metadata: .*mkdir.*not allowed"):
        StorageReader(tmp_path).read_metadata()
    dcp.save(state(1), storage_writer=StorageWriter(tmp_path))
    assert not (tmp_path / "ran").exists()


def test_the_metadata_cannot_lead_outside_the_directory(tmp_path):
    dcp.save(state(1), storage_writer=StorageWriter(directory := tmp_path / "step"))
    metadata = StorageReader(directory).read_metadata()
    next(directory.glob("*.distcp")).rename(tmp_path / "outside.distcp")
    metadata.storage_data = {
        index: dataclasses.replace(place, relative_path="../outside.distcp")
        for index, place in metadata.storage_data.items()
    }
    (directory / ".metadata").write_bytes(pickle.dumps(metadata))
    with pytest.raises(CheckpointException, match="inside its directory"):
        loaded_value(StorageReader(directory))
    dcp.save(state(2), storage_writer=StorageWriter(directory))
    assert (tmp_path / "outside.distcp").exists()


@pytest.mark.parametrize("fault", ["truncated", "checksum"])
def test_damaged_data_is_named(posix_place, fault):
    save(posix_place, 1)
    [path] = Path(posix_place.url).glob("*.distcp")
    data = path.read_bytes()
    eleven = torch.tensor(11.0).numpy().tobytes()
    path.write_bytes(data[:-10] if fault == "truncated" else data.replace(eleven, b"oops"))
    with pytest.raises(CheckpointException) as caught:
        load(posix_place)
    assert cause(caught).filename == str(path) and fault in cause(caught).reason
