"""Pipes, devices and the kernel's own files."""

import errno
import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest


@pytest.fixture
def pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    return tmp_path / "pipe"


def test_a_pipe_is_written_in_place_and_read_to_its_end(fs, pipe):
    data = os.urandom(300_000)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(fs.write_bytes, pipe, data)
        assert fs.read_bytes(pipe) == data
        pool.submit(fs.write_bytes, pipe, b"one\ntwo\n")
        with fs.open(pipe) as file:
            assert list(file) == ["one\n", "two\n"]
    assert stat.S_ISFIFO(pipe.stat().st_mode)


def test_a_pipe_is_listed_but_never_waited_for_by_a_copy(fs, pipe, tmp_path):
    assert fs.listdir(tmp_path) == ["pipe"]
    with pytest.raises(OSError, match="Not a regular file"):
        fs.copy(pipe, "memory://never-made")
    with pytest.raises(OSError, match="Not a regular file"):
        fs.sync(tmp_path, "memory://never-made")
    assert not fs.exists("memory://never-made")


def test_a_device_is_written_in_place(fs, tmp_path):
    # A terminal of our own, so that a mistake could not replace a device that others need.
    screen, terminal = os.openpty()
    fs.write_bytes(tmp_path / "file", b"two")
    fs.write_bytes(name := os.ttyname(terminal), b"one", durable=True)
    assert os.read(screen, 3) == b"one"
    fs.copy(tmp_path / "file", name, overwrite=True)
    assert os.read(screen, 3) == b"two"
    assert stat.S_ISCHR(os.stat(name).st_mode)
    os.close(screen)
    os.close(terminal)


def test_a_device_streams_and_gives_no_empty_ranges(fs):
    with fs.open("/dev/zero", "rb") as file:
        assert file.read(5) == bytes(5)
    with pytest.raises(OSError) as caught:
        fs.read_bytes("/dev/zero", 0, 5)
    assert caught.value.errno == errno.ESPIPE
    with pytest.raises(OSError, match="Only a regular file"):
        fs.memory_map("/dev/zero")


def test_standard_output_stays_the_file_that_the_shell_opened(tmp_path):
    code = "import keelfs; keelfs.write_bytes('/dev/stdout', keelfs.read_bytes('/dev/stdin'))"
    with (tmp_path / "out").open("w+b") as output:
        subprocess.run([sys.executable, "-c", code], input=b"piped", stdout=output, check=True)
        assert output.read() == b"piped"


def test_a_file_that_reports_no_size_is_read_whole(fs, tmp_path):
    with open("/proc/self/cmdline", "rb") as file:
        expected = file.read()
    assert fs.read_bytes("/proc/self/cmdline") == expected != b""
    fs.copy("/proc/self/cmdline", tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == expected
