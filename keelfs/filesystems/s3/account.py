"""Credentials, regions, endpoints, certificates and proxies, as boto3 is set up to find them."""

import errno
import functools
import ipaddress
import os
import random
import re
import time
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

import botocore.config
import botocore.credentials
import botocore.exceptions
import botocore.httpsession
import botocore.loaders
import botocore.session
import botocore.utils

from keelfs.errors import SettingError, os_error, redact
from keelfs.filesystems.s3.address import Address
from keelfs.filesystems.s3.exchange import Link
from keelfs.filesystems.s3.signing import Keys
from keelfs.settings import Settings
from keelfs.tasks import setup_lock

_BOTO_ERRORS = (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError)
_FITS_IN_HOST_NAME = re.compile(r"[a-z0-9][a-z0-9-]{1,61}[a-z0-9]").fullmatch
_CREDENTIAL_ATTEMPTS = 4
_LONGEST_SIGNATURE = 7 * 86400


class Endpoint(NamedTuple):
    """Where a bucket's requests go."""

    origin: str
    host: str
    path: str
    region: str
    link: Link


# Parsing the service's description is most of what a session costs, in time and in memory.
_loader = functools.cache(botocore.loaders.create_loader)


def _is_ip_address(name: str | None) -> bool:
    try:
        ipaddress.ip_address(name or "")
    except ValueError:
        return False
    return True


class Account:
    """A botocore session, asked only what it knows best. It sends no object request."""

    def __init__(self, settings: Settings) -> None:
        if bool(settings.access_key) != bool(settings.secret_key):
            raise SettingError("The settings access_key and secret_key go together")
        self._settings = settings
        self._clients: dict[str, Any] = {}
        self._endpoints: dict[str, Endpoint] = {}
        self._presigner: tuple[tuple[str, Keys], Any] | None = None
        self._credentials: Any = None
        self._keys: Keys | None = None
        self._keys_good_until = 0.0
        with setup_lock:
            try:
                self.session = self._open_session()
                self.region = self._default_region()
                client = self._client(self.region)
            except (*_BOTO_ERRORS, ValueError) as error:
                reason = redact(f"The AWS configuration cannot be used: {error}")
                raise SettingError(reason) from None
        self.endpoint_url: str = client.meta.endpoint_url
        if "@" in urlsplit(self.endpoint_url).netloc:
            raise SettingError("An S3 endpoint's URL cannot hold a user name or a password")
        self.config = client.meta.config
        self.max_attempts: int = (
            settings.max_attempts or (self.config.retries or {}).get("total_max_attempts") or 12
        )

    def _open_session(self) -> Any:
        if self._settings.session is not None:
            return self._settings.session._session
        session = botocore.session.Session(profile=self._settings.profile)
        session.register_component("data_loader", _loader(session.get_config_variable("data_path")))
        return session

    def _default_region(self) -> str:
        configured = self.session.get_config_variable("region")
        given = self._settings.region or (self._settings.session and configured)
        return str(given or os.environ.get("AWS_REGION") or configured or "us-east-1")

    def _client(self, region: str) -> Any:
        """A client that is only asked what it resolved. Unsigned, so it needs no credentials."""
        if region not in self._clients:
            self._clients[region] = self._new_client(region, botocore.UNSIGNED)
        return self._clients[region]

    def _new_client(self, region: str, signature: Any, **keys: str | None) -> Any:
        style = self._settings.addressing_style
        config = botocore.config.Config(
            signature_version=signature, s3={"addressing_style": style} if style else None
        )
        with setup_lock:
            return self.session.create_client(
                "s3", region, endpoint_url=self._settings.endpoint_url, config=config, **keys
            )

    def endpoint(self, bucket: str) -> Endpoint:
        return self._endpoints.get(bucket) or self.move(bucket, self.region)

    def move(self, bucket: str, region: str) -> Endpoint:
        """Send the bucket's requests to a region from now on."""
        client = self._clients.get(region) or self._client(region)
        options = client.meta.config.s3 or {}
        parts = urlsplit(client.meta.endpoint_url)
        host = parts.netloc.removesuffix(":443" if parts.scheme == "https" else ":80")
        on_aws = re.fullmatch(r"s3[^/]*\.amazonaws\.(com|com\.cn|eu)", host) is not None
        style = "path" if _is_ip_address(parts.hostname) else options.get("addressing_style")
        path = parts.path.rstrip("/")
        if _FITS_IN_HOST_NAME(bucket) and (style == "virtual" or (on_aws and style != "path")):
            if on_aws and options.get("use_accelerate_endpoint"):
                host = f"s3-accelerate{'.dualstack' * ('.dualstack.' in host)}.amazonaws.com"
            host = f"{bucket}.{host}"
        elif bucket:
            path = f"{path}/{quote(bucket)}"
        origin = f"{parts.scheme}://{host}"
        endpoint = Endpoint(origin, host, path, region, self._link(origin, client.meta.config))
        self._endpoints[bucket] = endpoint
        return endpoint

    def _link(self, origin: str, config: Any) -> Link:
        settings = self._settings
        bundle = (
            settings.ca_bundle
            or self.session.get_config_variable("ca_bundle")
            or os.environ.get("REQUESTS_CA_BUNDLE")
            or botocore.httpsession.get_cert_path(True)
        )
        proxies = config.proxies or botocore.utils.get_environ_proxies(origin)
        proxy = settings.proxy or proxies.get(origin.partition(":")[0], "")
        cert = config.client_cert or ()
        certs = (cert,) if isinstance(cert, str) else tuple(cert)
        return Link(bundle if settings.verify else None, proxy, settings.connect_timeout, certs)

    def presign(self, address: Address, seconds: int, method: str) -> str:
        if method not in ("GET", "HEAD", "PUT", "DELETE"):
            raise ValueError(f"Cannot sign the method {method!r}")
        if not 0 < seconds <= _LONGEST_SIGNATURE:
            raise ValueError(f"A signed URL lasts from 1 to {_LONGEST_SIGNATURE} seconds (7 days)")
        region = self.endpoint(address.bucket).region
        if self._settings.anonymous:
            client = self._client(region)
        else:
            keys = self.current_keys() or self.fetch_keys(address.url)
            if self._presigner is None or self._presigner[0] != (region, keys):
                self._presigner = (
                    (region, keys),
                    self._new_client(
                        region,
                        "s3v4",
                        aws_access_key_id=keys.access_key,
                        aws_secret_access_key=keys.secret_key,
                        aws_session_token=keys.token,
                    ),
                )
            client = self._presigner[1]
        target = {"Bucket": address.bucket, "Key": address.key}
        return str(client.generate_presigned_url(f"{method.lower()}_object", target, seconds))

    def current_keys(self) -> Keys | None:
        """The keys to sign with, or None if `fetch_keys` has to be asked."""
        return self._keys if time.time() < self._keys_good_until else None

    def fetch_keys(self, url: str, rejected: Keys | None = None) -> Keys:
        """Find or refresh the credentials, which may block. `rejected` ones have expired."""
        attempt = 1
        while True:
            try:
                with setup_lock:
                    return self._fetch_keys(rejected)
            # A missing token file or credential program must not pass for a missing object.
            except (*_BOTO_ERRORS, OSError, RuntimeError, ValueError) as error:
                # A metadata service that many workers ask at once turns some of them away.
                if attempt == _CREDENTIAL_ATTEMPTS:
                    reason = redact(f"No usable AWS credentials ({error}); a public bucket needs ")
                    raise os_error(errno.EACCES, url, reason + "anonymous=True") from None
            time.sleep(random.uniform(0.05, 0.2) * attempt)
            attempt += 1

    def _fetch_keys(self, rejected: Keys | None) -> Keys:
        if rejected is not None and rejected == self._keys:
            if isinstance(self._credentials, botocore.credentials.RefreshableCredentials):
                self._credentials._protected_refresh(is_mandatory=True)
            else:  # the file or the variables may hold new ones by now
                self.session = self._open_session()
                self._credentials = None
        if self._credentials is None:
            self._credentials = self._find_credentials()
        keys: Keys = self._credentials.get_frozen_credentials()
        if not f"{keys.access_key}{keys.token or ''}".isprintable():
            raise RuntimeError("the access key or the token holds a line break")
        self._keys = keys
        self._keys_good_until = time.time() + self._lifetime()
        return keys

    def _find_credentials(self) -> Any:
        settings = self._settings
        if settings.access_key:
            return botocore.credentials.Credentials(
                settings.access_key, settings.secret_key, settings.session_token
            )
        if (credentials := self.session.get_credentials()) is None:
            raise botocore.exceptions.NoCredentialsError
        return credentials

    def _lifetime(self) -> float:
        """How long the keys can be used without asking botocore again."""
        if not isinstance(self._credentials, botocore.credentials.RefreshableCredentials):
            return float("inf")
        return 1 if self._credentials.refresh_needed() else 60
