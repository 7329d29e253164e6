"""The behaviour suite on POSIX, memory, moto and MinIO."""

import uuid

import pytest

from keelfs import Capabilities
from keelfs.testing import BehaviourSuite, Sandbox

LOCAL = Capabilities(conditional_writes=True, directories=True)
S3 = LOCAL._replace(remote=True, flat=True, write_args=True, mtime_resolution_ns=10**9)


class TestPosix(BehaviourSuite):
    capabilities = LOCAL

    @pytest.fixture
    def sandbox(self, posix_place):
        return Sandbox(posix_place.url)


class TestMemory(BehaviourSuite):
    capabilities = LOCAL

    @pytest.fixture
    def sandbox(self, memory_place):
        return Sandbox(memory_place.url)


class TestMoto(BehaviourSuite):
    capabilities = S3

    @pytest.fixture
    def sandbox(self, moto_place):
        return Sandbox(moto_place.url, moto_place.settings, forbidden="\n")  # its router fails


@pytest.mark.heavy
class TestMinio(BehaviourSuite):
    capabilities = S3

    @pytest.fixture(scope="class")
    @staticmethod
    def bucket(minio_server):
        return minio_server.new_bucket()

    @pytest.fixture
    def sandbox(self, minio_server, bucket):
        return Sandbox(f"s3://{bucket}/{uuid.uuid4().hex}", minio_server.settings)
