"""What the engine promises about buffers, threads, connections and the interpreter."""

import signal
import socket
import threading
import time

import pytest

import keelfs
from keelfs import tasks
from keelfs.http import Transfer, engine, limits, resolver
from keelfs.http.sinks import BufferSink
from keelfs.reading import ranges
from tests.support import fault_kinds as faults
from tests.support.fault_fixtures import MIB, content, python, run_python
from tests.support.fault_relay import Answer, Hangup

DATA = content(6 * MIB)


@pytest.fixture
def pieces_taken(monkeypatch):
    """The pieces of bodies that passed through Python."""
    sizes, take = [], Transfer.take
    monkeypatch.setattr(
        Transfer, "take", lambda it, data: sizes.append(len(data)) or take(it, data)
    )
    return sizes


@pytest.mark.parametrize("buffer_size", [6 * MIB, 2 * MIB - 1, 100_003])
def test_python_sees_only_the_start_of_a_large_body(wire, pieces_taken, buffer_size):
    spans = [(at, min(at + buffer_size, len(DATA))) for at in range(0, len(DATA), buffer_size)]
    into = [bytearray(end - start) for start, end in spans]
    with wire.client.open(wire.put("a", DATA), "rb") as file:
        pieces_taken.clear()
        file.read_ranges(spans, into, keep=False)
    assert b"".join(into) == DATA
    assert len(pieces_taken) <= 24  # of the 368 that libcurl delivers


@pytest.mark.parametrize("size", [1000, MIB])
@pytest.mark.parametrize("status", [403, 200])
def test_an_error_or_another_version_never_reaches_the_buffer(moto_wire, size, status):
    buffer = bytearray(size)
    with moto_wire.client.open(moto_wire.put("a", DATA), "rb") as file:
        moto_wire.relay.always(faults.answer(status, b"x" * 6 * MIB, {"etag": '"other"'}))
        with pytest.raises(PermissionError if status == 403 else keelfs.FileChangedError):
            file.read_ranges([(MIB, MIB + size)], [buffer], keep=False)
    assert buffer == bytes(size)


@pytest.mark.parametrize("size", [200_000, 2 * MIB])
def test_nothing_is_written_after_a_cancelled_read_has_ended(moto_wire, size):
    go_on, sent = threading.Event(), threading.Event()

    def pause_half_way(call):
        call.send(reply := call.forward(), only=size // 2)
        go_on.wait()
        try:
            call._connection.sendall(reply.body[size // 2 :])
            call.hang()
        finally:
            sent.set()

    backend = moto_wire.client.backend(url := moto_wire.put("a", DATA))
    info, buffer = backend.stat(url), bytearray(size)
    moto_wire.relay.inject(pause_half_way, "GetObject")
    read = tasks.spawn(backend.fetch(url, 0, size, lambda _: [memoryview(buffer)], pinned=info))
    while buffer[: size // 2] != DATA[: size // 2]:
        time.sleep(0.01)
    tasks.stop([read])
    buffer[:] = bytes(size)
    go_on.set()
    assert sent.wait(30)
    assert buffer == bytes(size)


@pytest.mark.parametrize("cut_at", [1, 70_000, MIB - 1])
def test_a_large_reply_resumes_where_it_was_cut(moto_wire, no_backoff, cut_at):
    def cut(call):
        call.send(call.forward(), only=cut_at)
        raise Hangup

    spans = [(at, at + MIB // 4) for at in range(MIB, 2 * MIB, MIB // 4)]
    for wanted in ([(MIB, 2 * MIB)], spans):
        with moto_wire.new_client().open(moto_wire.put("a", DATA), "rb") as file:
            moto_wire.relay.inject(cut, "GetObject")
            assert b"".join(file.read_ranges(wanted)) == DATA[MIB : 2 * MIB]
        assert moto_wire.relay.calls[-1].headers["range"] == f"bytes={MIB + cut_at}-{2 * MIB - 1}"


def test_a_reply_longer_than_was_asked_for_stays_inside_its_buffer(moto_wire):
    memory = bytearray(2 * MIB)
    with moto_wire.client.open(moto_wire.put("a", DATA), "rb") as file:
        moto_wire.relay.always(faults.ignore_range)
        file.read_ranges([(MIB, 2 * MIB)], [memoryview(memory)[7 : MIB + 7]], keep=False)
    assert memory == bytes(7) + DATA[MIB : 2 * MIB] + bytes(MIB - 7)


def test_connections_spread_over_a_hosts_addresses(monkeypatch):
    found = [(socket.AF_INET, 0, 0, "", (f"127.0.0.{last}", 80)) for last in (1, 2, 3)]
    asked = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *a, **k: asked.append(a) or found)
    host, firsts = resolver.Host("http://store.invalid"), []
    for _ in range(30):
        if lookup := host.refresh():
            lookup.result()
        name, port, addresses = host.next_addresses().split(":")
        assert (name, port, len(addresses.split(","))) == ("store.invalid", "80", 3)
        firsts.append(addresses.split(",")[0])
    assert [firsts.count(each[4][0]) for each in found] == [10] * 3 and len(asked) == 1


def test_requests_go_to_every_address_that_answers(monkeypatch):
    listeners = [socket.create_server(("127.0.0.1", 0))]
    port = listeners[0].getsockname()[1]
    listeners.append(socket.create_server(("127.0.0.2", port)))
    found = [(socket.AF_INET, 0, 0, "", (f"127.0.0.{last}", port)) for last in (1, 2)]
    monkeypatch.setattr(socket, "getaddrinfo", lambda *a, **k: found)
    client = keelfs.Client(endpoint_url=f"http://store.invalid:{port}")
    reading = tasks.in_thread(client.read_many, [f"s3://bucket/{name}" for name in "abcd"])
    for listener in listeners:
        with listener:
            listener.settimeout(30)
            for peer in [listener.accept()[0] for _ in range(2)]:
                with peer:
                    peer.recv(10_000)
                    peer.sendall(b'HTTP/1.1 200 OK\r\nETag: "v"\r\nContent-Length: 1\r\n\r\n!')
    assert reading.result() == [b"!"] * 4


def test_idle_connections_are_limited_over_all_routes(moto_wire, monkeypatch):
    monkeypatch.setattr(engine, "_engine", None)
    monkeypatch.setattr(engine, "_MAX_IDLE_CONNECTIONS", 3)
    moto_wire.relay.always(faults.answer(200, b"data"))
    for seconds in range(10, 16):  # a route each, as the buckets of AWS have
        moto_wire.new_client(connect_timeout=seconds).read_bytes(moto_wire / "a")
    kept = [route.connect_timeout for route, idle in engine.engine()._idle.items() if idle]
    assert kept == [13, 14, 15]


def test_a_finaliser_in_a_callback_may_cancel_that_transfer(moto_wire):
    backend = moto_wire.client.backend(url := moto_wire.put("a", DATA))
    info, started = backend.stat(url), threading.Event()

    def buffers_for(info):
        started.wait()
        tasks.stop([read])
        return [memoryview(bytearray(MIB))]

    read = tasks.spawn(backend.fetch(url, 0, MIB, buffers_for, pinned=info))
    started.set()
    assert read.wait(30)


def test_a_stream_can_be_watched_at_every_step_of_sealing_it():
    program = """
        import sys, threading
        from keelfs.http.libcurl import _Stream

        def watch(frame, event, argument):
            watcher = threading.Thread(target=stream.tell)
            watcher.start()
            watcher.join()
            return watch

        stream = _Stream(memoryview(bytearray(10)), b"r+b")
        sys.settrace(watch)
        position = stream.seal()
        sys.settrace(None)
        print(position)
    """
    assert run_python(program, timeout=30) == ("0\n", "")


def test_streams_follow_the_link():
    def settled(link_rate):
        streams = limits.Streams(128)
        streams.note(9 << 20, 0.1, 1)
        for _ in range(300):
            streams.note(9 << 20, max(0.1, (9 << 20) * streams.count / link_rate), streams.count)
        return streams.count

    assert settled(1e11) == 128
    assert settled(1e7) < settled(1e11) and settled(1e7) <= limits.Streams(128).count


def test_a_piece_holds_one_large_buffer_at_most():
    targets = [(0, 4000), (4000, 5 * MIB), (5 * MIB, 5 * MIB + 100_000), (6 * MIB, 9 * MIB)]
    pieces = ranges.split([(0, 9 * MIB)], targets, width=2)
    assert [start for start, _ in pieces[1:]] == [end for _, end in pieces[:-1]]
    assert {5 * MIB, 6 * MIB} <= {start for start, _ in pieces} and pieces[0][1] > 4000
    assert (pieces[0][0], pieces[-1][1]) == (0, 9 * MIB)


def test_a_sink_is_direct_only_for_its_last_buffer():
    first, last = bytearray(10), bytearray(100)
    sink = BufferSink([memoryview(first), memoryview(last)])
    assert sink.direct() is None
    assert sink.write(b"x" * 12) and sink.direct().obj is last and len(sink.direct()) == 98


def test_exit_in_mid_transfer_is_clean(moto_wire):
    program = """
        import sys, threading, time, keelfs
        keelfs.configure(cache=False)

        def read():
            while True:
                keelfs.read_bytes(sys.argv[1])

        for _ in range(3):
            threading.Thread(target=read, daemon=True).start()
        while keelfs.stats()["requests"] < 12:
            time.sleep(0.001)
    """
    moto_wire.relay.always(
        lambda call: Answer(200, {"etag": '"v"'}, DATA)  # all of it, whatever the range
    )
    assert run_python(program, moto_wire / "a", server=moto_wire.relay.server) == ("", "")


def test_a_reply_that_came_while_the_process_stood_still_is_no_stall(moto_wire):
    program = """
        import sys, keelfs
        keelfs.configure(timeout=2, max_attempts=1)
        input()
        print(keelfs.read_bytes(sys.argv[1]))
    """
    with python(program, moto_wire.put("a", b"data"), server=moto_wire.relay.server) as process:
        resume = threading.Timer(2.5, process.send_signal, [signal.SIGCONT])

        def answer_while_stopped(call):
            process.send_signal(signal.SIGSTOP)
            resume.start()
            return Answer(200, {"etag": '"v"'}, b"data")

        moto_wire.relay.always(answer_while_stopped)
        assert process.communicate("\n", timeout=60) == ("b'data'\n", "")


def test_an_engine_with_no_descriptor_left_fails_and_does_not_hang():
    program = """
        import errno, resource
        from keelfs.http.engine import engine

        resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
        try:
            engine()
        except OSError as error:
            print(errno.errorcode[error.errno])
    """
    assert run_python(program) == ("EMFILE\n", "")
