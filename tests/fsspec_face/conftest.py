"""An empty directory on each backend, as fsspec sees it."""

from dataclasses import dataclass
from typing import Any

import fsspec
import pytest

from tests.support.places import Place


@dataclass
class Face:
    """`face / "a"` is a path for `fs`; `face.url("a")` is a URL, to go with `options`."""

    place: Place

    def __post_init__(self):
        self.options: dict[str, Any] = dict(self.place.settings)
        self.fs, self.root = fsspec.url_to_fs(self.url(""), **self.options)

    def __truediv__(self, name):
        return f"{self.root}/{name}"

    def url(self, name):
        native = self.place / name
        return f"keel+{native}" if "://" in native else f"keel+file://{native}"

    def fill(self, *names):
        """Write files that hold their own names, behind the filesystem's back."""
        self.place.client.write_many({self.place / name: name.encode() for name in names})

    def files(self):
        start = len(self.place.url) + 1
        return [info.url[start:] for info in self.place.client.find(self.place.url)]

    def read(self, name):
        return self.place.client.read_bytes(self.place / name)


@pytest.fixture
def face(place):
    return Face(place)


@pytest.fixture
def s3(moto_place):
    return Face(moto_place)


@pytest.fixture
def minio(minio_place):
    return Face(minio_place)


@pytest.fixture
def local(posix_place):
    return Face(posix_place)


@pytest.fixture
def memory(memory_place):
    return Face(memory_place)
