"""One large object on S3: whole, in steps, in pieces, and again."""

import os
import random
import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks import ceiling
from benchmarks.bucket import Prefix
from benchmarks.data import GiB, KiB, MiB, in_words, noise, pieces, sample, scaled
from benchmarks.drivers import connect, through
from benchmarks.row import Fixture, Row
from benchmarks.targets import CEILING, FACES, KEELFS, AtMost, Faster

READ, WRITE, REREAD = GiB, 512 * MiB, 100 * MiB
CACHE_BUDGET = 256 * MiB
STEP = 64 * KiB
RANDOM_READS = 24  # Each costs s3fs a block of 50 MiB.


def blob(size, scale):
    return noise(scaled(size, scale))


BLOB = Fixture("blob", lambda scale: [("blob", blob(READ, scale))])
CACHEABLE = Fixture("cacheable", lambda scale: [("blob", blob(REREAD, scale))])


def read(driver, job):
    return partial(driver.read, driver.path(f"{job.remote}/blob"))


def read_again(driver, job):
    work = read(driver, job)
    work()
    return work


def read_in_steps(driver, job):
    return partial(driver.read_in_steps, driver.path(f"{job.remote}/blob"), STEP)


def write(driver, job):
    path = driver.path(f"{job.remote_scratch}/blob")
    return partial(driver.write, path, bytes(blob(WRITE, job.scale)))


def write_in_steps(driver, job):
    path = driver.path(f"{job.remote_scratch}/blob")
    return partial(driver.write_in_steps, path, bytes(blob(WRITE, job.scale)), MiB)


def write_bare(job):
    return ceiling.upload(job, [blob(WRITE, job.scale)])


def written(job, result):
    return Prefix(job.remote_scratch, job.direct_endpoint).get("blob")


def _ranges(count, size, scale):
    starts = random.Random(0).sample(range(scaled(READ, scale) - size), count)
    return [(start, start + size) for start in starts]


def random_ranges(scale):
    return _ranges(RANDOM_READS, 4 * KiB, scale)


def scattered_ranges(scale):
    return sorted(_ranges(scaled(300, scale), 64 * KiB, scale))


def bytes_in(ranges, scale):
    data = blob(READ, scale)
    return [data[start:end] for start, end in ranges(scale)]


def seek_and_read(driver, job):
    path = driver.path(f"{job.remote}/blob")
    return partial(driver.seek_and_read, path, random_ranges(job.scale))


def seek_without_readahead(job):
    driver = connect("s3fs", job)
    driver.open = partial(driver.open, cache_type="none")
    return seek_and_read(driver, job)


def read_ranges(driver, job):
    path = driver.path(f"{job.remote}/blob")
    return partial(driver.read_ranges, path, scattered_ranges(job.scale))


def ranges_bare(ranges, connections, job):
    spans = [(f"{job.remote}/blob", *span) for span in ranges(job.scale)]
    return ceiling.Bare(job).get(spans, connections)


def read_from_disk_tier(job):
    os.environ["KEELFS_CACHE_DIR"] = f"{job.local_scratch}/cache"
    os.environ["KEELFS_CACHE_DIR_BYTES"] = str(2 * scaled(READ, job.scale))
    fill = "import sys, keelfs; keelfs.read_bytes(sys.argv[1])"
    subprocess.run([sys.executable, "-c", fill, f"{job.remote}/blob"], check=True)
    return read(connect(KEELFS, job), job)


def read_local_copy(job):
    path = Path(job.local_scratch, "blob")
    path.write_bytes(blob(READ, job.scale))
    return path.read_bytes


ROWS = [
    Row(
        "read",
        lambda scale: f"Read {in_words(READ * scale)}",
        through(read, KEELFS, *FACES, "s3fs", "boto3", "CRT") | {CEILING: ceiling.download_fixture},
        expect=partial(blob, READ),
        targets=[
            Faster("s3fs", 3),
            Faster("boto3", 2),
            Faster("CRT", 2),
            Faster("CRT", 3, "cpu"),
            AtMost("memory", lambda scale: 1.15 * READ * scale),
        ],
        fixture=BLOB,
        bytes_used=partial(scaled, READ),
        max_scale=4,
    ),
    Row(
        "write",
        lambda scale: f"Write {in_words(WRITE * scale)}",
        through(write, KEELFS, *FACES, "s3fs", "boto3", "obstore", "CRT") | {CEILING: write_bare},
        expect=partial(blob, WRITE),
        observe=written,
        bytes_moved=partial(scaled, WRITE),
        targets=[
            Faster("boto3", 1.5),
            *map(Faster, ("s3fs", "obstore", "CRT")),
            Faster("s3fs", 2, "cpu"),
            AtMost("memory", lambda scale: 64 * MiB),  # The data is there before the clock starts.
        ],
        max_scale=4,
    ),
    Row(
        "write-stream",
        lambda scale: f"Write {in_words(WRITE * scale)} to a file object in 1 MiB steps",
        through(write_in_steps, KEELFS, *FACES, "s3fs", "obstore", "CRT") | {CEILING: write_bare},
        expect=partial(blob, WRITE),
        observe=written,
        bytes_moved=partial(scaled, WRITE),
        targets=[
            *map(Faster, ("s3fs", "obstore", "CRT")),
            Faster("s3fs", 2, "cpu"),
            AtMost("memory", lambda scale: 256 * MiB),
        ],
        max_scale=4,
    ),
    Row(
        "read-stream",
        lambda scale: f"Read {in_words(READ * scale)} from a file object in 64 KiB steps",
        through(read_in_steps, KEELFS, *FACES, "s3fs", "boto3", "CRT")
        | {CEILING: ceiling.download_fixture},
        expect=lambda scale: sample(pieces(blob(READ, scale), STEP)),
        targets=[
            Faster("s3fs", 4),
            Faster("CRT"),
            # The same 15% for threads and connections as a whole read is allowed.
            AtMost("memory", lambda scale: 1.15 * CACHE_BUDGET),
        ],
        fixture=BLOB,
        bytes_used=partial(scaled, READ),
        max_scale=4,
    ),
    Row(
        "read-random",
        lambda scale: f"{RANDOM_READS} random 4 KiB reads of {in_words(READ * scale)}, one by one",
        through(seek_and_read, KEELFS, *FACES, "s3fs", "boto3")
        | {"s3fs-unbuffered": seek_without_readahead}
        | {CEILING: partial(ranges_bare, random_ranges, 1)},
        expect=partial(bytes_in, random_ranges),
        targets=[
            Faster("s3fs", 10),
            # Opening is one more.
            AtMost("requests", lambda scale: RANDOM_READS + 1),
            AtMost("fetched", lambda scale: (RANDOM_READS + 1) * 256 * KiB),
        ],
        fixture=BLOB,
        bytes_used=lambda scale: RANDOM_READS * 4 * KiB,
        max_scale=4,
    ),
    Row(
        "read-ranges",
        lambda scale: f"{scaled(300, scale):,} scattered 64 KiB ranges in one call",
        through(read_ranges, KEELFS, "keelfs.fsspec", "keelfs.aio", "s3fs", "boto3", "obstore")
        | {CEILING: partial(ranges_bare, scattered_ranges, 64)},
        expect=partial(bytes_in, scattered_ranges),
        targets=[Faster("obstore", 2), Faster("s3fs", 2)],
        fixture=BLOB,
        bytes_used=lambda scale: scaled(300, scale) * 64 * KiB,
        max_scale=4,
    ),
    Row(
        "read-disk-tier",
        lambda scale: f"Read {in_words(READ * scale)} that another process left in cache_dir",
        {KEELFS: read_from_disk_tier, "plain-read": read_local_copy},
        expect=partial(blob, READ),
        targets=[Faster("plain-read", 1 / 1.5), AtMost("fetched", lambda scale: 0)],
        fixture=BLOB,
        bytes_used=partial(scaled, READ),
        max_scale=4,
    ),
    Row(
        "read-again",
        lambda scale: f"Read {in_words(REREAD * scale)} again",
        through(read_again, KEELFS, *FACES, "s3fs", "boto3", "CRT"),
        expect=partial(blob, REREAD),
        targets=[Faster("CRT", 5), Faster("s3fs", 10)],
        fixture=CACHEABLE,
        bytes_used=partial(scaled, REREAD),
        max_scale=2,
    ),
]
