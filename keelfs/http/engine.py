"""The I/O thread, which owns the process's connections and starts and ends every transfer.

It runs small transfers itself, all on one multi handle, so that one turn at the GIL serves many.
A large one runs on a worker thread, inside libcurl from its first bytes to its last.
"""

import contextlib
import os
import time
from collections import defaultdict, deque
from collections.abc import Callable
from functools import partial

import cachetools

from keelfs import tasks
from keelfs.http.libcurl import Connection, Multi
from keelfs.http.limits import LARGE, Limits
from keelfs.http.resolver import Host
from keelfs.http.transfer import Failure, Route, Transfer
from keelfs.tasks import forking
from keelfs.tasks.exiting import at_exit
from keelfs.tasks.futures import this_thread

log = tasks.logger("keelfs.http")

_WATCH_SECONDS = 0.2
_IDLE_SECONDS = 60
_MAX_IDLE_CONNECTIONS = 256
_MAX_AGE_SECONDS = 600  # then its successor follows what DNS says now
_SLOWEST_BYTES_PER_SECOND = 512
_LONGEST_TURN_SECONDS = 0.1  # `fork` waits for a turn to end


class _Queue:
    """The transfers of one backend."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.waiting: dict[Transfer, None] = {}
        self.running = 0
        self.on_threads = 0


class _Run:
    """A transfer that has left its queue."""

    connection: Connection | None = None  # None while the host's name is looked up
    on_thread = False
    round_trips = 1
    moved = 0

    def __init__(self, transfer: Transfer, queue: _Queue) -> None:
        self.transfer = transfer
        self.queue = queue
        transfer.began = self.began = self.moved_at = time.monotonic()

    def teach(self, size: int, seconds: float) -> None:
        """Have the backend's limits learn from a success."""
        limits = self.queue.limits
        if self.transfer.length is None:
            limits.usual_length += (size - limits.usual_length) / 4
        if self.on_thread:
            limits.streams.note(size, seconds, self.queue.on_threads)
        else:  # a slow one may have waited for a handshake, or for this thread
            limits.round_trip = min(seconds / self.round_trips, limits.round_trip * 2)


class Engine:
    def __init__(self) -> None:
        self._inbox: deque[Callable[[], object]] = deque()
        self._asleep = False
        self._multi = Multi()
        self._queues: dict[Limits, _Queue] = {}
        self._runs: dict[Transfer, _Run] = {}
        self._idle: defaultdict[Route, list[Connection]] = defaultdict(list)
        self._hosts: cachetools.LRUCache[str, Host] = cachetools.LRUCache(256)
        self._performing: dict[Connection, None] = {}
        self._may_use_threads = True
        self._next_watch = self._next_start = float("inf")
        tasks.start_thread(self._run)

    # For any thread.

    def send(self, transfer: Transfer, limits: Limits) -> None:
        transfer.on_cancel = lambda it: self._post(partial(self._cancel, it, limits))
        self._post(partial(self._enqueue, transfer, limits))

    def _post(self, action: Callable[[], object]) -> None:
        self._inbox.append(action)
        if self._asleep:
            self._multi.wake()

    def finish_handshakes(self) -> None:
        """Wait until no worker thread can hold a lock of OpenSSL's."""
        _wait_while(lambda: any(it.handshaking and not it.moved() for it in self._performing))

    def leave_threads(self) -> None:
        """Get the worker threads out of libcurl, which must not outlive the interpreter there."""
        with forking.engine_lock:
            self._may_use_threads = False
        if self._performing:
            self._post(self._interrupt_threads)
            _wait_while(lambda: bool(self._performing))

    # The loop.

    def _run(self) -> None:
        this_thread.drives_io = True
        seconds = 0.0
        while True:
            self._asleep = True
            self._multi.wait(0 if self._inbox else min(seconds, 3600))
            self._asleep = False
            try:
                with forking.engine_lock:
                    seconds = self._turn()
            except Exception:  # every request of the process depends on this thread
                log.exception("Unexpected error on the I/O thread")
                seconds = _WATCH_SECONDS  # the turn may have left work undone

    def _turn(self) -> float:
        """Do all that can be done now, and return how long the thread may sleep."""
        until = time.monotonic() + _LONGEST_TURN_SECONDS
        while True:
            while self._inbox:
                self._inbox.popleft()()
            self._start_waiting()
            for connection, code in self._multi.step():
                self._finish(connection, code)
                self._start_waiting()
            if (now := time.monotonic()) >= self._next_watch:
                self._watch(now)  # after the step, which takes in what came while we had no GIL
                self._start_waiting()
            # Even a sleep of no time gives up the GIL, so it is for when nothing can be done.
            if now > until or not (self._inbox or self._multi.is_due()):
                return max(min(self._next_watch, self._next_start) - now, 0)

    # Starting.

    def _enqueue(self, transfer: Transfer, limits: Limits) -> None:
        if not transfer.done:
            queue = self._queues.get(limits) or self._queues.setdefault(limits, _Queue(limits))
            queue.waiting[transfer] = None

    def _start_waiting(self) -> None:
        self._next_start = float("inf")
        for limits, queue in list(self._queues.items()):
            while queue.waiting and queue.running < limits.concurrency:
                if delay := limits.pacer.delay(now := time.monotonic()):
                    self._next_start = min(self._next_start, now + delay)
                    break
                del queue.waiting[transfer := next(iter(queue.waiting))]
                queue.running += 1
                self._runs[transfer] = run = _Run(transfer, queue)
                self._next_watch = min(self._next_watch, now + _WATCH_SECONDS)
                self._start(run)
            if not queue.waiting and not queue.running:
                del self._queues[limits]

    def _start(self, run: _Run, host: Host | None = None) -> None:
        transfer, route = run.transfer, run.transfer.route
        if transfer.done:
            return
        try:
            if idle := self._idle.get(route):
                run.connection = idle.pop()
            elif route.proxy:
                run.connection = self._connect(route, None)
            else:
                if host is None:
                    host = self._hosts.get(route.origin) or Host(route.origin)
                    lookup = self._hosts.setdefault(route.origin, host).refresh()
                    again = partial(self._post, partial(self._start, run, host))
                    if lookup and lookup.subscribe(again):
                        return
                if host.error:
                    return self._end(run, Failure.UNKNOWN_HOST, host.error)
                run.connection = self._connect(route, host.next_addresses())
            run.round_trips = 1 + run.connection.handshaking
            run.connection.prepare(transfer)
            run.began = run.moved_at = time.monotonic()
            self._drive(run, run.connection)
        except Exception as error:  # this thread must outlive any one request
            if run.connection is not None:
                run.connection.finish(0)
                run.connection.close()
            self._end(run, Failure.MISCONFIGURED, str(error))

    def _connect(self, route: Route, addresses: str | None) -> Connection:
        """Every bucket may be a route of its own, so a new connection displaces an idle one."""
        pools = [idle for idle in self._idle.values() if idle]
        if sum(map(len, pools)) >= _MAX_IDLE_CONNECTIONS:
            min(pools, key=lambda idle: idle[0].used_at).pop(0).close()
        return Connection(route, addresses)

    def _drive(self, run: _Run, connection: Connection) -> None:
        transfer = run.transfer
        length = run.queue.limits.usual_length if transfer.length is None else transfer.length
        if self._may_use_threads and max(length, len(transfer.body or b"")) > LARGE:
            with contextlib.suppress(RuntimeError):  # no new thread is to be had
                tasks.call_in_thread(partial(self._perform, connection))
                self._performing[connection] = None
                run.on_thread = True
                run.queue.on_threads += 1
                return
        self._multi.add(connection)

    def _perform(self, connection: Connection) -> None:
        # A finaliser that runs inside a callback must not wait for the transfer that it holds up.
        this_thread.drives_io = True
        code = connection.perform()
        this_thread.drives_io = False
        self._post(partial(self._finish, connection, code))

    # Ending.

    def _finish(self, connection: Connection, code: int) -> None:
        """Deal with a connection that libcurl is done with."""
        self._performing.pop(connection, None)
        transfer, now = connection.transfer, time.monotonic()
        run = self._runs[transfer] if transfer else None
        if run and not code:
            run.teach(connection.moved(), now - run.began)
        outcome = connection.finish(code)
        idle = self._idle[connection.route]
        young = now - connection.opened_at < _MAX_AGE_SECONDS
        if run and not code and young and len(idle) < _MAX_IDLE_CONNECTIONS:
            connection.used_at = now
            idle.append(connection)
        else:
            connection.close()
        if run:
            self._end(run, *outcome)

    def _end(self, run: _Run, failure: Failure | None, message: str) -> None:
        del self._runs[run.transfer]
        run.queue.running -= 1
        run.queue.on_threads -= run.on_thread
        run.queue.limits.pacer.finished += 1
        run.transfer.conclude(failure, message)

    def _stop(self, run: _Run, failure: Failure, message: str) -> None:
        """End a transfer that libcurl is still working on."""
        if (connection := run.connection) is not None:
            connection.abort()
            if not run.on_thread:
                self._multi.remove(connection)
                self._finish(connection, 0)
        self._end(run, failure, message)

    def _cancel(self, transfer: Transfer, limits: Limits) -> None:
        if run := self._runs.get(transfer):
            self._stop(run, Failure.BROKEN, "")
        elif not transfer.done:
            if queue := self._queues.get(limits):
                queue.waiting.pop(transfer, None)
            transfer.conclude()

    def _interrupt_threads(self) -> None:
        for run in [run for run in self._runs.values() if run.on_thread]:
            self._stop(run, Failure.BROKEN, "The interpreter is exiting")

    def _watch(self, now: float) -> None:
        """End the transfers that have stalled, and close the connections that nobody needs."""
        for run in list(self._runs.values()):
            limit = run.transfer.stall_seconds
            # With no connection yet, it waits for the resolver, which has its own timeouts.
            if run.connection is None or now - run.moved_at < limit / 8:
                continue
            moved = run.connection.moved()
            enough = 0 if run.transfer.keeps_alive else limit * _SLOWEST_BYTES_PER_SECOND
            if moved > run.moved + enough:
                run.moved, run.moved_at = moved, now
            elif now - run.moved_at > limit:
                amount = f"Only {moved - run.moved} bytes" if moved > run.moved else "No data"
                self._stop(run, Failure.STALLED, f"{amount} for {limit:g} s")
        for route, idle in list(self._idle.items()):
            while idle and now - idle[0].used_at > _IDLE_SECONDS:
                idle.pop(0).close()
            if not idle:
                del self._idle[route]
        pause = _WATCH_SECONDS if self._runs else _IDLE_SECONDS if self._idle else float("inf")
        self._next_watch = now + pause


def _wait_while(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 1.5  # libcurl looks up from a silent socket once a second
    while condition() and time.monotonic() < deadline:
        time.sleep(0.001)


_engine: Engine | None = None


def engine() -> Engine:
    """Return the process's engine, which starts on first use."""
    global _engine
    if _engine is None:
        with tasks.mutex:
            _engine = _engine or Engine()
    return _engine


def _abandon() -> None:
    """In a forked child. Closing the parent's connections would end its TLS sessions."""
    global _engine
    _engine = None


def _before_fork() -> None:
    if _engine is not None:
        _engine.finish_handshakes()


def _before_exit() -> None:
    if _engine is not None:
        _engine.leave_threads()


at_exit.append(_before_exit)
forking.before_fork.append(_before_fork)
os.register_at_fork(after_in_child=_abandon)
