"""Profiles of the timed part of a run, written to build/profiles."""

import os
import signal
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

PROFILERS = ("cprofile", "py-spy", "py-spy-native")
DIRECTORY = Path("build/profiles")
LINES = 25


def profiled(profiler: str, name: str) -> AbstractContextManager[None]:
    """Profile the block, then print the costliest functions and the profile's path."""
    DIRECTORY.mkdir(parents=True, exist_ok=True)
    if profiler == "cprofile":
        return _cprofile(DIRECTORY / f"{name}.prof")
    options = ["--native", "--rate=100"] if profiler == "py-spy-native" else ["--rate=250"]
    return _py_spy(DIRECTORY / f"{name}.folded", options)


@contextmanager
def _cprofile(path: Path) -> Iterator[None]:
    import cProfile
    import pstats

    with cProfile.Profile() as profile:
        yield
    profile.dump_stats(path)
    pstats.Stats(profile).sort_stats("tottime").print_stats(LINES)
    print(path)


@contextmanager
def _py_spy(path: Path, options: list[str]) -> Iterator[None]:
    command = [Path(sys.executable).with_name("py-spy"), "record", f"--pid={os.getpid()}"]
    command += ["--subprocesses", "--threads", "--format=raw", f"--output={path}", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as spy:
        if not any("Sampling" in line for line in spy.stdout):
            raise RuntimeError("py-spy could not attach; it needs permission to trace processes")
        try:
            yield
        finally:
            spy.send_signal(signal.SIGINT)
            spy.communicate()
    samples: Counter[str] = Counter()
    for line in path.read_text().splitlines():
        stack, _, count = line.rpartition(" ")
        samples[stack.rpartition(";")[2]] += int(count)
    for frame, count in samples.most_common(LINES):
        print(f"{count / samples.total():6.1%} {frame}")
    print(path)
