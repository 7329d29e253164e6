import pytest

from tests.support.azure import AzureRelay, AzureWire


@pytest.fixture
def wire(azurite_server):
    with AzureRelay(azurite_server) as relay:
        yield AzureWire(relay, azurite_server.new_bucket())


@pytest.fixture
def moto_wire(wire):
    """For the tests that are borrowed from S3."""
    return wire


@pytest.fixture
def minio_wire(wire):
    return wire


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr("keelfs.filesystems.object_store.writing.PART", 1000)
    monkeypatch.setattr("keelfs.filesystems.object_store.writing.part_size", lambda total: 1000)
