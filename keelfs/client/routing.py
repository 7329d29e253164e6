"""A client's settings, and which backend serves a URL under them."""

import collections
import contextlib
import dataclasses
import errno
import functools
import os
from collections.abc import Callable, Iterable
from typing import Any, Literal, Self, overload

from keelfs import counters, registry, urls
from keelfs.cache import Caches, Mount
from keelfs.cache.manifest.filesystem import ManifestFileSystem
from keelfs.cache.manifest.table import Table
from keelfs.client.configuration import Configuration, Unavailable, comparable
from keelfs.errors import SettingError, os_error, redact
from keelfs.filesystems import FileInfo, FileSystem, ReadableFileSystem, WriteOptions
from keelfs.registry import Registration, declared
from keelfs.registry.table import BUILT_IN, resolved
from keelfs.settings import Settings, StoreSettings
from keelfs.tasks import PerProcess, RLock, mutex, setup_lock, show_logs, waited_microseconds
from keelfs.urls import URL, to_url

# A manifest answers as quickly as the stat cache would, and overrules the disk cache.
_ASK_EVERY_TIME: dict[str, Any] = {
    "stat_ttl": 0,
    "missing_ttl": 0,
    "listing_ttl": 0,
    "immutable": False,
}


def _longest(prefixes: list[str], url: str) -> str:
    return next(filter(comparable(url).startswith, prefixes), "") if prefixes else ""


def _falls_under(prefixes: list[str], prefix: str, url: str) -> bool:
    return _longest(prefixes, url) == prefix


def check_covers(manifest: Table, prefix: str) -> None:
    """Refuse the manifest of another directory, under which every file would seem to be missing."""
    if not prefix.startswith(comparable(manifest.url)):
        raise SettingError(f"The manifest is of {manifest.url!r}, not of {redact(prefix)!r}")


def batch_width(mounts: Iterable[Mount]) -> int:
    """How many of a batch's calls to make at once, given the mount of each."""
    counts = collections.Counter(mounts).items()
    return max((mount.backend.width(count) for mount, count in counts), default=1)


class _Routes:
    """A configuration and the backends built from it. `configure` swaps it as a whole."""

    def __init__(self, configuration: Configuration) -> None:
        self.configuration = configuration
        self.prefixes = sorted(filter(None, configuration.by_prefix), key=len, reverse=True)
        self.mounts: dict[str, dict[str, tuple[Registration, Mount]]]
        self.mounts = {prefix: {} for prefix in ("", *self.prefixes)}
        """By prefix and scheme."""
        self.general_mounts = self.mounts[""]
        self._backends: list[tuple[Registration, dict[str, Any], FileSystem]] = []
        self._tables: dict[object, Table] = {}
        self._locks: PerProcess[dict[object, Any]] = PerProcess(dict)

    def _lock(self, subject: object) -> Any:
        return self._locks.get().setdefault(subject, RLock())

    def prefix_of(self, url: str) -> str:
        return _longest(self.prefixes, url)

    def build(
        self, claim: Registration, url: str, caches: Caches, table_for: Callable[[Any], Table]
    ) -> Mount:
        """Return the mount for a URL, making it unless another thread just has."""
        prefix, scheme = self.prefix_of(url), claim.scheme
        values = self._usable_settings(prefix, claim)
        if values.manifest is not None:
            with self._lock(values.manifest):
                if values.manifest not in self._tables:
                    self._tables[values.manifest] = table_for(values.manifest)
            check_covers(self._tables[values.manifest], prefix)
        # A plugin's factory may do I/O, which neither `fork` nor another scheme should wait for.
        is_ours = claim.origin == BUILT_IN
        with setup_lock if is_ours else self._lock(scheme):
            known = self.mounts[prefix].get(scheme)
            if known is None or known[0] is not claim:
                if known is not None:
                    caches.forget_tree(None)  # the scheme has a new backend
                serves = functools.partial(_falls_under, self.prefixes, prefix)
                backend = self._backend(claim, values, url)
                if values.manifest is not None:
                    backend = ManifestFileSystem(backend, self._tables[values.manifest])
                    values = dataclasses.replace(values, **_ASK_EVERY_TIME)
                known = self.mounts[prefix][scheme] = claim, Mount(backend, values, caches, serves)
        return known[1]

    def _backend(self, claim: Registration, values: Settings, url: str) -> FileSystem:
        """Prefixes that differ only in what they cache share credentials and connection limits."""
        needs = values.within("store", "requests")
        for made_by, made_for, backend in self._backends:
            if made_by is claim and made_for == needs:
                return backend
        self._backends.append((claim, needs, backend := claim.create(values, url)))
        return backend

    def _usable_settings(self, prefix: str, claim: Registration) -> Settings:
        """Refuse to go on without a setting that may decide which store a URL leads to."""
        values = self.configuration.under(prefix, declared.settings_class(claim))
        for name, value in values.within("store", "requests", "cache").items():
            if value is Unavailable and claim.scheme not in ("file", "memory", "ram"):
                where = f" under {redact(prefix)!r}" if prefix else ""
                raise SettingError(
                    f"The parent process's setting {name!r}{where} could not be brought to this "
                    "worker, since it does not pickle; give it to keelfs.configure here too"
                )
        general = self.configuration.under("", StoreSettings).write_args
        own = any(g.prefix and g.name == "write_args" for g in self.configuration.explain(prefix))
        if general and not own and claim.origin == BUILT_IN and claim.scheme in ("gs", "az"):
            from keelfs.filesystems.s3.write_args import for_store

            only: dict[str, Any] = {"write_args": for_store(claim.scheme, general)}
            return dataclasses.replace(values, **only)
        return values


class _Caches(Caches):
    shared = False
    """Whether several clients with equal settings use them."""


class Routing:
    """The part of `Client` that holds its state."""

    def __init__(self, **values: Any) -> None:
        self._adopt(Configuration.initial(values))

    def _adopt(self, configuration: Configuration, parent: Caches | None = None) -> None:
        if level := os.environ.get("KEELFS_LOG"):
            show_logs(level)
        routes, caches = _Routes(configuration), _Caches(configuration.under("", Settings), parent)
        with mutex:
            self._routes, self._caches = routes, caches

    def _twin(self) -> Self:
        """Another client, which shares caches and connections until either is configured."""
        twin = object.__new__(type(self))
        with mutex:
            self._caches.shared = True
            twin._routes, twin._caches = self._routes, self._caches
        return twin

    def configure(self, prefix: URL | None = None, **values: Any) -> None:
        """Change settings: for all URLs, or for those under a prefix.

        A prefix is matched at `/`, and the longest wins. The caches start afresh; open files
        keep the settings that they were opened with.
        """
        where = "" if prefix is None else to_url(prefix) or comparable("")
        self._open_manifests(changes := Configuration.from_code(values, where))
        self._amend(changes)

    def _open_manifests(self, changes: Configuration) -> None:
        """Open the manifests among new settings."""
        raise NotImplementedError

    def _amend(self, changes: Configuration) -> None:
        # A new mount waits for this lock, so none sees the new routes with the old entries.
        with setup_lock:
            new = self.configuration | changes
            with mutex:
                if not (shared := self._caches.shared):
                    self._routes = _Routes(new)
            if shared:
                self._adopt(new, self._caches)
            else:
                self._caches.restart(new.under("", Settings))

    @property
    def configuration(self) -> Configuration:
        """What this client was given, and where each setting came from."""
        return self._routes.configuration

    def settings(self, url: URL | None = None) -> Settings:
        """Return the settings in force for a URL, or those for all URLs.

        They are those of all built-in backends, unless the URL is of a plugin that has its own.
        """
        routes, prefix, kind = self._routes, "", declared.all_built_in()
        if url is not None:
            prefix = routes.prefix_of(url := to_url(url))
            if (claim := declared.claim_for(urls.scheme_of(url))) and claim.origin != BUILT_IN:
                kind = declared.settings_class(claim)
        return routes.configuration.under(prefix, kind)

    def backend(self, url: URL, *, version_id: str | None = None) -> ReadableFileSystem:
        """Return the backend that serves a URL, to ask what it can do or about a file, uncached."""
        return self._mount_at(to_url(url), version_id).backend

    def stats(self, *, workers: bool = False) -> dict[str, Any]:
        """Return what this client has counted: requests, bytes, hits, latencies and more.

        With `workers`, add the counts of the worker processes started since the first such call.
        """
        totals = self._caches.counters.totals()
        totals.update(
            cached_bytes=self._caches.blocks.used, wait_microseconds=waited_microseconds()
        )
        if workers:
            with setup_lock:
                from keelfs.client import worker_counts
            worker_counts.start()
            totals.update(worker_counts.collected())
        return counters.summary(totals)

    def invalidate(self, url: URL | None = None) -> None:
        """Drop what is cached about a URL and all below it, or about everything."""
        if url is None:
            for mounts in self._routes.mounts.values():
                for _, mount in list(mounts.values()):
                    if mount.disk:
                        mount.disk.forget_tree(None)
            self._caches.forget_tree(None)
        else:
            url = to_url(url)
            self._mount(url).invalidate(url, tree=True)

    def cached_stat(self, url: str) -> FileInfo | None:
        """Return what `stat` would if it is cached, else None. This never waits."""
        with contextlib.suppress(OSError):
            if mount := self._mount(url, build=False):
                return mount.cached_stat(url)
        return None

    @overload
    def _mount(self, url: str) -> Mount: ...

    @overload
    def _mount(self, url: str, build: Literal[False]) -> Mount | None: ...

    def _mount(self, url: str, build: bool = True) -> Mount | None:
        routes = self._routes
        scheme, marker, _ = url.partition("://")
        if not marker or scheme not in resolved:
            scheme = "file" if url and ":/" not in url else urls.scheme_of(url)
        mounts = routes.mounts[routes.prefix_of(url)] if routes.prefixes else routes.general_mounts
        known = mounts.get(scheme)
        if known is not None and known[0] is resolved.get(scheme):
            return known[1]
        if not build:
            return None
        claim = registry.lookup(scheme, url)
        with setup_lock:
            routes, caches = self._routes, self._caches
        return routes.build(claim, url, caches, self._manifest_table)

    def _manifest_table(self, manifest: Any) -> Table:
        """Open the manifest that a setting names."""
        raise NotImplementedError

    def _mount_at(self, url: str, version_id: str | None) -> Mount:
        mount = self._mount(url)
        return mount if version_id is None else mount.at_version(url, version_id)

    def _writable(self, url: str) -> Mount:
        mount = self._mount(url)
        if mount.manifest:
            reason = "Nothing can be changed under a manifest, which would not show the change"
            raise os_error(errno.EROFS, url, reason)
        if not mount.backend.capabilities.writable:
            raise os_error(errno.EROFS, url)
        return mount

    def _refuse_manifest_below(self, url: str) -> None:
        """Call before a whole tree is deleted, moved or replaced."""
        for prefix in self._routes.prefixes:
            if prefix.startswith(comparable(url)) and self.settings(prefix).manifest is not None:
                reason = f"This would change {redact(prefix)!r}, which is under a manifest"
                raise os_error(errno.EROFS, url, reason)

    def _prepare_write(
        self, url: str, options: WriteOptions, durable: bool | None = None
    ) -> tuple[Mount, WriteOptions]:
        mount = self._writable(url)
        if options.conditional and not mount.backend.capabilities.conditional_writes:
            reason = "This filesystem cannot decide a conditional write atomically"
            raise os_error(errno.ENOTSUP, url, reason)
        if options.write_args and not mount.backend.capabilities.write_args:
            raise os_error(errno.ENOTSUP, url, "This filesystem takes no write_args")
        if not options.overwrite and options.if_version is not None:
            raise ValueError("if_version needs the file to exist, so it must be overwritten")
        if mount.settings.durable if durable is None else durable:
            options = options._replace(durable=True)
        return mount, options
