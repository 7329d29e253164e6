"""S3 servers on loopback, each a process of its own: moto and MinIO."""

import os
import shutil
import socket
import ssl
import subprocess
import sys
import time
import urllib.request
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.environment import (
    ACCESS_KEY,
    REGION,
    SECRET_KEY,
    dummy_account,
    without_cloud_settings,
)

TOOLS = Path(__file__).resolve().parents[2] / ".tools" / "bin"
START_SECONDS = 90


@dataclass(frozen=True)
class S3Server:
    """How to reach a running server; `dataclasses.replace` re-aims it at a relay."""

    endpoint: str
    ca_bundle: str | None = None

    @property
    def port(self) -> int:
        return int(self.endpoint.rpartition(":")[2])

    @property
    def settings(self) -> dict[str, str]:
        """Keyword arguments for `keelfs.Client`."""
        trust = {"ca_bundle": self.ca_bundle} if self.ca_bundle else {}
        return {
            "endpoint_url": self.endpoint,
            "region": REGION,
            "access_key": ACCESS_KEY,
            "secret_key": SECRET_KEY,
            **trust,
        }

    @property
    def environ(self) -> dict[str, str]:
        """Variables to lay over `os.environ` for a process that should use this server."""
        trust = {"AWS_CA_BUNDLE": self.ca_bundle} if self.ca_bundle else {}
        return dummy_account(self.endpoint) | trust

    def boto3(self):
        """A new boto3 S3 client for this server."""
        import boto3
        from botocore.config import Config

        return boto3.Session(ACCESS_KEY, SECRET_KEY, region_name=REGION).client(
            "s3",
            endpoint_url=self.endpoint,
            verify=self.ca_bundle,
            config=Config(max_pool_connections=64, proxies={}),
        )

    def new_bucket(self) -> str:
        """Create an empty bucket and return its name."""
        name = f"bucket-{uuid.uuid4().hex[:12]}"
        self._admin.create_bucket(Bucket=name)
        return name

    @property
    def _admin(self):
        # Building a boto3 client takes longer than most tests do.
        if self not in _admins:
            _admins[self] = self.boto3()
        return _admins[self]


_admins: dict[S3Server, object] = {}


def find_tool(name: str) -> str:
    """The path of a program on PATH or in the repository's .tools/bin."""
    path = shutil.which(name) or shutil.which(name, path=TOOLS)
    if path is None:
        raise FileNotFoundError(f"{name} is neither on PATH nor in {TOOLS}")
    return path


def free_port() -> int:
    """A loopback port that nothing holds at this moment."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def moto(directory: Path) -> Iterator[S3Server]:
    """Run a moto server over plain HTTP, with its log in `directory`."""
    server = S3Server(f"http://127.0.0.1:{free_port()}")
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(server.port)]
    with _serving(server, command, {}, "/moto-api/", directory / "moto.log"):
        yield server


@contextmanager
def minio(directory: Path, *, tls: bool = True) -> Iterator[S3Server]:
    """Run MinIO on the data in `directory`, which may be left from an earlier run."""
    certificates = directory / ("certificates" if tls else "no-certificates")
    certificates.mkdir(parents=True, exist_ok=True)
    address = f"127.0.0.1:{free_port()}"
    if tls:
        server = S3Server(f"https://{address}", _issue_certificate(certificates))
    else:
        server = S3Server(f"http://{address}")
    command = [find_tool("minio"), "server", str(directory / "data"), "--quiet"]
    command += ["--address", address, "--certs-dir", str(certificates)]
    environ = {
        "MINIO_ROOT_USER": ACCESS_KEY,
        "MINIO_ROOT_PASSWORD": SECRET_KEY,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
        "MINIO_CALLHOME_ENABLE": "off",
        "MINIO_SCANNER_SPEED": "slowest",
    }
    with _serving(server, command, environ, "/minio/health/cluster", directory / "minio.log"):
        yield server


def _issue_certificate(directory: Path) -> str:
    """Write MinIO's key pair, and return a CA bundle that trusts it."""
    import certifi
    import trustme

    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1", "localhost")
    certificate.private_key_pem.write_to_path(directory / "private.key")
    certificate.cert_chain_pems[0].write_to_path(directory / "public.crt")
    # Full size, since parsing the bundle is much of what a new connection costs.
    bundle = directory / "ca-bundle.pem"
    bundle.write_bytes(Path(certifi.where()).read_bytes() + b"\n" + authority.cert_pem.bytes())
    return str(bundle)


@contextmanager
def _serving(
    server: S3Server, command: list[str], environ: dict[str, str], health_path: str, log: Path
) -> Iterator[None]:
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            env=without_cloud_settings(os.environ) | dummy_account(server.endpoint) | environ,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
        )
    try:
        deadline = time.monotonic() + START_SECONDS
        trust = ssl.create_default_context(cafile=server.ca_bundle)
        while not _answers(server.endpoint + health_path, trust):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command} did not start:\n{log.read_text()}")
            time.sleep(0.05)
        yield
    finally:
        process.terminate()
        try:
            process.wait(10)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def _answers(url: str, trust: ssl.SSLContext) -> bool:
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trust)
    )
    try:
        with opener.open(url, timeout=10):
            return True
    except OSError:
        return False
