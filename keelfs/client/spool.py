"""A list that may be longer than memory should hold."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO, Generic, TypeVar

T = TypeVar("T")

_IN_MEMORY = 10_000


class Spool(Generic[T]):
    """Filled once, then read by one reader at a time. What overflows goes to an unnamed file."""

    def __init__(self, items: Iterable[T] = ()) -> None:
        self._batch: list[T] = []
        self._file: IO[bytes] | None = None
        self._places: list[int] = []
        self.extend(items)

    def extend(self, items: Iterable[T]) -> None:
        for item in items:
            self.append(item)

    def __len__(self) -> int:
        return len(self._places) * _IN_MEMORY + len(self._batch)

    def append(self, item: T) -> None:
        self._batch.append(item)
        if len(self._batch) == _IN_MEMORY:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            self._places.append(self._file.tell())
            pickle.dump(self._batch, self._file)
            self._file.flush()
            self._batch = []

    def _load(self, place: int) -> list[T]:
        assert self._file is not None
        self._file.seek(place)
        batch: list[T] = pickle.load(self._file)
        return batch

    def __iter__(self) -> Iterator[T]:
        for place in self._places:
            yield from self._load(place)
        yield from self._batch

    def __reversed__(self) -> Iterator[T]:
        yield from reversed(self._batch)
        for place in reversed(self._places):
            yield from reversed(self._load(place))

    def __del__(self) -> None:
        if self._file is not None:
            self._file.close()
