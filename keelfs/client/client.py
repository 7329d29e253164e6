"""`Client`: pickling, and the clients that the process shares."""

import dataclasses
import functools
import pickle
from collections.abc import Mapping
from typing import Any

import cachetools

from keelfs import settings, urls
from keelfs.client.disk import Disk
from keelfs.client.listing import Listing
from keelfs.client.moving import Moving
from keelfs.client.opening import Opening
from keelfs.client.routing import Configuration, comparable
from keelfs.tasks import mutex


class Client(Opening, Listing, Moving, Disk):
    """Files at any URL, under one set of settings and one set of caches.

    Settings are keyword arguments, or `KEELFS_<NAME>` variables. A client may be shared by
    threads, survives `fork`, and pickles with its settings.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        configuration = self._routes.configuration
        if any(values.get("session") is not None for values in configuration.values()):
            raise _SessionPickleError(
                "A keelfs client that was given a boto3 session cannot be pickled; "
                "use the settings profile, region and endpoint_url instead"
            )
        return _configured, (configuration,)

    def __repr__(self) -> str:
        shown = [
            f"{prefix!r}: {settings.describe(values)}" if prefix else settings.describe(values)
            for prefix, values in self._routes.configuration.items()
        ]
        return f"keelfs.Client({'; '.join(filter(None, shown))})"


class _SessionPickleError(pickle.PicklingError, TypeError):
    """Code that probes for picklability catches one or the other."""


@functools.cache
def _default() -> Client:
    return Client()


def default_client() -> Client:
    """Return the client behind the module's functions."""
    with mutex:
        return _default()


_shared: cachetools.LRUCache[Any, Client] = cachetools.LRUCache(64)


def _freeze(value: Any) -> Any:
    if isinstance(value, Mapping):
        return frozenset((name, _freeze(each)) for name, each in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(_freeze, value))
    return value if value.__hash__ else id(value)


def _configured(configuration: Configuration) -> Client:
    """The one client with this configuration, so that a worker's tasks share their caches."""
    key = _freeze(configuration)
    with mutex:
        client = _shared.get(key)
        if client is None or client._routes.configuration != configuration:
            client = _shared[key] = Client.__new__(Client)
            client._adopt(configuration)
        return client


def joint_client(first: Client, url: str, second: Client, other: str) -> Client:
    """Return a client that has, for two URLs of different schemes, the settings of their own."""
    fields = [field.name for field in dataclasses.fields(settings.Settings)]
    scheme = urls.split_scheme(comparable(other))[0]
    sides = {"": first.settings(url), scheme: second.settings(other)}
    return _configured(
        {prefix: {name: getattr(side, name) for name in fields} for prefix, side in sides.items()}
    )


def shared_client(**values: Any) -> Client:
    """Return the process's one client with these settings; with none, the default client."""
    if not values:
        return default_client()
    return _configured({"": settings.from_environment() | settings.parse(values)})
