"""Worker processes that inherit or unpickle clients, paths and open files."""

import json
import pickle
from pathlib import Path

import boto3
import pytest

import keelfs
from tests.support.fault_fixtures import ROOT, content, run_python


@pytest.mark.heavy
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_torch_data_loader(minio_place, method):
    program = Path(__file__).with_name("loading.py")
    output, _ = run_python(program, minio_place.url, method, server=minio_place.server, timeout=280)
    assert output.splitlines() == [" ".join(map(str, range(32)))] * 2


@pytest.mark.heavy
def test_the_dask_example(minio_wire):
    example, relay = ROOT / "examples" / "dask_cluster.py", minio_wire.relay
    output, _ = run_python(example, minio_wire.url, server=relay.server, timeout=280)
    words = {"the": 16_000, "keel": 8000, "keeps": 8000, "boat": 8000, "upright": 8000}
    assert json.loads(output) == {"shards": 8, "lines in the first": 1000, "words": words}
    listed = [call.query["prefix"] for call in relay.seen("ListObjectsV2")]
    assert sum("/shards/" in prefix for prefix in listed) == 1 and minio_wire.keys() == []


@pytest.mark.heavy
def test_dask_workers_get_everything_from_the_pickles(minio_place):
    """The workers' own variables lead nowhere: the endpoint and keys are a prefix's settings."""
    program = """
        import json, os, pickle, sys, distributed, keelfs
        root, settings = sys.argv[1], json.loads(sys.argv[2])
        client = keelfs.Client()
        client.configure(root, **settings)
        client.write_bytes(f"{root}/a", b"0123456789")
        file = client.open(f"{root}/a", "rb")
        file.seek(4)

        def work(client, path, file):
            assert client.read_bytes(f"{root}/a") == path.read_bytes()
            return os.getpid(), file.read_ranges([(file.tell(), None)])[0]

        def reopen(pickled):
            try:
                pickle.loads(pickled)
            except keelfs.FileChangedError:
                return "changed"

        options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
        with distributed.LocalCluster(n_workers=2, **options) as local, local.get_client() as dask:
            path = keelfs.Path(f"{root}/a", client=client)
            results = dask.gather([
                dask.submit(work, client, path, file, workers=[worker], pure=False)
                for worker in dask.nthreads()
            ])
            pids, pieces = map(set, zip(*results))
            pickled = pickle.dumps(file)
            client.write_bytes(f"{root}/a", b"another version")
            print(len(pids - {os.getpid()}), pieces, dask.submit(reopen, pickled).result())
    """
    output, _ = run_python(program, minio_place.url, json.dumps(minio_place.settings), timeout=280)
    assert output == "2 {b'456789'} changed\n"


def test_a_new_interpreter_gets_everything_from_the_pickles(moto_place, tmp_path):
    client = keelfs.Client()
    client.configure(moto_place.url, **moto_place.settings)
    client.write_bytes(url := moto_place / "a", data := content(1000))
    with client.open(url, "rb") as file:
        file.seek(990)
        (tmp_path / "sent").write_bytes(
            pickle.dumps((client, keelfs.Path(url, client=client), file))
        )
    program = """
        import pathlib, pickle, sys
        client, path, file = pickle.loads(pathlib.Path(sys.argv[1]).read_bytes())
        print(client.stat(path).size, path.read_bytes().hex(), file.read().hex())
    """
    output, _ = run_python(program, tmp_path / "sent")
    assert output.split() == ["1000", data.hex(), data[990:].hex()]


def test_what_cannot_travel_says_so(tmp_path):
    with pytest.raises(pickle.PicklingError, match="boto3 session"):
        pickle.dumps(keelfs.Client(session=boto3.Session()))
    for mode in ("w", "wb"):
        with (
            keelfs.Client().open(tmp_path / "a", mode) as file,
            pytest.raises(TypeError, match="writing"),
        ):
            pickle.dumps(file)
