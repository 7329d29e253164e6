"""DuckDB, whose threads share one reader."""

import time

import duckdb
import fsspec
import pyarrow.parquet  # noqa: F401 - with it, a remote Parquet file fetches columns ahead
import pytest

from tests.support.fault_fixtures import wired

SUMS = "select sum(a), sum(b) from read_parquet(?)"
ROWS = 500_000


def connect():
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    return duckdb.connect(config={"threads": 8, **offline})


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    path = tmp_path_factory.mktemp("duckdb") / "table.parquet"
    with connect() as database:
        rows = f"select i as a, i * 7919 % 1000003 as b from range({ROWS}) as numbers(i)"
        database.sql(f"copy ({rows}) to '{path}' (row_group_size {ROWS // 10})")
    return path.read_bytes()


def check_sums(fs, url):
    expected = sum(range(ROWS)), sum(i * 7919 % 1000003 for i in range(ROWS))
    for _ in range(5):
        fs.invalidate_cache()
        with connect() as database:
            database.register_filesystem(fs)
            assert database.execute(SUMS, [url]).fetchone() == expected


@pytest.mark.parametrize("ahead", [True, False])
def test_sums_over_a_slow_link(minio_server, table, monkeypatch, ahead):
    def delay(call):
        time.sleep(0.025)
        return call.forward()

    if not ahead:
        monkeypatch.setattr("keelfs.reading.parquet._SMALLEST_FILE", len(table) + 1)
    with wired(minio_server) as wire:
        url = wire.put("table.parquet", table)
        wire.relay.always(delay)
        check_sums(fsspec.filesystem("keel+s3", **wire.relay.server.settings), "keel+" + url)


@pytest.mark.parametrize("kind", ["local", "memory"])
def test_sums_close_by(request, table, kind):
    face = request.getfixturevalue(kind)
    face.fs.pipe(face / "table.parquet", table)
    check_sums(face.fs, face.url("table.parquet"))
