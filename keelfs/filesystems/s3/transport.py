"""HTTP over libcurl: one thread drives every connection of the process."""

import contextlib
import ctypes
import logging
import os
import select
import threading
import time
from collections import defaultdict, deque
from typing import Any

import pycurl

from keelfs.allocation import reserve_heap
from keelfs.filesystems.s3.exchange import Exchange, Lane, Link
from keelfs.tasks.futures import this_thread
from keelfs.tasks.locks import io_lock, mutex

_MAX_IDLE_CONNECTIONS = 256
_WATCH_SECONDS = 0.2
_HEAP_FOR_HANDSHAKES = 8 << 20  # enough for the connections of one large read
_EVENTS = {
    pycurl.POLL_IN: select.POLLIN,
    pycurl.POLL_OUT: select.POLLOUT,
    pycurl.POLL_INOUT: select.POLLIN | select.POLLOUT,
}


def _new_handle(link: Link, method: str, uploads: bool) -> pycurl.Curl:
    options: dict[int, Any] = {
        pycurl.HTTP_VERSION: pycurl.CURL_HTTP_VERSION_1_1,
        pycurl.NOSIGNAL: 1,
        pycurl.PATH_AS_IS: 1,  # `..` is part of a key
        pycurl.HTTP_CONTENT_DECODING: 0,
        pycurl.TCP_KEEPALIVE: 1,
        pycurl.DNS_CACHE_TIMEOUT: 5,  # later connections spread over the service's addresses
        pycurl.BUFFERSIZE: 512 << 10,
        pycurl.UPLOAD_BUFFERSIZE: 256 << 10,
        pycurl.CONNECTTIMEOUT_MS: max(int(link.connect_timeout * 1000), 1),
        pycurl.PROXY: link.proxy,
        pycurl.NOPROXY: "",  # botocore has applied the exceptions
        pycurl.CUSTOMREQUEST: method,
        pycurl.NOBODY: method == "HEAD",
    }
    if uploads:
        options[pycurl.UPLOAD] = 1
    if link.ca_bundle is None:
        options |= {pycurl.SSL_VERIFYPEER: 0, pycurl.SSL_VERIFYHOST: 0}
    else:
        # Only this bundle is trusted. With no directory beside it, libcurl parses it just once.
        path = os.fsencode(link.ca_bundle)
        file, directory = (None, path) if os.path.isdir(path) else (path, None)
        options |= {pycurl.CAINFO: file, pycurl.CAPATH: directory}
        options |= {pycurl.PROXY_CAINFO: file, pycurl.PROXY_CAPATH: directory}
    options |= zip((pycurl.SSLCERT, pycurl.SSLKEY), link.client_cert, strict=False)
    handle = pycurl.Curl()
    for option, value in options.items():
        handle.setopt(option, value)
    return handle


class _Running:
    __slots__ = ("exchange", "moved", "moved_at", "pool")

    def __init__(self, exchange: Exchange, pool: list[pycurl.Curl]) -> None:
        self.exchange = exchange
        self.pool = pool
        self.moved = 0
        self.moved_at = time.monotonic()


class _Loop:
    def __init__(self) -> None:
        self._inbox: deque[Exchange] = deque()
        self._wake_reader, self._wake_writer = os.pipe()
        self._asleep = False
        # With epoll, each request would take four system calls to say what it waits for.
        self._poll = select.poll()
        self._poll.register(self._wake_reader, select.POLLIN)
        self._deadline: float | None = None
        self._next_watch = 0.0
        self._multi = pycurl.CurlMulti()
        self._multi.setopt(pycurl.M_SOCKETFUNCTION, self._watch_socket)
        self._multi.setopt(pycurl.M_TIMERFUNCTION, self._set_timer)
        self._multi.setopt(pycurl.M_MAXCONNECTS, _MAX_IDLE_CONNECTIONS)
        self._pools: defaultdict[tuple[Link, str, bool], list[pycurl.Curl]] = defaultdict(list)
        self._running: dict[pycurl.Curl, _Running] = {}
        self._handles: dict[Exchange, pycurl.Curl] = {}
        self._in_lane: dict[Lane, int] = {}
        self._queued: dict[Lane, dict[Exchange, None]] = {}
        threading.Thread(target=self._run, name="keelfs-io", daemon=True).start()

    def post(self, exchange: Exchange) -> None:
        self._inbox.append(exchange)
        if self._asleep:
            os.write(self._wake_writer, b"!")

    def _watch_socket(self, what: int, socket: int, multi: object, data: object) -> None:
        if what in _EVENTS:
            self._poll.register(socket, _EVENTS[what])
        else:
            with contextlib.suppress(KeyError):
                self._poll.unregister(socket)

    def _set_timer(self, milliseconds: int) -> None:
        self._deadline = None if milliseconds < 0 else time.monotonic() + milliseconds / 1000

    def _run(self) -> None:
        this_thread.drives_io = True
        reserve_heap(_HEAP_FOR_HANDSHAKES)
        while True:
            self._asleep = True
            seconds = self._time_to_sleep()
            ready = self._poll.poll(None if seconds is None else seconds * 1000)
            self._asleep = False
            try:
                with io_lock:
                    self._turn(ready)
            except Exception:  # every request of the process depends on this thread
                logging.getLogger("keelfs.s3").exception("Unexpected error on the I/O thread")

    def _time_to_sleep(self) -> float | None:
        if self._inbox:
            return 0
        limit = _WATCH_SECONDS if self._running else None
        if self._deadline is None:
            return limit
        return min(max(self._deadline - time.monotonic(), 0), limit or 60)

    def _turn(self, ready: list[tuple[int, int]]) -> None:
        for socket, _ in ready:
            if socket == self._wake_reader:
                os.read(self._wake_reader, 4096)
            else:
                self._multi.socket_action(socket, 0)  # libcurl finds out what is ready
        self._collect()
        while self._inbox:
            self._receive(self._inbox.popleft())
        now = time.monotonic()
        if self._deadline is not None and self._deadline <= now:
            self._deadline = None
            self._multi.socket_action(pycurl.SOCKET_TIMEOUT, 0)
            self._collect()
        if now >= self._next_watch:
            self._next_watch = now + _WATCH_SECONDS
            self._end_stalled(now)

    def _receive(self, exchange: Exchange) -> None:
        lane = exchange.lane
        if exchange.done:
            return
        if exchange in self._handles:
            if exchange.cancelling:
                self._end(self._handles[exchange], 0, "")
        elif exchange.cancelling:
            self._queued.get(lane, {}).pop(exchange, None)
            exchange.conclude()
        elif self._in_lane.get(lane, 0) >= lane.width:
            self._queued.setdefault(lane, {})[exchange] = None
        else:
            self._start(exchange)

    def _start(self, exchange: Exchange) -> None:
        kind = (exchange.link, exchange.method, exchange.body is not None)
        pool = self._pools[kind]
        try:
            handle: Any = pool.pop() if pool else _new_handle(*kind)
            handle.setopt(pycurl.URL, exchange.url)
            handle.setopt(pycurl.HTTPHEADER, exchange.header_lines)
            handle.setopt(pycurl.HEADERFUNCTION, exchange.reply_lines.append)
            handle.setopt(pycurl.WRITEFUNCTION, exchange.take, use_memoryview=True)
            if exchange.body is not None:
                handle.setopt(pycurl.INFILESIZE_LARGE, len(exchange.body))
                handle.setopt(pycurl.READFUNCTION, exchange.give)
            self._multi.add_handle(handle)
        except Exception as error:  # this thread must outlive any one request
            return exchange.conclude(pycurl.E_FAILED_INIT, str(error))
        self._running[handle] = _Running(exchange, pool)
        self._handles[exchange] = handle
        self._in_lane[exchange.lane] = self._in_lane.get(exchange.lane, 0) + 1

    def _collect(self) -> None:
        _, succeeded, failed = self._multi.info_read()
        for handle in succeeded:
            self._end(handle, 0, "")
        for handle, code, message in failed:
            self._end(handle, code, message)

    def _end(self, handle: pycurl.Curl, code: int, message: str) -> None:
        running = self._running.pop(handle)
        exchange, lane = running.exchange, running.exchange.lane
        del self._handles[exchange]
        self._multi.remove_handle(handle)
        if len(running.pool) < _MAX_IDLE_CONNECTIONS:
            running.pool.append(handle)
        self._in_lane[lane] -= 1
        queued = self._queued.get(lane)
        while queued and self._in_lane[lane] < lane.width:
            del queued[waiting := next(iter(queued))]
            self._receive(waiting)
        if not self._in_lane[lane]:
            del self._in_lane[lane]
            self._queued.pop(lane, None)
        exchange.conclude(code, message)

    def _end_stalled(self, now: float) -> None:
        for handle, running in list(self._running.items()):
            moved = handle.getinfo(pycurl.SIZE_DOWNLOAD_T) + handle.getinfo(pycurl.SIZE_UPLOAD_T)
            limit = running.exchange.stall_seconds
            if moved != running.moved:
                running.moved, running.moved_at = moved, now
            elif now - running.moved_at > limit:
                self._end(handle, pycurl.E_OPERATION_TIMEDOUT, f"No data for {limit:g} s")


_loop: _Loop | None = None


def _running_loop() -> _Loop:
    global _loop
    if _loop is None:
        with mutex:
            _loop = _loop or _Loop()
    return _loop


def send(exchange: Exchange, link: Link, lane: Lane, stall_seconds: float) -> None:
    """Hand an exchange to the I/O thread."""
    exchange.link, exchange.lane, exchange.stall_seconds = link, lane, stall_seconds
    exchange.notify_transport = post = _running_loop().post
    post(exchange)


def start() -> None:
    """Start the I/O thread now: an exiting interpreter would refuse to."""
    _running_loop()


def _after_fork_in_child() -> None:
    global _loop
    if _loop is not None:
        # Freeing the parent's handles, even at exit, would close its TLS sessions.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(_loop))
    _loop = None


os.register_at_fork(after_in_child=_after_fork_in_child)
