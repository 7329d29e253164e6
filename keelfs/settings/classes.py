"""The settings that every backend has, and those that several share."""

import dataclasses
import time
from collections.abc import Callable, Mapping
from typing import Any, Literal

from keelfs.settings import values

Scope = Literal["store", "requests", "cache", "client"]


def setting(
    default: Any, check: Callable[[Any], Any], scope: Scope = "store", *, secret: bool = False
) -> Any:
    """Declare a field of a `Settings` class. `check` turns what was given into the value.

    `scope` says what the setting may decide: which `store` a URL leads to or who asks; only how
    `requests` are made; or only what is kept in a `cache`, for a prefix or for the whole `client`.
    A `secret` is never shown.
    """
    metadata = {"check": check, "scope": scope}
    return dataclasses.field(default=default, repr=not secret, metadata=metadata)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """The settings in force for a URL. A backend declares its own in a subclass."""

    stat_ttl: float = setting(5.0, values.seconds, "cache")
    missing_ttl: float = setting(0.0, values.seconds, "cache")
    listing_ttl: float = setting(0.0, values.seconds, "cache")
    cache: bool | None = setting(None, values.flag, "cache")
    cache_dir: str | None = setting(None, values.path, "cache")
    cache_dir_bytes: int = setting(32 << 30, values.size, "cache")
    immutable: bool = setting(False, values.flag, "cache")
    manifest: Any = setting(None, values.manifest, "cache")
    stat_entries: int = setting(32_768, values.count, "client")
    block_ttl: float = setting(900.0, values.seconds, "client")
    cache_bytes: int = setting(256 << 20, values.size, "client")
    clock: Callable[[], float] | None = setting(None, values.function, "client")
    durable: bool = setting(False, values.flag, "requests")
    atomic_writes: bool = setting(True, values.flag, "requests")
    concurrency: int = setting(128, values.count, "requests")
    backend_options: Mapping[str, Any] | None = setting(None, values.mapping, secret=True)

    @property
    def transfer_bytes(self) -> int:
        """The memory that streams and copies may hold. Below a few parts, they would crawl."""
        return max(self.cache_bytes, 64 << 20)

    @property
    def now(self) -> Callable[[], float]:
        """The clock that the caches expire by."""
        return self.clock or time.monotonic

    def within(self, *scopes: Scope) -> dict[str, Any]:
        """Return the settings of these scopes, by name."""
        return {
            field.name: getattr(self, field.name)
            for field in dataclasses.fields(self)
            if field.metadata.get("scope", "store") in scopes
        }


@dataclasses.dataclass(frozen=True, kw_only=True)
class HttpSettings(Settings):
    """What every backend on `keelfs.http` has."""

    timeout: float = setting(20.0, values.timeout, "requests")
    connect_timeout: float = setting(3.0, values.timeout, "requests")
    retry_timeout: float = setting(180.0, values.seconds, "requests")
    max_attempts: int | None = setting(None, values.count, "requests")


@dataclasses.dataclass(frozen=True, kw_only=True)
class StoreSettings(HttpSettings):
    """What the backends of the cloud stores add."""

    anonymous: bool = setting(False, values.flag)
    proxy: str | None = setting(None, values.text, secret=True)
    ca_bundle: str | None = setting(None, values.path, "requests")
    verify: bool = setting(True, values.flag, "requests")
    # It may hold the key without which an object cannot be read, so it says who asks.
    write_args: Mapping[str, Any] | None = setting(None, values.mapping, secret=True)
