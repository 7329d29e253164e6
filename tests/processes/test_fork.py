"""`fork` at any moment leaves parent and child working, and each with its own writers."""

from pathlib import Path

import pytest

from tests.support.fault_fixtures import run_python

FORKING = Path(__file__).with_name("forking.py")


def fork_under_load(place, forks):
    retries, errors = run_python(FORKING, place.url, forks, server=place.server, timeout=1700)
    assert "Traceback" not in errors and "Exception ignored" not in errors
    assert int(retries) == 0  # no child has disturbed a connection of its parent


@pytest.mark.parametrize(
    ("kind", "forks"),
    [("posix", 8), ("memory", 8), pytest.param("minio", 15, marks=pytest.mark.heavy)],
)
def test_fork_in_mid_transfer(request, kind, forks):
    fork_under_load(request.getfixturevalue(f"{kind}_place"), forks)


@pytest.mark.soak
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("kind", ["posix", "memory", "minio"])
def test_fork_in_mid_transfer_at_length(request, kind):
    fork_under_load(request.getfixturevalue(f"{kind}_place"), 400)


def test_fork_while_another_thread_holds_a_lock(moto_place):
    program = """
        import itertools, os, sys, threading, time, keelfs
        url = sys.argv[1]
        keelfs.write_bytes(url, b"data")
        from keelfs.tasks import forking, locks
        import logging

        ours = [*locks.table_locks(), forking.engine_lock, forking.setup_lock]
        for index, lock in enumerate(ours):
            held = threading.Event()

            def hold():
                with lock:
                    held.set()
                    time.sleep(0.05)
                    logging.getLogger(f"new.{index}")  # takes a lock that fork takes too

            threading.Thread(target=hold).start()
            held.wait()
            if not (pid := os.fork()):
                os._exit(keelfs.Client().read_bytes(url) != b"data")
            print(os.waitpid(pid, 0)[1], keelfs.read_bytes(url).decode())
    """
    output, _ = run_python(program, moto_place / "a", server=moto_place.server)
    assert output.splitlines() == ["0 data"] * 5  # the mutex, two caches, the engine, the setup


@pytest.mark.parametrize("kind", ["posix", "moto", pytest.param("minio", marks=pytest.mark.heavy)])
def test_a_child_never_commits_or_aborts_its_parents_writers(request, kind):
    program = """
        import gc, os, sys, warnings, keelfs
        warnings.filterwarnings("ignore", "This process .* is multi-threaded")
        root = sys.argv[1]
        keelfs.configure(connect_timeout=60)
        large = os.urandom(9 << 20)
        files = {
            "large": keelfs.open(f"{root}/large", "wb"),
            "text": keelfs.open(f"{root}/text", "w"),
            "log": keelfs.open(f"{root}/log", "a"),
        }
        contents = {"large": large, "text": "text", "log": "line"}
        for name in files:
            files[name].write(contents[name])

        def write():
            for name in files:
                try:
                    files[name].write(contents[name])
                except OSError as error:
                    assert "parent process" in str(error)
                else:
                    os._exit(3)

        def close():
            for file in files.values():
                file.flush()
                file.close()

        def abort():
            for file in files.values():
                file.abort()

        def drop():
            files.clear()
            gc.collect()

        for misuse in (write, close, abort, drop, lambda: None):
            if not (pid := os.fork()):
                misuse()
                sys.exit()  # with exit handlers and finalisers
            assert os.waitpid(pid, 0)[1] == 0, misuse
            assert keelfs.listdir(root) == []
        close()
        found = keelfs.read_many(f"{root}/{name}" for name in files)
        print(found == [large, b"text", b"line"], keelfs.stats()["retries"])
    """
    place = request.getfixturevalue(f"{kind}_place")
    assert run_python(program, place.url, server=place.server) == ("True 0\n", "")
