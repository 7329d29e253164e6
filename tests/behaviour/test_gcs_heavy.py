"""The behaviour suite on our Google Cloud Storage server."""

import uuid

import pytest

from keelfs.testing import BehaviourSuite, Sandbox
from tests.behaviour.test_built_in import S3


class TestGCS(BehaviourSuite):
    capabilities = S3

    @pytest.fixture(scope="class")
    @staticmethod
    def bucket(gcs_server):
        return gcs_server.new_bucket()

    @pytest.fixture
    def sandbox(self, gcs_server, bucket):
        return Sandbox(f"gs://{bucket}/{uuid.uuid4().hex}", gcs_server.settings, forbidden="\r\n")
