"""Trees that are deeper than Python's stack."""

import os
import resource
import subprocess
import tempfile
from pathlib import Path

import pytest

import keelfs
from keelfs.filesystems import FileSystem
from keelfs.filesystems.memory import MemoryFileSystem

DEPTH = 1100
DOWN = "/".join("d" * DEPTH)


@pytest.fixture
def top():
    """In memory if possible: a disk can take milliseconds to delete each directory."""
    directory = tempfile.mkdtemp(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None)
    yield Path(directory)
    subprocess.run(["rm", "-rf", directory], check=True)  # Python's own way recurses


@pytest.mark.parametrize("kind", ["posix", "memory"])
def test_every_call_reaches_the_bottom(top, memory_place, kind):
    root = top if kind == "posix" else memory_place.url
    keelfs.makedirs(f"{root}/a/{DOWN}")
    keelfs.write_bytes(f"{root}/a/{DOWN}/file", b"1")
    assert keelfs.copytree(f"{root}/a", f"{root}/b") == (1, 1, 0)
    keelfs.rename(f"{root}/b", away := memory_place / "away" if kind == "posix" else top / "away")
    assert [info.url for info in keelfs.find(away)] == [f"{away}/{DOWN}/file"]
    assert keelfs.sync(f"{root}/a", away, delete=True, exclude="*.tmp") == (0, 0, 0)
    assert keelfs.clean(root) == 0
    keelfs.rmtree(f"{root}/a/d")
    assert keelfs.sync(f"{root}/a", away, delete=True) == (0, 0, 1)
    assert keelfs.listdir(away) == keelfs.listdir(f"{root}/a") == []


def test_copying_makes_a_few_system_calls_for_each_level(top, monkeypatch):
    keelfs.write_bytes(top / "a" / DOWN / "file", b"1")
    calls, lstat = [], os.lstat
    monkeypatch.setattr(os, "lstat", lambda path: calls.append(None) or lstat(path))
    keelfs.copytree(top / "a", top / "b")
    assert DEPTH <= len(calls) < 5 * DEPTH


def test_rmtree_needs_neither_whole_paths_nor_a_descriptor_for_each_level(top):
    descriptor = os.open(top, os.O_RDONLY)
    for _ in range(DEPTH):
        os.mkdir("long-name", dir_fd=descriptor)
        os.symlink(top, "link", dir_fd=descriptor)
        descriptor, above = os.open("long-name", os.O_RDONLY, dir_fd=descriptor), descriptor
        os.close(above)
    os.close(descriptor)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 200, limits[1]))
    try:
        keelfs.rmtree(top / "long-name")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert os.listdir(top) == ["link"]


def test_rmtree_does_not_follow_a_directory_that_is_moved_out(top, monkeypatch):
    keelfs.write_many({top / name: b"" for name in ("tree/a/f", "tree/b/f", "out/a/f", "out/b/f")})
    unlink, moves = os.unlink, [top / "out/moved"]

    def moving(name, dir_fd):
        unlink(name, dir_fd=dir_fd)
        if moves:
            os.rename(os.readlink(f"/proc/self/fd/{dir_fd}"), moves.pop())

    monkeypatch.setattr(os, "unlink", moving)
    keelfs.rmtree(top / "tree")
    assert os.listdir(top) == ["out"] and sorted(os.listdir(top / "out")) == ["a", "b", "moved"]
    assert len(list(keelfs.find(top))) == 2


def test_a_plugins_defaults_reach_the_bottom(memory_place, monkeypatch):
    monkeypatch.setattr(MemoryFileSystem, "makedirs", FileSystem.makedirs)
    keelfs.makedirs(memory_place / DOWN)
    assert keelfs.isdir(memory_place / DOWN)
