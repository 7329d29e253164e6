"""`backend_options`, under the names that fsspec's `HTTPFileSystem` has for them."""

import base64
import os
import re
from typing import Any
from urllib.parse import urlencode

from keelfs.errors import SettingError
from keelfs.http import Route, routes
from keelfs.settings import HttpSettings

# These tune what keelfs plans itself, or ask for what it always does.
_TUNING = {"block_size", "cache_type", "cache_options", "encoded", "simple_links", "same_scheme"}
_HEADER = re.compile(r"[!#$%&'*+.^_`|~\w-]+: [^\x00-\x08\x0a-\x1f\x7f]*", re.ASCII).fullmatch


def basic_auth(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


class Options:
    def __init__(self, settings: HttpSettings) -> None:
        given = dict(settings.backend_options or {})
        client = dict(given.pop("client_kwargs", None) or {})
        headers = {**(client.pop("headers", None) or {}), **(given.pop("headers", None) or {})}
        given = {name: value for name, value in (client | given).items() if value is not None}
        self.headers = {name.lower(): str(value) for name, value in headers.items()}
        if auth := given.pop("auth", None):
            self.headers["authorization"] = basic_auth(*auth[:2])
        if cookies := given.pop("cookies", None):
            self.headers["cookie"] = "; ".join(f"{name}={cookies[name]}" for name in cookies)
        if not all(_HEADER(f"{name}: {text}") for name, text in self.headers.items()):
            raise SettingError("backend_options: a header must be a name and one line of text")
        self.query = urlencode(given.pop("params", ()))
        self._proxy = str(given.pop("proxy", ""))
        self._trusts_environment = given.pop("trust_env", False)
        self._connect_timeout = settings.connect_timeout
        self._ca_bundle = _authorities(given.pop("ssl", given.pop("verify_ssl", True)))
        for name in given.keys() - _TUNING:
            hint = "; use the settings timeout and connect_timeout" if name == "timeout" else ""
            raise SettingError(f"backend_options: HTTP cannot honour the option {name!r}{hint}")

    def route(self, scheme: str, host: str, *, decodes: bool) -> Route:
        origin = f"{scheme}://{host}"
        found = routes.environment_proxy(origin) if self._trusts_environment else ""
        proxy = routes.with_port(self._proxy or found)
        return Route(origin, self._ca_bundle, proxy, self._connect_timeout, decodes=decodes)


def _authorities(option: Any) -> str | None:
    if option is True:
        return routes.system_authorities()
    if option is False:
        return None
    if not isinstance(option, str | os.PathLike):
        raise SettingError("backend_options: 'ssl' takes True, False or the path of a CA bundle")
    return os.path.abspath(option)
