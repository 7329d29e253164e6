"""With the real DataLoader, StatefulDataLoader and webdataset."""

import io
import itertools
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
import webdataset
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from keelfs.data import Files, FormatError, Stream
from keelfs.tensors import RecordFile
from tests.data.support import label, write_shards

pytestmark = [
    pytest.mark.filterwarnings("ignore:This DataLoader will create"),  # more workers than cores
    pytest.mark.filterwarnings("ignore:'set_vital' is deprecated"),  # torchdata calls it
]


def flat(lists):
    return list(itertools.chain.from_iterable(lists))


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # webdataset leaves its files open
@pytest.mark.parametrize("suffix", [".tar", ".tar.gz"])
def test_the_samples_that_webdataset_gives(tmp_path, suffix):
    keys = ["plain", "a.b/c", "./dot", "größe/猫", "with space", "d" * 120 + "/" + "k" * 90]
    with webdataset.ShardWriter(f"{tmp_path}/%02d{suffix}", maxcount=4, verbose=0) as writer:
        for number, key in enumerate(keys * 2):
            sample = {"__key__": key, "cls": number, "json": {"n": number}, "txt": "é" * number}
            sample |= {"seg.npy": np.arange(number * 300)} if number % 2 else {"JPG": b""}
            writer.write(sample)
    pattern = f"{tmp_path}/{{00..02}}{suffix}"
    theirs = list(webdataset.WebDataset(pattern, shardshuffle=False))
    for sample in theirs:
        del sample["__url__"], sample["__local_path__"]
    assert len(theirs) == 12 and list(Stream(pattern)) == theirs


def test_map_style_data_sets_in_forked_workers(minio_place):
    everything = flat(write_shards(minio_place, ".tfrecord", [9, 0, 30, 5]))
    contents = flat(write_shards(minio_place, ".bin", [1] * 10))
    files = Files(minio_place / "*.bin", client=minio_place.client)
    with RecordFile(minio_place / "*.tfrecord", client=minio_place.client) as records:
        for dataset, expected in (files, contents), (records, everything):
            loader = DataLoader(dataset, 4, shuffle=True, num_workers=2)
            assert sorted(flat(loader)) == sorted(expected)


def test_persistent_workers_follow_set_epoch(minio_place):
    everything = flat(write_shards(minio_place, ".tar", [10] * 3))
    stream = Stream(minio_place.url, shuffle=0, transform=label, client=minio_place.client)
    loader, orders = DataLoader(stream, 4, num_workers=2, persistent_workers=True), []
    for epoch in 0, 1, 0:
        stream.set_epoch(epoch)
        orders.append(flat(loader))
        assert sorted(orders[-1]) == everything
    assert orders[0] == orders[2] != orders[1]
    with pytest.raises(RuntimeError, match="StatefulDataLoader"):
        stream.state_dict()


def test_a_workers_error_keeps_its_kind(tmp_path):
    (tmp_path / "a.tar").write_bytes(b"?" * 2000)
    with pytest.raises(FormatError, match=r"a\.tar: not a tar"):
        list(DataLoader(Stream(tmp_path), num_workers=1))


@pytest.mark.parametrize("workers", [0, 2])
def test_a_stateful_loader_resumes(posix_place, workers):
    write_shards(posix_place, ".tar", [11, 2, 6])

    def loader(epoch, state=None):
        stream = Stream(posix_place.url, shuffle=1, transform=label, shuffle_bytes=15_000)
        made = StatefulDataLoader(stream, 3, num_workers=workers)
        if state:
            made.load_state_dict(torch.load(io.BytesIO(state)))
        stream.set_epoch(epoch)
        return made

    def saved(loader):
        torch.save(loader.state_dict(), buffer := io.BytesIO())
        return buffer.getvalue()

    whole = loader(4)
    batches, states = zip(*[(batch, saved(whole)) for batch in whole], strict=True)
    for count in 1, 4, len(batches):
        assert tuple(loader(4, states[count - 1])) == batches[count:]
    assert list(loader(5, saved(whole))) == list(loader(5)) != list(batches)


RANKS = """
import sys
from keelfs import Manifest
from keelfs.data import Files, Stream
from keelfs.tensors import RecordFile

if __name__ == "__main__":
    root, rank = sys.argv[1], int(sys.argv[2])
    stream = Stream(f"{root}/*.txt", shuffle=0)  # before torch is imported
    import torch
    from torch.utils.data import ConcatDataset, DataLoader

    torch.distributed.init_process_group("gloo", f"file://{sys.argv[3]}", rank=rank, world_size=2)
    options = {"num_workers": 1, "multiprocessing_context": ["fork", "spawn"][rank]}
    loader = DataLoader(stream, None, persistent_workers=True, collate_fn=bytes, **options)
    for epoch in range(2):
        stream.set_epoch(epoch)
        print(*map(bytes.decode, loader))
    with RecordFile(f"{root}/*.tfrecord") as records:
        both = ConcatDataset([Files(Manifest.build(f"{root}/files")), records])
        print(*map(bytes.decode, DataLoader(both, None, collate_fn=bytes, **options)))
    torch.distributed.destroy_process_group()
"""


def test_two_ranks_with_forked_and_spawned_workers(minio_place, tmp_path):
    everything = flat(write_shards(minio_place, ".txt", [10] * 3))
    others = [b"a", b"b"]
    minio_place.client.write_many({minio_place / f"files/{each[0]}": each for each in others})
    others += flat(write_shards(minio_place, ".tfrecord", [2, 3]))
    (tmp_path / "ranks.py").write_text(RANKS)
    environ = os.environ | minio_place.server.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    ranks = [
        subprocess.Popen(
            [sys.executable, tmp_path / "ranks.py", minio_place.url, rank, tmp_path / "store"],
            stdout=subprocess.PIPE,
            env=environ,
        )
        for rank in "01"
    ]
    try:
        forked, spawned = (rank.communicate(timeout=200)[0].splitlines() for rank in ranks)
    finally:
        for rank in ranks:
            rank.kill()
    assert [rank.returncode for rank in ranks] == [0, 0]
    for epoch in 0, 1:
        assert sorted(forked[epoch].split() + spawned[epoch].split()) == everything
    assert spawned[0] != spawned[1] and forked[2].split() == spawned[2].split() == others
