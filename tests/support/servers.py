"""S3 servers on loopback, each a process of its own."""

import json
import os
import shutil
import socket
import ssl
import subprocess
import sys
import time
import urllib.error
import urllib.request
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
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
    access_key: str = ACCESS_KEY
    secret_key: str = SECRET_KEY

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
            "access_key": self.access_key,
            "secret_key": self.secret_key,
            **trust,
        }

    @property
    def environ(self) -> dict[str, str]:
        """Variables to lay over `os.environ` for a process that should use this server."""
        trust = {"AWS_CA_BUNDLE": self.ca_bundle} if self.ca_bundle else {}
        keys = {"AWS_ACCESS_KEY_ID": self.access_key, "AWS_SECRET_ACCESS_KEY": self.secret_key}
        return dummy_account(self.endpoint) | keys | trust

    def boto3(self):
        """A new boto3 S3 client for this server."""
        import boto3
        from botocore.config import Config

        return boto3.Session(self.access_key, self.secret_key, region_name=REGION).client(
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


def free_ports(count: int) -> list[int]:
    """Different loopback ports that nothing holds at this moment."""
    with ExitStack() as held:
        probes = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


def free_port() -> int:
    return free_ports(1)[0]


@contextmanager
def moto(directory: Path) -> Iterator[S3Server]:
    """Run a moto server over plain HTTP, with its log in `directory`."""
    server = S3Server(f"http://127.0.0.1:{free_port()}")
    program = str(Path(__file__).with_name("moto_server.py"))
    command = [sys.executable, "-P", program, "-H", "127.0.0.1", "-p", str(server.port)]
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


@contextmanager
def garage(directory: Path) -> Iterator[S3Server]:
    """Run a Garage cluster of one node. It sends no telemetry unless it is given a sink."""
    s3, rpc = (f"127.0.0.1:{port}" for port in free_ports(2))
    server = S3Server(f"http://{s3}", None, "GK" + "0" * 24, "0" * 64)  # the form that it demands
    (directory / "garage.toml").write_text(f"""
        metadata_dir = "{directory}/meta"
        data_dir = "{directory}/data"
        replication_factor = 1
        compression_level = "none"
        rpc_bind_addr = "{rpc}"
        rpc_public_addr = "{rpc}"
        rpc_secret = "{"1" * 64}"
        [s3_api]
        api_bind_addr = "{s3}"
        s3_region = "{REGION}"
    """)
    program = [find_tool("garage"), "--config", str(directory / "garage.toml")]

    def administer(*words: str) -> str:
        return subprocess.run([*program, *words], check=True, capture_output=True, text=True).stdout

    with _serving(server, [*program, "server"], {}, "/", directory / "garage.log", grace=0.2):
        node = administer("node", "id", "--quiet").partition("@")[0]
        administer("layout", "assign", "--zone", "here", "--capacity", "10G", node)
        administer("layout", "apply", "--version", "1")
        administer("key", "import", "--yes", server.access_key, server.secret_key)
        administer("key", "allow", "--create-bucket", server.access_key)
        yield server


@contextmanager
def seaweedfs(directory: Path) -> Iterator[S3Server]:
    """Run SeaweedFS's master, volume server, filer and S3 gateway in one process."""
    parts = ("master", "volume", "filer", "s3")
    names = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    server = S3Server(f"http://127.0.0.1:{ports['s3.port']}")
    keys = {"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}
    identity = {"name": "tests", "credentials": [keys], "actions": ["Admin"]}
    (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
    command = [find_tool("weed"), "-logtostderr", "server", "-s3", f"-dir={directory}"]
    command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
    command += [f"-s3.config={directory}/s3.json", "-s3.port.iceberg=0", "-master.peers=none"]
    command += ["-volume.max=1000", "-volume.minFreeSpace=0", "-volume.preStopSeconds=0"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    with _serving(server, command, {}, "/healthz", directory / "seaweedfs.log", grace=0.2):
        yield server


@contextmanager
def rclone(directory: Path) -> Iterator[S3Server]:
    """Run `rclone serve s3` over a directory. It has no telemetry."""
    (directory / "data").mkdir()
    address = f"127.0.0.1:{free_port()}"
    server = S3Server(f"http://{address}")
    command = [find_tool("rclone"), "serve", "s3", str(directory / "data"), "--addr", address]
    command += ["--auth-key", f"{ACCESS_KEY},{SECRET_KEY}", "--config", ""]
    command += ["--cache-dir", str(directory / "cache")]
    with _serving(server, command, {}, "/", directory / "rclone.log"):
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
    server: S3Server,
    command: list[str],
    environ: dict[str, str],
    health_path: str,
    log: Path,
    grace: float = 10,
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
            process.wait(grace)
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
    except urllib.error.HTTPError as error:
        with error:
            return error.code in (400, 403)  # it is up, and wants a signature
    except OSError:
        return False
