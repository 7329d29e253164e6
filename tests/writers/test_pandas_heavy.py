"""pandas's own clean-up after a failure leaves the old file."""

import gc
from functools import partial

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import keelfs
from tests.writers.faces import fsspec_url

pytestmark = pytest.mark.filterwarnings("ignore:.*was not written")


class Unwritable:
    def __str__(self):
        raise KeyError

    def __reduce__(self):
        raise KeyError


BROKEN = pd.DataFrame({"a": [f"{number:400}" for number in range(5000)] + [Unwritable()]})
GOOD = pd.DataFrame({"a": [1, 2], "b": [0.5, 1.5]})

FAILURES = {
    "csv": lambda url: BROKEN.to_csv(url, chunksize=100),
    "csv.gz": lambda url: BROKEN.to_csv(url, chunksize=100, compression="gzip"),
    "csv.tar": lambda url: BROKEN.to_csv(url, chunksize=100, compression="tar"),
    "bad option": lambda url: GOOD.to_csv(url, compression={"method": "gzip", "no": 1}),
    "pickle": BROKEN.to_pickle,
    "feather": BROKEN.to_feather,
    "stata": lambda url: GOOD.to_stata(url, time_stamp="no time"),
}
PARQUET_FAILURES = {
    "option": partial(GOOD.to_parquet, compression="no-such"),
    "type": pd.DataFrame({"a": [{}]}).to_parquet,
    "value": partial(pd.DataFrame({"a": [pd.Timestamp(1)]}).to_parquet, coerce_timestamps="ms"),
}


@pytest.mark.parametrize("name", FAILURES)
def test_a_failed_save_leaves_the_old_file(url, name):
    with pytest.raises((KeyError, TypeError, ValueError, pa.ArrowException)):
        FAILURES[name](fsspec_url(url))
    gc.collect()
    assert keelfs.read_bytes(url) == b"old"


@pytest.mark.parametrize("name", PARQUET_FAILURES)
@pytest.mark.parametrize("place", ["memory_place", "minio_place"])
def test_a_failed_parquet_save_leaves_the_old_file(request, place, name):
    # Not on local disk, where pyarrow itself deletes the path after a failure.
    place = request.getfixturevalue(place)
    place.client.write_bytes(url := place / "file", b"old")
    with pytest.raises(pa.ArrowException):
        PARQUET_FAILURES[name](fsspec_url(url), storage_options=place.settings)
    gc.collect()
    assert place.client.read_bytes(url) == b"old"


def test_a_save_while_an_exception_is_handled_is_published(url):
    try:
        raise KeyError
    except KeyError:
        GOOD.to_csv(fsspec_url(url), index=False)
        GOOD.to_parquet(fsspec_url(url + ".parquet"))
    assert pd.read_csv(fsspec_url(url)).equals(GOOD)
    assert pd.read_parquet(fsspec_url(url + ".parquet")).equals(GOOD)


def test_a_failed_append_is_kept(url):
    with pytest.raises(KeyError):
        BROKEN[-3:].to_csv(fsspec_url(url), mode="a", chunksize=1, header=False, index=False)
    assert keelfs.read_bytes(url).split() == [b"old", b"4998", b"4999"]


def test_pyarrows_writer_over_a_file(local):
    table = pa.Table.from_pandas(GOOD)
    with (
        pytest.raises(KeyError),
        pq.ParquetWriter(keelfs.Path(local).open("wb"), table.schema) as writer,
    ):
        writer.write_table(table)
        raise KeyError
    del writer
    gc.collect()
    assert keelfs.read_bytes(local) == b"old"
