"""`Client`: configuring and pickling it, and the clients that the process shares."""

import pickle
from collections.abc import Iterable, Mapping
from typing import Any, Self, get_args

import cachetools

from keelfs import urls
from keelfs.cache.manifest.table import Table
from keelfs.client.configuration import Configuration, Unavailable, comparable
from keelfs.client.disk import Disk
from keelfs.client.folders import Folders
from keelfs.client.manifest_files import ManifestFile, absolute
from keelfs.client.opening import Opening
from keelfs.client.routing import Routes, check_covers
from keelfs.errors import SettingError
from keelfs.registry import workers
from keelfs.settings.classes import Scope, Settings
from keelfs.settings.sources import Given
from keelfs.tasks import mutex, setup_lock


class Client(Opening, Folders, Disk):
    """Files at any URL, under one set of settings and one set of caches.

    Settings are keyword arguments, `KEELFS_<NAME>` variables or keys of the settings file. A
    client may be shared by threads, survives `fork`, and pickles with its settings.
    """

    def configure(self, prefix: urls.URL | None = None, **values: Any) -> None:
        """Change settings: for all URLs, or for those under a prefix.

        A prefix is matched at `/`, and the longest wins. The caches start afresh; open files
        keep the settings that they were opened with.
        """
        where = "" if prefix is None else urls.to_url(prefix) or comparable("")
        changes = Configuration.from_code(values, where)
        for given in changes:
            if _is_manifest(given):
                # Opening it now gives every worker the same one, even if its file is replaced.
                manifest = _manifest_file(given.value)
                table = manifest.table(_without_manifests(self.configuration | changes))
                check_covers(table, given.prefix)
                changes |= Configuration([given._replace(value=manifest)])
        self._amend(changes)

    def _amend(self, changes: Configuration) -> None:
        # A new mount waits for this lock, so none sees the new routes with the old entries.
        with setup_lock:
            new = self.configuration | changes
            with mutex:
                if not (shared := self._has_twins):
                    self._routes = Routes(new)
            if shared:
                self._adopt(new, self._caches)
            else:
                self._caches.restart(new.under("", Settings))
        if self is _default:
            workers.carry(workers.Stage.SETTINGS, _pack_settings)

    def _twin(self) -> Self:
        """Another client, which shares caches and connections until either is configured."""
        twin = object.__new__(type(self))
        with mutex:
            self._has_twins = twin._has_twins = True
            twin._routes, twin._caches = self._routes, self._caches
        return twin

    def _manifest_table(self, manifest: str | ManifestFile) -> Table:
        try:
            return _manifest_file(manifest).table(self.without_manifests())
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError) as error:
            # Callers would take these for the answer about the file that they asked for.
            raise SettingError(f"The manifest cannot be opened: {error}") from error

    def without_manifests(self) -> "Client":
        """Return a client with the same settings that sees the stores as they are now."""
        has_any = any(map(_is_manifest, self.configuration))
        return _without_manifests(self.configuration) if has_any else self

    def __copy__(self) -> Self:
        return self._twin()

    def __deepcopy__(self, memo: object) -> Self:
        return self._twin()

    def __reduce__(self) -> tuple[Any, ...]:
        if any(map(_is_session, self.configuration)):
            raise _SessionPickleError(
                "A keelfs client that was given a boto3 session cannot be pickled; "
                "use the settings profile, region and endpoint_url instead"
            )
        return _sharing, (list(map(tuple, self.configuration)),)

    def __repr__(self) -> str:
        return f"keelfs.Client({self.configuration})"


def _is_session(given: Given) -> bool:
    """A session holds live connections and credentials, even where it happens to pickle."""
    return given.name == "session" and given.value is not None


def _is_manifest(given: Given) -> bool:
    return given.name == "manifest" and given.value is not None


def _manifest_file(manifest: str | ManifestFile) -> ManifestFile:
    return ManifestFile(absolute(urls.to_url(manifest))) if isinstance(manifest, str) else manifest


def _without_manifests(configuration: Configuration) -> Client:
    return _sharing(given for given in configuration if given.name != "manifest")


class _SessionPickleError(pickle.PicklingError, TypeError):
    """Code that probes for picklability catches one or the other."""


_default: Client | None = None


def default_client() -> Client:
    """Return the client behind the module's functions."""
    global _default
    if _default is None:
        with setup_lock:
            _default = _default or Client()
    return _default


def _pack_settings() -> workers.Step:
    return _inherit_settings, [
        given._replace(value=None if _is_session(given) else workers.pack(given.value))
        for given in default_client().configuration
    ]


def _inherit_settings(packed: list[Given]) -> None:
    # Importing the main module again may have set some here too.
    own = {(each.prefix, each.name): each.value for each in default_client().configuration}

    def unpack(given: Given) -> Given:
        again = own.get((given.prefix, given.name))
        is_lost = again is None and given.name != "clock"  # any clock will do
        return given._replace(value=workers.unpack(given.value, Unavailable if is_lost else again))

    default_client()._amend(Configuration(map(unpack, packed)))


_shared: cachetools.LRUCache[Any, Client] = cachetools.LRUCache(64)


def _freeze(value: Any) -> Any:
    if isinstance(value, Mapping):
        return frozenset((name, _freeze(each)) for name, each in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(_freeze, value))
    return value if value.__hash__ else id(value)


def _sharing(settings: Iterable[tuple[Any, ...]]) -> Client:
    """A new client. Those with equal settings, such as a worker's tasks, share their caches."""
    configuration = Configuration(Given(*each) for each in settings)
    key = frozenset(map(_freeze, configuration))
    with mutex:
        client = _shared.get(key)
        if client is None or client.configuration != configuration:
            client = _shared[key] = Client.__new__(Client)
            client._adopt(configuration)
        return client._twin()


def _configured(by_prefix: dict[str, dict[str, Any]]) -> Client:
    """As `_sharing`. Pickles that users have stored name this function."""
    return _sharing((*pair, at) for at, values in by_prefix.items() for pair in values.items())


def _reopen(client: Client, url: str, version: str | None, position: int, text: Any) -> Any:
    """Pickles of open files that users have stored name this function."""
    file = client.open(url, "rb" if text is None else "r", if_version=version, **(text or {}))
    file.seek(position)
    return file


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
    return _sharing(Configuration.initial(values)) if values else default_client()
