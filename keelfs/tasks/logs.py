"""Logging that cannot deadlock with a handler that writes through keelfs.

Such a handler holds its lock while it waits for keelfs's threads. So those threads never call a
handler: they leave their records to a thread that nobody waits for.
"""

import contextlib
import contextvars
import functools
import logging
import os
import queue
from collections.abc import Iterator

from keelfs.errors import SettingError
from keelfs.tasks.futures import Future, this_thread
from keelfs.tasks.locks import mutex
from keelfs.tasks.threads import start_thread
from keelfs.tasks.timers import finish_after

_MAX_WAITING = 10_000
_PATIENCE_SECONDS = 0.2

_Inbox = queue.SimpleQueue[logging.LogRecord | Future[None]]

_in_handler = contextvars.ContextVar("in_handler", default=False)
_inboxes: list[_Inbox] = []
os.register_at_fork(after_in_child=_inboxes.clear)


def _serve(inbox: _Inbox) -> None:
    this_thread.is_ours = False
    _in_handler.set(True)
    while True:
        if isinstance(item := inbox.get(), Future):
            # Not here: what the waiter goes on to do is no work of a handler's.
            finish_after(0, item)
        else:
            try:
                logging.getLogger(item.name).handle(item)
            except Exception:  # there is no caller to raise it to
                logging.Handler().handleError(item)


def _defer(record: logging.LogRecord) -> bool:
    if not this_thread.is_ours and not this_thread.defers_logs:
        return True
    with mutex:
        if not _inboxes:
            try:
                start_thread(_serve, inbox := _Inbox())
            except RuntimeError:  # no new thread is to be had: lose the record, not the request
                return False
            _inboxes.append(inbox)
    if _inboxes[0].qsize() < _MAX_WAITING:
        _inboxes[0].put(record)
    return False


def logger(name: str) -> logging.Logger:
    """Return a logger that keelfs's threads may use."""
    log = logging.getLogger(name)
    if _defer not in log.filters:
        log.filters.insert(0, _defer)  # so that the program's own filters see a record once
    return log


@contextlib.contextmanager
def logs_deferred() -> Iterator[None]:
    """For work that a handler must not enter again, such as starting the backend that it uses."""
    before, this_thread.defers_logs = this_thread.defers_logs, True
    try:
        yield
    finally:
        this_thread.defers_logs = before


def logs_written() -> Future[None]:
    """Be done once the records so far have reached their handlers, or those have been too slow."""
    written: Future[None] = Future()
    if not _inboxes:
        written.finish(None)
        return written
    _inboxes[0].put(written)
    return finish_after(_PATIENCE_SECONDS, written)


def is_logging() -> bool:
    """Tell whether this work is for a handler that has been passed one of keelfs's records."""
    return _in_handler.get()


@functools.lru_cache(1)
def show_logs(level: str) -> None:
    """Write keelfs's records of a level and above to standard error, and only there."""
    if (number := logging.getLevelNamesMapping().get(level.strip().upper())) is None:
        raise SettingError(f"KEELFS_LOG must be debug, info, warning or error, not {level!r}")
    log = logging.getLogger("keelfs")
    log.setLevel(number)
    if log.propagate:
        log.propagate, handler = False, logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(asctime)s %(process)d %(name)s %(message)s"))
        log.addHandler(handler)
