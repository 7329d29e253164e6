"""Regions, endpoints, certificates and proxies, as boto3 is set up to find them."""

import functools
import ipaddress
import logging
import os
import re
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

import botocore.config
import botocore.configprovider
import botocore.credentials
import botocore.exceptions
import botocore.handlers
import botocore.httpsession
import botocore.loaders
import botocore.session
import botocore.utils
import cachetools

from keelfs import tasks
from keelfs.errors import SettingError, redact
from keelfs.filesystems.s3.credentials import BOTO_ERRORS, AwsCredentials
from keelfs.filesystems.s3.settings import S3Settings
from keelfs.filesystems.s3.signing import Keys
from keelfs.http import Route, routes
from keelfs.tasks import setup_lock

_FITS_IN_HOST_NAME = re.compile(r"[a-z0-9][a-z0-9-]{1,61}[a-z0-9]").fullmatch
_is_commercial = re.compile(r"(us|eu|ap|sa|ca|me|af|il|mx)-\w+-\d+").fullmatch

# botocore reports to these while it works for keelfs, as when it assumes a role.
for _name in list(logging.root.manager.loggerDict):
    if _name.startswith(("botocore.", "urllib3.")):
        tasks.logger(_name)


class Endpoint(NamedTuple):
    """Where a bucket's requests go."""

    route: Route
    host: str
    path: str
    region: str


# Parsing the service's description is most of what a session costs, in time and in memory.
_loader = functools.cache(botocore.loaders.create_loader)


class _Session(botocore.session.Session):  # type: ignore[misc]
    """Starts 5 ms sooner than botocore's own, without the handlers that only a client needs."""

    def __init__(self, profile: str | None) -> None:
        super().__init__(profile=profile, include_builtin_handlers=False)
        self._given_profile = profile
        for event, handler, *_ in botocore.handlers.BUILTIN_HANDLERS:
            if event.startswith("before-send"):  # where moto answers
                self.register(event, handler)

    def create_client(self, *arguments: Any, **options: Any) -> Any:
        full = botocore.session.Session(profile=self._given_profile)
        full.register_component("data_loader", _loader(full.get_config_variable("data_path")))
        return full.create_client(*arguments, **options)


def _is_ip_address(name: str | None) -> bool:
    try:
        ipaddress.ip_address(name or "")
    except ValueError:
        return False
    return True


class Account:
    """A botocore session, asked only what it knows best. It sends no object request."""

    def __init__(self, settings: S3Settings) -> None:
        if bool(settings.access_key) != bool(settings.secret_key):
            raise SettingError("The settings access_key and secret_key go together")
        self._settings = settings
        self._endpoints: dict[str, Endpoint] = {}
        self._clients: cachetools.LRUCache[tuple[Any, ...], Any] = cachetools.LRUCache(4)
        with setup_lock, tasks.logs_deferred():
            try:
                self.session = self._open_session()
                self.region = self._default_region(self.session)
                self._config = self.session.get_default_client_config()
                self.options = self._s3_options()
                self.endpoint_url = self._endpoint_url(self.region)
                self.max_attempts = settings.max_attempts or self._max_attempts()
                self.checksums = self._option("request_checksum_calculation") != "when_required"
            except (*BOTO_ERRORS, ValueError) as error:
                reason = redact(f"The AWS configuration cannot be used: {error}")
                raise SettingError(reason) from None
        self.credentials = AwsCredentials(settings, self.session, self._open_session)

    def _open_session(self) -> Any:
        given = self._settings.session
        session = _Session(self._settings.profile) if given is None else given._session
        # botocore assumes a role in the region of its latest client, and keelfs makes none.
        session._last_client_region_used = self._default_region(session)
        return session

    def _default_region(self, session: Any) -> str:
        configured = session.get_config_variable("region")
        given = self._settings.region or (self._settings.session and configured)
        return str(given or os.environ.get("AWS_REGION") or configured or "us-east-1")

    def _option(self, name: str) -> Any:
        """What a boto3 client would be set to: by the session's `Config`, else by its profile."""
        given = getattr(self._config, name, None)
        return self.session.get_config_variable(name) if given is None else given

    def _s3_options(self) -> dict[str, Any]:
        options = dict(self.session.get_config_variable("s3") or {})
        options |= getattr(self._config, "s3", None) or {}
        if style := self._settings.addressing_style:
            options["addressing_style"] = style
        for name in (
            "use_accelerate_endpoint",
            "use_dualstack_endpoint",
            "payload_signing_enabled",
        ):
            options[name] = botocore.utils.ensure_boolean(options.get(name))
        return options

    def _max_attempts(self) -> int | None:
        retries = getattr(self._config, "retries", None) or {}
        if "max_attempts" in retries:  # there, it counts the retries
            retries = {"total_max_attempts": retries["max_attempts"] + 1} | retries
        count: int | None = retries.get("total_max_attempts") or self._option("max_attempts")
        return count

    def _endpoint_url(self, region: str) -> str:
        """Making a client takes longer than importing boto3, so only rare cases ask one."""
        botocore.utils.validate_region_name(region)
        url, self.endpoint_origin = self._settings.endpoint_url, "the settings"
        if url is None and not self._option("ignore_configured_endpoint_urls"):
            variables = filter(os.environ.get, ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"))
            self.endpoint_origin = next(variables, "the AWS profile")
            url = botocore.configprovider.ConfiguredEndpointProvider(
                self.session.full_config, self.session.get_scoped_config(), "s3"
            ).provide()
        if url is None:
            self.endpoint_origin = "the region"
            return self._aws_url(region) or self._ask_botocore(region)
        if "@" in (parts := urlsplit(url)).netloc:
            raise ValueError("an endpoint's URL cannot hold a user name or a password")
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError(f"Invalid endpoint: {url}")
        return str(url)

    def _aws_url(self, region: str) -> str | None:
        variants = [self._option("use_fips_endpoint"), self._option("use_dualstack_endpoint")]
        variants += [
            self.options["use_dualstack_endpoint"],
            self._option("defaults_mode") != "legacy",
        ]
        if any(variants) or not _is_commercial(region):
            return None
        if region == "us-east-1" and self.options.get("us_east_1_regional_endpoint") != "regional":
            return "https://s3.amazonaws.com"
        return f"https://s3.{region}.amazonaws.com"

    def _ask_botocore(self, region: str) -> str:
        config = botocore.config.Config(signature_version=botocore.UNSIGNED)
        with setup_lock:
            return str(self.session.create_client("s3", region, config=config).meta.endpoint_url)

    def client(self, bucket: str, keys: Keys | None) -> Any:
        """A botocore client that reaches the bucket as keelfs does."""
        route, _, _, region = self.endpoint(bucket)
        style = self._settings.addressing_style
        config = botocore.config.Config(
            signature_version="s3v4" if keys else botocore.UNSIGNED,
            s3={"addressing_style": style} if style else None,
            proxies={route.origin.partition(":")[0]: route.proxy} if route.proxy else {},
        )
        secrets = (keys.access_key, keys.secret_key, keys.token) if keys else (None,) * 3
        place = (region, None, True, route.ca_bundle or False, self._settings.endpoint_url)
        with setup_lock:
            if (key := (*place, *secrets, route.proxy)) not in self._clients:
                self._clients[key] = self.session.create_client("s3", *place, *secrets, config)
            return self._clients[key]

    def endpoint(self, bucket: str) -> Endpoint:
        return self._endpoints.get(bucket) or self.move(bucket, self.region)

    def move(self, bucket: str, region: str) -> Endpoint:
        """Send the bucket's requests to a region from now on."""
        options = self.options
        parts = urlsplit(self.endpoint_url if region == self.region else self._endpoint_url(region))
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
        endpoint = Endpoint(self._route(origin), host, path, region)
        self._endpoints[bucket] = endpoint
        return endpoint

    def _route(self, origin: str) -> Route:
        settings = self._settings
        bundle = (
            settings.ca_bundle
            or self.session.get_config_variable("ca_bundle")
            or os.environ.get("REQUESTS_CA_BUNDLE")
            or botocore.httpsession.get_cert_path(True)
        )
        proxies = getattr(self._config, "proxies", None) or botocore.utils.get_environ_proxies(
            origin
        )
        proxy = routes.with_port(settings.proxy or proxies.get(origin.partition(":")[0], ""))
        cert = getattr(self._config, "client_cert", None) or ()
        certs = (cert,) if isinstance(cert, str) else tuple(cert)
        return Route(
            origin, bundle if settings.verify else None, proxy, settings.connect_timeout, certs
        )
