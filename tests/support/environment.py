"""Keeps a process away from the user's cloud account, proxies and keelfs settings."""

import os
from collections.abc import Mapping

ACCESS_KEY = "dummy-access-key"
SECRET_KEY = "dummy-secret-key"
REGION = "us-east-1"

_PROXIES = {"HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"}
_NO_FILE = os.path.join(os.path.dirname(__file__), "no-such-file")


def without_cloud_settings(environ: Mapping[str, str]) -> dict[str, str]:
    """Copy `environ`, less whatever could steer a client or a server."""
    return {"KEELFS_CONFIG": os.devnull} | {
        name: value
        for name, value in environ.items()
        if not name.startswith(("AWS_", "KEELFS_", "MINIO_", "FSSPEC_", "GOOGLE_", "AZURE_"))
        and name.upper() not in _PROXIES
    }


def dummy_account(endpoint: str) -> dict[str, str]:
    """The variables that send a cloud's client to `endpoint`, and nowhere else, with dummy keys."""
    return {
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_DEFAULT_REGION": REGION,
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_CONFIG_FILE": _NO_FILE,
        "AWS_SHARED_CREDENTIALS_FILE": _NO_FILE,
        "AWS_EC2_METADATA_DISABLED": "true",
        "STORAGE_EMULATOR_HOST": endpoint,
        "AZURE_STORAGE_CONNECTION_STRING": f"BlobEndpoint={endpoint}/dummy;AccountKey=ZHVtbXk=",
        "AZURE_TOKEN_CREDENTIALS": "EnvironmentCredential",  # and never the metadata service
        "GOOGLE_APPLICATION_CREDENTIALS": _NO_FILE,
    }
