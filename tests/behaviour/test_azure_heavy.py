"""The behaviour suite on Azurite."""

import uuid

import pytest

from keelfs.testing import BehaviourSuite, Sandbox
from tests.behaviour.test_built_in import S3


class TestAzure(BehaviourSuite):
    capabilities = S3

    @pytest.fixture(scope="class")
    @staticmethod
    def container(azurite_server):
        return azurite_server.new_bucket()

    @pytest.fixture
    def sandbox(self, azurite_server, container):
        url = f"az://{container}/{uuid.uuid4().hex}"
        return Sandbox(url, azurite_server.settings, forbidden="\\")
