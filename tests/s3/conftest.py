import io
import os

import boto3
import botocore.awsrequest
import botocore.loaders
import botocore.session
import moto
import pytest

import keelfs
from tests.support import servers
from tests.support.fault_fixtures import (  # noqa: F401
    dead_end,
    minio_wire,
    moto_wire,
    no_backoff,
    wire,
)
from tests.support.places import Place, bucket_place


@pytest.fixture
def no_endpoint(monkeypatch, dead_end):  # noqa: F811
    """Names AWS's hosts. A request that no handler answers ends at a proxy that is not there."""
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setenv("https_proxy", dead_end)
    monkeypatch.setenv("http_proxy", dead_end)


@pytest.fixture
def mocked_place(no_endpoint):
    with moto.mock_aws():
        boto3.client("s3").create_bucket(Bucket="mocked")
        yield Place("mock_aws", "s3://mocked")


@pytest.fixture(scope="session")
def plain_minio_server(tmp_path_factory):
    with servers.minio(tmp_path_factory.mktemp("plain-minio"), tls=False) as server:
        yield server


@pytest.fixture
def plain_minio_place(plain_minio_server):
    return bucket_place("minio", plain_minio_server)


@pytest.fixture(
    params=[
        "mocked",
        "moto",
        pytest.param("minio", marks=pytest.mark.heavy),
        pytest.param("plain_minio", marks=pytest.mark.heavy),
    ]
)
def s3_place(request):
    """A bucket under `mock_aws`, on a moto server, and on MinIO with and without TLS."""
    return request.getfixturevalue(f"{request.param}_place")


class _Body(io.BytesIO):
    def stream(self, **options):
        yield self.read()


class Stage:
    """A boto3 session whose `before-send` handler answers every request by calling `answer`."""

    _loader = botocore.loaders.create_loader()  # shared, since filling it is slow

    def __init__(self):
        self.requests = []
        self.answer = lambda request, operation: (200, {"ETag": '"v"', "Content-Length": "0"}, b"")
        core = botocore.session.Session()
        core.register_component("data_loader", self._loader)
        self.session = boto3.Session(botocore_session=core)
        self.session.events.register_first("before-send.s3", self._handle)

    def _handle(self, request, event_name, **others):
        self.requests.append(request)
        status, headers, body = self.answer(request, event_name.rpartition(".")[2])
        return botocore.awsrequest.AWSResponse(request.url, status, headers, _Body(body))

    def client(self, **settings):
        return keelfs.Client(session=self.session, **settings)


@pytest.fixture
def stage(no_endpoint):
    """Makes a `Stage`, once the test has set its variables."""
    return Stage


@pytest.fixture
def aws_files(monkeypatch, tmp_path):
    """Writes `config` and `credentials` files, and takes the keys out of the environment."""
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", os.fspath(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.fspath(tmp_path / "credentials"))
    monkeypatch.setenv("BOTO_CONFIG", os.fspath(tmp_path / "boto"))

    def write(**files):
        for name, text in files.items():
            (tmp_path / name).write_text(text)

    return write
