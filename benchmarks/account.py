"""Whose server the benchmarks use: a MinIO of their own, or the user's bucket.

Either way the account ends up in this process's environment, as plain keys, which is the one
form that every peer reads.
"""

import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.bucket import split
from benchmarks.relay import Link, relay
from tests.support import servers
from tests.support.environment import REGION, without_cloud_settings

BUCKET = "benchmarks"


@dataclass(frozen=True)
class Account:
    """A place for objects. The endpoints are None for AWS itself."""

    url: str
    endpoint: str | None
    direct_endpoint: str | None
    renew: Callable[[], None] = lambda: None


@contextmanager
def own_server(directory: Path, link: Link | None) -> Iterator[Account]:
    """MinIO over TLS, behind a relay if there is a link to imitate."""
    with ExitStack() as stack:
        direct = server = stack.enter_context(servers.minio(directory))
        if link:
            port = stack.enter_context(relay(direct.port, link))
            server = replace(direct, endpoint=f"https://127.0.0.1:{port}")
        environ = without_cloud_settings(os.environ) | direct.environ | {"AWS_REGION": REGION}
        _adopt(environ)
        s3 = direct.boto3()
        with suppress(s3.exceptions.BucketAlreadyOwnedByYou):
            s3.create_bucket(Bucket=BUCKET)
        yield Account(f"s3://{BUCKET}/data", server.endpoint, direct.endpoint)


@contextmanager
def users_bucket(url: str) -> Iterator[Account]:
    """A new prefix below `url`, emptied afterwards."""
    import boto3

    session = boto3.Session()
    s3 = session.client("s3")
    root = f"{url.rstrip('/')}/keelfs-benchmarks-{uuid.uuid4().hex}"
    bucket, prefix = split(root)
    region = s3.head_bucket(Bucket=bucket).get("BucketRegion") or s3.meta.region_name
    endpoint = None if ".amazonaws.com" in s3.meta.endpoint_url else s3.meta.endpoint_url
    credentials = session.get_credentials()
    dropped = ("KEELFS_", "AWS_PROFILE", "AWS_ENDPOINT_URL", "AWS_SESSION_TOKEN")
    environ = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    environ |= {"AWS_REGION": region, "AWS_DEFAULT_REGION": region}
    environ |= {"AWS_EC2_METADATA_DISABLED": "true"}
    environ |= {"AWS_ENDPOINT_URL": endpoint} if endpoint else {}

    def renew() -> None:
        keys = credentials.get_frozen_credentials()
        pair = {"AWS_ACCESS_KEY_ID": keys.access_key, "AWS_SECRET_ACCESS_KEY": keys.secret_key}
        _adopt(environ | pair | ({"AWS_SESSION_TOKEN": keys.token} if keys.token else {}))

    renew()
    try:
        yield Account(root, endpoint, endpoint, renew)
    finally:
        _remove_below(s3, bucket, f"{prefix}/")


def _adopt(environ: dict[str, str]) -> None:
    if "AWS_CA_BUNDLE" in environ:
        # CRT and obstore read OpenSSL's variable instead.
        environ = environ | {"SSL_CERT_FILE": environ["AWS_CA_BUNDLE"]}
        environ.pop("SSL_CERT_DIR", None)
    os.environ.clear()
    os.environ.update(environ)


def _remove_below(s3, bucket: str, prefix: str) -> None:
    # By boto3, which sees what obstore hides: directory markers and unfinished uploads.
    below = {"Bucket": bucket, "Prefix": prefix}
    for page in s3.get_paginator("list_objects_v2").paginate(**below):
        keys = [{"Key": entry["Key"]} for entry in page.get("Contents", [])]
        reply = s3.delete_objects(Bucket=bucket, Delete={"Objects": keys}) if keys else {}
        if reply.get("Errors"):
            raise OSError(f"objects remain below s3://{bucket}/{prefix}: {reply['Errors'][0]}")
    for page in s3.get_paginator("list_multipart_uploads").paginate(**below):
        for upload in page.get("Uploads", []):
            s3.abort_multipart_upload(Bucket=bucket, Key=upload["Key"], UploadId=upload["UploadId"])
