import pytest

import keelfs
from keelfs.client import default_client


@pytest.fixture
def url(place):
    """A file that holds `old`, where the default client reaches it."""
    if place.settings:
        keelfs.configure(place.url, **place.settings)
    keelfs.write_bytes(place / "file", b"old")
    yield place / "file"
    assert keelfs.clean(place.url, older_than=-60) == 0
    default_client().__init__()


@pytest.fixture
def local(tmp_path):
    """As `url`, for what does not depend on the backend."""
    (tmp_path / "file").write_bytes(b"old")
    yield str(tmp_path / "file")
    assert keelfs.clean(tmp_path, older_than=-60) == 0
