"""Running our Google Cloud Storage server, and putting the fault relay in front of it."""

import functools
import re
import sys
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote, urlencode

from tests.support import servers
from tests.support.fault_fixtures import Wire
from tests.support.fault_relay import Call, Relay

PART = ".keelfs-part-"


@dataclass(frozen=True)
class GCSServer(servers.S3Server):
    @property
    def settings(self):
        return {
            "gcs_endpoint_url": self.endpoint,
            "gcs_token": "dummy-token",
            "gcs_project": "dummy",
        }

    @property
    def environ(self):
        return {"STORAGE_EMULATOR_HOST": self.endpoint}

    @property
    def google(self):
        """Google's own client."""
        return _google_client(self.endpoint)

    def new_bucket(self, **properties):
        bucket = self.google.bucket(f"bucket-{uuid.uuid4().hex[:12]}")
        for name, value in properties.items():
            setattr(bucket, name, value)
        return self.google.create_bucket(bucket).name


@functools.cache
def _google_client(endpoint):
    from google.auth.credentials import AnonymousCredentials
    from google.cloud import storage

    client = storage.Client(
        "dummy", AnonymousCredentials(), client_options={"api_endpoint": endpoint}
    )
    client._http.headers["Connection"] = "close"  # it lasts as long as the process
    return client


@contextmanager
def running(directory):
    server = GCSServer(f"http://127.0.0.1:{servers.free_port()}")
    command = [
        sys.executable,
        "-P",
        str(Path(__file__).with_name("gcs_server.py")),
        str(server.port),
    ]
    with servers._serving(server, command, {}, "/", directory / "gcs.log"):
        yield server


class GCSCall(Call):
    """Operations have the names of S3's that do the same, so that tests can serve both."""

    def _name_operation(self):
        *_, (bucket, key) = [("", ""), *re.findall(r"/b/([^/]+)(?:/o/([^/]+))?", self.path)]
        if self.path.startswith("/batch"):
            self.bucket, self.key = re.search(r"/b/([^/]+)", self.body.decode())[1], ""
            return "DeleteObjects"
        self.bucket, self.key = bucket, unquote(key) or self.query.get("name", "")
        if self.path.startswith("/upload"):
            if self.query["uploadType"] == "resumable":
                return "UploadPart" if self.method == "PUT" else "CreateMultipartUpload"
            return "UploadPart" if PART in self.key else "PutObject"
        if self.method == "POST":
            return "CopyObject" if "/rewriteTo/" in self.path else "CompleteMultipartUpload"
        if self.method == "DELETE":
            return "DeleteObject"
        if key:
            return "GetObject" if "alt" in self.query else "HeadObject"
        return "ListObjectsV2" if self.path.endswith("/o") else "GetBucket"

    def forward(self, *, without=(), query=None):
        if query is not None:
            self._target = f"{self.path}?{urlencode(query, quote_via=quote)}"
        self.headers = {name: text for name, text in self.headers.items() if name not in without}
        return super().forward()


class GCSRelay(Relay):
    call_type = GCSCall

    def __init__(self, upstream, **options):
        super().__init__(upstream, **options)
        self.server = GCSServer(self.server.endpoint)


class GCSWire(Wire):
    @property
    def url(self):
        return f"gs://{self.bucket}"

    @property
    def google(self):
        return self.relay.upstream.google.bucket(self.bucket)

    def put(self, key, data, **properties):
        blob = self.google.blob(key)
        for name, value in properties.items():
            setattr(blob, name, value)
        blob.upload_from_string(data, blob.content_type or "application/octet-stream")
        return self / key

    def get(self, key):
        return self.google.blob(key).download_as_bytes(raw_download=True)

    def keys(self):
        return [blob.name for blob in self.google.list_blobs() if PART not in blob.name]

    def uploads(self):
        """The names of the parts that are left."""
        return [blob.name for blob in self.google.list_blobs() if PART in blob.name]
