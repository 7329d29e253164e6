"""Azure, on Microsoft's Azurite, and plain HTTP, on a public bucket of a MinIO.

Each row starts its own server, behind the same relay as S3's. Azurite is one Node process, and so
sets the pace of every client: look at the CPU too.
"""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.data import KiB, MiB, in_words, noise, scaled
from benchmarks.drivers import keel, peers
from benchmarks.drivers.base import on_threads
from benchmarks.relay import Link, relay
from benchmarks.row import Row
from benchmarks.targets import KEELFS, Faster
from tests.support import servers

READ, WRITE, COUNT, SMALL = 256 * MiB, 128 * MiB, 500, 20 * KiB
BOX = "benchmarks"
ROOT = "BENCHMARK_ROOT"  # The variable that tells a run the URL of its files.


def large(scale, size=READ):
    return {"blob": bytes(noise(scaled(size, scale)))}


def small(scale):
    return {f"small/{n}": bytes(noise(SMALL, n)) for n in range(scaled(COUNT, scale))}


@contextmanager
def _running(start, link: Link | None) -> Iterator[tuple]:
    """A server, the same as its clients reach it, and the variables by which they trust it."""
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        direct = stack.enter_context(start(directory))
        port = stack.enter_context(relay(direct.port, link)) if link else direct.port
        trust = dict.fromkeys(("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"), direct.ca_bundle)
        yield direct, replace(direct, endpoint=f"https://127.0.0.1:{port}"), trust


@contextmanager
def azurite(files, link, scale):
    from tests.support import azure

    with _running(partial(azure.azurite, tls=True), link) as (direct, relayed, trust):
        contents = files(scale) | {"warm-up": b"warm"}
        upload = direct.microsoft.create_container(BOX).upload_blob
        on_threads(upload, contents.keys(), contents.values(), count=8)
        yield trust | relayed.environ | {ROOT: f"az://{BOX}"}


@contextmanager
def web_server(files, link, scale):
    with _running(servers.minio, link) as (direct, relayed, trust):
        s3, contents = direct.boto3(), files(scale) | {"warm-up": b"warm"}
        s3.create_bucket(Bucket=BOX)
        rule = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject"}
        rule["Resource"] = f"arn:aws:s3:::{BOX}/*"
        policy = {"Version": "2012-10-17", "Statement": [rule]}
        s3.put_bucket_policy(Bucket=BOX, Policy=json.dumps(policy))
        on_threads(lambda key: s3.put_object(Bucket=BOX, Key=key, Body=contents[key]), contents)
        yield trust | {ROOT: f"{relayed.endpoint}/{BOX}"}


class Adlfs(peers.Fsspec):
    def path(self, url):
        return url.removeprefix("az://")

    def read_many(self, paths):
        # Its `cat` looks the paths up one after the other first, which would be all the time.
        return on_threads(self.read, paths)


class Obstore(peers.Obstore):
    def __init__(self, url):
        from obstore.store import AzureStore, HTTPStore

        if url.startswith("az://"):
            text = os.environ["AZURE_STORAGE_CONNECTION_STRING"]
            name, key, endpoint = (part.partition("=")[2] for part in text.split(";")[:3])
            self.store = AzureStore(BOX, account_name=name, account_key=key, endpoint=endpoint)
        else:
            self.store = HTTPStore(url)
        self.write = self.store.put

    def path(self, url):
        return url.removeprefix(f"{os.environ[ROOT]}/")


DRIVERS = {KEELFS: keel.Native, "adlfs": Adlfs, "fsspec": peers.Fsspec, "obstore": Obstore}


def _connected(name):
    """A library that has made one tiny request, and what turns a name into its form of path."""
    driver = DRIVERS[name](root := os.environ[ROOT])
    driver.read(driver.path(f"{root}/warm-up"))
    return driver, lambda key: driver.path(f"{root}/{key}")


def read(name, job):
    driver, path = _connected(name)
    return partial(driver.read, path("blob"))


def read_many(name, job):
    driver, path = _connected(name)
    return partial(driver.read_many, list(map(path, small(job.scale))))


def write(name, job):
    driver, path = _connected(name)
    return partial(driver.write, path("blob"), large(job.scale, WRITE)["blob"])


def written(job, result):
    store = Obstore(os.environ[ROOT]).store
    data = store.get("blob").bytes()
    store.put("blob", b"")  # So that the next run cannot pass on this one's work.
    return data


def _row(name, title, work, peer, **fields):
    contenders = {each: partial(work, each) for each in (KEELFS, peer, "obstore")}
    targets = [Faster(peer, 2), Faster("obstore")]
    return Row(name, title, contenders, targets=targets, max_scale=1, **fields)


def _reading_rows(name, label, peer, server):
    yield _row(
        f"{name}-read",
        lambda scale: f"{label}: read {in_words(READ * scale)}",
        read,
        peer,
        expect=lambda scale: large(scale)["blob"],
        server=partial(server, large),
        bytes_moved=partial(scaled, READ),
    )
    yield _row(
        f"{name}-small",
        lambda scale: f"{label}: read {scaled(COUNT, scale)} objects of 20 KiB",
        read_many,
        peer,
        expect=lambda scale: list(small(scale).values()),
        server=partial(server, small),
    )


ROWS = [
    *_reading_rows("azure", "Azure", "adlfs", azurite),
    _row(
        "azure-write",
        lambda scale: f"Azure: write {in_words(WRITE * scale)}",
        write,
        "adlfs",
        expect=lambda scale: large(scale, WRITE)["blob"],
        observe=written,
        server=partial(azurite, lambda scale: {}),
        bytes_moved=partial(scaled, WRITE),
    ),
    *_reading_rows("http", "HTTP", "fsspec", web_server),
]
