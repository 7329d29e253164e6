"""Setting up and checking objects, by a client that is not keelfs."""

import asyncio
from collections.abc import Iterable
from typing import Any

from benchmarks.data import pieces

UPLOADS = 16


def split(url: str) -> tuple[str, str]:
    """The bucket and the key of an S3 URL."""
    bucket, _, key = url.removeprefix("s3://").partition("/")
    return bucket, key


def open_store(bucket: str, endpoint: str | None) -> Any:
    """An obstore store, with the account that the environment gives."""
    from obstore.store import S3Store

    if endpoint is None:
        return S3Store(bucket)
    allow_http = endpoint.startswith("http:")
    return S3Store(bucket, endpoint=endpoint, client_options={"allow_http": allow_http})


class Prefix:
    """The objects below one URL, by their relative names."""

    def __init__(self, url: str, endpoint: str | None) -> None:
        bucket, key = split(url)
        self._store = open_store(bucket, endpoint)
        self._start = f"{key}/"

    def put(self, files: Iterable[tuple[str, Any]]) -> None:
        remaining = iter(files)

        async def upload() -> None:
            for name, data in remaining:
                await self._store.put_async(self._start + name, data)

        async def upload_all() -> None:
            await asyncio.gather(*(upload() for _ in range(UPLOADS)))

        asyncio.run(upload_all())

    def get(self, name: str) -> memoryview:
        return memoryview(self._store.get(self._start + name).bytes())

    def listing(self) -> dict[str, dict[str, Any]]:
        entries = self._store.list(self._start).collect()
        return {entry["path"].removeprefix(self._start): entry for entry in entries}

    def contents(self) -> dict[str, memoryview]:
        """Every object but the empty ones, which is what directory markers are."""
        return {name: self.get(name) for name, entry in self.listing().items() if entry["size"]}

    def clear(self) -> None:
        for keys in pieces([self._start + name for name in self.listing()], 1000):
            self._store.delete(keys)
