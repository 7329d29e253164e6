"""Many small objects on S3."""

import os
from functools import partial

from benchmarks import ceiling
from benchmarks.bucket import Prefix
from benchmarks.data import KiB, noise, pieces, scaled
from benchmarks.drivers import connect, through
from benchmarks.drivers.base import THREADS, on_threads
from benchmarks.row import Fixture, Row
from benchmarks.targets import CEILING, FACES, KEELFS, Faster

SIZE = 16 * KiB
MANY, ONE_BY_ONE, STATTED, APPENDS, CACHED_STATS = 2000, 100, 20, 20, 100_000
BATCH_FACES = ("keelfs.fsspec", "keelfs.aio")


def names(count, scale):
    return [f"{index:08}" for index in range(scaled(count, scale))]


def contents(count, scale):
    return list(pieces(noise(scaled(count, scale) * SIZE), SIZE))


def files(count, scale):
    return dict(zip(names(count, scale), contents(count, scale), strict=True))


OBJECTS = Fixture("objects", lambda scale: files(MANY, scale).items())


def paths(driver, job, count):
    return [driver.path(f"{job.remote}/{name}") for name in names(count, job.scale)]


def read_many(driver, job):
    return partial(driver.read_many, paths(driver, job, MANY))


def read_many_on_wide_pool(job):
    from fsspec.config import conf

    conf["s3"] = {"config_kwargs": {"max_pool_connections": THREADS}}  # Its default is 10.
    return read_many(connect("s3fs", job), job)


def first_epoch(job):
    os.environ["KEELFS_CACHE_DIR"] = f"{job.local_scratch}/cache"
    return read_many(connect(KEELFS, job), job)


def read_each(driver, job):
    return partial(driver.read_each, paths(driver, job, ONE_BY_ONE))


def read_on_threads(driver, job):
    return partial(on_threads, driver.read, paths(driver, job, MANY), count=32)


def bare(count, size, connections, job):
    spans = [(f"{job.remote}/{name}", 0, size) for name in names(count, job.scale)]
    return ceiling.Bare(job).get(spans, connections)


def stat_six_times(driver, job):
    return partial(driver.size_each, paths(driver, job, STATTED) * 6)


def stat_many(driver, job):
    return partial(driver.size_many, paths(driver, job, MANY))


def stat_cached(driver, job):
    path = paths(driver, job, MANY)[0]
    driver.size_each([path])
    return partial(driver.size_each, [path] * scaled(CACHED_STATS, job.scale))


def stat_local(job):
    path = f"{job.local_scratch}/file"
    with open(path, "wb") as file:
        file.write(bytes(SIZE))
    repeated = [path] * scaled(CACHED_STATS, job.scale)
    return lambda: [status.st_size for status in map(os.stat, repeated)]


def write_many(driver, job):
    batch = {
        driver.path(f"{job.remote_scratch}/{name}"): bytes(data)
        for name, data in files(MANY, job.scale).items()
    }
    return partial(driver.write_many, batch)


def append(driver, job):
    first, *additions = map(bytes, pieces(log(job.scale), SIZE))
    scratch(job).put([("log", first)])
    return partial(driver.append_each, driver.path(f"{job.remote_scratch}/log"), additions)


def log(scale):
    return noise((scaled(APPENDS, scale) + 1) * SIZE)


def rmtree(driver, job):
    doomed = [(f"tree/{name[-1]}/{name}", b"x") for name in names(MANY, job.scale)]
    scratch(job).put([*doomed, ("tree-sibling", b"x")])
    return partial(driver.rmtree, driver.path(f"{job.remote_scratch}/tree"))


def scratch(job):
    return Prefix(job.remote_scratch, job.direct_endpoint)


def used(count, scale):
    return scaled(count, scale) * SIZE


ROWS = [
    Row(
        "read-many",
        lambda scale: f"Read {scaled(MANY, scale):,} objects of 16 KiB",
        through(read_many, KEELFS, *BATCH_FACES, "s3fs", "boto3", "obstore")
        | {"s3fs-pool-64": read_many_on_wide_pool, CEILING: ceiling.download_fixture},
        expect=partial(contents, MANY),
        targets=[Faster("s3fs", 10), Faster("obstore", 1.5)],
        fixture=OBJECTS,
        bytes_used=partial(used, MANY),
    ),
    Row(
        "first-epoch",
        lambda scale: f"Client CPU to read {scaled(MANY, scale):,} objects into an empty cache_dir",
        {KEELFS: first_epoch, "no-cache": through(read_many, KEELFS)[KEELFS]},
        expect=partial(contents, MANY),
        targets=[Faster("no-cache", 1 / 1.5)],
        fixture=OBJECTS,
        bytes_used=partial(used, MANY),
        metric="cpu",
    ),
    Row(
        "get-cpu",
        lambda scale: f"Client CPU for {scaled(ONE_BY_ONE, scale)} GETs of 16 KiB, one by one",
        through(read_each, KEELFS, *FACES, "s3fs", "boto3", "obstore")
        | {CEILING: partial(bare, ONE_BY_ONE, SIZE, 1)},
        expect=partial(contents, ONE_BY_ONE),
        targets=[Faster("obstore")],
        fixture=OBJECTS,
        bytes_used=partial(used, ONE_BY_ONE),
        metric="cpu",
    ),
    Row(
        "stat",
        lambda scale: f"Stat {scaled(STATTED, scale)} objects six times",
        through(stat_six_times, KEELFS, *FACES, "s3fs", "boto3", "obstore")
        | {CEILING: partial(bare, STATTED, 1, 1)},
        expect=lambda scale: [SIZE] * scaled(STATTED, scale) * 6,
        targets=[Faster("obstore", 4), Faster("s3fs", 4)],
        fixture=OBJECTS,
        max_scale=2,  # A pass over more would outlast stat_ttl on the slow link.
    ),
    Row(
        "stat-cached",
        lambda scale: f"A cached stat, {scaled(CACHED_STATS, scale):,} times",
        through(stat_cached, KEELFS, *FACES) | {"os.stat": stat_local},
        expect=lambda scale: [SIZE] * scaled(CACHED_STATS, scale),
        targets=[Faster("os.stat", 0.5)],
        fixture=OBJECTS,
    ),
    Row(
        "stat-many",
        lambda scale: f"Stat {scaled(MANY, scale):,} objects in one call",
        through(stat_many, KEELFS, *BATCH_FACES, "s3fs")
        | {CEILING: partial(bare, MANY, 1, ceiling.CONNECTIONS_FOR_SMALL)},
        expect=lambda scale: [SIZE] * scaled(MANY, scale),
        targets=[Faster("s3fs")],
        fixture=OBJECTS,
    ),
    Row(
        "threads",
        lambda scale: f"Read {scaled(MANY, scale):,} objects on 32 threads with one client",
        through(read_on_threads, KEELFS, "keelfs.fsspec", "keelfs.gfile", "keelfs.Path", "s3fs")
        | {CEILING: partial(bare, MANY, SIZE, 32)},
        expect=partial(contents, MANY),
        targets=[Faster("s3fs")],
        fixture=OBJECTS,
        bytes_used=partial(used, MANY),
    ),
    Row(
        "write-many",
        lambda scale: f"Write {scaled(MANY, scale):,} objects of 16 KiB",
        through(write_many, KEELFS, *BATCH_FACES, "s3fs")
        | {CEILING: lambda job: ceiling.upload(job, contents(MANY, job.scale))},
        expect=partial(files, MANY),
        observe=lambda job, result: scratch(job).contents(),
        targets=[Faster("s3fs")],
    ),
    Row(
        "append",
        lambda scale: f"Append 16 KiB to an object {scaled(APPENDS, scale)} times",
        through(append, KEELFS, *FACES, "s3fs"),
        expect=log,
        observe=lambda job, result: scratch(job).get("log"),
        targets=[Faster("s3fs")],
    ),
    Row(
        "rmtree",
        lambda scale: f"Remove a tree of {scaled(MANY, scale):,} objects",
        through(rmtree, KEELFS, *BATCH_FACES, "keelfs.gfile", "s3fs"),
        expect=lambda scale: ["tree-sibling"],
        observe=lambda job, result: list(scratch(job).listing()),
        targets=[Faster("s3fs")],
    ),
]
