"""Interrupts calls at random moments, as in a notebook, and prints how many it hit."""

import faulthandler
import random
import signal
import sys
import time

import keelfs

root, rounds = sys.argv[1], int(sys.argv[2])
rng = random.Random(0)
client = keelfs.Client()
data = rng.randbytes(700_000)
urls = [f"{root}/{index}" for index in range(3)]
client.write_many(dict.fromkeys(urls, data))


def stream_in():
    with client.open(urls[0], "rb") as file:
        assert b"".join(iter(lambda: file.read(50_000), b"")) == data


calls = [
    stream_in,
    lambda: client.write_bytes(urls[1], data),
    lambda: client.read_bytes(urls[0]),
    lambda: client.read_ranges(urls[0], [(0, 10), (300_000, 300_010), (-5, None)]),
    lambda: client.read_many(urls),
    lambda: client.stat(urls[0]),
    lambda: client.stat_many(urls),
    lambda: client.listdir(root),
]
armed = False


def interrupt(number, frame):
    if armed:  # the handler may run a little late
        raise KeyboardInterrupt


signal.signal(signal.SIGALRM, interrupt)
durations = dict.fromkeys(calls, 0.002)
hits = 0
for _ in range(rounds):
    faulthandler.dump_traceback_later(60, exit=True)
    client.invalidate()
    call, began = rng.choice(calls), time.monotonic()
    try:
        try:
            armed = True
            # Mostly early, while the calling thread is at work rather than waiting.
            signal.setitimer(signal.ITIMER_REAL, 1e-5 + rng.random() ** 3 * durations[call])
            call()
            durations[call] = time.monotonic() - began
        finally:
            armed = False
            signal.setitimer(signal.ITIMER_REAL, 0)
    except KeyboardInterrupt:
        hits += 1
    assert client.stat(urls[0]).size == len(data)
    assert client.read_many(urls) == [data] * len(urls)
print(hits)
