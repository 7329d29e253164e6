"""fsspec's keyword arguments: each is honoured or refused, unless it only tunes a transfer."""

from collections.abc import Mapping
from typing import Any

from keelfs.errors import SettingError
from keelfs.filesystems.s3.settings import S3Settings
from keelfs.settings import Settings

# keelfs sizes its own requests and has its own cache, and the results are the same.
TUNING = frozenset(
    {
        *("batch_size", "block_size", "cache_options", "cache_type", "chunksize", "fill_cache"),
        *("default_block_size", "default_cache_type", "default_fill_cache", "max_concurrency"),
        *("max_gap", "max_paths", "size"),
    }
)
_HARMLESS = TUNING | {
    *("block", "connector_args", "parameter_validation", "tcp_keepalive", "user_agent_extra"),
    *("cache_regions", "fixed_upload_size", "local_expiry_check"),  # keelfs always does these
    *("hf", "requote_redirect_url", "trust_env"),  # `datasets` gives these to any filesystem
}
_OFF_IF_FALSE = ("preserve_etag", "version_aware", "versions")


def refuse_unknown(options: Mapping[str, Any]) -> None:
    """Raise for any option that was given a value and is more than tuning."""
    for name, value in options.items():
        given = value if name in _OFF_IF_FALSE else value is not None
        if given and name.rpartition(".")[2] not in _HARMLESS:  # a nested one is `group.name`
            raise SettingError(f"keelfs cannot honour the option {name!r}")


def take_settings(options: dict[str, Any], kind: type[Settings] = S3Settings) -> dict[str, Any]:
    """Take out keelfs's own settings, and the options that every fsspec filesystem has."""
    values: dict[str, Any] = {}
    lifetime = options.pop("listings_expiry_time", None)
    if options.pop("use_listings_cache", None) is False:
        lifetime = 0
    if lifetime is not None and lifetime < Settings.stat_ttl:
        values |= {"stat_ttl": lifetime, "listing_ttl": 0, "missing_ttl": 0}
    for name in kind.__dataclass_fields__.keys() & options.keys():
        if (value := options.pop(name)) is not None:
            values[name] = value
    return values
