import pytest

from tests.support.gcs import GCSRelay, GCSWire


@pytest.fixture
def wire(gcs_server):
    with GCSRelay(gcs_server) as relay:
        yield GCSWire(relay, gcs_server.new_bucket())


@pytest.fixture
def moto_wire(wire):
    """For the tests that are borrowed from S3."""
    return wire


@pytest.fixture
def minio_wire(wire):
    return wire
