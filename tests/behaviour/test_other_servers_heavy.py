"""The behaviour suite on S3 servers that differ from AWS."""

import uuid

import pytest

from keelfs.testing import BehaviourSuite, Sandbox
from tests.behaviour.test_built_in import S3


class OnServer:
    """`capabilities` says what the server can do. The backend learns that on first use."""

    forbidden = ""

    @pytest.fixture(scope="class")
    @classmethod
    def bucket(cls, request):
        server = request.getfixturevalue(f"{cls.server}_server")
        return server, server.new_bucket()

    @pytest.fixture
    def sandbox(self, bucket):
        server, name = bucket
        return Sandbox(f"s3://{name}/{uuid.uuid4().hex}", server.settings, forbidden=self.forbidden)

    def test_the_capabilities_are_the_backends(self, trial):
        assert trial.capabilities == S3
        decides = trial.fs.backend(trial.url).decides_conditions(trial / "file")
        assert decides == self.capabilities.conditional_writes


class TestGarage(OnServer, BehaviourSuite):
    server = "garage"
    capabilities = S3._replace(conditional_writes=False)


class TestSeaweedFS(OnServer, BehaviourSuite):
    server = "seaweedfs"
    capabilities = S3
    forbidden = "\\"  # it reads that as a slash


class TestRclone(OnServer, BehaviourSuite):
    server = "rclone"
    capabilities = S3._replace(conditional_writes=False, directories=False)
    forbidden = "\t\n"  # now and then it lists such a name in its own escaped form
