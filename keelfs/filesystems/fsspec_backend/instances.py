"""Instances of an fsspec filesystem, which may be safe neither between threads nor after `fork`."""

import contextlib
import functools
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from keelfs import tasks
from keelfs.errors import is_absence

CONNECTIONS = 8


class Instances:
    """Lends out instances that were made with the same options.

    An asynchronous filesystem is built to be shared. One that talks to a host gets an instance,
    and so a connection, for each call in progress. Any other may keep its files in the instance,
    so there is one, and calls take turns.
    """

    def __init__(self, kind: Any, options: Mapping[str, Any]) -> None:
        self._is_shared = kind.async_impl
        # Not from fsspec's cache: others' listings and transactions must not reach this one.
        self._make = functools.partial(kind, **{**options, "skip_instance_cache": True})
        self._connects = "host" in options or "endpoint" in options or kind.protocol == "hf"
        size = CONNECTIONS if self._connects and not self._is_shared else 1
        self._pool: tasks.PerProcess[tuple[list[Any], threading.Semaphore]]
        self._pool = tasks.PerProcess(lambda: ([], threading.Semaphore(size)))

    @contextlib.contextmanager
    def borrowed(self) -> Iterator[Any]:
        idle, turns = self._pool.get()
        if self._is_shared:
            if not idle:
                with turns:
                    idle[:] = idle or [self._make()]
            yield idle[0]
            return
        with turns:
            tasks.check_cancelled()
            with tasks.mutex:
                instance = idle.pop() if idle else None
            if instance is None:
                instance = self._make()
            try:
                yield instance
            except BaseException as error:
                # After any other failure, the connection may be dead or in the middle of a reply.
                if is_absence(error) or not self._connects:
                    idle.append(instance)
                raise
            idle.append(instance)
