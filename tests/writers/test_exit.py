"""Writers that are still open when a program or a worker ends."""

import gzip
import os
import subprocess
import sys

import pytest

from tests.support.fault_fixtures import ROOT

REPLACING = ["native", "fsspec", "gfile", "path", "records", "aio"]
APPENDING = ["native.log", "fsspec.log", "gfile.log", "path.log", "aio.log"]

OPEN_WRITERS = """
import asyncio, logging, multiprocessing, sys, threading, time

def start(roots):
    import keelfs
    from tests.writers.faces import FACES

    async def start_async(url, mode):
        await (file := await keelfs.aio.open(url, mode)).write("new")
        return file

    files = []
    for root in roots:
        for suffix, mode in ("", "w"), (".log", "a"):
            for name, opener in FACES.items():
                files.append(opener(f"{root}/{name}{suffix}", mode))
                files[-1].write("new")
            files.append(asyncio.run(start_async(f"{root}/aio{suffix}", mode)))
        files.append(keelfs.tensors.RecordWriter(f"{root}/records", "GZIP"))
        files[-1].write(b"new")
    return files

def fail(how):
    files = start(sys.argv[1:])
    raise how

def keep():
    global files
    files = start(sys.argv[1:])

def in_worker(method, target, *args):
    worker = multiprocessing.get_context(method).Process(target=target, args=args)
    worker.start()
    worker.join()
    sys.exit(worker.exitcode)

logging.disable()
if __name__ == "__main__":
    """


def run(tmp_path, program, *arguments, place, status=0):
    (script := tmp_path / "program.py").write_text(program)
    environ = os.environ | place.server.environ | {"PYTHONPATH": str(ROOT)}
    command = [sys.executable, script, *arguments]
    ended = subprocess.run(command, env=environ, capture_output=True, text=True, timeout=60)
    assert ended.returncode == status and "Exception ignored" not in ended.stderr, ended.stderr
    return ended.stderr


def heavy(*values):
    return pytest.param(*values, marks=pytest.mark.heavy)


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("fail(SystemExit(1))", 1),
        ("in_worker('fork', fail, KeyError())", 1),
        heavy("keep()", 0),
        heavy("fail(KeyboardInterrupt)", -2),
        heavy("in_worker('fork', keep)", 0),
        heavy("in_worker('forkserver', fail, SystemExit(1))", 1),
        heavy("in_worker('spawn', fail, KeyError())", 1),
    ],
)
def test_appends_are_kept_and_the_rest_discarded(tmp_path, posix_place, moto_place, ending, status):
    places, client = (posix_place, moto_place), moto_place.client
    replaced = [place / name for place in places for name in REPLACING]
    appended = [place / name for place in places for name in APPENDING]
    client.write_many(dict.fromkeys(replaced + appended, b"old"))
    roots = [place.url for place in places]
    errors = run(tmp_path, OPEN_WRITERS + ending, *roots, place=moto_place, status=status)
    assert set(client.read_many(replaced)) == {b"old"}
    assert set(client.read_many(appended)) == {b"oldnew"}
    told = sorted(line for line in errors.splitlines() if line.startswith("keelfs: error"))
    assert [line.split("'")[1] for line in told] == sorted(replaced)
    assert all("close()" in line for line in told)
    assert sorted(os.listdir(posix_place.url)) == sorted(REPLACING + APPENDING)


LAST_WORDS = """
import atexit, io, logging, logging.handlers, sys
local, remote = sys.argv[1:]
atexit.register(lambda: (closed_late.write(" last"), closed_late.close()))
import keelfs
closed_late = keelfs.open(remote + "/closed", "w")
closed_late.write("first")
stream = logging.StreamHandler(keelfs.open(remote + "/log.gz", "a", compression="infer"))
logging.basicConfig(handlers=[stream, logging.handlers.MemoryHandler(9, target=stream)])
logging.warning("once")
wrapped = [io.TextIOWrapper(keelfs.open(root + "/wrapped", "ab")) for root in (local, remote)]
for file in wrapped:
    file.write("flushed")
    file.flush()
    file.write(" held")
raise KeyError
"""


def test_the_last_words_of_a_program_that_crashes(tmp_path, posix_place, moto_place):
    errors = run(tmp_path, LAST_WORDS, posix_place.url, moto_place.url, place=moto_place, status=1)
    read = moto_place.client.read_bytes
    assert read(moto_place / "closed") == b"first last"
    assert gzip.decompress(read(moto_place / "log.gz")) == b"WARNING:root:once\n" * 2
    assert read(posix_place / "wrapped") == b"flushed held"
    # The interpreter frees the wrapper only once no request can be made.
    assert read(moto_place / "wrapped") == b"flushed"
    assert f"'{moto_place / 'wrapped'}' lacks its last 5 bytes" in errors


THREAD_IN_WORKER = """
import multiprocessing, sys, threading, time, keelfs

def finish(file):
    threading.main_thread().join()
    file.write("new")
    file.close()

def work():
    global log
    threading.Thread(target=finish, args=[keelfs.open(sys.argv[1] + "/file", "w")]).start()
    log = keelfs.open(sys.argv[1] + "/log", "a")
    log.write("kept")

worker = multiprocessing.get_context("fork").Process(target=work)
keelfs.open(sys.argv[1] + "/parent", "w").close()
worker.start()
worker.join()
"""


def test_a_thread_that_outlives_a_workers_target_can_finish(tmp_path, posix_place, moto_place):
    assert run(tmp_path, THREAD_IN_WORKER, posix_place.url, place=moto_place) == ""
    found = posix_place.client.read_many([posix_place / "file", posix_place / "log"])
    assert found == [b"new", b"kept"]
