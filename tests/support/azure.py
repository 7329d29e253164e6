"""Running Microsoft's Azurite, and putting the fault relay in front of it."""

import base64
import functools
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import quote, unquote, urlencode

from keelfs.filesystems.azure.signing import shared_key
from tests.support import servers
from tests.support.fault_fixtures import Wire
from tests.support.fault_relay import Call, Relay

ACCOUNT = "dummy"
KEY = base64.b64encode(b"dummy-account-key").decode()


@dataclass(frozen=True)
class Azurite(servers.S3Server):
    @property
    def account_url(self):
        return f"{self.endpoint}/{ACCOUNT}"

    @property
    def connection_string(self):
        return f"AccountName={ACCOUNT};AccountKey={KEY};BlobEndpoint={self.account_url};"

    @property
    def settings(self):
        return {"azure_connection_string": self.connection_string, "ca_bundle": self.ca_bundle}

    @property
    def environ(self):
        return {"AZURE_STORAGE_CONNECTION_STRING": self.connection_string}

    @property
    def microsoft(self):
        """Microsoft's own client."""
        return _microsoft_client(self.connection_string, self.ca_bundle)

    def new_bucket(self, **options):
        self.microsoft.create_container(name := f"box-{uuid.uuid4().hex[:12]}", **options)
        return name


@functools.cache
def _microsoft_client(connection_string, ca_bundle):
    import requests
    from azure.storage.blob import BlobServiceClient

    session = requests.Session()
    session.headers["Connection"] = "close"  # it lasts as long as the process
    return BlobServiceClient.from_connection_string(
        connection_string, session=session, connection_verify=ca_bundle or True, retry_total=0
    )


@contextmanager
def azurite(directory, *, tls=False):
    """Over TLS it also takes bearer tokens, whose signatures it does not check."""
    port = servers.free_port()
    server = Azurite(f"http://127.0.0.1:{port}")
    command = [servers.find_tool("azurite-blob"), "--disableTelemetry", "--silent"]
    command += ["--blobHost", "127.0.0.1", "--blobPort", str(port), "--inMemoryPersistence"]
    command += ["--skipApiVersionCheck", "--blobKeepAliveTimeout", "600"]
    if tls:
        server = Azurite(f"https://127.0.0.1:{port}", servers._issue_certificate(directory))
        command += ["--cert", f"{directory}/public.crt", "--key", f"{directory}/private.key"]
        command += ["--oauth", "basic"]
    environ = {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}"}
    with servers._serving(server, command, environ, "/", directory / "azurite.log", grace=0.2):
        yield server


class AzureCall(Call):
    """Operations have the names of S3's that do the same, so that tests can serve both."""

    def _name_operation(self):
        self.bucket, _, self.key = unquote(self.path)[len(ACCOUNT) + 2 :].partition("/")
        if "x-ms-copy-source" in self.headers:
            return "CopyObject"
        return {
            ("PUT", "block"): "UploadPart",
            ("PUT", "blocklist"): "CompleteMultipartUpload",
            ("GET", "blocklist"): "ListParts",
            ("GET", "list"): "ListObjectsV2",
            ("POST", "batch"): "DeleteObjects",
        }.get((self.method, self.query.get("comp")), self.method.title() + "Object")

    def forward(self, *, without=(), query=None):
        if without or query is not None:
            query = self.query if query is None else query
            self.query, self._target = query, f"{self.path}?{urlencode(query, quote_via=quote)}"
            self.headers = {k: text for k, text in self.headers.items() if k not in without}
            signed = self.headers | {"content-length": str(self.size or "")}
            self.headers["authorization"] = shared_key(
                base64.b64decode(KEY), ACCOUNT, self.method, self.path, query, signed
            )
        return super().forward()


class AzureRelay(Relay):
    call_type = AzureCall

    def __init__(self, upstream, **options):
        super().__init__(upstream, **options)
        self.server = Azurite(self.server.endpoint)


class AzureWire(Wire):
    @property
    def url(self):
        return f"az://{self.bucket}"

    @property
    def microsoft(self):
        return self.relay.upstream.microsoft.get_container_client(self.bucket)

    def blob(self, key):
        return self.microsoft.get_blob_client(key)

    def put(self, key, data, **options):
        self.microsoft.upload_blob(key, data, overwrite=True, **options)
        return self / key

    def get(self, key):
        return self.microsoft.download_blob(key, decompress=False).readall()

    def keys(self):
        return list(self.microsoft.list_blob_names())

    def uploads(self):
        """The names that have blocks, and no blob."""
        listed = self.microsoft.list_blobs(include=["uncommittedblobs"])
        return sorted({blob.name for blob in listed} - set(self.keys()))
