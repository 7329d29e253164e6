"""Concurrency: futures, coroutines that need no event loop, and worker threads.

Logic that waits for several requests is written once, as a coroutine. `spawn` runs it on the
calling thread up to its first wait, and whichever thread finishes that wait carries it on. So a
cache hit never changes threads, and a thousand reads in flight need no thousand threads.
A coroutine must not block: it hands blocking work to `in_thread`.
"""

from keelfs.tasks.budget import Budget
from keelfs.tasks.forking import PerProcess, setup_lock, this_process
from keelfs.tasks.futures import (
    Cancelled,
    Future,
    check_cancelled,
    follow,
    gather,
    settle,
    stop,
    waited_microseconds,
)
from keelfs.tasks.locks import RLock, mutex, table_lock
from keelfs.tasks.logs import is_logging, logger, logs_deferred, logs_written, show_logs
from keelfs.tasks.runner import current_task, each, run, spawn
from keelfs.tasks.threads import (
    Job,
    call_in_thread,
    for_each,
    in_thread,
    parallel_map,
    start_thread,
)
from keelfs.tasks.timers import sleep

__all__ = [
    "Budget",
    "Cancelled",
    "Future",
    "Job",
    "PerProcess",
    "RLock",
    "call_in_thread",
    "check_cancelled",
    "current_task",
    "each",
    "follow",
    "for_each",
    "gather",
    "in_thread",
    "is_logging",
    "logger",
    "logs_deferred",
    "logs_written",
    "mutex",
    "parallel_map",
    "run",
    "settle",
    "setup_lock",
    "show_logs",
    "sleep",
    "spawn",
    "start_thread",
    "stop",
    "table_lock",
    "this_process",
    "waited_microseconds",
]
