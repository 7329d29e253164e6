"""The top-level package, and how it shows a URL."""

import subprocess
import sys

import pytest

from keelfs.errors import redact


def test_help_needs_no_pytest():
    code = "import sys; sys.modules['pytest'] = None; import keelfs; help(keelfs)"
    assert "read_bytes(" in subprocess.check_output([sys.executable, "-c", code], text=True)


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://SECRET@host/x", "https://***@host/x"),
        ("HTTPS://SECRET:x-oauth-basic@host:8000/a@b", "HTTPS://***@host:8000/a@b"),
        ("http://me:SEC/RET@host/x?sig=SECRET", "http://***@host/x?***"),
        ("https://host?to=a@b&sig=SECRET", "https://host?***"),
        ("s3://key:12/SECRET@bucket/a", "s3://key:***@bucket/a"),
        ("keel+s3://key:/SECRET@bucket/a", "keel+s3://key:***@bucket/a"),
        ("sftp://user:123/SECRET@host/a", "sftp://user:***@host/a"),
        ("ftp://first.last:1/SECRET@host:21/a", "ftp://first.last:***@host:21/a"),
        ("https://user:123/SECRET@host/a", "https://***@host/a"),
        ("sftp://me:1234@host:22/a@b", "sftp://me:***@host:22/a@b"),
    ],
)
def test_a_secret_before_the_host_is_hidden(url, shown):
    assert redact(url) == redact(shown) == shown


@pytest.mark.parametrize(
    "root",
    [
        "http://localhost:8000",
        "https://host",
        "http://[::1]:8000",
        "sftp://me@host:22",
        "https://files.example:8443",
        "sftp://127.0.0.1:22",
    ],
)
def test_an_at_sign_in_a_name_is_no_secret(root):
    assert redact(f"{root}/img@2x.png") == f"{root}/img@2x.png"
