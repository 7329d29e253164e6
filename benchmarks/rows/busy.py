"""Work beside a main thread that runs Python, and how much Python a transfer needs itself."""

import itertools
import sys
import threading
from dataclasses import replace
from functools import partial

from benchmarks import ceiling
from benchmarks.data import GiB, MiB, in_words, scaled
from benchmarks.drivers import connect, through
from benchmarks.row import Fixture, Row, SelfTimed
from benchmarks.rows import large_objects, listings, models, small_objects
from benchmarks.rows.large_objects import READ, REREAD, WRITE, blob
from benchmarks.targets import CEILING, FACES, KEELFS, AtMost, Faster

BUSY_WRITE, OBJECTS, CALLS_PER_GIB = 64 * MiB, 300, 20_000


def write(driver, job):
    path = driver.path(f"{job.remote_scratch}/blob")
    return partial(driver.write, path, bytes(blob(BUSY_WRITE, job.scale)))


def read_many(driver, job):
    return partial(driver.read_many, small_objects.paths(driver, job, OBJECTS))


def model_with_obstore(job):
    from safetensors.torch import load

    driver = connect("obstore", job)
    return lambda url: load(bytes(driver.read(driver.path(url))))


def model_with_crt(job):
    from safetensors.torch import load

    driver = connect("CRT", job)
    return lambda url: load(driver.read(driver.path(url)))


def counting(work, name, job):
    """Count the calls of Python functions, on every thread."""
    calls = itertools.count()

    def profile(frame, event, argument):
        if event == "call":
            next(calls)

    threading.setprofile(profile)  # before keelfs starts its threads
    counted = work(connect(name, job), job)

    def run():
        sys.setprofile(profile)
        before, value = next(calls), counted()
        return SelfTimed(None, value, {"calls": next(calls) - before})

    return run


def calls(row, work, size):
    return replace(
        row,
        name=f"calls-{row.name}",
        title=lambda scale: f"Python calls to {row.name} {in_words(size * scale)}",
        contenders={KEELFS: partial(counting, work, KEELFS)},
        targets=[AtMost("calls", lambda scale: CALLS_PER_GIB * size * scale / GiB)],
    )


def named(module, name):
    return next(row for row in module.ROWS if row.name == name)


ROWS = [
    Row(
        "busy-read",
        lambda scale: f"Busy: read {in_words(REREAD * scale)}",
        through(large_objects.read, KEELFS, *FACES, "CRT", "obstore")
        | {CEILING: ceiling.download_fixture},
        expect=partial(blob, REREAD),
        targets=[Faster("CRT", 2), Faster("obstore", 2)],
        fixture=large_objects.CACHEABLE,
        bytes_used=partial(scaled, REREAD),
        busy=True,
    ),
    replace(
        named(models, "load-model"),
        name="busy-model",
        title=lambda scale: f"Busy: load a {models.megabytes(scale)} model into torch",
        contenders=models.loading(
            "remote",
            ".safetensors",
            {name: models.TO_TORCH[name] for name in (KEELFS, "Run:ai")}
            | {"CRT": model_with_crt, "obstore": model_with_obstore},
        ),
        targets=[Faster(peer, 2) for peer in ("Run:ai", "CRT", "obstore")],
        busy=True,
    ),
    Row(
        "busy-write",
        lambda scale: f"Busy: write {in_words(BUSY_WRITE * scale)}",
        through(write, KEELFS, *FACES, "CRT", "obstore")
        | {CEILING: lambda job: ceiling.upload(job, [blob(BUSY_WRITE, job.scale)])},
        expect=partial(blob, BUSY_WRITE),
        observe=large_objects.written,
        bytes_moved=partial(scaled, BUSY_WRITE),
        targets=[Faster("CRT"), Faster("obstore")],
        busy=True,
    ),
    Row(
        "busy-many",
        lambda scale: f"Busy: read {scaled(OBJECTS, scale):,} objects of 16 KiB",
        through(read_many, KEELFS, *small_objects.BATCH_FACES, "obstore")
        | {CEILING: ceiling.download_fixture},
        expect=partial(small_objects.contents, OBJECTS),
        targets=[Faster("obstore", 1.5)],
        fixture=Fixture("few-objects", lambda scale: small_objects.files(OBJECTS, scale).items()),
        bytes_used=partial(small_objects.used, OBJECTS),
        busy=True,
    ),
    replace(
        flat := named(listings, "list-flat"),
        name="busy-list",
        title=lambda scale: f"Busy: list {scaled(listings.KEYS, scale):,} keys, flat",
        contenders={
            name: contender
            for name, contender in flat.contenders.items()
            if name not in ("s3fs", "boto3")
        },
        targets=[Faster("obstore", 1.5)],
        busy=True,
    ),
    calls(named(large_objects, "read"), large_objects.read, READ),
    calls(named(large_objects, "write"), large_objects.write, WRITE),
]
