"""s3fs's options as keelfs's settings."""

import os
from typing import Any

from keelfs.errors import SettingError
from keelfs.filesystems.s3.settings import S3Settings

# These options hold others, which go by `group.name` here.
_GROUPS = ("client_kwargs", "config_kwargs", "config_kwargs.retries", "config_kwargs.s3")
_OPTIONS_OF_SETTING = {
    "access_key": ("key", "username", "client_kwargs.aws_access_key_id"),
    "secret_key": ("secret", "password", "client_kwargs.aws_secret_access_key"),
    "session_token": ("token", "client_kwargs.aws_session_token"),
    "anonymous": ("anon",),
    "endpoint_url": ("client_kwargs.endpoint_url",),
    "region": ("client_kwargs.region_name", "config_kwargs.region_name"),
    "connect_timeout": ("config_kwargs.connect_timeout",),
    "timeout": ("config_kwargs.read_timeout",),
    "concurrency": ("config_kwargs.max_pool_connections",),
    "max_attempts": ("config_kwargs.retries.total_max_attempts",),
    "addressing_style": ("config_kwargs.s3.addressing_style",),
}
_SETTING_OF = {name: setting for setting, names in _OPTIONS_OF_SETTING.items() for name in names}
# Values that ask for what keelfs does anyway.
_USUAL = {
    "client_kwargs.verify": (True,),
    "config_kwargs.signature_version": ("s3v4", "v4"),
    "config_kwargs.request_checksum_calculation": ("when_required",),
    "config_kwargs.response_checksum_validation": ("when_required",),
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
    setting = _SETTING_OF.get(name) or _SETTING_OF.get(f"config_kwargs.{name}", name)
    if setting in S3Settings.__dataclass_fields__:
        return getattr(fs.client.configuration.under("", S3Settings), setting)
    raise AttributeError(f"{type(fs).__name__!r} object has no attribute {name!r}")


def take_write_args(options: dict[str, Any]) -> dict[str, Any]:
    """Take out `s3_additional_kwargs`, `acl`, and arguments under boto3's capitalised names."""
    found = dict(options.pop("s3_additional_kwargs", None) or {})
    found |= {name: options.pop(name) for name in list(options) if name[0].isupper()}
    if acl := options.pop("acl", None) or found.pop("acl", None):
        found["ACL"] = acl
    return {name: value for name, value in found.items() if value is not None}


def take_s3fs_options(options: dict[str, Any], values: dict[str, Any]) -> None:
    """Move s3fs's options out of `options`, and add the settings that they stand for."""

    def assign(setting: str, value: Any) -> None:
        if values.setdefault(setting, value) != value:
            raise SettingError(f"Two options give different values for the setting {setting!r}")

    for group in _GROUPS:
        for name, value in dict(options.pop(group, None) or {}).items():
            options[f"{group}.{name}"] = value
    for name, usual in _USUAL.items():
        if options.get(name) in usual:
            del options[name]
    options.pop("config_kwargs.retries.mode", None)  # it only spaces the attempts
    if (retries := options.pop("config_kwargs.retries.max_attempts", None)) is not None:
        options.setdefault("config_kwargs.retries.total_max_attempts", retries + 1)
    for name, setting in _SETTING_OF.items():
        if value := options.pop(name, None):
            assign(setting, value)

    scheme = values.get("endpoint_url", "https").partition(":")[0]
    if proxy := (options.pop("config_kwargs.proxies", None) or {}).get(scheme):
        assign("proxy", proxy)
    if type(options.get("config_kwargs.signature_version")).__name__ == "UNSIGNED":
        del options["config_kwargs.signature_version"]
        assign("anonymous", True)
    if (verify := options.pop("client_kwargs.verify", None)) is not None:
        assign("verify" if verify is False else "ca_bundle", verify)
    if False in (options.pop("use_ssl", None), options.pop("client_kwargs.use_ssl", None)):
        # As in botocore, an endpoint's own scheme decides.
        variables = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "KEELFS_ENDPOINT_URL")
        if "endpoint_url" not in values and not any(map(os.environ.get, variables)):
            raise SettingError("use_ssl=False needs an endpoint_url that starts with http://")
    if extra := take_write_args(options):
        if extra.pop("RequestPayer", None):
            assign("requester_pays", True)
        values["write_args"] = {**values.get("write_args", {}), **extra}
    if "session" in values and not hasattr(values["session"], "client"):
        raise SettingError("The option 'session' takes a boto3.Session, not one of aiobotocore")
    if values.get("requester_pays") is False:  # so that the default client serves
        del values["requester_pays"]
