import pytest

import keelfs
from keelfs.client import default_client


@pytest.fixture
def default_place(place):
    """A `place` that the default client reaches, as `gfile` needs."""
    if place.settings:
        keelfs.configure(place.url, **place.settings)
    yield place
    default_client().__init__()
