"""The operations, with what a library that lacks one would have its users write."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from benchmarks.data import pieces, sample

THREADS = 64


def on_threads(call: Callable[..., Any], *arguments: Iterable[Any], count: int = THREADS) -> list:
    """`map`, on a pool of threads."""
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(call, *arguments))


def count_names(names: Iterable[str]) -> tuple[int, list[str]]:
    """Drain a listing, keeping its length and a hundredth of its numbered names."""
    count, kept = 0, []
    for name in names:
        count += 1
        if name.endswith("00"):
            kept.append(name.rpartition("/")[2])
    return count, sorted(kept)


class Driver:
    """One library, built for the store that holds `url`.

    A subclass gives those of `read`, `write`, `open`, `size`, `read_ranges`, `find`, `walk`, `glob`
    and `rmtree` that its rows use. Loops are operations too, so that asyncio can run them whole.
    """

    def __init__(self, url: str) -> None:
        pass

    def path(self, url: str) -> Any:
        """The library's own form of a URL, made before the clock starts."""
        return url

    def read_each(self, paths: Sequence[Any]) -> list:
        return list(map(self.read, paths))

    def read_many(self, paths: Sequence[Any]) -> list:
        return on_threads(self.read, paths)

    def open_each(self, paths: Sequence[Any]) -> list:
        contents = []
        for path in paths:
            with self.open(path, "rb") as file:
                contents.append(file.read())
        return contents

    def size_each(self, paths: Sequence[Any]) -> list[int]:
        return list(map(self.size, paths))

    def size_many(self, paths: Sequence[Any]) -> list[int]:
        return on_threads(self.size, paths)

    def write_many(self, files: dict[Any, bytes]) -> None:
        on_threads(self.write, files.keys(), files.values())

    def read_in_steps(self, path: Any, step: int) -> Any:
        with self.open(path, "rb") as file:
            return sample(iter(partial(file.read, step), b""))

    def write_in_steps(self, path: Any, data: bytes, step: int) -> None:
        with self.open(path, "wb") as file:
            for piece in pieces(data, step):
                file.write(piece)

    def seek_and_read(self, path: Any, ranges: Sequence[tuple[int, int]]) -> list:
        contents = []
        with self.open(path, "rb") as file:
            for start, end in ranges:
                file.seek(start)
                contents.append(file.read(end - start))
        return contents

    def read_lines(self, path: Any, every: int) -> Any:
        with self.open(path, "r") as file:
            return sample(file, every)

    def append_each(self, path: Any, additions: Sequence[bytes]) -> None:
        for addition in additions:
            with self.open(path, "ab") as file:
                file.write(addition)

    def count_files(self, path: Any) -> Any:
        return count_names(self.find(path))

    def walk_files(self, path: Any) -> list[str]:
        return [name for _, _, names in self.walk(path) for name in names]

    def glob_below(self, path: Any, pattern: str) -> list:
        return self.glob(f"{path}/{pattern}")
