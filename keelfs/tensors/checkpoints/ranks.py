"""How the ranks of a `torch.distributed` job agree on a save."""

import datetime
import pickle
import sys
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from keelfs.data import pytorch

T = TypeVar("T")

# A rank waits for the slowest one's upload. That a rank has died shows at once.
_PATIENCE = datetime.timedelta(hours=24)

_groups: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()


def position() -> tuple[int, int]:
    """This process's rank, and the number of ranks."""
    return pytorch.rank() or (0, 1)


class Ranks:
    """All ranks of the job, which may be one.

    They talk over a gloo group for each `topic`, so a background save stays out of the order of
    the program's own collectives. Only the group's own methods are used: they go on working after
    `destroy_process_group`, which a script calls while its last save is under way.
    """

    def __init__(self, topic: str) -> None:
        self.rank, self.count = position()
        if self.count > 1:
            dist = sys.modules["torch.distributed"]
            groups = _groups.setdefault(dist.group.WORLD, {})
            if topic not in groups:
                groups[topic] = dist.new_group(backend="gloo")
            self._group = groups[topic]

    def agree(self, offer: Callable[[], T], decide: Callable[[list[T]], list[Any]]) -> Any:
        """Call `offer` on every rank and `decide` on the first, which has an answer for each.

        A failure on any rank is raised on all.
        """
        if self.count == 1:
            return decide([offer()])[0]
        own = self._attempt(offer)
        if self.rank:
            self._send(own, 0)
            answer = self._receive(0)
        else:
            offers = [own, *map(self._receive, range(1, self.count))]
            failures = (each for each in offers if isinstance(each, Exception))
            outcome = next(failures, None) or self._attempt(lambda: decide(offers))
            answers = [outcome] * self.count if isinstance(outcome, Exception) else outcome
            for rank in range(1, self.count):
                self._send(answers[rank], rank)
            answer = answers[0]
        if isinstance(answer, Exception):
            raise own if isinstance(own, Exception) else answer
        return answer

    def _attempt(self, work: Callable[[], Any]) -> Any:
        try:
            return work()
        except Exception as error:
            error.add_note(f"This happened on rank {self.rank}.")
            return error

    def _send(self, message: Any, rank: int) -> None:
        if isinstance(message, Exception):
            try:
                pickle.loads(pickle.dumps(message))
            except Exception:
                message = RuntimeError(f"Rank {self.rank} failed to save: {message!r}")
        data = pickle.dumps(message)
        for part in len(data).to_bytes(8), data:
            self._group.send([_as_tensor(bytearray(part))], rank, 0).wait(_PATIENCE)

    def _receive(self, rank: int) -> Any:
        def read(size: int) -> bytearray:
            self._group.recv([_as_tensor(data := bytearray(size))], rank, 0).wait(_PATIENCE)
            return data

        return pickle.loads(read(int.from_bytes(read(8))))


def _as_tensor(data: bytearray) -> Any:
    torch = sys.modules["torch"]
    return torch.frombuffer(data, dtype=torch.uint8)
