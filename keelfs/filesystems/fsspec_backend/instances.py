"""Instances of an fsspec filesystem, which may be safe neither between threads nor after `fork`."""

import contextlib
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from keelfs import tasks
from keelfs.errors import is_absence
from keelfs.tasks import mutex

CONNECTIONS = 8


class _Pool:
    def __init__(self, size: int) -> None:
        self.idle: list[Any] = []
        self.turns = threading.Semaphore(size)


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
        size = CONNECTIONS if self._connects and not kind.async_impl else 1
        self._pool = tasks.PerProcess(lambda: _Pool(size))

    def _make(self) -> Any:
        # Not from fsspec's cache: others' listings and transactions must not reach this one.
        return self._kind(**{**self._options, "skip_instance_cache": True})

    @contextlib.contextmanager
    def borrowed(self) -> Iterator[Any]:
        pool = self._pool.get()
        if self._kind.async_impl:
            if not pool.idle:
                with pool.turns:
                    pool.idle = pool.idle or [self._make()]
            yield pool.idle[0]
            return
        with pool.turns:
            tasks.check_cancelled()
            with mutex:
                instance = pool.idle.pop() if pool.idle else None
            if instance is None:
                instance = self._make()
            try:
                yield instance
            except BaseException as error:
                # After any other failure, the connection may be dead or in the middle of a reply.
                if is_absence(error) or not self._connects:
                    pool.idle.append(instance)
                raise
            pool.idle.append(instance)
