"""The libraries that people use, through fsspec, on MinIO."""

import os
import subprocess
import sys

import dask.dataframe
import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet
import pytest
import torch
import xarray as xr
import zarr

from keelfs import tasks


@pytest.fixture
def frame():
    numbers = np.arange(3000)
    return pd.DataFrame({"n": numbers, "x": numbers / 4, "group": numbers % 3})


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.csv.zip"])
def test_pandas_csv(minio, frame, name):
    frame.to_csv(minio.url(name), index=False, storage_options=minio.options)
    assert pd.read_csv(minio.url(name), storage_options=minio.options).equals(frame)


class Unprintable:
    def __str__(self):
        raise KeyError


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.csv.zip"])
def test_a_to_csv_that_fails_halfway_leaves_the_old_file(face, name):
    face.fill(name)
    broken = pd.DataFrame({"a": ["text" * 100] * 5000 + [Unprintable()]})
    with pytest.warns(RuntimeWarning, match="was not written"), pytest.raises(KeyError):
        broken.to_csv(face.url(name), chunksize=100, storage_options=face.options)
    assert (face.files(), face.read(name)) == ([name], name.encode())


def test_pandas_parquet(minio, frame):
    options = {"storage_options": minio.options}
    frame.to_parquet(minio.url("a.parquet"), **options)
    assert pd.read_parquet(minio.url("a.parquet"), **options).equals(frame)
    frame.to_parquet(minio.url("parts"), partition_cols=["group"], **options)
    part = pd.read_parquet(minio.url("parts"), filters=[("group", "==", 1)], **options)
    assert list(part["n"]) == list(range(1, 3000, 3))


@pytest.fixture
def wide(minio):
    random = np.random.default_rng(0)
    table = pa.table({f"c{index}": random.random(80_000) for index in range(40)})
    with minio.place.client.open(minio.place / "wide", "wb") as file:
        pa.parquet.write_table(table, file, row_group_size=10_000, use_dictionary=["c3"])
    return table


def test_two_parquet_columns_of_forty_fetch_little_more_than_their_bytes(minio, wide):
    before = minio.fs.client.stats()["bytes_read"]
    read = pa.parquet.read_table(minio / "wide", columns=["c3", "c27"], filesystem=minio.fs)
    assert read.equals(wide.select(["c3", "c27"]))
    assert minio.fs.client.stats()["bytes_read"] - before < 1.5 * read.nbytes


@pytest.mark.parametrize("native", [False, True])
def test_parquet_columns_are_fetched_ahead_once_a_second_row_group_is_read(minio, wide, native):
    def requests_to_read(groups):
        before = minio.fs.client.stats()["requests"]
        for group in groups:
            part = parquet.read_row_group(group, columns=["c3", "c27"])
            assert part.equals(wide.select(["c3", "c27"]).slice(group * 10_000, 10_000))
        tasks.gather((file if native else file.stream).prefetcher.jobs).result()
        return minio.fs.client.stats()["requests"] - before

    opener = minio.fs.client if native else minio.fs
    with opener.open(minio.place / "wide", "rb") as file:
        parquet = pa.parquet.ParquetFile(file)
        assert requests_to_read([1]) == 2
        assert requests_to_read([2]) == 12
        assert requests_to_read(range(3, 8)) == 0


def test_a_file_that_only_starts_like_parquet_reads_as_any_other(minio):
    data = b"PAR1" + np.random.default_rng(0).bytes(2 << 20)
    minio.fs.pipe(minio / "a", data)
    with minio.fs.open(minio / "a") as file:
        for start in (1 << 20, 5, 1 << 19, len(data) - 100):
            file.seek(start)
            assert file.read(5000) + file.read(10) == data[start : start + 5010]


def test_pyarrow_datasets(minio, frame):
    table, where = pa.Table.from_pandas(frame), {"filesystem": minio.fs, "format": "parquet"}
    for _ in range(2):
        pa.dataset.write_dataset(
            table,
            minio / "set",
            partitioning=["group"],
            partitioning_flavor="hive",
            existing_data_behavior="delete_matching",
            **where,
        )
    dataset = pa.dataset.dataset(minio / "set", partitioning="hive", **where)
    assert len(dataset.files) == 3
    assert dataset.to_table(filter=pa.dataset.field("group") == 2)["n"].to_pylist() == list(
        range(2, 3000, 3)
    )
    described = dataset.filesystem.get_file_info(dataset.files[0])
    assert described.mtime == minio.fs.modified(dataset.files[0])


def test_dask(minio, frame):
    options = {"storage_options": minio.options}
    parts = dask.dataframe.from_pandas(frame, 3)
    parts.to_csv(minio.url("csv/*.csv"), index=False, **options)
    parts.to_parquet(minio.url("parquet"), **options)
    for read in (
        dask.dataframe.read_csv(minio.url("csv/*.csv"), blocksize=5000, **options),
        dask.dataframe.read_parquet(minio.url("parquet"), **options),
    ):
        assert read.compute().reset_index(drop=True).equals(frame)


@pytest.mark.parametrize("shards", [None, (32, 32)])
@pytest.mark.parametrize("name", ["array", ""])
def test_zarr(minio, shards, name):
    url, options = minio.url(name), {"storage_options": minio.options}
    data = np.arange(64 * 64).reshape(64, 64)
    for _ in range(2):
        array = zarr.create_array(
            url,
            shape=(96, 64),
            dtype=int,
            chunks=(16, 16),
            shards=shards,
            overwrite=True,
            **options,
        )
        array[:64] = data
    array[20:22, 3] = data[20:22, 3] = -1
    read = zarr.open_array(url, mode="r", **options)
    assert np.array_equal(read[:64], data)
    assert np.array_equal(read[17:23, 2:40], data[17:23, 2:40])
    assert not read[64:].any()
    assert np.array_equal(zarr.open_array(minio.fs.get_mapper(minio / name))[:64], data)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_xarray(minio):
    # xarray takes a URL whose scheme holds a "+" for a local path.
    store = minio.fs.get_mapper(minio / "x.zarr")
    values = np.arange(120.0).reshape(12, 10)
    dataset = xr.Dataset({"v": (("t", "x"), values)}, coords={"t": np.arange(12)})
    dataset.isel(t=slice(8)).chunk(t=4).to_zarr(store, mode="w")
    dataset.isel(t=slice(8, 12)).to_zarr(store, append_dim="t")
    for consolidated in (True, False):
        xr.testing.assert_identical(xr.open_zarr(store, consolidated=consolidated).load(), dataset)


def test_torch(minio):
    state = {"weight": torch.arange(3_000_000.0), "step": 7}
    with minio.fs.transaction, minio.fs.open(minio / "model.pt", "wb") as file:
        torch.save(state, file)
    with (
        pytest.warns(RuntimeWarning, match="was not written"),
        pytest.raises(Exception, match=r"pickle|local object"),
        fsspec.open(minio.url("model.pt"), "wb", **minio.options) as file,
    ):
        torch.save({"step": lambda: 8}, file)
    with fsspec.open(minio.url("model.pt"), **minio.options) as file:
        loaded = torch.load(file)
    assert loaded["step"] == 7 and torch.equal(loaded["weight"], state["weight"])


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_torchs_distributed_checkpoint(minio):
    import torch.distributed.checkpoint as dcp
    from torch.distributed.checkpoint._fsspec_filesystem import FsspecReader, FsspecWriter

    url, loaded = minio.url("step"), {"weight": torch.zeros(1000)}
    writer = FsspecWriter(url, sync_files=False, **minio.options)
    dcp.save({"weight": torch.arange(1000.0)}, storage_writer=writer)
    dcp.load(loaded, storage_reader=FsspecReader(url, **minio.options))
    assert torch.equal(loaded["weight"], torch.arange(1000.0))


def test_register_takes_s3_from_an_s3fs_that_is_in_use(minio):
    script = f"""
import fsspec, pandas, xarray, keelfs.fsspec
assert type(fsspec.filesystem("s3")).__module__ == "s3fs.core"
keelfs.fsspec.register("s3")
pandas.DataFrame({{"a": [1]}}).to_csv("{minio.place / "a.csv"}", index=False)
assert keelfs.stats()["bytes_written"] == 4
xarray.Dataset({{"v": ("t", [1, 2])}}).to_zarr("{minio.place / "x.zarr"}", consolidated=False)
assert xarray.open_zarr("{minio.place / "x.zarr"}", consolidated=False)["v"].sum() == 3
assert keelfs.stats()["bytes_read"] > 0
"""
    environ = os.environ | minio.place.server.environ
    subprocess.run([sys.executable, "-c", script], env=environ, check=True)
    assert minio.read("a.csv") == b"a\n1\n"
