"""What a data set has to know of torch, which it asks only if the program has imported it."""

import multiprocessing
import multiprocessing.context
import os
import sys
from typing import Any


def rank() -> tuple[int, int] | None:
    """This process's rank in `torch.distributed`, and the number of ranks."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def worker() -> tuple[int, int] | None:
    """In a `DataLoader`'s worker, its number and the number of workers."""
    data = sys.modules.get("torch.utils.data")
    info = data.get_worker_info() if data else None
    return (info.id, info.num_workers) if info else None


class IterableDataset:
    """Passes for torch's class of this name, which is how a `DataLoader` tells what it has."""

    # `isinstance` reads this first, so it does not matter how late torch is imported.
    @property  # type: ignore[misc]
    def __class__(self) -> type:
        if data := sys.modules.get("torch.utils.data"):
            data.IterableDataset.register(IterableDataset)
        return type(self)


class SharedInteger:
    """A number that a process shares with the workers that it starts. Other copies are separate."""

    def __init__(self, value: int = 0, memory: Any = None) -> None:
        self._owner = os.getpid() if memory is None else None
        self._memory = multiprocessing.RawValue("q", value) if memory is None else memory

    def get(self) -> int:
        return int(self._memory.value)

    def set(self, value: int) -> None:
        if self._owner != os.getpid() and not worker():  # such as a rank that was forked
            self._owner, self._memory = os.getpid(), multiprocessing.RawValue("q")
        self._memory.value = value

    def __reduce__(self) -> tuple[Any, ...]:
        starts_process = multiprocessing.context.get_spawning_popen() is not None
        return SharedInteger, (self.get(), self._memory if starts_process else None)
