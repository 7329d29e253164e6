"""One reader, several threads: each with a seek and a read of its own, or taking turns."""

import io
import os
import random
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import fsspec
import pytest

from keelfs.reading.parquet import ColumnPrefetcher
from tests.support.fault_fixtures import MIB, content, wired

DATA = b"PAR1" + content(MIB + 12345)


@pytest.fixture(params=["local", "memory", "s3", "parquet", "blockcache"])
def file(request, monkeypatch, tmp_path):
    kind = request.param
    face = request.getfixturevalue(kind if kind in ("local", "memory") else "s3")
    face.fs.pipe(face / "a", DATA)
    for module in ("pyarrow.parquet", "pyarrow.dataset"):
        monkeypatch.delitem(sys.modules, module, raising=False)
    fs = face.fs
    if kind == "blockcache":
        fs = fsspec.filesystem("blockcache", fs=fs, cache_storage=str(tmp_path))
    elif kind == "parquet":  # having the module is what counts; this file has no footer to read
        monkeypatch.setitem(sys.modules, "pyarrow.parquet", types.ModuleType("pyarrow.parquet"))
        monkeypatch.setattr(ColumnPrefetcher, "_fetch_ahead", lambda *span: None)
    with fs.open(face / "a") as opened:
        yield opened


def read_into(file, size):
    buffer = bytearray(size)
    return buffer[: file.readinto(buffer)]


@pytest.mark.parametrize("read", [lambda file, size: file.read(size), read_into])
def test_each_thread_reads_where_it_sought(file, read):
    all_sought = threading.Barrier(4, timeout=60)

    def work(seed):
        rng, right = random.Random(seed), []
        for size in (10, 2000, 20_000, 200_000, 10):
            start = rng.randrange(MIB - size)
            file.seek(start - 1 if start else 0)
            all_sought.wait()
            file.seek(bool(start), os.SEEK_CUR)
            all_sought.wait()
            right.append(file.tell() == start and read(file, size) == DATA[start : start + size])
        return right

    with ThreadPoolExecutor(3) as pool:
        others = pool.map(work, (1, 2, 3))
        assert [work(0), *others] == [[True] * 5] * 4


def test_threads_that_take_turns_see_one_position(file):
    rng, model = random.Random(0), io.BytesIO(DATA)
    with ExitStack() as stack:
        pools = [stack.enter_context(ThreadPoolExecutor(1)) for _ in range(3)]
        for _ in range(200):
            seek = ("seek", rng.randrange(100_000))
            call, *args = rng.choice([seek, seek, ("seek", 3, 1), ("read", 9), ("tell",)])
            outcome = rng.choice(pools).submit(getattr(file, call), *args).result()
            assert outcome == getattr(model, call)(*args)

        file.seek(10)
        assert pools[0].submit(file.read, 5).result() + file.read(5) == DATA[10:20]
        file.seek(10)
        pools[0].submit(file.seek, 30).result()
        assert file.read(5) == DATA[30:35]


def test_lines_begin_where_the_thread_sought_and_a_break_leaves_the_file_open(file):
    file.seek(1000)
    for line in file:
        assert line == io.BytesIO(DATA[1000:]).readline()
        break
    assert file.readlines() == io.BytesIO(DATA[1000:]).readlines()[1:]


def test_threads_wait_for_the_server_side_by_side(moto_server):
    arrived, resume = threading.Event(), threading.Event()
    together = threading.Barrier(2, timeout=30)

    def hold(call):
        arrived.set()
        resume.wait(60)
        return call.forward()

    def meet(call):
        together.wait()
        return call.forward()

    def read(start):
        file.seek(start)
        return file.read(20_000) == DATA[start : start + 20_000]

    with wired(moto_server) as wire, ThreadPoolExecutor(2) as pool:
        fs = fsspec.filesystem("keel+s3", **wire.relay.server.settings)
        with fs.open(wire.put("a", b"----" + DATA[4:])) as file:
            wire.relay.inject(hold)
            first = pool.submit(read, 500_000)
            assert arrived.wait(60)
            second = pool.submit(read, 100)
            while not file._seeks().contended:
                resume.wait(0.001)
            resume.set()
            assert first.result() and second.result()
            wire.relay.inject(meet, times=2)
            assert all(pool.map(read, (700_000, 900_000)))
