"""Fixtures and helpers for the tests that put faults in a client's way."""

import os
import random
import signal
import socket
import subprocess
import sys
import textwrap
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pytest

import keelfs
from tests.support.fault_relay import Relay
from tests.support.servers import S3Server

MIB = 1 << 20
ROOT = Path(__file__).resolve().parents[2]


def content(size, seed=0):
    """Bytes in which a piece that is misplaced, or from another seed, shows."""
    rng = random.Random(seed)
    # A prime length, so that the pattern never lines up with a block or a part.
    return (rng.randbytes(min(size, 65_521)) * (size // 65_521 + 1))[:size]


@dataclass
class Wire:
    """A new bucket behind a relay. `put`, `get` and `uploads` go around the relay and keelfs."""

    relay: Relay
    bucket: str

    @property
    def url(self):
        return f"s3://{self.bucket}"

    def __truediv__(self, key):
        return f"{self.url}/{key}"

    def new_client(self, **settings):
        return keelfs.Client(**self.relay.server.settings | settings)

    @cached_property
    def client(self):
        return self.new_client()

    @property
    def s3(self):
        return self.relay.upstream._admin

    def put(self, key, data, **arguments):
        self.s3.put_object(Bucket=self.bucket, Key=key, Body=data, **arguments)
        return self / key

    def get(self, key):
        return self.s3.get_object(Bucket=self.bucket, Key=key)["Body"].read()

    def keys(self):
        pages = self.s3.get_paginator("list_objects_v2").paginate(Bucket=self.bucket)
        return [item["Key"] for page in pages for item in page.get("Contents", [])]

    def uploads(self):
        return unfinished_uploads(self.s3, self.bucket)


def unfinished_uploads(s3, bucket):
    """The number of parts in each of a bucket's unfinished uploads."""
    counts = []
    for upload in s3.list_multipart_uploads(Bucket=bucket).get("Uploads", []):
        with suppress(s3.exceptions.NoSuchUpload):  # MinIO lists those of other buckets too
            parts = s3.list_parts(Bucket=bucket, Key=upload["Key"], UploadId=upload["UploadId"])
            counts.append(len(parts.get("Parts", [])))
    return counts


@contextmanager
def wired(server: S3Server):
    with Relay(server) as relay:
        yield Wire(relay, server.new_bucket())


@pytest.fixture(params=["moto", pytest.param("minio", marks=pytest.mark.heavy)])
def wire(request):
    with wired(request.getfixturevalue(f"{request.param}_server")) as made:
        yield made


@pytest.fixture
def moto_wire(moto_server):
    with wired(moto_server) as made:
        yield made


@pytest.fixture
def minio_wire(minio_server):
    with wired(minio_server) as made:
        yield made


@pytest.fixture
def no_backoff(monkeypatch):
    """For tests that count attempts, and need neither wait between them nor sit out an outage."""
    monkeypatch.setattr("keelfs.http.retries.backoff", lambda failures: 0)
    monkeypatch.setenv("KEELFS_RETRY_TIMEOUT", "0")


@pytest.fixture
def no_hedges(monkeypatch):
    """For tests that count requests or bytes: on a busy machine, any range may seem to lag."""
    monkeypatch.setattr("keelfs.reading.hedging._SOONEST_SECONDS", float("inf"))


@pytest.fixture
def dead_end():
    """A loopback URL at which connections are refused."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@contextmanager
def python(program, *arguments, server=None):
    """Run source text or a file in a new interpreter, which is killed with its children if left."""
    start = [str(program)] if isinstance(program, Path) else ["-c", textwrap.dedent(program)]
    with subprocess.Popen(
        [sys.executable, *start, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": str(ROOT)} | (server.environ if server else {}),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)


def run_python(program, *arguments, server=None, status=0, timeout=120):
    """Run a program to its end, and return what it printed and what it complained of."""
    with python(program, *arguments, server=server) as process:
        output, errors = process.communicate(timeout=timeout)
    assert process.returncode == status, errors
    return output, errors
