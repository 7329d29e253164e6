"""The same few operations on each library, so that a row is written once for all of them."""

from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks.drivers import keel, peers
from benchmarks.drivers.base import Driver
from benchmarks.row import Contender, Job

DRIVERS: dict[str, Callable[[str], Driver]] = {
    "keelfs": keel.Native,
    "keelfs.fsspec": keel.ThroughFsspec,
    "keelfs.gfile": keel.ThroughGfile,
    "keelfs.Path": keel.ThroughPath,
    "keelfs.aio": keel.ThroughAio,
    "s3fs": peers.Fsspec,
    "fsspec": peers.Fsspec,
    "boto3": peers.Boto3,
    "obstore": peers.Obstore,
    "CRT": peers.Crt,
}


def connect(name: str, job: Job) -> Driver:
    """Import a library, build its client and make one tiny request."""
    driver = DRIVERS[name](job.warm_up)
    driver.read(driver.path(job.warm_up))
    return driver


def through(work: Callable[[Driver, Job], Callable[[], Any]], *names: str) -> dict[str, Contender]:
    """Contenders that each do `work` with their own library."""

    def contender(name: str, job: Job) -> Callable[[], Any]:
        return work(connect(name, job), job)

    return {name: partial(contender, name) for name in names}
