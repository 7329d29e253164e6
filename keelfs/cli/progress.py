"""The progress bar."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, Self

from keelfs.cli.terminal import human_size

_DELAY = 0.5
_INTERVAL = 0.2
_SPARE_COLUMNS = 3  # for the ^C that a terminal echoes


class Bar:
    """A `progress` callback that shows on a terminal, once the work has proved long.

    Its own thread draws it, so it moves while the work waits, and short work never imports tqdm.
    """

    def __init__(self, label: str, *, files: bool = False, enabled: bool = True) -> None:
        self.enabled = enabled and sys.stderr.isatty()
        self._label = label
        self._amount: Callable[[float], str] = "{:,.0f} files".format if files else human_size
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
            line = self._line = tqdm(desc=self._label, bar_format="{desc}", leave=False)
        with line:
            while True:
                with self._lock:
                    line.n, line.total = self._done, max(self._total, self._done) or None
                    line.start_t = self._began or line.start_t
                    line.bar_format = self._layout(time.time() - line.start_t)
                    columns = os.get_terminal_size(sys.stderr.fileno()).columns or 80
                    line.ncols = columns - _SPARE_COLUMNS
                    line.refresh()
                if self._ended.wait(_INTERVAL):
                    line.clear()
                    self._line = None
                    return

    def _layout(self, seconds: float) -> str:
        rate = f"{self._amount(self._done / max(seconds, _INTERVAL))}/s"
        done, total = self._amount(self._done), self._amount(self._total)
        if self._total:
            figures = f"{done.removesuffix(' files')} of {total}, {rate}"
            return "{desc} {percentage:3.0f}%|{bar}| " + figures + ", {remaining} left"
        return f"{{desc}} {done}, {rate}, {{elapsed}}" if self._done else "{desc} {elapsed}"

    def __enter__(self) -> Self:
        if self.enabled:
            self._painter.start()
        return self

    def __exit__(self, *outcome: object) -> None:
        self._ended.set()
        if self.enabled:
            self._painter.join()
