"""Forks again and again while threads read, write and list. Arguments: a directory, a count."""

import faulthandler
import gc
import os
import random
import sys
import threading
import time
import traceback

import keelfs

root, forks = sys.argv[1], int(sys.argv[2])
data = random.Random(0).randbytes(3 << 20)
keelfs.configure(cache=True, stat_ttl=0.01, cache_bytes=8 << 20, connect_timeout=60)
keelfs.write_bytes(f"{root}/shared", data)
handle = keelfs.open(f"{root}/shared", "rb")
stop, failures = threading.Event(), []


def read_cold():
    keelfs.invalidate()
    assert keelfs.read_bytes(f"{root}/shared") == data


def read_from_the_handle():
    handle.seek(0)
    assert b"".join(iter(lambda: handle.read(100_000), b"")) == data


def write_and_look():
    with keelfs.open(url := f"{root}/{os.getpid()}", "wb") as file:
        file.write(data[:300_000])
    assert keelfs.stat(url).size == 300_000
    assert "shared" in keelfs.listdir(root)
    assert keelfs.stat_many([f"{root}/shared"])[0].size == len(data)


def start_a_new_client():
    assert keelfs.Client().exists(f"{root}/shared")
    time.sleep(0.05)


def keep_doing(work):
    try:
        while not stop.is_set():
            work()
    except BaseException:
        failures.append(traceback.format_exc())


def child():
    # First what the parent had under way at this moment, with nothing invalidated.
    assert keelfs.read_bytes(f"{root}/shared") == data
    read_from_the_handle()
    write_and_look()
    gc.collect()


jobs = [read_cold, read_from_the_handle, write_and_look, start_a_new_client]
threads = [threading.Thread(target=keep_doing, args=(job,)) for job in jobs]
for thread in threads:
    thread.start()
pauses = random.Random(1)
try:
    for _ in range(forks):
        time.sleep(pauses.uniform(0, 0.02))
        if not (pid := os.fork()):
            faulthandler.dump_traceback_later(60, exit=True)
            try:
                child()
                os._exit(0)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
        assert os.waitpid(pid, 0)[1] == 0
finally:
    stop.set()
for thread in threads:
    thread.join()
assert not failures, failures[0]
print(keelfs.stats()["retries"])
