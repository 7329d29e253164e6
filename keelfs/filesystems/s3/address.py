"""`s3://bucket/key`, taken apart."""

import errno
import functools
import re
from typing import NamedTuple

from keelfs.errors import invalid_url, os_error

_MAX_KEY_BYTES = 1024


class Address(NamedTuple):
    url: str
    bucket: str
    key: str

    @property
    def prefix(self) -> str:
        """What the keys inside this directory start with."""
        return self.key if not self.key or self.key.endswith("/") else self.key + "/"

    @property
    def names_directory(self) -> bool:
        return not self.key or self.key.endswith("/")


@functools.lru_cache(256)
def _objection_to(bucket: str) -> str | None:
    if bucket.endswith(("--x-s3", "--xa-s3")):
        return "Directory buckets (S3 Express One Zone) are not supported"
    if bucket.startswith("arn:") or bucket.endswith(".mrap"):
        return "Access point ARNs are not supported; use the access point's alias as the bucket"
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9._:-]{0,254}", bucket):
        return "Malformed URL: s3:// must be followed by a bucket's name"
    return None


def parse(url: str) -> Address:
    path = url.partition("://")[2]
    bucket, _, key = path.partition("/")
    if path and (objection := _objection_to(bucket)):
        raise invalid_url(url, objection)
    if ":" in bucket and "@" in path:  # a secret key may hold slashes
        raise invalid_url(url, "Credentials cannot be given in an s3:// URL")
    try:
        too_long = len(key.encode()) > _MAX_KEY_BYTES
    except UnicodeEncodeError:
        raise invalid_url(url, "An S3 key must be valid Unicode") from None
    if too_long:
        raise os_error(errno.ENAMETOOLONG, url, f"An S3 key has at most {_MAX_KEY_BYTES} bytes")
    return Address(url, bucket, key)
