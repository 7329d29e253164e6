"""The command as a process: pipes, terminals and signals."""

import os
import pty
import signal
import subprocess
import sys
import termios
from subprocess import PIPE

import pytest

COMMAND = [sys.executable, "-m", "keelfs"]


class Terminal:
    def __init__(self, *arguments, **options):
        self.screen, line = pty.openpty()
        termios.tcsetwinsize(line, (24, 80))
        self.process = subprocess.Popen(arguments, stdout=line, stderr=line, **options)
        os.close(line)
        self.seen = b""

    def read(self, until=None):
        try:
            while (until is None or until not in self.seen) and (more := os.read(self.screen, 999)):
                self.seen += more
        except OSError:  # how Linux says that the other end has closed
            pass
        return self.seen

    def finish(self):
        self.read()
        os.close(self.screen)
        return self.process.wait()


def test_help_imports_neither_the_client_nor_anything_heavy():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "Usage: keelfs" in result.stdout and "click" in imported
    assert not imported & {"keelfs.client", "tqdm", "numpy", "botocore", "asyncio"}


@pytest.mark.parametrize(
    "arguments", [["cat", "f"], ["cp", "f", "/dev/stdout"], ["ls"], ["ls", "--help"]]
)
def test_a_closed_pipe_is_quiet(tmp_path, arguments):
    (tmp_path / "f").write_bytes(bytes(1 << 20))
    source, sink = os.pipe()
    os.close(source)
    result = subprocess.run([*COMMAND, *arguments], cwd=tmp_path, stdout=sink, stderr=PIPE)
    os.close(sink)
    assert (result.returncode, result.stderr) == (141, b"")


def test_output_that_cannot_be_written_is_one_failure(tmp_path):
    (tmp_path / "f").write_bytes(b"data")
    with open(tmp_path / "f") as read_only:
        result = subprocess.run([*COMMAND, "cat", "f"], cwd=tmp_path, stdout=read_only, stderr=PIPE)
    assert (result.returncode, result.stderr) == (1, b"keelfs: Bad file descriptor\n")


def test_names_are_escaped_on_a_terminal_only(tmp_path):
    name = "é\x1b[2J\n\x9b\u202e"
    (tmp_path / name).touch()
    assert subprocess.check_output([*COMMAND, "ls", tmp_path]) == name.encode() + b"\n"
    terminal = Terminal(*COMMAND, "ls", tmp_path)
    assert terminal.finish() == 0
    assert terminal.seen.decode() == "é\\x1b[2J\\n\\x9b\\u202e\r\n"


def test_the_bar_shows_rate_and_time_left():
    code = """
from keelfs.cli.progress import Bar
with Bar("copying") as bar:
    for part in (bar.part(), bar.part()):
        part(1 << 20, 4 << 20)
    input()
"""
    terminal = Terminal(sys.executable, "-c", code, stdin=PIPE)
    assert all(part in terminal.read(b" left") for part in (b"25%", b"2.0 MiB of 8.0 MiB", b"B/s"))
    terminal.process.communicate(b"\n")
    assert terminal.finish() == 0
    assert terminal.seen.rpartition(b"left")[2].count(b" ") > 70  # it was wiped


def test_long_work_shows_progress_on_a_terminal_only(tmp_path):
    piped = subprocess.Popen([*COMMAND, "cp", "-", tmp_path / "a"], stdin=PIPE, stderr=PIPE)
    terminal = Terminal(*COMMAND, "cp", "-", tmp_path / "b", stdin=PIPE)
    terminal.process.stdin.write(bytes(2 << 20))
    assert b"copying 2.0 MiB" in terminal.read(b"copying 2.0 MiB")
    terminal.process.communicate()
    assert terminal.finish() == 0 and piped.communicate()[1] == b""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_discards_the_write(tmp_path, number):
    with subprocess.Popen(
        [*COMMAND, "cp", "-", tmp_path / "f"],
        stdin=PIPE,
        stderr=PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stdin.write(bytes(2 << 20))  # more than a pipe holds, so the writer is open
        process.send_signal(number)
        assert (process.wait(), process.stderr.read()) == (128 + number, b"")
    assert os.listdir(tmp_path) == []


def test_aws_flags_and_removing_a_tree_on_a_terminal(moto_place):
    client = moto_place.client
    client.write_many({moto_place / name: b"x" for name in ("d/a", "d/e/b", "dd")})
    client.mkdir(moto_place / "d/empty")
    moto_place.server.boto3().put_object_acl(Bucket=moto_place.url[5:], Key="dd", ACL="public-read")
    endpoint = ["--endpoint-url", moto_place.server.endpoint]
    terminal = Terminal(*COMMAND, *endpoint, "rm", "-r", moto_place / "d")
    assert terminal.finish() == 0 and client.listdir(moto_place.url) == ["dd"]
    no_keys = {name: value for name, value in os.environ.items() if "ACCESS_KEY" not in name}
    read = [*COMMAND, "cat", moto_place / "dd", *endpoint, "--no-sign-request"]
    assert subprocess.check_output(read, env=no_keys) == b"x"
