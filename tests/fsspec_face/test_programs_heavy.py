"""Programs that were written for s3fs, with `s3://` URLs after `register("s3")`, on MinIO."""

import io
import zipfile

import dask.dataframe
import datasets
import fsspec
import h5py
import numpy as np
import pandas as pd
import pytest
from fsspec.registry import _registry
from upath import UPath

import keelfs
import keelfs.fsspec
from tests.support.fault_fixtures import run_python


@pytest.fixture
def options(minio, monkeypatch):
    """`storage_options` as s3fs takes them, while keelfs has its protocols."""
    for protocol in ("s3", "s3a"):
        monkeypatch.setitem(_registry, protocol, keelfs.fsspec.S3FileSystem)
    given = minio.options
    return {
        "key": given["access_key"],
        "secret": given["secret_key"],
        "client_kwargs": {"endpoint_url": given["endpoint_url"], "verify": given["ca_bundle"]},
    }


LIGHTNING = """
import sys
sys.modules["tensorflow"] = sys.modules["s3fs"] = None
import lightning, torch, keelfs.fsspec
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
keelfs.fsspec.register("s3")

class Model(lightning.LightningModule):
    def __init__(self, width=2):
        super().__init__()
        self.save_hyperparameters()
        self.layer = torch.nn.Linear(width, 1)
    def training_step(self, batch):
        self.log("loss", loss := self.layer(batch).square().mean())
        return loss
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

def fit(root, epochs, resume=None, **options):
    trainer = lightning.Trainer(
        default_root_dir=root, max_epochs=epochs, log_every_n_steps=1, accelerator="cpu",
        enable_progress_bar=False, enable_model_summary=False, **options,
    )
    model = Model(3)
    trainer.fit(model, torch.utils.data.DataLoader(torch.ones(4, 3), 2), ckpt_path=resume)
    return trainer, model

for root in (sys.argv[1] + "/plain", "keel+" + sys.argv[1] + "/keel"):
    first, _ = fit(root, 2)
    second, model = fit(root, 3, first.checkpoint_callback.best_model_path)
    loaded = Model.load_from_checkpoint(second.checkpoint_callback.best_model_path)
    assert torch.equal(loaded.layer.weight, model.layer.weight)

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
events = EventAccumulator(root + "/lightning_logs/version_1").Reload()
assert [event.step for event in events.Scalars("loss")] == [4, 5]

root = sys.argv[1] + "/csv"
for epochs, resume in [(1, None), (2, root + "/saved/last.ckpt")]:
    saving = ModelCheckpoint(root + "/saved", save_last=True)
    fit(root, epochs, resume, logger=CSVLogger(root), callbacks=[saving], profiler="simple")
"""


def test_lightning_logs_saves_and_resumes(minio):
    run_python(LIGHTNING, minio.place.url, server=minio.place.server, timeout=300)
    files = minio.files()
    for root in ("plain", "keel"):
        logs = f"{root}/lightning_logs/version_"
        assert [name for name in files if name.startswith(root) and "tfevents" not in name] == [
            f"{logs}0/hparams.yaml",
            f"{logs}1/checkpoints/epoch=2-step=6.ckpt",
            f"{logs}1/hparams.yaml",
        ]
    assert minio.read("csv/lightning_logs/version_1/hparams.yaml") == b"width: 3\n"
    rows = minio.read("csv/lightning_logs/version_1/metrics.csv").decode().split()
    assert [row.rpartition(",")[2] for row in rows] == ["step", "2", "3"]


def test_universal_pathlib(minio, options, tmp_path):
    root = UPath(minio.place / "run", **options)
    assert isinstance(root.fs, keelfs.fsspec.S3FileSystem)
    for _ in range(2):
        (root / "d").mkdir(parents=True, exist_ok=True)
    (root / "d/a.txt").write_text("a")
    with (root / "d/a.txt").open("a") as file:
        file.write("b")
    for name in ("d/a.txt", "empty"):
        (root / name).touch()
    assert (root / "d/a.txt").read_text() == "ab"
    status = (root / "d/a.txt").stat()
    assert status.st_size == 2 and status.st_mtime > 1e9
    assert [(path.name, path.is_dir()) for path in root.iterdir()] == [("d", 1), ("empty", 0)]
    assert list(root.rglob("*.txt")) == [root / "d/a.txt"]
    assert [(top.name, files) for top, _, files in root.walk()] == [
        ("run", ["empty"]),
        ("d", ["a.txt"]),
    ]
    (root / "d").copy(root / "copy")
    (root / "d").copy(UPath(tmp_path / "local"))
    assert (tmp_path / "local/a.txt").read_text() == "ab"
    (root / "d").rename(root / "moved")
    (root / "copy/a.txt").rename(root / "b.txt")
    (root / "empty").unlink()
    (root / "empty").unlink(missing_ok=True)
    assert minio.files() == ["run/b.txt", "run/moved/a.txt"]
    root.rmdir(recursive=True)
    assert not root.exists()


def test_datasets(minio, options, tmp_path, monkeypatch):
    # Its offline mode would refuse `s3://` too. Without these counts it has no call to the Hub.
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    given, rows = {"storage_options": options}, [{"n": n, "text": str(n) + "é"} for n in range(50)]
    data = datasets.Dataset.from_list(rows)
    datasets.DatasetDict(train=data).save_to_disk(
        minio.place / "saved", num_shards={"train": 2}, **given
    )
    assert datasets.load_from_disk(minio.place / "saved", **given)["train"].to_list() == rows

    data.to_parquet(minio.place / "files/a.parquet", **given)
    data.to_json(minio.place / "files/a.jsonl.gz", compression="gzip", **given)
    data.to_csv(minio.place / "files/a.csv", **given)
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as writer:
        writer.writestr("a.csv", minio.read("files/a.csv"))
    minio.fs.pipe(minio / "files/a.zip", archive.getvalue())
    given["cache_dir"] = str(tmp_path)
    for kind, name in [("parquet", "*.parquet"), ("json", "a.jsonl.gz"), ("csv", "a.zip")]:
        for streaming in (False, True):
            files = minio.place / f"files/{name}"
            read = datasets.load_dataset(kind, data_files=files, streaming=streaming, **given)
            assert list(read["train"]) == rows

    builder = datasets.load_dataset_builder("csv", data_files=minio.place / "files/a.csv", **given)
    builder.download_and_prepare(
        minio.place / "built", file_format="parquet", storage_options=options
    )
    assert minio.fs.glob(minio / "built/*.parquet") == [minio / "built/csv-train.parquet"]


def test_dask_with_partitions(minio, options):
    url, frame = minio.place / "table", pd.DataFrame({"n": range(6), "group": [0, 1] * 3})
    for how in ({"overwrite": True}, {"append": True, "ignore_divisions": True}):
        parts = dask.dataframe.from_pandas(frame, 2)
        parts.to_parquet(url, partition_on=["group"], storage_options=options, **how)
    assert dask.dataframe.read_parquet(url, storage_options=options)["n"].sum().compute() == 30


def test_h5py(minio, options):
    data, url = np.arange(1 << 20).reshape(1024, -1), minio.place / "a.h5"
    with fsspec.open(f"simplecache::{url}", "w+b", s3=options) as file, h5py.File(file, "w") as h5:
        h5.create_dataset("group/data", data=data, chunks=(64, 64)).attrs["unit"] = "m"
    fs = fsspec.filesystem("s3", **options)
    before = fs.client.stats()["bytes_read"]
    tuning = {"cache_type": "blockcache", "block_size": 1 << 23}
    with fs.open(url, **tuning) as file, h5py.File(file) as h5:
        assert np.array_equal(h5["group/data"][700:710, 3:100], data[700:710, 3:100])
        assert fs.client.stats()["bytes_read"] - before < data.nbytes / 4
        assert np.array_equal(h5["group/data"], data) and h5["group/data"].attrs["unit"] == "m"
