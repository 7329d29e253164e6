"""Taking what this process has set up along to its `spawn` and `forkserver` workers.

multiprocessing pickles a process's `_config` down the worker's own pipe, as it does its secret key.
Unlike a variable, that reaches no other program, and is current when the fork server is not.
"""

import enum
import pickle
from collections.abc import Callable
from typing import Any, TypeAlias

# A function for the worker to call, and its argument. Both must pickle.
Step: TypeAlias = tuple[Callable[[Any], None], Any]


class Stage(enum.IntEnum):
    """The order in which a worker takes the steps."""

    PLUGINS = enum.auto()
    SETTINGS = enum.auto()
    FACES = enum.auto()
    COUNTS = enum.auto()


_sources: dict[Stage, Callable[[], Step]] = {}


class _Setup:
    """Pickles as the steps of the moment. A worker runs them, and passes them on in turn."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, ([source() for _, source in sorted(_sources.items())],)


def _unpack(steps: list[Step]) -> _Setup:
    for function, argument in steps:
        function(argument)
    return _Setup()


def carry(stage: Stage, source: Callable[[], Step]) -> None:
    """Have each worker that starts from now on take the step that `source` gives at its start."""
    import multiprocessing.process

    _sources[stage] = source
    # A `Process` copies its parent's `_config` when it is made, which may have been already.
    made: Any = vars(multiprocessing.process)["_dangling"]
    for process in (multiprocessing.current_process(), *made.copy()):
        vars(process)["_config"]["keelfs"] = _Setup()


def pack(value: Any) -> bytes | None:
    """Pickle a user's object by itself, so that its failure cannot stop a worker from starting."""
    try:
        return pickle.dumps(value)
    except Exception:
        return None


def unpack(packed: bytes | None, otherwise: Any) -> Any:
    """Undo `pack`. Loading fails too, as for a class defined under `if __name__ == "__main__"`."""
    try:
        return otherwise if packed is None else pickle.loads(packed)
    except Exception:
        return otherwise
