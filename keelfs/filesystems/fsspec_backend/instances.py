"""Instances of an fsspec filesystem, which may be safe neither between threads nor after `fork`."""

import contextlib
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from keelfs import tasks
from keelfs.errors import is_absence
from keelfs.tasks import locks, mutex

CONNECTIONS = 8


class Instances:
    """Lends out instances that were made with the same options.

    An asynchronous filesystem is built to be shared. One that talks to a host gets an instance,
    and so a connection, for each call in progress. Any other may keep its files in the instance,
    so there is one, and calls take turns.
    """

    def __init__(self, kind: Any, options: Mapping[str, Any]) -> None:
        self._kind = kind
        self._options = options
        self._connects = "host" in options or "endpoint" in options or kind.protocol == "hf"
        self._idle: list[Any] = []
        # Closing these would end the parent's sessions, so a forked child never lets go of them.
        self._inherited: list[Any] = []
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._inherited += self._idle
        self._idle = []
        many = self._connects and not self._kind.async_impl
        self._turns = threading.Semaphore(CONNECTIONS if many else 1)
        self._generation = locks.generation

    def _make(self) -> Any:
        # Not from fsspec's cache: others' listings and transactions must not reach this one.
        return self._kind(**{**self._options, "skip_instance_cache": True})

    def _leave_the_parent(self) -> None:
        with mutex:
            if self._generation != locks.generation:
                self._start_afresh()

    def shared(self) -> Any:
        """The one instance of an asynchronous filesystem."""
        self._leave_the_parent()
        if not self._idle:
            with self._turns:
                if not self._idle:
                    self._idle.append(self._make())
        return self._idle[0]

    @contextlib.contextmanager
    def borrowed(self) -> Iterator[Any]:
        if self._kind.async_impl:
            yield self.shared()
            return
        self._leave_the_parent()
        with self._turns:
            tasks.check_cancelled()
            with mutex:
                instance = self._idle.pop() if self._idle else None
            if instance is None:
                instance = self._make()
            try:
                yield instance
            except BaseException as error:
                # After any other failure, the connection may be dead or in the middle of a reply.
                if is_absence(error) or not self._connects:
                    self._idle.append(instance)
                raise
            self._idle.append(instance)
