"""s3fs's options as keelfs's settings."""

import os
from typing import Any

from keelfs.errors import SettingError
from keelfs.filesystems.s3.settings import S3Settings
from keelfs.fsspec.options import refuse_unknown

_NAMES = {"key": "access_key", "username": "access_key", "token": "session_token"}
_NAMES |= {"secret": "secret_key", "password": "secret_key", "anon": "anonymous"}
_CLIENT_NAMES = {
    "aws_access_key_id": "access_key",
    "aws_secret_access_key": "secret_key",
    "aws_session_token": "session_token",
    "endpoint_url": "endpoint_url",
    "region_name": "region",
}
_CONFIG_NAMES = {
    "connect_timeout": "connect_timeout",
    "max_pool_connections": "concurrency",
    "read_timeout": "timeout",
    "region_name": "region",
}
# The attributes of s3fs that only repeat an option, and their defaults.
_DEFAULTS = {"default_block_size": 50 << 20, "default_cache_type": "readahead", "use_ssl": True}
_DEFAULTS |= {"default_fill_cache": True, "max_concurrency": 10}
_DEFAULTS |= {"cache_regions": False, "fixed_upload_size": False, "retries": 5}
_MAPPINGS = ("client_kwargs", "config_kwargs", "kwargs", "s3_additional_kwargs")


def attribute(fs: Any, name: str) -> Any:
    """The value of one of s3fs's attributes."""
    if name in _DEFAULTS or name in _MAPPINGS:
        given = fs.storage_options.get(name)
        return _DEFAULTS.get(name, {}) if given is None else given
    if (setting := (_NAMES | _CONFIG_NAMES).get(name, name)) in S3Settings.__dataclass_fields__:
        return getattr(fs.client.configuration.under("", S3Settings), setting)
    raise AttributeError(f"{type(fs).__name__!r} object has no attribute {name!r}")


def _set(values: dict[str, Any], setting: str, value: Any) -> None:
    if values.setdefault(setting, value) != value:
        raise SettingError(f"Two options give different values for the setting {setting!r}")


def _rename(options: dict[str, Any], names: dict[str, str], values: dict[str, Any]) -> None:
    for name, setting in names.items():
        if value := options.pop(name, None):
            _set(values, setting, value)


def take_write_args(options: dict[str, Any]) -> dict[str, Any]:
    """Take out `s3_additional_kwargs`, `acl`, and arguments under boto3's capitalised names."""
    found = dict(options.pop("s3_additional_kwargs", None) or {})
    found |= {name: options.pop(name) for name in list(options) if name[0].isupper()}
    if acl := options.pop("acl", None) or found.pop("acl", None):
        found["ACL"] = acl
    return {name: value for name, value in found.items() if value is not None}


def take_s3fs_options(options: dict[str, Any], values: dict[str, Any]) -> None:
    """Move s3fs's options out of `options`, and add the settings that they stand for."""
    client = dict(options.pop("client_kwargs", None) or {})
    config = dict(options.pop("config_kwargs", None) or {})
    _rename(options, _NAMES, values)
    _rename(client, _CLIENT_NAMES, values)
    _rename(config, _CONFIG_NAMES, values)
    _take_config(config, values)
    if (verify := client.pop("verify", None)) not in (None, True):
        _set(values, "verify" if verify is False else "ca_bundle", verify)
    if False in (options.pop("use_ssl", None), client.pop("use_ssl", None)):
        _check_endpoint_is_named(values)
    if extra := take_write_args(options):
        if extra.pop("RequestPayer", None):
            _set(values, "requester_pays", True)
        values["write_args"] = {**values.get("write_args", {}), **extra}
    if "session" in values and not hasattr(values["session"], "client"):
        raise SettingError("The option 'session' takes a boto3.Session, not one of aiobotocore")
    if values.get("requester_pays") is False:  # so that the default client serves
        del values["requester_pays"]
    refuse_unknown(client, "client_kwargs.")
    refuse_unknown(config, "config_kwargs.")


def _check_endpoint_is_named(values: dict[str, Any]) -> None:
    """As in botocore, an endpoint's own scheme decides."""
    variables = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "KEELFS_ENDPOINT_URL")
    if "endpoint_url" not in values and not any(map(os.environ.get, variables)):
        raise SettingError("use_ssl=False needs an endpoint_url that starts with http://")


def _take_config(config: dict[str, Any], values: dict[str, Any]) -> None:
    retries = dict(config.pop("retries", None) or {})
    retries.pop("mode", None)  # it only spaces the attempts
    if (count := retries.pop("max_attempts", None)) is not None:
        retries.setdefault("total_max_attempts", count + 1)
    _rename(retries, {"total_max_attempts": "max_attempts"}, values)
    refuse_unknown(retries, "config_kwargs.retries.")

    s3 = dict(config.pop("s3", None) or {})
    _rename(s3, {"addressing_style": "addressing_style"}, values)
    refuse_unknown(s3, "config_kwargs.s3.")

    if proxies := config.pop("proxies", None):
        scheme = values.get("endpoint_url", "https").partition(":")[0]
        _rename(dict(proxies), {scheme: "proxy"}, values)

    signature = config.pop("signature_version", None)
    if type(signature).__name__ == "UNSIGNED":
        _set(values, "anonymous", True)
    elif signature not in (None, "s3v4", "v4"):
        config["signature_version"] = signature

    for name in ("request_checksum_calculation", "response_checksum_validation"):
        if config.get(name) == "when_required":  # these turn off what keelfs never asks of a server
            del config[name]
