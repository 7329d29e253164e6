"""A map-style data set of whole files."""

import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from keelfs.client import Client
from keelfs.data.sources import Source, resolve


class Files:
    """The bytes of each file of a folder, a glob, a list or a `Manifest`, by number.

    `urls` has their URLs: sorted, or in the order of the list. `transform` is given each file's
    bytes, and its result takes their place. To add labels, a subclass overrides `__getitem__`.
    """

    def __init__(
        self,
        source: Source,
        transform: Callable[[bytes], Any] | None = None,
        *,
        client: Client | None = None,
    ) -> None:
        self._client, self.urls = resolve(client, source)
        self.transform = transform
        self._batch: dict[str, bytes] = {}

    def __len__(self) -> int:
        return len(self.urls)

    def __getitem__(self, index: int) -> Any:
        url = self.urls[operator.index(index)]
        if (data := self._batch.get(url)) is None:
            data = self._client.read_bytes(url)
        return data if self.transform is None else self.transform(data)

    def __getitems__(self, indices: Iterable[int]) -> list[Any]:
        """Several files, fetched in parallel. A `DataLoader` calls this for each batch."""
        indices = list(indices)
        names = [self.urls[index] for index in indices]
        try:
            self._batch = dict(zip(names, self._client.read_many(names), strict=True))
            return [self[index] for index in indices]
        finally:
            self._batch = {}

    def __iter__(self) -> Iterator[Any]:
        # Python's own loop over indices would end quietly at an IndexError in `transform`.
        return (self[index] for index in range(len(self)))
