"""Listing many keys on S3."""

from functools import partial

from benchmarks import ceiling
from benchmarks.data import scaled
from benchmarks.drivers import through
from benchmarks.drivers.base import count_names
from benchmarks.row import Fixture, Row
from benchmarks.targets import CEILING, FACES, KEELFS, Faster, FlatMemory

KEYS = 50_000
PATTERN = "*/part-1/*7"


def flat(scale):
    return [f"{index:08}" for index in range(scaled(KEYS, scale))]


def nested(scale):
    """Directories of 2,500 keys, each in ten parts."""
    return [
        f"shard-{index // 2500:03}/part-{index // 250 % 10}/{name}"
        for index, name in enumerate(flat(scale))
    ]


def folders(scale):
    """Three fifths as many keys, in 61 folders."""
    return sorted(f"class-{int(name) % 61:02}/{name}" for name in flat(0.6 * scale))


def keys(layout):
    return Fixture(layout.__name__, lambda scale: ((name, b"x") for name in layout(scale)))


FLAT, NESTED = keys(flat), keys(nested)


def count_files(driver, job):
    return partial(driver.count_files, driver.path(job.remote))


def glob(driver, job):
    return partial(driver.glob_below, driver.path(job.remote), PATTERN)


def last_names(job, paths):
    return sorted(str(path).rpartition("/")[2] for path in paths)


def listing(layout, fixture):
    return Row(
        f"list-{fixture.name}",
        lambda scale: f"List {len(layout(scale)):,} keys, {fixture.name}",
        through(count_files, KEELFS, "keelfs.fsspec", "keelfs.aio", "s3fs", "boto3", "obstore")
        | {CEILING: lambda job: ceiling.Bare(job).pages(job.remote, layout(job.scale))},
        expect=lambda scale: count_names(layout(scale)),
        targets=[Faster("obstore", 2), Faster("s3fs", 4), FlatMemory()],
        fixture=fixture,
        max_scale=4,
    )


ROWS = [
    listing(flat, FLAT),
    listing(nested, NESTED),
    listing(folders, keys(folders)),
    Row(
        "glob",
        lambda scale: f"Glob two wildcards among {scaled(KEYS, scale):,} keys",
        through(glob, KEELFS, *FACES, "s3fs"),
        expect=lambda scale: [
            key[-8:] for key in nested(scale) if "/part-1/" in key and key.endswith("7")
        ],
        observe=last_names,
        targets=[Faster("s3fs")],
        fixture=NESTED,
        max_scale=4,
    ),
]
