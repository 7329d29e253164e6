"""`Client`: pickling, and the clients that the process shares."""

import pickle
from collections.abc import Mapping
from typing import Any, Self, get_args

import cachetools

from keelfs import urls
from keelfs.cache.manifest.table import Table
from keelfs.client.configuration import Configuration, Unavailable, comparable
from keelfs.client.disk import Disk
from keelfs.client.folders import Folders
from keelfs.client.manifest_files import ManifestFile, absolute
from keelfs.client.opening import Opening
from keelfs.client.routing import check_covers
from keelfs.errors import SettingError
from keelfs.registry import workers
from keelfs.settings.classes import Scope
from keelfs.tasks import mutex, setup_lock

_Sources = dict[tuple[str, str], str]


class Client(Opening, Folders, Disk):
    """Files at any URL, under one set of settings and one set of caches.

    Settings are keyword arguments, `KEELFS_<NAME>` variables or keys of the settings file. A
    client may be shared by threads, survives `fork`, and pickles with its settings.
    """

    _is_default = False

    def _amend(self, changes: Configuration) -> None:
        super()._amend(changes)
        if self._is_default:
            workers.carry(workers.Stage.SETTINGS, _pack_settings)

    def _open_manifests(self, changes: Configuration) -> None:
        # Opening a manifest now gives every worker the same one, even if its file is replaced.
        for prefix, values in changes.by_prefix.items():
            if (manifest := values.get("manifest")) is not None:
                values["manifest"] = manifest = _manifest_file(manifest)
                check_covers(
                    manifest.table(_without_manifests(self.configuration | changes)), prefix
                )

    def _manifest_table(self, manifest: str | ManifestFile) -> Table:
        try:
            return _manifest_file(manifest).table(self.without_manifests())
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError) as error:
            # Callers would take these for the answer about the file that they asked for.
            raise SettingError(f"The manifest cannot be opened: {error}") from error

    def without_manifests(self) -> "Client":
        """Return a client with the same settings that sees the stores as they are now."""
        given = self.configuration.by_prefix.values()
        has_any = any(values.get("manifest") is not None for values in given)
        return _without_manifests(self.configuration) if has_any else self

    def __copy__(self) -> Self:
        return self._twin()

    def __deepcopy__(self, memo: object) -> Self:
        return self._twin()

    def __reduce__(self) -> tuple[Any, ...]:
        configuration = self.configuration
        if any(values.get("session") is not None for values in configuration.by_prefix.values()):
            raise _SessionPickleError(
                "A keelfs client that was given a boto3 session cannot be pickled; "
                "use the settings profile, region and endpoint_url instead"
            )
        return _configured, (configuration.by_prefix, configuration.sources)

    def __repr__(self) -> str:
        return f"keelfs.Client({self.configuration})"


def _manifest_file(manifest: str | ManifestFile) -> ManifestFile:
    return ManifestFile(absolute(urls.to_url(manifest))) if isinstance(manifest, str) else manifest


def _without_manifests(configuration: Configuration) -> Client:
    return _configured(
        {at: each | {"manifest": None} for at, each in configuration.by_prefix.items()}
    )


class _SessionPickleError(pickle.PicklingError, TypeError):
    """Code that probes for picklability catches one or the other."""


_default: Client | None = None


def default_client() -> Client:
    """Return the client behind the module's functions."""
    global _default
    if _default is None:
        with setup_lock:
            if _default is None:
                client = Client()
                client._is_default = True
                _default = client
    return _default


def _pack_settings() -> workers.Step:
    configuration = default_client().configuration
    # A session holds live connections and credentials, even where it happens to pickle.
    packed = {
        prefix: {
            name: None if name == "session" and value is not None else workers.pack(value)
            for name, value in values.items()
        }
        for prefix, values in configuration.by_prefix.items()
    }
    return _inherit_settings, Configuration(packed, configuration.sources)


def _inherit_settings(packed: Configuration) -> None:
    client = default_client()
    for prefix, values in packed.by_prefix.items():
        for name, value in values.items():
            # Importing the main module again may have set it here too. Any clock will do.
            again = client.configuration.by_prefix.get(prefix, {}).get(name)
            otherwise = Unavailable if again is None and name != "clock" else again
            values[name] = workers.unpack(value, otherwise)
    client._amend(packed)


_shared: cachetools.LRUCache[Any, Client] = cachetools.LRUCache(64)


def _freeze(value: Any) -> Any:
    if isinstance(value, Mapping):
        return frozenset((name, _freeze(each)) for name, each in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(_freeze, value))
    return value if value.__hash__ else id(value)


def _configured(by_prefix: dict[str, dict[str, Any]], sources: _Sources | None = None) -> Client:
    """A new client. Those with equal settings, such as a worker's tasks, share their caches."""
    configuration, key = (
        Configuration(by_prefix, sources or {}),
        _freeze([by_prefix, sources or {}]),
    )
    with mutex:
        client = _shared.get(key)
        if client is None or client.configuration != configuration:
            client = _shared[key] = Client.__new__(Client)
            client._adopt(configuration)
        return client._twin()


def joint_client(first: Client, url: str, second: Client, other: str) -> Client:
    """Return a client that has, for two URLs of different schemes, the settings of their own."""
    scheme = urls.split_scheme(comparable(other))[0]
    sides = {"": first.settings(url), scheme: second.settings(other)}
    by_prefix = {
        at: side.within(*get_args(Scope)) | {"manifest": None} for at, side in sides.items()
    }
    for each, side in zip((url, other), sides.values(), strict=True):
        if side.manifest is not None:
            by_prefix.setdefault(comparable(each), {})["manifest"] = side.manifest
    return _configured(by_prefix)


def shared_client(**values: Any) -> Client:
    """Return a client that shares caches with others of these settings; with none, the default."""
    if not values:
        return default_client()
    configuration = Configuration.initial(values)
    return _configured(configuration.by_prefix, configuration.sources)
