"""`Client`: pickling, and the clients that the process shares."""

import dataclasses
import functools
import pickle
from collections.abc import Mapping
from typing import Any, Self

import cachetools

from keelfs import settings, urls
from keelfs.client.disk import Disk
from keelfs.client.listing import Listing
from keelfs.client.moving import Moving
from keelfs.client.opening import Opening
from keelfs.client.routing import Configuration, Unavailable, comparable
from keelfs.registry import workers
from keelfs.tasks import mutex


class Client(Opening, Listing, Moving, Disk):
    """Files at any URL, under one set of settings and one set of caches.

    Settings are keyword arguments, or `KEELFS_<NAME>` variables. A client may be shared by
    threads, survives `fork`, and pickles with its settings.
    """

    _is_default = False

    def _amend(self, changes: Configuration) -> None:
        super()._amend(changes)
        if self._is_default:
            workers.carry(workers.Stage.SETTINGS, _pack_settings)

    def __copy__(self) -> Self:
        return self._twin()

    def __deepcopy__(self, memo: object) -> Self:
        return self._twin()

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
    client = Client()
    client._is_default = True
    return client


def default_client() -> Client:
    """Return the client behind the module's functions."""
    with mutex:
        return _default()


def _pack_settings() -> workers.Step:
    # A session holds live connections and credentials, even where it happens to pickle.
    return _inherit_settings, {
        prefix: {
            name: None if name == "session" and value is not None else workers.pack(value)
            for name, value in values.items()
        }
        for prefix, values in default_client()._routes.configuration.items()
    }


def _inherit_settings(packed: dict[str, dict[str, bytes | None]]) -> None:
    client = default_client()
    own, changes = client._routes.configuration, Configuration()
    for prefix, values in packed.items():
        changes[prefix] = {}
        for name, value in values.items():
            # Importing the main module again may have set it here too. Any clock will do.
            again = own.get(prefix, {}).get(name)
            otherwise = Unavailable if again is None and name != "clock" else again
            changes[prefix][name] = workers.unpack(value, otherwise)
    client._amend(changes)


_shared: cachetools.LRUCache[Any, Client] = cachetools.LRUCache(64)


def _freeze(value: Any) -> Any:
    if isinstance(value, Mapping):
        return frozenset((name, _freeze(each)) for name, each in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(_freeze, value))
    return value if value.__hash__ else id(value)


def _configured(configuration: Configuration) -> Client:
    """A new client. Those with equal settings, such as a worker's tasks, share their caches."""
    key = _freeze(configuration)
    with mutex:
        client = _shared.get(key)
        if client is None or client._routes.configuration != configuration:
            client = _shared[key] = Client.__new__(Client)
            client._adopt(configuration)
        return client._twin()


def joint_client(first: Client, url: str, second: Client, other: str) -> Client:
    """Return a client that has, for two URLs of different schemes, the settings of their own."""
    fields = [field.name for field in dataclasses.fields(settings.Settings)]
    scheme = urls.split_scheme(comparable(other))[0]
    sides = {"": first.settings(url), scheme: second.settings(other)}
    return _configured(
        {prefix: {name: getattr(side, name) for name in fields} for prefix, side in sides.items()}
    )


def shared_client(**values: Any) -> Client:
    """Return a client that shares caches with others of these settings; with none, the default."""
    if not values:
        return default_client()
    return _configured({"": settings.from_environment() | settings.parse(values)})
