"""The progress bar."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, Self

_DELAY = 0.5
_INTERVAL = 0.2
_WAITING = "{desc} [{elapsed}]"
_COUNTING = "{desc} {n_fmt}{unit} [{elapsed}, {rate_noinv_fmt}]"
_BAR = "{desc} {percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt}{unit} [{rate_noinv_fmt}, {remaining} left]"  # noqa: E501


class Bar:
    """A `progress` callback that shows on a terminal, once the work has proved long.

    Its own thread draws it, so it moves while the work waits, and short work never imports tqdm.
    """

    def __init__(self, label: str, *, unit: str = "B", enabled: bool = True) -> None:
        self.enabled = enabled and sys.stderr.isatty()
        self._label, self._unit = label, unit
        self._parts: dict[object, tuple[int, int]] = {}
        self._done = self._total = 0
        self._began: float | None = None
        self._lock = threading.RLock()
        self._ended = threading.Event()
        self._painter = threading.Thread(target=self._paint, daemon=True)
        self._line: Any = None

    def __call__(self, done: int, total: int, part: object = None) -> None:
        """Note how far the work is, or one `part` of it. A total of 0 is an unknown one."""
        with self._lock:
            was_done, was_total = self._parts.get(part, (0, 0))
            self._parts[part] = (done, total)
            self._done += done - was_done
            self._total += total - was_total
            self._began = self._began or time.time()

    def part(self, total: int = 0) -> Callable[[int, int], None] | None:
        """Return the callback for one call among several, or None if nothing is shown."""
        if not self.enabled:
            return None
        self(0, total, key := object())
        return lambda done, total: self(done, total, key)

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        """Clear the bar for other output."""
        with self._lock:
            if self._line is not None:
                self._line.clear()
            yield

    def _paint(self) -> None:
        if self._ended.wait(_DELAY):
            return
        from tqdm import tqdm

        tqdm.set_lock(self._lock)  # its own would import multiprocessing
        tqdm.monitor_interval = 0
        with self._lock:
            line = self._line = tqdm(
                desc=self._label,
                unit=self._unit,
                unit_scale=True,
                unit_divisor=1024 if self._unit == "B" else 1000,
                bar_format=_WAITING,
                dynamic_ncols=True,
                leave=False,
                smoothing=0,
            )
        with line:
            while True:
                with self._lock:
                    line.n, line.total = self._done, max(self._total, self._done) or None
                    line.bar_format = _BAR if self._total else _COUNTING if line.n else _WAITING
                    line.start_t = self._began or line.start_t
                    line.refresh()
                if self._ended.wait(_INTERVAL):
                    return

    def __enter__(self) -> Self:
        if self.enabled:
            self._painter.start()
        return self

    def __exit__(self, *outcome: object) -> None:
        self._ended.set()
        if self.enabled:
            self._painter.join()
