"""Which proxy to use and which authorities to trust, as other Python clients find them."""

import os
import re
import ssl
import urllib.request

from keelfs.http.transfer import Route
from keelfs.settings import StoreSettings

_PROXY_WITHOUT_PORT = re.compile(r"(?:http://)?((?:[^/]*@)?(?:\[[^]]*\]|[^:/@]+))/?", re.IGNORECASE)


def with_port(proxy: str) -> str:
    """Spell out an HTTP proxy's port 80, for which libcurl would take 1080."""
    found = _PROXY_WITHOUT_PORT.fullmatch(proxy)
    return f"http://{found[1]}:80" if found else proxy


def environment_proxy(origin: str) -> str:
    """The proxy that `HTTPS_PROXY`, `NO_PROXY` and their like choose for `scheme://host`."""
    scheme, _, host = origin.partition("://")
    return "" if urllib.request.proxy_bypass(host) else urllib.request.getproxies().get(scheme, "")


def system_authorities() -> str:
    """The file or directory of the certificates that Python's `ssl` trusts."""
    system = ssl.get_default_verify_paths()
    return system.cafile or system.capath or system.openssl_cafile


def store_route(origin: str, settings: StoreSettings) -> Route:
    """The way to a cloud store whose own library is built on `requests`."""
    bundle = settings.ca_bundle or os.environ.get("REQUESTS_CA_BUNDLE") or system_authorities()
    proxy = with_port(settings.proxy or environment_proxy(origin))
    return Route(origin, bundle if settings.verify else None, proxy, settings.connect_timeout)
