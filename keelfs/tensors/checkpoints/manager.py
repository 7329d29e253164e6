"""`Checkpoints`."""

import contextlib
import ctypes
import errno
import os
import threading
from concurrent.futures import Future
from typing import Any

from keelfs import tasks, urls
from keelfs.client import Client, default_client
from keelfs.errors import FileChangedError, is_absence, os_error, redact
from keelfs.tasks.exiting import at_exit
from keelfs.tensors.checkpoints.folder import Description, Folder
from keelfs.tensors.checkpoints.loading import Loading
from keelfs.tensors.checkpoints.ranks import Ranks
from keelfs.tensors.checkpoints.saving import Saving, checked_step
from keelfs.tensors.checkpoints.snapshot import Snapshot

log = tasks.logger("keelfs.tensors")


class _Saves:
    """The saves to one URL in this process, through however many `Checkpoints`."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.is_saving = False
        self.background: Future[None] | None = None


def _fail_exit_if_a_save_is_lost() -> None:
    """Exit with status 1 if no call has raised a failure: a scheduler would call the job done."""
    outcomes = [saves.background for saves in _saves_by_url.values()]
    if any(each and each.done() and each.exception() for each in outcomes):
        # Python ignores an exit handler's `SystemExit`, and `os._exit` here would lose what open
        # files have buffered. C's exit handlers run after Python has closed those.
        libc = ctypes.CDLL(None)
        libc["__cxa_atexit"](libc["_exit"], ctypes.c_void_p(1), None)


_saves_by_url: dict[tuple[str, str], _Saves] = {}
os.register_at_fork(after_in_child=_saves_by_url.clear)
at_exit.append(_fail_exit_if_a_save_is_lost)


class Checkpoints:
    """The saved states of a training run, by step, in the directory at `url`.

    With `keep`, a save that has succeeded deletes the earlier steps beyond that many. Under
    `torch.distributed`, every rank calls `save`.
    """

    def __init__(
        self, url: urls.URL, keep: int | None = None, client: Client | None = None
    ) -> None:
        is_integer = hasattr(keep, "__index__") and not isinstance(keep, bool)
        if keep is not None and not (is_integer and keep >= 1):
            raise ValueError(f"keep must be 1 or more, or None to keep every step; got {keep!r}")
        url = urls.to_url(url)
        if urls.scheme_of(url) == "file" and not urls.split_scheme(url)[0]:
            url = os.path.join(os.getcwd(), url)  # the working directory may change during a save
        self._folder = Folder(client or default_client(), url)
        self._keep = keep
        self._snapshot = Snapshot()

    def _saves(self) -> _Saves:
        backend, url = self._folder.client.backend(self._folder.url), self._folder.url
        key = backend.store_id(url), urls.as_directory(backend.key(url))
        return _saves_by_url.setdefault(key, _Saves())

    def save(self, step: int, state: Any, wait: bool = True) -> None:
        """Save nested dicts, lists and tuples of tensors, arrays and plain values as `step`.

        Unless `wait`, return once the state is copied to host memory, and upload it in the
        background. An earlier save is waited for first, and its failure is raised here.
        """
        saves = self._saves()
        with saves.lock:
            self.wait()
            # A signal handler may have interrupted a save, which still needs the snapshot.
            nested, saves.is_saving = saves.is_saving, True
            try:
                # Once the program is exiting, nothing would wait for another thread.
                wait = wait or nested or not threading.main_thread().is_alive()
                copying = not wait or (self._snapshot.has_memory and not nested)
                ranks = Ranks(self._folder.url)
                saving = Saving(self._folder, ranks, self._snapshot if copying else None)
                saving.capture(step, state)
                saving.write(self._keep) if wait else self._start(saving, saves)
            finally:
                saves.is_saving = nested

    def _start(self, saving: Saving, saves: _Saves) -> None:
        outcome: Future[None] = Future()
        returning = threading.Event()
        try:
            saves.background = outcome
            # No daemon: the interpreter waits for it before it exits.
            arguments = saving, outcome, returning
            threading.Thread(target=self._write, args=arguments, daemon=False).start()
        except BaseException:
            outcome.cancel()
            saves.background = None
            raise
        finally:
            returning.set()

    def _write(self, saving: Saving, outcome: Future[None], returning: threading.Event) -> None:
        returning.wait()  # or the caller, which is still in `start`, would wait 5 ms for the GIL
        if outcome.cancelled():
            return
        step = saving.step
        try:
            saving.write(self._keep)
        except BaseException as error:
            error.add_note(f"Step {step} was being saved in the background.")
            # The program may end, or train for hours, before it asks.
            log.error("Saving step %d to %s failed: %s", step, redact(self._folder.url), error)
            outcome.set_exception(error)
        else:
            outcome.set_result(None)

    def wait(self) -> None:
        """Wait for the save that is under way, if any, and raise its failure."""
        saves = self._saves()
        with saves.lock:
            while (background := saves.background) is not None:
                failure = background.exception()
                if saves.background is background:  # a signal handler may have started another
                    saves.background = None
                if failure is not None:
                    raise failure

    def steps(self) -> list[int]:
        """The steps that are whole, ascending."""
        return self._folder.steps()

    def latest(self) -> int | None:
        """The highest step that is whole, or None."""
        return max(self.steps(), default=None)

    def load(self, step: int | None = None, *, device: Any = None, into: Any = None) -> Any:
        """Return the state of `step`, or of the latest. A save under way is waited for.

        New torch tensors go to `device`. The tensors of `into`, which may be sharded over any
        number of ranks, are filled in place, and the rest of it is replaced by what was saved.
        """
        if (background := self._saves().background) is not None:
            background.exception()
        description = self._describe(step)
        while True:
            try:
                return Loading(self._folder, description, device, into).run()
            except OSError as error:
                if not (is_absence(error) or isinstance(error, FileChangedError)):
                    raise
                # Another process may have saved meanwhile, and deleted this.
                earlier, description = description, self._describe(step)
                if description.save == earlier.save:
                    raise

    def _describe(self, step: int | None) -> Description:
        number = self.latest() if step is None else checked_step(step)
        while number is not None:
            with contextlib.suppress(FileNotFoundError):
                return self._folder.describe(number)
            latest = self.latest()
            if step is not None or latest == number:
                reason = f"There is no step {number}; the latest is {latest}"
                raise os_error(errno.ENOENT, self._folder.url, reason)
            number = latest
        raise os_error(errno.ENOENT, self._folder.url, "There is no checkpoint")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._folder.url, self._keep, self._folder.client)

    def __repr__(self) -> str:
        return f"Checkpoints({redact(self._folder.url)!r}, keep={self._keep})"
