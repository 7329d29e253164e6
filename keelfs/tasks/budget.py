"""An amount, such as of memory, that jobs take turns to hold."""

import contextlib
from collections.abc import Iterator

from keelfs.tasks.futures import Future
from keelfs.tasks.locks import mutex


class Budget:
    def __init__(self, total: int) -> None:
        self._free = total
        self._waiting: dict[Future[None], int] = {}

    @contextlib.contextmanager
    def hold(self, amount: int) -> Iterator[None]:
        """Wait until `amount` is free. Those that asked first are served first."""
        granted: Future[None] = Future()
        try:
            with mutex:
                self._waiting[granted] = amount
                self._grant()
            granted.result()
            yield
        finally:
            with mutex:
                if self._waiting.pop(granted, None) is None:
                    self._free += amount
                self._grant()

    def _grant(self) -> None:
        while self._waiting and self._waiting[first := next(iter(self._waiting))] <= self._free:
            self._free -= self._waiting.pop(first)
            first.finish(None)
