"""A future that can be awaited, waited for and cancelled."""

import contextlib
import errno
import os
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterable
from typing import Any, Generic, TypeVar

from keelfs.tasks.locks import mutex, wait_unlocked

T = TypeVar("T")

# After Ctrl-C, work that will not stop is left behind rather than waited for.
_PATIENCE_AFTER_INTERRUPT = 0.3
# A signal that arrives just before a thread blocks does not wake it.
_SIGNAL_CHECK_SECONDS = 0.2


# The epoch counts the events that can leave shared work unfinished for good: forks, and exceptions
# that cut a wait short, such as Ctrl-C or a progress callback's.
_epoch = _forked_in = 0


_waited = 0.0


def waited_microseconds() -> int:
    """How long the program's own threads have been blocked on futures, all added up."""
    return int(_waited * 1e6)


def note_interrupt() -> None:
    """Say that an exception may have cut keelfs's own bookkeeping short, at any line."""
    global _epoch
    _epoch += 1


def _note_fork() -> None:
    global _epoch, _forked_in
    _epoch = _forked_in = _epoch + 1


os.register_at_fork(after_in_child=_note_fork)


class Cancelled(BaseException):
    """The work was cancelled. As with Ctrl-C, `except Exception` does not catch it."""


class _ThisThread(threading.local):
    job: "Future[Any] | None" = None  # what a worker thread is running
    task: "Future[Any] | None" = None  # that of the coroutine that is running
    is_ours = False
    defers_logs = False
    drives_io = False  # such a thread must never wait for a future


this_thread = _ThisThread()


class Future(Generic[T]):
    """The outcome of work in progress.

    Cancelling only asks: the future is done once the work has really stopped, so that nothing
    writes to a buffer after its owner has been told of a failure.
    """

    __slots__ = ("_callbacks", "_epoch", "_value", "awaited", "cancelling", "done", "error")

    def __init__(self) -> None:
        self.done = False
        self.error: BaseException | None = None
        self.cancelling = False
        self.awaited: Future[Any] | None = None
        self._value: T
        self._callbacks: list[Callable[[], None]] | None = None  # most never have one
        self._epoch = _epoch

    def finish(self, value: T) -> None:
        """Complete with a value."""
        self._value = value
        self._complete(None)

    def fail(self, error: BaseException) -> None:
        """Complete with an error."""
        # A traceback would keep the work's buffers alive until the collector runs.
        self._complete(Cancelled() if isinstance(error, Cancelled) else error)

    def _complete(self, error: BaseException | None) -> None:
        with mutex:
            if self.done:
                return
            self.error, self.done, self.awaited = error, True, None
            callbacks, self._callbacks = self._callbacks, None
        if not callbacks:
            return
        waiting = iter(callbacks)
        try:
            for callback in waiting:
                callback()
        except BaseException:  # Ctrl-C in one waiter must not strand the others
            for callback in waiting:
                callback()
            raise

    def subscribe(self, callback: Callable[[], None]) -> bool:
        """Have `callback` called on completion; return False instead if that is past."""
        with mutex:
            if self.done:
                return False
            self._callbacks = callbacks = self._callbacks or []
            callbacks.append(callback)
            return True

    def when_done(self, callback: Callable[[], None]) -> None:
        """Call `callback` on completion, or now if that is past."""
        if not self.subscribe(callback):
            callback()

    @property
    def orphaned(self) -> bool:
        """Whether the work stayed behind in the parent of this forked process."""
        return self._epoch < _forked_in and not self.done

    @property
    def maybe_stranded(self) -> bool:
        """Whether a fork or a Ctrl-C may have stranded the work, so that nobody should join it."""
        return self._epoch != _epoch and not self.done

    def cancel(self) -> None:
        """Ask the work to stop."""
        if not self.done and not self.orphaned:
            self._interrupt()

    def _interrupt(self) -> None:
        self.fail(Cancelled())

    def _interrupt_awaited(self) -> None:
        with mutex:
            self.cancelling = True
            awaited = self.awaited
        if awaited is not None:
            awaited.cancel()

    def wait(self, timeout: float | None = None) -> bool:
        """Block until done or until the timeout, and tell which."""
        if self.done or self.orphaned:
            return self.done
        finished = threading.Lock()
        finished.acquire()
        if self.subscribe(finished.release):
            if timeout is not None:
                wait_unlocked(finished, timeout)
            while timeout is None and not self.done:
                wait_unlocked(finished, _SIGNAL_CHECK_SECONDS)
        return self.done

    def result(self, tick: Callable[[], object] | None = None) -> T:
        """Block for the outcome. Ctrl-C, or cancelling the calling job, cancels this too.

        `tick` is called on this thread ten times a second meanwhile.
        """
        global _waited
        if not self.done:
            began = time.monotonic()
            try:
                if this_thread.drives_io:
                    raise RuntimeError("keelfs cannot be called from its own I/O thread")
                self._wait_as_job(0.1 if tick else None)
                while tick and not self.done and not self.orphaned:
                    tick()
                    self._wait_as_job(0.1)
            except BaseException as error:
                if not isinstance(error, Cancelled):
                    note_interrupt()
                stop([self])
                raise
            if not this_thread.is_ours and this_thread.job is None:
                _waited += time.monotonic() - began
            if not self.done:
                raise OSError(errno.EBADF, "This operation was started before the process forked")
        return self._outcome()

    def _wait_as_job(self, timeout: float | None) -> None:
        if (job := this_thread.job) is not None:
            with mutex:
                job.awaited = self
            check_cancelled()
        self.wait(timeout)
        check_cancelled()

    def _outcome(self) -> T:
        if self.error is not None:
            raise Cancelled if isinstance(self.error, Cancelled) else self.error
        return self._value

    def __await__(self) -> Generator["Future[Any]", None, T]:
        if not self.done:
            yield self
        return self._outcome()


def check_cancelled() -> None:
    """In a job that was cancelled, raise `Cancelled`: once, so that its clean-up can run."""
    if (job := this_thread.job) is not None and job.cancelling:
        job.cancelling = False
        raise Cancelled


def pause(seconds: float) -> None:
    """As `time.sleep`, but cancelling the calling job cuts it short."""
    Future()._wait_as_job(seconds)


def cleanup_timeout() -> float | None:
    """How long clean-up may take: without limit, except after Ctrl-C."""
    return _PATIENCE_AFTER_INTERRUPT if isinstance(sys.exception(), KeyboardInterrupt) else None


class _Group(Future[None]):
    __slots__ = ("_first_error", "_left", "_members")

    def __init__(self, members: list[Future[Any]]) -> None:
        super().__init__()
        self._members = members
        self._left = len(members)
        self._first_error: BaseException | None = None
        if not members:
            self.finish(None)
        for member in members:
            self._watch(member)

    def _watch(self, member: Future[Any]) -> None:
        member.when_done(lambda: self._member_done(member))

    def _member_done(self, member: Future[Any]) -> None:
        with mutex:
            self._left -= 1
            last = not self._left
            first_failure = member.error is not None and self._first_error is None
            if first_failure:
                self._first_error = member.error
        if last:
            self._value = None
            self._complete(self._first_error)
        elif first_failure:
            self._interrupt()

    def _interrupt(self) -> None:
        with mutex:
            asked, self.cancelling = self.cancelling, True
        if not asked:
            for member in self._members:
                member.cancel()


def gather(futures: Iterable[Future[Any]]) -> Future[None]:
    """Be done when all are. The first failure cancels the others and is the outcome."""
    return _Group(list(futures))


def follow(shared: Future[Any]) -> Future[None]:
    """Be done when `shared` is, whatever its outcome. Cancelling this leaves `shared` alone."""
    follower: Future[None] = Future()
    shared.when_done(lambda: follower.finish(None))
    return follower


async def settle(future: Future[Any]) -> None:
    """As `stop`, in a coroutine."""
    future.cancel()
    with contextlib.suppress(Exception, Cancelled):
        await future


def stop(futures: Iterable[Future[Any]]) -> None:
    """Cancel futures and block until their work has stopped."""
    group = gather(future for future in futures if not future.orphaned)
    group.cancel()
    if not this_thread.drives_io:
        group.wait(cleanup_timeout())
