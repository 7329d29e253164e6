"""What a plugin's author supplies, and what each check works with."""

import contextlib
import dataclasses
import errno
import inspect
import random
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import pytest

from keelfs import urls
from keelfs.client import Client, shared_client
from keelfs.errors import redact

Checks = TypeVar("Checks")


@dataclasses.dataclass(frozen=True)
class Sandbox:
    """An empty directory on a backend, which one test has to itself."""

    url: str
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """Keyword arguments for `keelfs.Client`."""
    put: Callable[[str, bytes], object] | None = None
    """Creates or replaces the file `name`, such as `a/b`, by the store's own means.

    A read-only backend needs it. By default a second client writes.
    """
    forbidden: str = ""
    """Characters that the store cannot have in a name."""


class Trial:
    """A client under test, its sandbox, and someone else who changes files there."""

    def __init__(self, sandbox: Sandbox, *, cache: bool) -> None:
        self.sandbox = sandbox
        self.url = sandbox.url
        self.cache = cache
        self.now = 0.0
        """The time by the clock of `fs`. It stands still until a check moves it."""
        self.fs = Client(**{**sandbox.settings, "cache": cache, "clock": lambda: self.now})
        self.other = shared_client(**{**sandbox.settings, "cache": False})
        self.capabilities = self.fs.backend(self.url).capabilities

    def __truediv__(self, name: str) -> str:
        return urls.join(self.url, name)

    def put(self, name: str, data: bytes) -> str:
        """Write a file behind the client's back, and return its URL."""
        if self.sandbox.put is None:
            self.other.write_bytes(self / name, data)
        else:
            self.sandbox.put(name, data)
        return self / name

    def fill(self, files: Mapping[str, bytes]) -> list[str]:
        return [self.put(name, data) for name, data in files.items()]

    def content(self, name: str) -> bytes | None:
        """What someone else sees in a file; None if it is not there."""
        try:
            return self.other.read_bytes(self / name)
        except FileNotFoundError:
            return None

    def tree(self, name: str = "") -> dict[str, bytes]:
        """The files that someone else sees below a directory, by their paths from there."""
        root = urls.as_directory(self / name)
        found = [info.url for info in self.other.find(root)]
        contents = self.other.read_many(found)
        return {url.removeprefix(root): data for url, data in zip(found, contents, strict=True)}


def needs(**capabilities: bool) -> Callable[[Checks], Checks]:
    """Run a check only on backends that declare these capabilities, or their lack.

    On a class, this holds for each check that does not state its own needs.
    """

    def mark(target: Checks) -> Checks:
        for check in vars(target).values() if isinstance(target, type) else [target]:
            if inspect.isfunction(check):
                vars(check).setdefault("needs", capabilities)
        return target

    return mark


def noise(size: int, seed: int = 0) -> bytes:
    """Bytes in which a misplaced piece shows."""
    return random.Random(seed).randbytes(size)


def assert_same(found: bytes | bytearray | memoryview | None, expected: bytes) -> None:
    """Compare long contents, without the minutes that pytest would spend on their difference."""
    assert found is not None, "the file is missing"
    assert len(found) == len(expected)
    equal = bytes(found) == expected
    assert equal, "the contents differ"


@contextlib.contextmanager
def fails(kind: type[OSError] | int, url: str | None = None) -> Iterator[None]:
    """Expect an error of a class or with an errno, which names `url` if that is given."""
    with pytest.raises(OSError if isinstance(kind, int) else kind) as caught:
        yield
    if isinstance(kind, int):
        assert errno.errorcode.get(caught.value.errno or 0) == errno.errorcode[kind]
    if url is not None:
        assert caught.value.filename == redact(url)


def refuses(
    kind: type[OSError] | int, call: Callable[..., object], url: str, *args: Any, **options: Any
) -> None:
    """Expect `call(url, ...)` to fail with an error that names `url`."""
    with fails(kind, url):
        call(url, *args, **options)
