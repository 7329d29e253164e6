"""The hardware and the versions that a result was measured on."""

import os
import platform
import re
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from tests.support.servers import find_tool

PACKAGES = (
    *("keelfs", "pycurl", "s3fs", "fsspec", "boto3", "obstore", "s3torchconnectorclient"),
    *("runai-model-streamer", "safetensors", "torch", "tensorflow-cpu", "numpy", "pyarrow", "zarr"),
    *("s3torchconnector", "webdataset", "adlfs"),
)
PROGRAMS = {"minio": "--version", "aws": "--version", "s5cmd": "version"}


def hardware() -> str:
    """Cores, memory and kernel, in words."""
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    cores = f"{len(os.sched_getaffinity(0))} cores of {models[0] if models else platform.machine()}"
    return f"{cores}, {memory:.0f} GiB, Linux {platform.release().partition('-')[0]}"


def versions() -> dict[str, str]:
    """Those of Python and of each package and program that is installed."""
    found = {"Python": platform.python_version()}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    for program, argument in PROGRAMS.items():
        with suppress(FileNotFoundError):
            text = subprocess.check_output([find_tool(program), argument], text=True)
            found[program] = re.findall(r"\d+[.-]\d+[.-]\d+", text)[0]
    return found


def filesystem_of(directory: Path) -> str:
    """The kind of filesystem that holds a directory, such as tmpfs."""
    mounts = [line.split()[1:3] for line in Path("/proc/mounts").read_text().splitlines()]
    kinds = {point: kind for point, kind in mounts if directory.is_relative_to(point)}
    return kinds[max(kinds, key=len)]
