import pytest

import keelfs
from keelfs.registry import table
from keelfs.testing import Sandbox
from tests.behaviour import toys


@pytest.fixture
def serve_toy():
    """Serves `toy://` with a backend from `toys`, and gives a sandbox on it."""

    def serve(backend):
        keelfs.register("toy", backend, replace=True)
        return Sandbox("toy://box", put=lambda name, data: toys.store(f"box/{name}", data))

    yield serve
    toys.FILES.clear()
    table.registered.pop("toy", None)
    table.resolved.pop("toy", None)
