"""The relay delays and caps as it says. A busy machine only adds time, so bounds are lower ones."""

import socket
import socketserver
import struct
import threading
import time
from contextlib import contextmanager

import pytest

from benchmarks.data import noise
from benchmarks.relay import Link, relay

HEADER = struct.Struct("<QQ")


class Handler(socketserver.StreamRequestHandler):
    """Takes as many bytes as a header says, then sends as many as it asks for."""

    def handle(self):
        while header := self.rfile.read(HEADER.size):
            incoming, outgoing = HEADER.unpack(header)
            self.server.received.append(self.rfile.read(incoming))
            self.wfile.write(noise(outgoing))


@pytest.fixture
def server():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.received = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@contextmanager
def connection_to(server, link):
    with (
        relay(server.server_address[1], link) as port,
        socket.create_connection(("127.0.0.1", port)) as connection,
    ):
        exchange(connection, 1, 1)  # Or the relay's start would pass for its delay.
        yield connection


def exchange(connection, sent, asked):
    request, expected = HEADER.pack(sent, asked) + noise(sent, 1), noise(asked)
    start = time.monotonic()
    connection.sendall(request)
    reply = connection.recv(asked, socket.MSG_WAITALL)
    elapsed = time.monotonic() - start
    assert reply == expected
    return elapsed


def test_every_reply_is_delayed(server):
    with connection_to(server, Link(delay=0.05, rate=1e9)) as connection:
        assert min(exchange(connection, 10, 10) for _ in range(4)) >= 0.05


def test_a_download_is_capped(server):
    with connection_to(server, Link(delay=0.05, rate=20e6)) as connection:
        assert exchange(connection, 1, 4_000_000) >= 0.05 + 0.199


def test_an_upload_is_capped(server):
    with connection_to(server, Link(delay=0.05, rate=20e6)) as connection:
        assert exchange(connection, 4_000_000, 1) >= 0.05 + 0.199
    assert server.received[-1] == noise(4_000_000, 1)


def test_idle_time_earns_no_burst(server):
    with connection_to(server, Link(delay=0, rate=20e6)) as connection:
        time.sleep(0.2)
        assert exchange(connection, 1, 2_000_000) >= 0.099


@pytest.mark.timeout(60)
def test_a_reply_of_many_chunks_is_delayed_once(server):
    # A delay for each of its 256 or more chunks would outlast the test's timeout.
    with connection_to(server, Link(delay=0.3, rate=1e12)) as connection:
        assert exchange(connection, 1, 2**27) >= 0.3


def test_closing_reaches_the_other_end(server):
    with connection_to(server, Link(delay=0, rate=1e9)) as connection:
        connection.shutdown(socket.SHUT_WR)
        assert connection.recv(1) == b""
