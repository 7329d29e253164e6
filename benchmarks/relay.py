"""A TCP relay that makes loopback behave like a link to a distant server.

It reads nothing of what it carries, so it works under TLS. A reply begins whenever the server
speaks after the client has, which makes each flight of a handshake one too. Bytes move by
`splice`, inside the kernel, to leave the cores to the client and the server.
"""

import fcntl
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

CHUNK = 512 * 1024
SHORTEST_SLEEP = 0.0005
# How far a flow may catch up after the relay was woken late.
CATCH_UP = 0.01


@dataclass(frozen=True)
class Link:
    """Seconds before each reply, and bytes a second for each connection in each direction."""

    delay: float
    rate: float

    def __str__(self) -> str:
        return f"{self.delay * 1e3:g} ms before each reply, {self.rate / 1e6:g} MB/s a connection"


LINKS = {"standard": Link(0.025, 90e6), "slow": Link(0.1, 20e6), "loopback": None}


@contextmanager
def relay(server_port: int, link: Link) -> Iterator[int]:
    """Run a relay to a loopback port in a process of its own, and give its port."""
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
        # The relay sets the pace. Where the system's default is BBR, the kernel would pace the
        # replies once more, and on loopback its timers count as the client's CPU.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")
        arguments = (listener.fileno(), server_port, link.delay, link.rate)
        command = [sys.executable, "-I", __file__, *map(str, arguments)]
        # Leaving the block closes the relay's input, which ends it; so does our death.
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()], start_new_session=True
        ):
            yield listener.getsockname()[1]


class _Connection:
    def __init__(self, client: socket.socket, server_port: int, link: Link) -> None:
        self.client, self.server_port, self.link = client, server_port, link
        self.speaker: socket.socket | None = None

    def serve(self) -> None:
        address = ("127.0.0.1", self.server_port)
        with self.client as client, socket.create_connection(address) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            requests = threading.Thread(target=self._carry, args=(client, server, 0), daemon=True)
            requests.start()
            self._carry(server, client, self.link.delay)
            requests.join()

    def _carry(self, source: socket.socket, sink: socket.socket, delay: float) -> None:
        outlet, inlet = os.pipe()
        # Refused past a user's quota of pipe memory; a small pipe only costs more CPU.
        with suppress(PermissionError):
            fcntl.fcntl(inlet, fcntl.F_SETPIPE_SZ, CHUNK)
        due = 0.0
        try:
            while count := os.splice(source.fileno(), inlet, CHUNK):
                now = time.monotonic()
                if self.speaker is not source:
                    self.speaker = source
                    due = max(due, now + delay)
                due = max(due, now - CATCH_UP) + count / self.link.rate
                if due - now > SHORTEST_SLEEP:
                    time.sleep(due - now)
                while count:
                    count -= os.splice(outlet, sink.fileno(), count)
            sink.shutdown(socket.SHUT_WR)
        except OSError:
            for end in (source, sink):
                with suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)
        finally:
            os.close(outlet)
            os.close(inlet)


def _accept(listener: socket.socket, server_port: int, link: Link) -> None:
    while True:
        connection = _Connection(listener.accept()[0], server_port, link)
        threading.Thread(target=connection.serve, daemon=True).start()


if __name__ == "__main__":
    descriptor, port, delay, rate = sys.argv[1:]
    arguments = (socket.socket(fileno=int(descriptor)), int(port), Link(float(delay), float(rate)))
    threading.Thread(target=_accept, args=arguments, daemon=True).start()
    sys.stdin.read()
