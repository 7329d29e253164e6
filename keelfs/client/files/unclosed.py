"""What becomes of a writer that nobody closes: when it is dropped, and when the process ends."""

from __future__ import annotations

import os
import sys
import threading
import time
from typing import TYPE_CHECKING, Any

from keelfs import tasks
from keelfs.client.files import callers
from keelfs.errors import redact
from keelfs.tasks.exiting import at_exit
from keelfs.tasks.futures import this_thread
from keelfs.tasks.locks import holds_table_lock

if TYPE_CHECKING:
    from keelfs.client.files.drafts import Draft

# How long the exit waits for daemon threads that are in the middle of a call.
_PATIENCE_SECONDS = 1.0

_drafts: dict[Draft, None] = {}
_ending: set[tasks.Future[None]] = set()
_hooked: object = None  # the process in which `_hook_worker` has run


def track(draft: Draft) -> None:
    global _hooked
    _drafts[draft] = None
    if _hooked is not tasks.this_process() and "multiprocessing.util" in sys.modules:
        _hooked = tasks.this_process()
        _hook_worker(sys.modules["multiprocessing"])


def forget(draft: Draft) -> None:
    _drafts.pop(draft, None)


def report(url: str, outcome: str, remedy: str) -> None:
    """Tell of a loss on standard error. Logging may be silenced, or lead to this very file."""
    line = f"keelfs: error: {redact(url)!r} {outcome}. {remedy}.\n"
    try:
        sys.stderr.write(line)
        sys.stderr.flush()
    except Exception:  # it is closed or None, or this finaliser has interrupted a write to it
        os.write(2, line.encode(errors="backslashreplace"))


def end_dropped(draft: Draft) -> None:
    if draft not in _drafts or draft.inherited:
        return
    publish = draft.publishes_if_dropped and not callers.program_has_ended()
    # The collector runs finalisers anywhere, even where nothing may wait for a request.
    if draft.ends_in_background or this_thread.drives_io or holds_table_lock():
        _ending.add(job := tasks.in_thread(_end, draft, publish))
        job.when_done(lambda: _ending.discard(job))
    else:
        _end(draft, publish)


def _end(draft: Draft, publish: bool, *, exiting: bool = False) -> None:
    try:
        if draft.failed:
            draft.abort()
            report(draft.url, "was not completed: a write to it failed", draft.remedy)
        elif draft.kept_on_failure:
            draft.keep_at_exit() if exiting else draft.give_up()
        elif publish:
            draft.commit()
        else:
            report(draft.url, "was discarded: it was never closed", draft.remedy)
            draft.abort()
    except BaseException as error:  # there is no caller to raise it to
        outcome = f"was never closed, and ending it failed ({type(error).__name__}: {error})"
        report(draft.url, outcome, draft.remedy)


def wait_for_dropped() -> None:
    """Wait for the dropped writers that are being ended on other threads."""
    for job in list(_ending):
        job.wait()


def _end_all() -> None:
    wait_for_dropped()
    deadline = time.monotonic() + _PATIENCE_SECONDS
    # Appends come last, since one of them may be standard error.
    for draft in sorted(_drafts, key=lambda draft: draft.kept_on_failure):
        if draft.inherited:
            continue
        if draft.guard.lock.acquire(timeout=max(deadline - time.monotonic(), 0.05)):
            try:
                if draft in _drafts:
                    _end(draft, publish=False, exiting=True)
            finally:
                draft.guard.lock.release()
        else:
            outcome = "may not have been written: a daemon thread was still at it"
            report(draft.url, outcome, "Join that thread before the program ends")
            draft.abandon()


def _hook_worker(multiprocessing: Any) -> None:
    """A forked worker of `multiprocessing` leaves through `os._exit`, past our exit hook."""
    if multiprocessing.parent_process() is None:
        # It may be about to become one, and that clears the finalisers.
        multiprocessing.util.register_after_fork(multiprocessing, _hook_worker)
    elif multiprocessing.get_start_method(allow_none=True) != "spawn":
        multiprocessing.util.Finalize(None, _end_worker, exitpriority=-1000)


def _end_worker() -> None:
    """A worker waits for its threads only after its finalisers, and they may still be writing."""
    ours = (threading.current_thread(), threading.main_thread())

    def running() -> list[threading.Thread]:
        threads = [thread for thread in threading.enumerate() if thread not in ours]
        return [thread for thread in threads if not thread.daemon and thread.name != __name__]

    def end_after_them() -> None:
        while threads := running():
            threads[0].join()
        _end_all()

    if running():
        threading.Thread(target=end_after_them, name=__name__, daemon=False).start()
    else:
        _end_all()


at_exit.insert(0, _end_all)
