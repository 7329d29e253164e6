"""Reads under cut, stalled, slow and wrong replies."""

import dataclasses
import errno
import threading
from types import SimpleNamespace

import pytest

import keelfs
from keelfs.reading import hedging
from tests.support import fault_kinds as faults
from tests.support.fault_fixtures import MIB, content
from tests.support.fault_relay import Hangup

pytestmark = pytest.mark.usefixtures("no_backoff")

DATA = content(200_000)


def test_a_cut_reply_resumes_at_its_offset(wire):
    url = wire.put("a", DATA)
    wire.relay.inject(faults.cut_body, "GetObject", times=2)
    assert wire.client.read_bytes(url, 1000, 101_000) == DATA[1000:101_000]
    ranges = [call.headers["range"] for call in wire.relay.calls]
    assert ranges == ["bytes=1000-100999", "bytes=51000-100999", "bytes=76000-100999"]
    assert wire.client.stats()["bytes_read"] == 100_000


def test_attempts_that_get_somewhere_do_not_count(moto_wire):
    url = moto_wire.put("a", DATA)
    moto_wire.relay.inject(faults.cut_body, "GetObject", times=6)
    assert moto_wire.new_client(max_attempts=2).read_bytes(url) == DATA


def replacing(wire, key, data, fault):
    """A fault, with the object replaced before the client can ask again."""

    def replace(call):
        reply = call.forward()
        wire.put(key, data)
        call.forward = lambda: reply
        return fault(call)

    return replace


def test_a_resumed_read_never_joins_two_versions(wire):
    url, new = wire.put("a", DATA), content(len(DATA), seed=1)
    wire.relay.inject(replacing(wire, "a", new, faults.cut_body), "GetObject")
    assert wire.client.read_bytes(url) == new


def test_a_resumed_handle_reports_the_change(wire):
    url = wire.put("a", content(MIB))
    with wire.client.open(url, "rb") as file:
        wire.relay.inject(replacing(wire, "a", content(MIB, 1), faults.cut_body), "GetObject")
        with pytest.raises(keelfs.FileChangedError):
            file.read()


def test_a_file_that_changes_back_during_a_cut_read(wire):
    """The retry's 304 confirms the cached version, not the half-read one."""
    url = wire.put("a", DATA)
    assert wire.client.read_bytes(url) == DATA
    wire.put("a", content(len(DATA), seed=1))
    wire.relay.inject(replacing(wire, "a", DATA, faults.cut_body), "GetObject")
    assert wire.client.read_bytes(url) == DATA


def test_a_server_that_ignores_ranges(wire):
    client, url = wire.new_client(cache=False), wire.put("a", DATA)
    wire.relay.always(faults.ignore_range)
    spans = [(0, 10), (150_000, 150_010), (-7, None), (199_990, 300_000), (300_000, None), (5, 5)]
    for start, end in spans:
        assert client.read_bytes(url, start, end) == DATA[start:end]
    assert client.read_ranges(url, spans) == [DATA[start:end] for start, end in spans]
    assert client.read_bytes(wire.put("empty", b"")) == b""


def altering(**headers):
    def fault(call):
        reply = call.forward()
        changed = reply.headers | {name.replace("_", "-"): text for name, text in headers.items()}
        return dataclasses.replace(reply, headers=changed)

    return fault


def shortened(call):
    reply = call.forward()
    return dataclasses.replace(reply, body=reply.body[:0])


@pytest.mark.parametrize(
    "fault",
    [
        altering(content_range="bytes 2000-2999/200000"),
        altering(content_range="bytes 1000-1999/*"),
        shortened,
    ],
    ids=["another range", "no size", "too short"],
)
def test_a_reply_that_does_not_fit_is_never_data(moto_wire, fault):
    client, url = moto_wire.new_client(max_attempts=3, cache=False), moto_wire.put("a", DATA)
    moto_wire.relay.inject(fault, times=2)
    assert client.read_bytes(url, 1000, 2000) == DATA[1000:2000]
    moto_wire.relay.always(fault)
    with pytest.raises(OSError, match="cannot be used"):
        client.read_bytes(url, 1000, 2000)


def test_a_failed_read_can_be_tried_again_without_losing_its_place(moto_wire):
    data = content(MIB)
    with moto_wire.client.open(moto_wire.put("a", data), "rb") as file:
        file.seek(260_000)
        rule = moto_wire.relay.always(faults.denied)
        with pytest.raises(PermissionError):
            file.read(10_000)
        moto_wire.relay.rules.remove(rule)
        assert file.read(10_000) == data[260_000:270_000]


@pytest.mark.parametrize("fault", [faults.stall, faults.stall_body])
def test_a_stalled_request_times_out_and_is_retried(wire, fault):
    client, url = wire.new_client(timeout=0.4, max_attempts=50), wire.put("a", DATA)
    client.stat(url)
    wire.relay.inject(fault, "GetObject")
    assert client.read_bytes(url) == DATA
    assert client.stats()["retries"] >= 1


def test_a_server_that_always_stalls_is_a_timeout(moto_wire):
    moto_wire.relay.always(faults.stall)
    with pytest.raises(TimeoutError, match="No data") as error:
        moto_wire.new_client(timeout=0.05).read_bytes(moto_wire / "a")
    assert (error.value.errno, error.value.filename) == (errno.ETIMEDOUT, moto_wire / "a")


def far_in(call):
    return int(call.headers["range"].removeprefix("bytes=").partition("-")[0]) > 6 * MIB


def let_only_the_stalled_range_lag(monkeypatch, relay):
    """Hedges are rationed, and a busy machine could spend them on ranges that are merely late.

    So their clock stands still, until the relay hangs and all other ranges have arrived.
    """
    running, now, run = [], 0, hedging.Hedger.run

    async def counted(*arguments):
        running.append(None)
        try:
            await run(*arguments)
        finally:
            running.pop()

    def monotonic():
        nonlocal now
        if relay.hanging.is_set() and len(running) == 1:
            now = 60
        return now

    monkeypatch.setattr(hedging.Hedger, "run", counted)
    monkeypatch.setattr(hedging, "time", SimpleNamespace(monotonic=monotonic))


@pytest.mark.heavy
@pytest.mark.parametrize("fault", [faults.stall, faults.stall_body])
@pytest.mark.parametrize("how", ["whole", "stream", "copy"])
def test_the_slowest_range_of_a_big_read_is_hedged(minio_wire, tmp_path, monkeypatch, fault, how):
    client, url = minio_wire.client, minio_wire.put("a", data := content(24 * MIB))
    let_only_the_stalled_range_lag(monkeypatch, minio_wire.relay)
    minio_wire.relay.inject(fault, "GetObject", where=far_in)
    if how == "whole":
        got = client.read_bytes(url)
    elif how == "stream":
        with client.open(url, "rb") as file:
            got = b"".join(iter(lambda: file.read(100_000), b""))
    else:
        client.copy(url, tmp_path / "a")
        got = (tmp_path / "a").read_bytes()
    assert got == data
    assert (client.stats()["hedges"], client.stats()["retries"]) == (1, 0)


@pytest.mark.heavy
def test_a_hedge_that_finds_the_cached_version_again(minio_wire, monkeypatch):
    """Its 304 must not pass for the bytes that the stalled request still owes."""
    old = content(16 * MIB)
    client, url = minio_wire.client, minio_wire.put("a", old)
    let_only_the_stalled_range_lag(monkeypatch, minio_wire.relay)
    assert client.read_bytes(url) == old
    minio_wire.put("a", content(16 * MIB, seed=1))

    hedged = threading.Event()

    def stall_until_hedged(call):
        reply = call.forward()
        call.send(reply, only=len(reply.body) // 2)
        minio_wire.relay.hanging.set()
        hedged.wait(60)
        raise Hangup

    def change_back(call):
        minio_wire.put("a", old)
        reply = call.forward()
        assert reply.status == 304
        threading.Timer(0.5, hedged.set).start()
        return reply

    def first_range(call):
        return call.headers["range"].startswith("bytes=0-")

    minio_wire.relay.inject(stall_until_hedged, "GetObject", where=first_range)
    minio_wire.relay.inject(change_back, "GetObject", where=first_range)
    assert client.read_bytes(url) == old
    assert (client.stats()["hedges"], client.stats()["retries"]) == (1, 1)
