"""Parquet and zarr through fsspec, and lines of text."""

import io
from functools import partial

from benchmarks import ceiling
from benchmarks.bucket import Prefix
from benchmarks.data import MiB, floats, in_words, noise, pieces, sample, scaled
from benchmarks.drivers import connect, through
from benchmarks.row import Fixture, Row
from benchmarks.targets import CEILING, FACES, KEELFS, Faster

TABLE_ROWS, ROW_GROUPS, COLUMNS, WANTED = 2_000_000, 8, 40, (3, 27)
CHUNKS, CHUNK_SIDE = 256, 512
TEXT, LINE, EVERY = 100 * MiB, 100, 101


def columns(indices, scale):
    return {f"c{index}": floats((scaled(TABLE_ROWS, scale),), index) for index in indices}


def parquet_files(scale):
    import pyarrow.parquet

    for name, size in (("data.parquet", scale), ("tiny.parquet", 0)):
        table, buffer = pyarrow.table(columns(range(COLUMNS), size)), io.BytesIO()
        group = -(-len(table) // ROW_GROUPS)
        pyarrow.parquet.write_table(table, buffer, row_group_size=group, use_dictionary=False)
        yield name, buffer.getbuffer()


def read_parquet(driver, job):
    from pyarrow.parquet import read_table

    read = partial(read_table, columns=list(columns(WANTED, 0)), filesystem=driver.fs)
    read(driver.path(f"{job.remote}/tiny.parquet"))
    return partial(read, driver.path(f"{job.remote}/data.parquet"))


def read_parquet_precached(job):
    from fsspec.parquet import open_parquet_file
    from pyarrow.parquet import read_table

    fs, names = connect("s3fs", job).fs, list(columns(WANTED, 0))

    def read(url):
        with open_parquet_file(url, fs=fs, columns=names, engine="pyarrow") as file:
            return read_table(file, columns=names)

    read(f"{job.remote}/tiny.parquet")
    return partial(read, f"{job.remote}/data.parquet")


def read_parquet_bare(job):
    import pyarrow.parquet

    data = Prefix(job.remote, job.direct_endpoint).get("data.parquet")
    footer = pyarrow.parquet.read_metadata(pyarrow.BufferReader(data))
    groups = map(footer.row_group, range(footer.num_row_groups))
    spans = [
        (f"{job.remote}/data.parquet", start, start + chunk.total_compressed_size)
        for group in groups
        for chunk in map(group.column, WANTED)
        for start in [chunk.data_page_offset]
    ]
    return ceiling.Bare(job).get(spans, ceiling.CONNECTIONS)


def grid(scale):
    return floats((scaled(CHUNKS, scale), CHUNK_SIDE, CHUNK_SIDE), 0)


def zarr_files(scale):
    import zarr

    store = {}
    for name, size in (("data", scale), ("tiny", 0)):
        zarr.create_array(store, name=name, data=grid(size), chunks=(1, CHUNK_SIDE, CHUNK_SIDE))
    return [(name, buffer.to_bytes()) for name, buffer in store.items()]


def read_zarr(prefix, job):
    import zarr

    def read(name):
        return zarr.open_array(f"{prefix}{job.remote}/{name}", mode="r")[...]

    read("tiny")
    return partial(read, "data")


def lines(scale):
    digits = noise(scaled(TEXT / LINE, scale) * (LINE - 1)).hex()
    return (f"{line[::2]}\n" for line in pieces(digits, 2 * (LINE - 1)))


def read_lines(driver, job):
    return partial(driver.read_lines, driver.path(f"{job.remote}/text"), EVERY)


ROWS = [
    Row(
        "parquet",
        lambda scale: f"Two of 40 Parquet columns, {scaled(TABLE_ROWS, scale):,} rows, by fsspec",
        {KEELFS: lambda job: read_parquet(connect("keelfs.fsspec", job), job)}
        | through(read_parquet, "s3fs")
        | {"s3fs-precached": read_parquet_precached, CEILING: read_parquet_bare},
        expect=partial(columns, WANTED),
        observe=lambda job, table: {name: table[name].to_numpy() for name in table.column_names},
        targets=[Faster("s3fs", 2)],
        fixture=Fixture("parquet", parquet_files),
        bytes_used=lambda scale: scaled(TABLE_ROWS, scale) * 4 * len(WANTED),
    ),
    Row(
        "zarr",
        lambda scale: f"A zarr array of {scaled(CHUNKS, scale):,} 1 MiB chunks, by fsspec",
        {KEELFS: partial(read_zarr, "keel+"), "s3fs": partial(read_zarr, "")}
        | {CEILING: ceiling.download_fixture},
        expect=grid,
        targets=[Faster("s3fs", 2)],
        fixture=Fixture("zarr", zarr_files),
        bytes_used=lambda scale: scaled(CHUNKS, scale) * MiB,
    ),
    Row(
        "lines",
        lambda scale: f"Read {in_words(TEXT * scale)} of text line by line",
        through(read_lines, KEELFS, *FACES, "s3fs") | {CEILING: ceiling.download_fixture},
        expect=lambda scale: sample(lines(scale), EVERY),
        targets=[Faster("s3fs")],
        fixture=Fixture("text", lambda scale: [("text", "".join(lines(scale)).encode())]),
        bytes_used=partial(scaled, TEXT),
    ),
]
