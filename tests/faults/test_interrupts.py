"""Ctrl-C ends a transfer within a second, publishes nothing, and leaves the client working."""

import os
import signal
import threading
import time
from functools import partial
from pathlib import Path

import pytest

from tests.support import fault_kinds as faults
from tests.support.fault_fixtures import MIB, content, python, run_python
from tests.support.fault_relay import Call, Hangup

LARGE = content(8 * MIB + 1)


def stream_in(client, wire, local):
    with client.open(wire / "d/source", "rb") as file:
        while file.read(1000):
            pass


def stream_out(client, wire, local):
    with client.open(wire / "target", "wb") as file:
        file.write(LARGE)


# What to run, and the request during which Ctrl-C comes.
TRANSFERS = {
    "read": (lambda client, wire, local: client.read_bytes(wire / "d/source"), "GetObject"),
    "stream in": (stream_in, "GetObject"),
    "read many": (lambda client, wire, local: client.read_many([wire / "d/source"]), "GetObject"),
    "stat many": (lambda client, wire, local: client.stat_many([wire / "x"]), "HeadObject"),
    "list": (lambda client, wire, local: client.listdir(wire / "d"), "ListObjectsV2"),
    "write": (lambda client, wire, local: client.write_bytes(wire / "target", b"1"), "PutObject"),
    "write many": (
        lambda client, wire, local: client.write_many({wire / "target": b""}),
        "PutObject",
    ),
    "stream out": (stream_out, "UploadPart"),
    "download": (lambda client, wire, local: client.sync(wire / "d", local), "GetObject"),
    "copy": (
        lambda client, wire, local: client.copy(wire / "d/source", wire / "new"),
        "UploadPartCopy",
    ),
    "move": (lambda client, wire, local: client.rename(wire / "d", wire / "new"), "UploadPartCopy"),
}


def seconds_to_stop(wire, transfer, operation, afterwards):
    """Send Ctrl-C at the first `operation`, and give that and later requests `afterwards`.

    The time is counted in short sleeps, which leaves out the pauses of a busy machine.
    """
    stopped, ticks = threading.Event(), []

    def interrupt(call):
        _ = call.body
        wire.relay.always(afterwards)
        os.kill(os.getpid(), signal.SIGINT)
        while not stopped.wait(0.01):
            ticks.append(0.01)
        raise Hangup

    wire.relay.inject(interrupt, operation)
    try:
        with pytest.raises(KeyboardInterrupt):
            transfer()
    finally:
        stopped.set()
    wire.relay.rules.clear()
    return sum(ticks)


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize(("transfer", "operation"), TRANSFERS.values(), ids=TRANSFERS)
def test_ctrl_c_during_a_request(wire, tmp_path, transfer, operation):
    wire.put("d/source", data := content(300_000))
    wire.put("target", b"old")
    client = wire.new_client(timeout=3600)
    work = partial(transfer, client, wire, tmp_path)
    assert seconds_to_stop(wire, work, operation, Call.forward) < 1
    eventually(lambda: not wire.uploads() and not os.listdir(tmp_path))
    assert wire.keys() == ["d/source", "target"]
    assert client.read_many([wire / "d/source", wire / "target"]) == [data, b"old"]


@pytest.mark.parametrize("name", ["stream out", "move"])
def test_ctrl_c_does_not_wait_for_a_server_that_has_gone_silent(moto_wire, name):
    moto_wire.put("d/source", b"data")
    transfer, operation = TRANSFERS[name]
    client = moto_wire.new_client(timeout=3600, max_attempts=1)
    work = partial(transfer, client, moto_wire, None)
    assert seconds_to_stop(moto_wire, work, operation, faults.stall) < 1


def test_ctrl_c_ends_the_program(moto_wire, tmp_path):
    (tmp_path / "a").write_bytes(b"data")
    moto_wire.relay.always(faults.stall, "PutObject")
    program = """
        import signal, sys, keelfs
        signal.signal(signal.SIGINT, signal.default_int_handler)
        keelfs.configure(timeout=3600)
        keelfs.sync(*sys.argv[1:])
    """
    with python(program, tmp_path, moto_wire / "d", server=moto_wire.relay.server) as process:
        assert moto_wire.relay.hanging.wait(120)
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate(timeout=60)
    assert process.returncode == -signal.SIGINT
    assert errors.endswith("KeyboardInterrupt\n")


@pytest.mark.parametrize(
    "rounds",
    [pytest.param(300, marks=pytest.mark.heavy), pytest.param(10_000, marks=pytest.mark.soak)],
)
@pytest.mark.timeout(1800)
def test_ctrl_c_at_any_moment_leaves_the_client_working(minio_place, rounds):
    program = Path(__file__).with_name("interrupted.py")
    output, _ = run_python(
        program, minio_place.url, rounds, server=minio_place.server, timeout=1700
    )
    assert int(output) > rounds // 10
