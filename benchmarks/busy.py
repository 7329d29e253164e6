"""A program that is busy with something else while it transfers."""

import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

from benchmarks.row import SelfTimed

ALONE_SECONDS = 0.1


def _spin(stopped: Callable[[], bool]) -> float:
    """Run pure Python, never giving up the GIL, and return the rounds done in a second."""
    rounds, start = 0, time.perf_counter()
    while not stopped():
        total = 0
        for number in range(200):
            total += number * number
        rounds += 1
    return rounds / (time.perf_counter() - start)


def beside_python(work: Callable[[], Any]) -> Callable[[], SelfTimed]:
    """Move the work to a thread, and have the main thread run Python until it is done."""
    enough = threading.Event()
    threading.Timer(ALONE_SECONDS, enough.set).start()
    alone = _spin(enough.is_set)

    def run() -> SelfTimed:
        outcome: Future[SelfTimed] = Future()
        done = threading.Event()

        def timed() -> None:
            start = time.perf_counter()
            try:
                value = work()
                outcome.set_result(SelfTimed(time.perf_counter() - start, value))
            except BaseException as error:
                outcome.set_exception(error)
            done.set()

        threading.Thread(target=timed).start()
        speed = _spin(done.is_set) / alone
        result = outcome.result()
        return SelfTimed(result.seconds, result.value, {"python speed": speed})

    return run


@contextmanager
def busy_core() -> Iterator[None]:
    """For the ceiling, which loses a core to the busy program but must not wait for its GIL."""
    command = [sys.executable, "-c", "print(flush=True)\nwhile True: pass"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as it:
        try:
            it.stdout.readline()
            yield
        finally:
            it.kill()
