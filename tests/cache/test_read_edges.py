"""Reads where the cache, or the type of an offset, could lead them astray."""

import os
import random
import subprocess
import sys
import threading

import numpy as np
import pytest

import keelfs
from keelfs import tasks
from keelfs.reading import ranges
from keelfs.reading.read import Read

DATA = random.Random(0).randbytes(300_000)


def test_an_outdated_size_does_not_refuse_buffers_that_fit_the_new_file(place, cached):
    client, url = cached(), place / "f"
    place.client.write_bytes(url, DATA[:100])
    assert client.read_bytes(url, 0, 10) == DATA[:10]
    place.client.write_bytes(url, DATA[1:1001])
    buffer = bytearray(500)
    client.read_ranges(url, [(0, 500)], into=[buffer])
    assert buffer == DATA[1:501]
    with pytest.raises(ValueError, match="holds 1000 bytes"):
        client.read_ranges(url, [(0, 2000)], into=[bytearray(2000)])


@pytest.mark.parametrize("kind", [np.int32, np.uint32, np.int64, np.uint64])
def test_numpy_offsets_are_planned_as_plain_integers(kind):
    wanted = [(kind(5), kind(2_147_000_000)), (kind(2_147_400_000), None)]
    for planned in (ranges.resolve(wanted, 1 << 32), ranges.probes(wanted, 8)):
        assert {type(bound) for span in planned for bound in span} == {int}


@pytest.mark.parametrize("kind", [np.uint8, np.uint64])
def test_numpy_offsets_read_the_right_bytes(place, cached, kind):
    url = place / "f"
    place.client.write_bytes(url, DATA)
    place.client.write_bytes(place / "short", b"abc")
    for client in (place.client, cached()):
        buffer = bytearray(1000)
        assert client.read_into(url, buffer, kind(200)) == 1000
        assert buffer == DATA[200:1200]
        assert client.read_into(place / "short", buffer, kind(200)) == 0
        assert client.read_bytes(url, kind(200)) == DATA[200:]
        with client.open(url, "rb") as file:
            file.seek(262_100)
            assert file.read(kind(200)) == DATA[262_100:262_300]
            assert type(file.tell()) is int
        with pytest.raises(TypeError):
            client.read_bytes(url, 1.5, 3)


def test_warm_reads_do_not_keep_an_old_modification_time_alive(place, cached, clock):
    client, url = cached(), place / "f"
    place.client.write_bytes(url, DATA)
    backend = client.backend(url)
    client.read_bytes(url, 0, 10)
    # As on S3, where writing the same content again changes the time and not the version.
    touched = backend.stat(url)._replace(mtime_ns=7)
    backend.stat = lambda _: touched
    backend.stat_async = lambda _: tasks.in_thread(lambda: touched)
    for end in (10, 20):  # cached wholly, then in part
        clock.time += 60
        assert client.read_bytes(url, 0, end) == DATA[:end]
        assert client.stat(url) == touched


def test_a_long_chain_of_overlapping_reads_ends():
    client, url = keelfs.Client(cache=True), "memory://chain-of-reads"
    client.write_bytes(url, DATA)
    mount, gate = client._mount(url), tasks.Future()
    head = Read(mount, url, [(0, 0)])
    tasks.run(head.newest())

    async def fetch(url, start, end, buffers_for, pinned, unless_version):
        if start == 0:
            await gate
        for view in buffers_for(pinned):
            view[:] = DATA[start : start + len(view)]
            start += len(view)

    mount.fetch = fetch
    spans = [(start, start + 20) for start in range(0, 5000, 10)]
    reads = [tasks.spawn(Read(mount, url, [span]).pinned(head.plan.file)) for span in spans]
    opener = threading.Thread(target=gate.finish, args=(None,))
    opener.start()
    opener.join()
    client.remove(url)
    assert all(read.done for read in reads)
    assert [read.result() for read in reads] == [[DATA[start:end]] for start, end in spans]


def test_mapping_a_deleted_version_is_a_changed_file(place):
    version = place.client.write_bytes(place / "f", b"abc").version
    place.client.remove(place / "f")
    with pytest.raises(keelfs.FileChangedError):
        place.client.memory_map(place / "f", if_version=version)


def test_a_scratch_buffer_used_twice_does_not_spoil_the_cache(place, cached):
    client, url, scratch = cached(), place / "f", bytearray(100)
    place.client.write_bytes(url, DATA)
    client.read_ranges(url, [(0, 100), (100, 200)], into=[scratch, scratch])
    assert client.read_bytes(url, 0, 200) == DATA[:200]


def test_a_large_read_ends_when_no_thread_can_be_started(moto_place):
    moto_place.client.write_bytes(moto_place / "f", DATA * 60)
    program = """if True:
        import sys, threading, keelfs
        from keelfs.tasks import threads
        keelfs.exists(sys.argv[1])
        def refuse(thread):
            raise RuntimeError("can't start new thread")
        threading.Thread.start = refuse
        threads._idle.clear()
        print(len(keelfs.read_bytes(sys.argv[1])))
    """
    command = [sys.executable, "-c", program, moto_place / "f"]
    environ = os.environ | moto_place.server.environ
    assert int(subprocess.check_output(command, env=environ, timeout=60)) == len(DATA) * 60
